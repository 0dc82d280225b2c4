"""`slotwise why`"""

from typing import TYPE_CHECKING, Any

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.advice import add_advice
from slotwise.cli.page import Page
from slotwise.cli.terminal import show_json
from slotwise.common import units

if TYPE_CHECKING:
    from slotwise import Why


@click.command()
@click.argument("job")
@options.source
@options.json
def why(json: bool, **arguments: Any) -> None:
    """Say why a job waits, and when it should start.

    JOB is its id. It gives every reason with its numbers, tells "never" from "later", and suggests a fix.

    \b
    Examples:
      slotwise why 4711
      slotwise why 4711_3 --ssh login
      slotwise why 52 --from history.swf --at 86400 --json
    """
    answer = slotwise.why(**arguments)
    if json:
        show_json(answer.to_dict())
        return
    page = Page()
    page.heading(f"Job {answer.job} {_running(answer) if answer.state == 'running' else _waiting(answer)}.")
    add_advice(page, answer, "It would fit now with")
    page.show()


def _running(answer: "Why") -> str:
    from slotwise.advice.why_reasons import listed, moment

    where = f" on {listed(answer.nodes)}" if answer.nodes else ""
    text = (
        f"is not waiting: it has run{where} for {units.duration(max(0, answer.time - (answer.start or 0)))}"
    )
    if answer.end is None:
        return f"{text}, with no time limit"
    if answer.end <= answer.time:
        return f"{text}, and is past its limit"
    return f"{text}, and ends by {moment(answer.snapshot, answer.end)}"


def _waiting(answer: "Why") -> str:
    from slotwise.advice.why_reasons import listed, moment

    if answer.never:
        return "can never start as it is"
    if answer.start is None:
        is_only_cause = answer.waits_for_pilot and answer.state == "idle"
        return "waits for a pilot" if is_only_cause else "waits, and no start is in sight"
    start = moment(answer.snapshot, answer.start)
    if answer.planned:
        return f"waits. It is planned for {start} on {listed(answer.nodes)}"
    return f"waits. It should start {start}" + (
        ", if jobs run to their limits" if answer.start > answer.time else ""
    )
