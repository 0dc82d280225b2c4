"""`slotwise convert`"""

from typing import Any

import click

import slotwise
from slotwise.cli import options, summary
from slotwise.cli.page import INDENT, Page
from slotwise.cli.progress import ProgressBar
from slotwise.cli.terminal import show_json
from slotwise.views import units


@click.command()
@click.argument("history")
@click.argument("out")
@click.option(
    "--to",
    "format",
    type=click.Choice(["swf", "maui", "csv", "parquet"], case_sensitive=False),
    help="The format, whatever the suffix.",
)
@options.cluster
@options.settings
@options.json
def convert(json: bool, **arguments: Any) -> None:
    """Write a history as SWF, a Maui trace, CSV or Parquet.

    HISTORY is an SWF, Maui, CSV or Parquet file, which may be gzipped.
    The suffix of OUT names the format to write.

    \b
    Examples:
      slotwise convert trace.swf.gz jobs.parquet
      slotwise convert workload.trace jobs.csv
      slotwise convert jobs.csv workload --to maui
    """
    with ProgressBar("Converting"):
        result = slotwise.convert(**arguments)
    if json:
        show_json(result.to_dict())
        return
    page = Page()
    page.heading(f"Wrote {units.counted(len(result.history.jobs), 'job')} to {result.out}")
    if result.lost:
        page.heading("Left out, since the format cannot hold them")
        page.paragraph(", ".join(result.lost), INDENT)
    summary.add_account_of_input(page, result)
    page.show()
