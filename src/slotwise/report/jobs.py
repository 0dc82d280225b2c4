"""The queue's pages: the table of jobs, a job in detail and the server, and jobs in a few phrases."""

import shlex
import signal
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from slotwise.common import units
from slotwise.common.text import counted, listed, printable
from slotwise.report.document import (
    Cell,
    Column,
    Document,
    Gap,
    Heading,
    Items,
    Paragraph,
    Table,
    Tone,
    Verbatim,
)

if TYPE_CHECKING:
    from slotwise.queue.requests import Attempt, Job, Listing, Server

MOST_NAMED: Final = 10
LEAST_ROOM: Final = 40
"""For a job's title, however narrow the terminal."""
_TONES: Final[dict[str, Tone]] = {"running": "accent", "done": "good", "failed": "bad", "held": "warning"}
_OUTCOMES: Final = {
    None: "running",
    "timeout": "ran out of time",
    "memory": "ran out of memory",
    "lost": "was cut short by a crash",
}


def listing_document(listing: "Listing", width: int) -> Document:
    """Titles are cut to fit the `width` of the page."""
    if listing.jobs:
        yield _job_table(sorted(listing.jobs, key=lambda job: job.end is None), width)
        if listing.left_out:
            yield Gap()
            yield Paragraph(f"{counted(listing.left_out, 'more job')}; --all lists them.")
    else:
        yield Paragraph("There are no jobs. To start one: slotwise submit -- COMMAND", indent=0)
    for notice in listing.notices:
        yield Gap()
        yield Paragraph(notice)


def _job_table(jobs: list["Job"], width: int) -> Table:
    columns = _columns(jobs)
    widths = [max(map(len, (name, *cells))) for name, cells in columns.items()]
    room = width - sum(widths) - 2 * (len(widths) + 1)  # less the gaps and the indent
    columns["job"] = [_summary(job, max(room, LEAST_ROOM)) for job in jobs]
    header = [Column(name, "right" if name in ("id", "tasks", "time") else "left") for name in columns]
    cells = (
        [_state_cell(text) if name == "state" else text for text in texts] for name, texts in columns.items()
    )
    return Table(header, list(zip(*cells, strict=True)))


def _columns(jobs: list["Job"]) -> dict[str, list[str]]:
    """One that would say the same of every job is left out."""
    columns = {
        "id": [str(job.id) for job in jobs],
        "user": [job.user for job in jobs],
        "class": [job.job_class for job in jobs],
        "state": [str(job.state) for job in jobs],
        "tasks": [f"{job.done:,}/{job.tasks:,}" if job.array else "" for job in jobs],
        "time": [_elapsed(job) for job in jobs],
        "needs": [_needs(job, is_brief=True) for job in jobs],
    }
    alike = {name for name in ("user", "class") if len(set(columns[name])) == 1}
    return {name: cells for name, cells in columns.items() if any(cells) and name not in alike}


def _summary(job: "Job", room: int) -> str:
    """Its title and a remark, cut to fit."""
    title, remark = printable(_title(job)), printable(_remark(job))
    if not remark:
        return shortened(title, room)
    title = shortened(title, max(room - len(remark) - 3, room // 3))
    return f"{title} ({shortened(remark, room - len(title) - 3)})"


def _remark(job: "Job") -> str:
    tally = counts([job], ("running", "failed", "cancelled")) if job.array else ""
    return "; ".join(filter(None, (tally, job.reason if job.reason != job.state else "")))


def job_document(job: "Job", attempts: Sequence["Attempt"], most: int | None) -> Document:
    """With the first `most` of the attempts."""
    yield Heading(f"Job {job.id}: {job.state}" + (f" ({job.reason})" if job.reason else ""))
    facts = {
        "name": "" if _is_unnamed(job) else job.name,
        "command": shlex.join(job.command),
        "directory": job.directory,
        "user": job.user,
        "class": job.job_class,
        "needs": _needs(job) + (" for each task" if job.array else ""),
        "tasks": job.array and f"{shortened(job.array, 40)}: {counts([job])}",
        "submitted": moment(job.submit),
        "started": job.start and moment(job.start) + (f", {_elapsed(job)} ago" * (not job.end)),
        "ended": job.end and moment(job.end) + (f", after {_elapsed(job)}" * bool(job.start)),
    }
    yield Verbatim(f"{name:9}  {value}" for name, value in facts.items() if value)
    shown = sorted(attempts[:most], key=lambda each: (each.task, each.attempt))
    if shown:
        yield Gap()
        header = ("id", "attempt", Column("started", "left"), "time", Column("outcome", "left"))
        yield Table(header, [_attempt_row(each, is_array=bool(job.array)) for each in shown])
    if len(shown) < len(attempts):
        yield Paragraph("There are more, which --all lists.")
    if job.failed and job.directory:
        first = next((each for each in shown if each.outcome != "done"), None)
        named = task_id(first, is_array=bool(job.array)) if first else job.id
        yield Gap()
        yield Verbatim([f"Output: slotwise logs {named}    Run again: slotwise retry {job.id}"])


def _attempt_row(attempt: "Attempt", is_array: bool) -> tuple[str | Cell, ...]:
    when = (moment(attempt.start), _elapsed(attempt))
    return task_id(attempt, is_array), str(attempt.attempt), *when, _state_cell(ending(attempt))


def _state_cell(state: str) -> Cell:
    return Cell(state, tone=_TONES.get(state, ""))


def server_document(server: "Server") -> Document:
    yield Heading(f"The {'shared' if server.shared else 'private'} server is running")
    facts = {
        "pid": server.pid,
        "version": server.version,
        "since": moment(server.started),
        "home": server.home,
        "cluster": server.cluster_file or "this machine, as detected",
        "tasks": f"{server.running:,} running, {server.waiting:,} waiting",
    }
    for name, total in server.resources.items():
        spell = units.size if name in ("memory", "disk", "swap") else units.count
        facts.setdefault(name, total and f"{spell(server.in_use.get(name, 0))} of {spell(total)} in use")
    yield Verbatim(f"{name:8}  {value}" for name, value in facts.items() if value)
    yield Items(server.notices)


# Phrases, which the commands' messages use too


def job_ids(ids: Sequence[int]) -> str:
    return f"job{'s' * (len(ids) > 1)} {listed(map(str, ids), MOST_NAMED)}"


def task_id(attempt: "Attempt", is_array: bool) -> str:
    return f"{attempt.job}_{attempt.task}" if is_array else str(attempt.job)


def counts(
    jobs: Sequence["Job"], states: Sequence[str] = ("done", "failed", "cancelled", "running", "waiting")
) -> str:
    totals = {state: sum(getattr(job, state) for job in jobs) for state in states}
    return ", ".join(f"{total:,} {state}" for state, total in totals.items() if total)


def failure(job: "Job") -> str:
    """Of a job that failed or was cancelled."""
    verb = "failed" if job.state == "failed" else "was cancelled"
    details = "; ".join(filter(None, (job.array and counts([job]), job.reason)))
    return f"Job {job.id} {verb}" + (f": {details}" if details else ".")


def ending(attempt: "Attempt") -> str:
    words, code = _OUTCOMES.get(attempt.outcome, str(attempt.outcome)), attempt.exit_code
    if attempt.outcome == "failed" and code:
        words = f"exit {code}" if code > 0 else f"signal {-code}, {signal.strsignal(-code)}"
    return f"{words}: {attempt.note}" if attempt.note else words


def moment(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: max(width - 3, 0)] + "..."


def _title(job: "Job") -> str:
    """The whole command, unless the job was given a name."""
    return shlex.join(job.command) if _is_unnamed(job) else job.name


def _is_unnamed(job: "Job") -> bool:
    return bool(job.command) and job.name == job.command[0].rpartition("/")[2]


def _elapsed(run: "Job | Attempt") -> str:
    return units.duration(None if run.start is None else max((run.end or time.time()) - run.start, 0))


def _needs(job: "Job", is_brief: bool = False) -> str:
    parts = (
        (job.cpus > 1 or not is_brief) and counted(job.cpus, "cpu"),
        job.memory_mb and units.size(job.memory_mb),
        job.gpus and counted(job.gpus, "GPU"),
        not is_brief and job.limit and f"up to {units.duration(job.limit)}",
    )
    return ", ".join(map(str, filter(None, parts)))
