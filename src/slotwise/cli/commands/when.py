"""`slotwise when`"""

from typing import TYPE_CHECKING, Any

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.advice import add_advice
from slotwise.cli.page import Page
from slotwise.cli.terminal import show_json

if TYPE_CHECKING:
    from slotwise import When


@click.command()
@click.option(
    "--time", "-t", metavar="DURATION", help="The time limit: 30m, 2h or 01:30:00. Only the queue needs none."
)
@click.option("--nodes", "-N", type=int, metavar="N", help="The default is 1, or all of --nodelist.")
@click.option("--cpus", "-c", type=int, default=1, metavar="N", help="On each node. The default is 1.")
@click.option("--memory", "--mem", metavar="SIZE", help="On each node: 512M or 4G. 0 is all of it.")
@click.option("--gpus", type=int, default=0, metavar="N", help="On each node.")
@click.option("--partition", "-p", metavar="NAME", help="One, or several with commas.")
@click.option("--nodelist", "-w", metavar="NODES", help="The nodes to use, such as n[01-04].")
@click.option("--features", "-C", multiple=True, metavar="A,B", help="Each node has all of these.")
@click.option("--exclusive", is_flag=True, help="Share no node with another job.")
@click.option("--reservation", metavar="NAME", help="Run inside this reservation.")
@click.option("--user", "-u", metavar="NAME", help="Ask for another user.")
@click.option("--account", "-A", metavar="NAME", help="The job's account.")
@click.option("--qos", "-q", metavar="NAME", help="The job's QOS.")
@click.option("--class", "job_class", metavar="NAME", help="The job's class.")
@options.source
@options.json
def when(json: bool, **arguments: Any) -> None:
    """Say whether a job would start now, or when.

    If not now, it says why, and the smallest change that would start it now. Nothing is submitted.

    \b
    Examples:
      slotwise when --nodes 4 --cpus 32 --time 2h
      slotwise when --gpus 2 --memory 64G --time 30m --partition gpu --ssh login
      slotwise when --gpus 1 --from queue
      slotwise when --cpus 64 --time 1d --from history.swf --at 86400 --json
    """
    answer = slotwise.when(**arguments)
    if json:
        show_json(answer.to_dict())
        return
    page = Page()
    page.heading(_verdict(answer))
    add_advice(page, answer, "It starts now with")
    page.show()


def _verdict(answer: "When") -> str:
    from slotwise.advice.why_reasons import listed, moment

    if answer.starts_now:
        verb = "starts" if answer.certain else "should start"
        return f"It {verb} now. There is room on {listed(answer.nodes)}."
    if answer.never:
        return "It can never start."
    if answer.start is None and answer.waits_for_pilot:
        return "It does not start now. It would wait for a pilot."
    if answer.start is None:
        return "It does not start now, and no start is in sight."
    start = moment(answer.snapshot, answer.start)
    return f"It does not start now. It should start {start}, if jobs run to their limits."
