"""`slotwise stats`"""

from typing import Any

import click

import slotwise
from slotwise.cli import options, profile, summary
from slotwise.cli.page import Page
from slotwise.cli.progress import ProgressBar
from slotwise.cli.terminal import show_json


@click.command()
@click.argument("history", required=False)
@options.history_source
@options.since
@options.cluster
@options.procs
@options.settings
@click.option(
    "--grid",
    type=click.Choice(profile.GRIDS),
    default="jobs",
    metavar="FIGURE",
    help=f"What the size × duration grid shows: {', '.join(profile.GRIDS)}.",
)
@click.option(
    "--grid-by",
    type=click.Choice(["limit", "run"]),
    default="limit",
    help="The duration that makes the grid's columns.",
)
@options.jobs_out
@options.report
@options.json
def stats(grid: profile.GridFigure, grid_by: profile.GridDuration, json: bool, **arguments: Any) -> None:
    """Say what really happened, with the profiler's figures.

    HISTORY is the output of sacct or condor_history, a jobcomp log, or an
    SWF, Maui, CSV or Parquet file. It may be gzipped.

    \b
    Examples:
      slotwise stats trace.swf.gz
      slotwise stats --from slurm --since 2025-01-01 --ssh login
      slotwise stats --from queue
      slotwise stats workload.trace --procs 128 --grid wait
      slotwise stats jobs.parquet --cluster slotwise.toml --json
    """
    arguments["history"] = options.required_history(arguments["history"], arguments.pop("source"))
    with ProgressBar("Measuring"):
        result = slotwise.stats(**arguments)
    if json:
        show_json(result.to_dict())
        return
    page = Page()
    summary.add_overview(page, result, "what really happened")
    if result.summary.jobs:
        profile.add_profile(page, result)
        summary.add_waits(page, result)
        profile.add_use_by_name(page, result)
        profile.add_grid(page, result, grid, grid_by)
    summary.add_account_of_input(page, result)
    page.show()
