"""`slotwise compare`"""

from typing import Any

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.progress import ProgressBar
from slotwise.cli.terminal import show_json


@click.command()
@click.argument("history", required=False)
@click.option("--vs", metavar="'KEY=VALUE ...'", multiple=True, help="A scenario. Repeatable.")
@options.history_source
@options.cluster
@options.accounting
@options.procs
@options.classes
@options.policy
@options.settings
@options.since
@click.option(
    "--shakes", type=int, metavar="N", help="Replays with shaken arrivals: 2 to 19, by the history's size."
)
@click.option("--seed", type=int, default=0, metavar="N", help="Shake them another way.")
@click.option("--details", is_flag=True, help="Give each scenario's tables, however many there are.")
@options.report
@options.json
def compare(history: str | None, source: str | None, details: bool, json: bool, **arguments: Any) -> None:
    """Say what more nodes, another policy or more load would do, and who would lose.

    The baseline is what `slotwise replay` does with the same HISTORY and options. A scenario
    changes any key of --set, or nodes, nodes.NAME, procs, policy, cluster, classes or load.
    Numbers may be relative, as in +20 or -10%.

    \b
    Examples:
      slotwise compare trace.swf.gz --vs policy=sjf --vs procs=+10%
      slotwise compare jobs.txt --cluster slurm.conf --vs nodes=+20 --vs nodes.gpu=+2
      slotwise compare jobs.csv --cluster slotwise.toml --vs 'next year: load=1.2 nodes.cpu.count=+20'
      slotwise compare --from slurm --since 90d --vs PriorityWeightAge=5000 --report what-if.html
      slotwise compare --from queue --vs cluster=new.toml --json
    """
    history = options.required_history(history, source)
    with ProgressBar("Comparing") as bar:
        result = slotwise.compare(history, **arguments, progress=bar.update)
    if json:
        show_json(result.to_dict())
        return
    from slotwise.cli.comparison import show_comparison

    show_comparison(result, details)
