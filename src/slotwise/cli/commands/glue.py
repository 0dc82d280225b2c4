"""`slotwise glue`"""

from typing import TYPE_CHECKING, Any

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.pairs import pairs
from slotwise.cli.terminal import show_json, show_text, warn

if TYPE_CHECKING:
    from slotwise.api.glue import Glue


def _benchmarks(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, float]:
    try:
        return {kind: float(value) for kind, value in pairs(context, option, texts).items()}
    except ValueError:
        raise click.BadParameter(f"write it as {option.metavar}, like hep-spec06=12.5") from None


def _system(context: click.Context, option: click.Parameter, text: str | None) -> tuple[str, str] | None:
    return None if text is None else pairs(context, option, (text,)).popitem()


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
    callback=pairs,
    help="The site's address, place, postcode, country, latitude or longitude. Repeatable.",
)
@click.option(
    "--contact",
    "contacts",
    metavar="TYPE=ADDRESS",
    multiple=True,
    callback=pairs,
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
    """
    result = slotwise.glue(**arguments)
    if json:
        show_json(result.to_dict())
    else:
        show_ldif(result)


def show_ldif(result: "Glue") -> None:
    for notice in result.notices:
        warn(f"note: {notice}")
    show_text(result.ldif)
