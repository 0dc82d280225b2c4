"""`slotwise stats`"""

from typing import Annotated

import typer

import slotwise
from slotwise.cli import options, profile, summary
from slotwise.cli.page import Page
from slotwise.cli.progress import ProgressBar
from slotwise.cli.terminal import show_json

Grid = Annotated[
    profile.GridFigure,
    typer.Option(
        "--grid",
        metavar="FIGURE",
        help=f"What the size × duration grid shows: {', '.join(profile.GRIDS)}.",
    ),
]
GridBy = Annotated[
    profile.GridDuration,
    typer.Option("--grid-by", metavar="limit|run", help="The duration that makes the grid's columns."),
]


def stats(
    history: options.History,
    cluster: options.Cluster = None,
    procs: options.Procs = None,
    settings: options.Settings = None,
    grid: Grid = "jobs",
    grid_by: GridBy = "limit",
    jobs_out: options.JobsOut = None,
    json: options.Json = False,
) -> None:
    """Say what really happened: waits, utilization and the profiler's figures.

    Examples:
      slotwise stats trace.swf.gz
      slotwise stats workload.trace --procs 128 --grid wait
      slotwise stats jobs.parquet --cluster slotwise.toml --json
    """
    with ProgressBar("Measuring"):
        result = slotwise.stats(
            history, cluster=cluster, procs=procs, settings=options.settings_of(settings), jobs_out=jobs_out
        )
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
