"""`slotwise glue`, and `glite-info-dynamic-condor`, the program that a BDII runs."""

from typing import Any, Final

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.output import exit_codes, note, show_json, show_text

PROVIDER: Final = "glite-info-dynamic-condor"


def _benchmarks(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, float]:
    try:
        return {
            kind: float(value) for kind, value in options.unique_assignments(context, option, texts).items()
        }
    except ValueError:
        raise click.BadParameter(f"write it as {option.metavar}, like hep-spec06=12.5") from None


def _system(context: click.Context, option: click.Parameter, text: str | None) -> tuple[str, str] | None:
    return None if text is None else options.unique_assignments(context, option, (text,)).popitem()


@click.command()
@click.argument("config", required=False)
@options.source
@click.option("--site", metavar="NAME", help="The site's name in the grid. The default is the host.")
@click.option("--host", metavar="NAME", help="What ids start with. The default is the cluster's name.")
@click.option("--endpoint", metavar="URL", help="Where grid jobs are submitted.")
@click.option(
    "--vo", "vos", metavar="NAME", multiple=True, help="A VO with a share of each queue. Repeatable."
)
@click.option(
    "--benchmark",
    "benchmarks",
    metavar="TYPE=VALUE",
    multiple=True,
    callback=_benchmarks,
    help="The power of one cpu. Repeatable.",
)
@click.option(
    "--location",
    metavar="KEY=VALUE",
    multiple=True,
    callback=options.unique_assignments,
    help="The site's address, place, postcode, country, latitude or longitude. Repeatable.",
)
@click.option(
    "--contact",
    "contacts",
    metavar="TYPE=ADDRESS",
    multiple=True,
    callback=options.unique_assignments,
    help="An email address or URL for general, security, sysadmin or usersupport. Repeatable.",
)
@click.option("--os", metavar="NAME=VERSION", callback=_system, help="The nodes' system, like Debian=13.")
@click.option("--platform", metavar="NAME", help="Of nodes whose source does not tell it, like amd64.")
@click.option("--swap", metavar="SIZE", help="The swap space of each node whose source does not tell it.")
@options.json
def glue(json: bool, **arguments: Any) -> None:
    """Publish a cluster as GLUE, for a grid's BDII.

    It prints a complete GLUE 2.0 tree as LDIF. If CONFIG, a condor.conf, names static LDIF files, it
    prints their changing attributes instead, as glite-info-dynamic-condor does.

    \b
    Examples:
      slotwise glue
      slotwise glue --site EXAMPLE --endpoint condor://ce.example.org:9619 --vo atlas --vo cms
      slotwise glue /etc/lrms/condor.conf --from slurm
    \f
    [GLUE](glue.md) describes both forms. After bad input, or if the collector does not answer, no LDIF is
    printed.
    """
    result = slotwise.glue(**arguments)
    if json:
        show_json(result.to_dict())
    else:
        _show_ldif(result)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("config", default="/etc/lrms/condor.conf")
@click.pass_context
def _provider(context: click.Context, config: str) -> None:
    """Print the GLUE attributes of an HTCondor pool, for a site's static LDIF files.

    CONFIG is /etc/lrms/condor.conf unless given. It is parsed, and never run.
    """
    from slotwise.infoprovider import provide

    with exit_codes(context, PROVIDER):
        _show_ldif(provide(config))


def run(arguments: list[str]) -> None:
    """As the provider."""
    _provider(arguments, prog_name=PROVIDER)


def _show_ldif(result: "slotwise.Glue") -> None:
    for notice in result.notices:
        note(notice)
    show_text(result.ldif)
