"""Jobs and attempts in a few words."""

import shlex
import signal
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Final

from slotwise.common import units

if TYPE_CHECKING:
    from slotwise.queue.requests import Attempt, Job

MOST_NAMED: Final = 10
_OUTCOMES: Final = {
    None: "running",
    "timeout": "ran out of time",
    "memory": "ran out of memory",
    "lost": "was cut short by a crash",
}


def document(answer: object) -> Any:
    from msgspec import to_builtins

    return to_builtins(answer)


def title(job: "Job") -> str:
    """The whole command, unless the job was given a name."""
    return shlex.join(job.command) if is_unnamed(job) else job.name


def is_unnamed(job: "Job") -> bool:
    return bool(job.command) and job.name == job.command[0].rpartition("/")[2]


def task_id(attempt: "Attempt", is_array: bool) -> str:
    return f"{attempt.job}_{attempt.task}" if is_array else str(attempt.job)


def counts(
    jobs: Sequence["Job"], states: Sequence[str] = ("done", "failed", "cancelled", "running", "waiting")
) -> str:
    totals = {state: sum(getattr(job, state) for job in jobs) for state in states}
    return ", ".join(f"{total:,} {state}" for state, total in totals.items() if total)


def ending(attempt: "Attempt") -> str:
    words, code = _OUTCOMES.get(attempt.outcome, str(attempt.outcome)), attempt.exit_code
    if attempt.outcome == "failed" and code:
        words = f"exit {code}" if code > 0 else f"signal {-code}, {signal.strsignal(-code)}"
    return f"{words}: {attempt.note}" if attempt.note else words


def elapsed(run: "Job | Attempt") -> str:
    return units.duration(None if run.start is None else max((run.end or time.time()) - run.start, 0))


def moment(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))


def job_ids(ids: Sequence[int]) -> str:
    more = f" and {len(ids) - MOST_NAMED:,} more" if len(ids) > MOST_NAMED else ""
    return f"job{'s' * (len(ids) > 1)} {', '.join(map(str, ids[:MOST_NAMED]))}{more}"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: max(width - 3, 0)] + "..."


def verdict(job: "Job") -> str:
    """On one that did not succeed."""
    verb = "failed" if job.state == "failed" else "was cancelled"
    details = "; ".join(filter(None, (job.array and counts([job]), job.reason)))
    return f"Job {job.id} {verb}" + (f": {details}" if details else ".")
