"""What becomes of a task when an attempt at it ends."""

import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from slotwise.queue.messages import FAULTS, Ended, Outcome
from slotwise.queue.requests import Spec
from slotwise.queue.server.progress import CANCELLED, DONE, FAILED, WAITING

MOST_LOSSES: Final = 5
"""A task whose runner dies under it this often may be the cause."""


def next_state(spec: Spec, outcome: Outcome, doomed: bool, earlier: Callable[[], list[Outcome]]) -> int:
    """`earlier` gives the outcomes of the task's earlier attempts."""
    if outcome == "done":
        return DONE
    if doomed:
        return CANCELLED
    if outcome in FAULTS:
        return WAITING if spec.retries and sum(o in FAULTS for o in earlier()) < spec.retries else FAILED
    if outcome == "cancelled":  # it has been retried by hand since
        return WAITING
    if spec.at_most_once or (outcome == "lost" and earlier().count("lost") + 1 >= MOST_LOSSES):
        return FAILED
    return WAITING


def failure(spec: Spec, ended: Ended) -> str:
    """In words, for a task that will not run again."""
    if ended.outcome == "timeout":
        return f"reached its time limit of {spec.limit} s"
    if ended.outcome == "memory":
        return ended.note or f"used more than its {spec.memory} MB of memory"
    if ended.outcome in ("lost", "preempted"):
        cause = ended.note or ("was preempted" if ended.outcome == "preempted" else "its runner ended")
        return f"{cause}, and it runs at most once" if spec.at_most_once else f"{cause}, {MOST_LOSSES} times"
    return ended.note or _exit(ended.code or 0)


def _exit(code: int) -> str:
    if code > 0:
        return f"exit code {code}"
    with suppress(ValueError):
        return f"killed by {signal.Signals(-code).name}"
    return f"killed by signal {-code}"
