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
    \f
    There may be {simulator.goals.MOST_KINDS} kinds of node and {simulator.goals.MOST_GOALS} goals, all of
    which must be met. An amount is such as `12000`, `12k`, `1.5M` or `$12,000`. The group `nodes` is the
    commonest kind, and `procs` is the cpus of a machine without nodes. A kind that the site lacks is a group
    with `count = 0`, or a node with `State=FUTURE`, and must be in a partition if there are any. With both a
    goal and a budget, a purchase that costs more is named but is not the answer. If no purchase is enough,
    the exit code is still 0.

    These alternatives are tried where they would change something: accurate time limits, memory asked as it
    is used, no learned limits, no limits of associations and QOS, small jobs first and short jobs first. One
    from `--vs` may not clip jobs.

    By default the search tries up to 14 purchases for one kind, 24 for two and 48 for three, or more within
    1.5 million replayed jobs. It is exhaustive if all purchases that could still win come to 500,000 jobs,
    where a replay counts as 1,000 at least, or to no more than `--replays`.
    """
    history = required_history(history, source)
    with ProgressBar("Planning") as bar:
        result = slotwise.plan(history, **arguments, progress=bar.update)
    from slotwise.report.plan_page import plan_document

    show_result(result, plan_document, json)
