"""`glite-info-dynamic-condor`, the program that a BDII runs."""

from typing import Final

import click

from slotwise.cli.app import exit_codes
from slotwise.cli.commands.glue import show_ldif

NAME: Final = "glite-info-dynamic-condor"


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("config", default="/etc/lrms/condor.conf")
@click.pass_context
def _provider(context: click.Context, config: str) -> None:
    """Print the GLUE attributes of an HTCondor pool, for a site's static LDIF files.

    CONFIG is /etc/lrms/condor.conf unless given. It is parsed, and never run.
    """
    from slotwise.api.glue import provide

    with exit_codes(context, NAME):
        show_ldif(provide(config))


def run(arguments: list[str]) -> None:
    _provider(arguments, prog_name=NAME)
