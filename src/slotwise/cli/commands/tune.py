"""`slotwise tune`"""

from typing import Any

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.progress import ProgressBar
from slotwise.cli.terminal import show_json


@click.command()
@click.argument("history", required=False)
@options.history_source
@options.cluster
@options.accounting
@options.procs
@options.classes
@options.policy
@options.settings
@options.since
@click.option(
    "--longest-wait",
    type=float,
    default=1.25,
    metavar="TIMES",
    help="How many times the present longest wait is acceptable: 1.25 by default.",
)
@click.option("--later-out", metavar="FILE", help="Write the later half to a .csv or .parquet file.")
@options.report
@options.json
def tune(history: str | None, source: str | None, json: bool, **arguments: Any) -> None:
    """Find a better policy, and test it on jobs that the search never saw.

    It searches the earlier half of the jobs for the least bounded slowdown, reports on the later
    half, and prints settings to paste. With slurm.conf or maui.cfg they are Slurm's or Maui's own.

    \b
    Examples:
      slotwise tune trace.swf.gz
      slotwise tune jobs.txt --cluster slurm.conf
      slotwise tune jobs.csv --cluster slotwise.toml --longest-wait 1.5 --json
    """
    history = options.required_history(history, source)
    with ProgressBar("Tuning") as bar:
        result = slotwise.tune(history, **arguments, progress=bar.update)
    if json:
        show_json(result.to_dict())
        return
    from slotwise.cli.tuning import show_tuning

    show_tuning(result)
