"""`slotwise convert`"""

from typing import Any

import click

import slotwise
from slotwise.cli import options, summary
from slotwise.cli.page import INDENT, Page
from slotwise.cli.progress import ProgressBar
from slotwise.cli.terminal import show_json
from slotwise.common.text import counted


@click.command()
@click.argument("history", required=False)
@click.argument("out", required=False, metavar="OUT")
@options.history_source
@click.option(
    "--to",
    "format",
    type=click.Choice(["swf", "maui", "csv", "parquet", "toml"], case_sensitive=False),
    help="The format, whatever the suffix.",
)
@click.option("--anonymize", is_flag=True, help="Replace every name, id and date, to share the history.")
@click.option(
    "--keep",
    metavar="KINDS",
    multiple=True,
    callback=lambda _context, _option, given: ",".join(given).lower().replace(",", " ").split(),
    help="What not to replace: partition, qos, class, feature, resource, host or dates.",
)
@options.since
@options.cluster
@options.settings
@options.json
def convert(history: str | None, out: str | None, source: str | None, json: bool, **arguments: Any) -> None:
    """Write a history as SWF, a Maui trace, CSV or Parquet.

    HISTORY is the output of sacct or condor_history, a jobcomp log, or an
    SWF, Maui, CSV or Parquet file. It may be gzipped.
    The suffix of OUT names the format to write. With .toml, it gets
    the cluster that is inferred from where the jobs ran.

    \b
    Examples:
      slotwise convert trace.swf.gz jobs.parquet
      slotwise convert workload.trace jobs.csv
      slotwise convert jobs.csv workload --to maui
      slotwise convert sacct.txt shared.parquet --anonymize
      slotwise convert sacct.txt slotwise.toml
      slotwise convert --from slurm --since 365d jobs.parquet
    """
    if source is not None and out is None:
        history, out = None, history
    history = options.required_history(history, source)
    if out is None:
        raise click.UsageError("Missing argument 'OUT'.")
    with ProgressBar("Converting"):
        result = slotwise.convert(history, out, **arguments)
    if json:
        show_json(result.to_dict())
        return
    page = Page()
    jobs = counted(len(result.history.jobs), "job")
    page.heading(f"Wrote {'the cluster inferred from ' * result.is_cluster}{jobs} to {result.out}")
    if result.lost:
        page.heading("Left out, since the format cannot hold them")
        page.paragraph(", ".join(result.lost), INDENT)
    summary.add_account_of_input(page, result)
    page.show()
