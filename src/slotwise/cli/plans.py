"""The command `plan`."""

from typing import Any

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.output import ProgressBar, show_result
from slotwise.cli.replays import baseline, required_history


@click.command()
@click.argument("history", required=False)
@click.option(
    "--buy",
    metavar="GROUP=PRICE",
    multiple=True,
    callback=options.unique_assignments,
    help="A kind of node, and the price of one. Repeatable.",
)
@click.option(
    "--goal", metavar="'FIGURE<=VALUE'", multiple=True, help="Such as 'gpu.p95_wait<=4h'. Repeatable."
)
@click.option("--budget", metavar="N", help="The most to spend.")
@click.option("--rank-by", metavar="FIGURE", help="What a budget is spent on. The default is mean_wait.")
@click.option(
    "--assume", metavar="'KEY=VALUE ...'", help="A scenario that holds throughout, such as load=1.2."
)
@click.option(
    "--vs",
    metavar="'KEY=VALUE ...'",
    multiple=True,
    help="A further alternative that costs nothing. Repeatable.",
)
@baseline
@click.option(
    "--replays",
    type=int,
    metavar="N",
    help="The most for the search. The default goes by the history's size.",
)
@click.option(
    "--seed", type=int, default=0, metavar="N", help="Shake the arrivals another way, for the ranges."
)
@options.report
@options.json
def plan(history: str | None, source: str | None, json: bool, **arguments: Any) -> None:
    """Find the cheapest nodes that meet a goal, or the best for a budget.

    A GROUP is as in nodes.GROUP.count: a node group, a partition or the nodes' common name.
    A FIGURE is mean_wait, median_wait, p95_wait, max_wait or the like. It may be of a group of
    jobs, as in gpu.p95_wait or account.bio.mean_wait. Changes that cost nothing are tried too.

    \b
    Examples:
      slotwise plan march --buy gpu=90k --goal 'gpu.p95_wait<=4h'
      slotwise plan jobs.txt --cluster slurm.conf --buy gpu=90k --buy cn=14k --budget 1M
      slotwise plan --from slurm --buy nodes=14k --goal 'p95_wait<=2h' --assume load=1.2
      slotwise plan trace.swf.gz --buy procs=300 --goal 'mean_wait<=1h' --report plan.html
    """
    history = required_history(history, source)
    with ProgressBar("Planning") as bar:
        result = slotwise.plan(history, **arguments, progress=bar.update)
    from slotwise.report.plan_page import plan_document

    show_result(result, plan_document, json)
