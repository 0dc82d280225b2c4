"""`slotwise convert`"""

from pathlib import Path
from typing import Annotated

import typer

import slotwise
from slotwise.cli import options, summary, units
from slotwise.cli.page import INDENT, Page
from slotwise.cli.progress import ProgressBar
from slotwise.cli.terminal import show_json

Out = Annotated[Path, typer.Argument(metavar="OUT", help="The file to write. Its suffix names the format.")]
To = Annotated[
    str | None,
    typer.Option("--to", metavar="FORMAT", help="swf, maui, csv or parquet, whatever the suffix."),
]


def convert(
    history: options.History,
    out: Out,
    to: To = None,
    cluster: options.Cluster = None,
    settings: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Write a history as SWF, a Maui trace, CSV or Parquet.

    Examples:
      slotwise convert trace.swf.gz jobs.parquet
      slotwise convert workload.trace jobs.csv
      slotwise convert jobs.csv workload --to maui
    """
    with ProgressBar("Converting"):
        result = slotwise.convert(
            history, out, format=to, cluster=cluster, settings=options.settings_of(settings)
        )
    if json:
        show_json(result.to_dict())
        return
    page = Page()
    page.heading(f"Wrote {units.counted(len(result.history.jobs), 'job')} to {out}")
    if result.lost:
        page.heading("Left out, since the format cannot hold them")
        page.paragraph(", ".join(result.lost), INDENT)
    summary.add_account_of_input(page, result)
    page.show()
