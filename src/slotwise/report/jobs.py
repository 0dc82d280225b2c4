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
from slotwise.report.terminal import cell_width

if TYPE_CHECKING:
    from slotwise.queue.requests import Attempt, Job, Listing, Server

MOST_NAMED: Final = 10
LEAST_ROOM: Final = 16
"""For a job's title, however narrow the terminal."""
_FIRST_TO_GO: Final = ("class", "limit", "waited", "prio", "cpus", "memory", "tasks", "GPU memory")
_FIGURES: Final = ("id", "prio", "tasks", "time", "cpus", "memory", "GPU memory", "waited", "limit")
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
        jobs = sorted(listing.jobs, key=lambda job: job.end is None)
        yield job_table(jobs, job_columns(jobs), width, listing.notices)
        if listing.left_out:
            yield Gap()
            yield Paragraph(f"{counted(listing.left_out, 'more job')}; --all lists them.")
    else:
        yield Paragraph("There are no jobs. To start one: slotwise submit -- COMMAND", indent=0)
    for notice in listing.notices:
        yield Gap()
        yield Paragraph(notice)


def job_table(
    jobs: Sequence["Job"], columns: dict[str, list[str]], width: int, notices: Sequence[str] = ()
) -> Table:
    """The jobs' titles come last. Columns that matter least are left out until those have room.

    A job's reason is left out if the page's `notices` give it.
    """

    def room() -> int:
        widths = (max(map(cell_width, (name, *map(printable, cells)))) + 2 for name, cells in columns.items())
        return width - sum(widths) - 2  # less the gaps and the indent

    alike = {name for name in ("user", "class") if len(set(columns.get(name, ()))) == 1}
    columns = {name: cells for name, cells in columns.items() if any(cells) and name not in alike}
    for name in _FIRST_TO_GO:
        if room() < LEAST_ROOM:
            columns.pop(name, None)
    left = max(room(), LEAST_ROOM)
    columns["job"] = [_summary(job, left, notices) for job in jobs]
    header = [Column(name, "right" if name in _FIGURES else "left") for name in columns]
    cells = (
        [_state_cell(text) if name == "state" else text for text in texts] for name, texts in columns.items()
    )
    return Table(header, list(zip(*cells, strict=True)))


def job_columns(jobs: Sequence["Job"]) -> dict[str, list[str]]:
    """What a task asks for, after what the job's ended ones have used."""
    has_cpus = any(job.cpus > 1 or job.used_cpus is not None for job in jobs)
    return {
        "id": [str(job.id) for job in jobs],
        "user": [shortened(job.user, 12) for job in jobs],
        "class": [shortened(job.job_class, 12) for job in jobs],
        "prio": [str(job.priority or "") for job in jobs],
        "state": [str(job.state) for job in jobs],
        "tasks": [f"{job.done:,}/{job.tasks:,}" if job.array else "" for job in jobs],
        "time": [_elapsed(job) for job in jobs],
        "cpus": [used_of_cpus(job.used_cpus, job.cpus) * has_cpus for job in jobs],
        "memory": [used_of_size(job.peak_memory_mb, job.memory_mb) for job in jobs],
        "GPUs": [gpus_of(job) for job in jobs],
    }


def used_of_cpus(used: float | None, asked: int) -> str:
    return str(asked) if used is None else f"{used:.{int(used < 99.95)}f}/{asked}"


def used_of_size(used: int | None, asked: int) -> str:
    stated = brief_size(asked) if asked else ""
    return stated if used is None else f"{brief_size(used)}/{stated or units.UNKNOWN}"


def brief_size(megabytes: int) -> str:
    """As it is typed: 300M, 1.5G, 24G."""
    unit, scale = next((each for each in (("T", 1 << 20), ("G", 1 << 10)) if megabytes >= each[1]), ("M", 1))
    return f"{megabytes / scale:.{int(megabytes < 9.95 * scale)}f}".removesuffix(".0") + unit


def gpus_of(job: "Job", with_share: bool = True) -> str:
    """How many it asks for, or how much of one; or the numbers of those that it has, after a #."""
    share = brief_size(job.gpu_memory_mb) if job.gpu_memory_mb and with_share else ""
    if not job.cards:
        return share or str(job.gpus or "")
    return f"{share} #{shortened(_ranges(job.cards), 12)}".lstrip()


def _ranges(cards: Sequence[str]) -> str:
    """Such as 0-3,6."""
    runs: list[list[str]] = []
    for card in cards:
        if runs and card.isdecimal() and runs[-1][-1] == str(int(card) - 1):
            runs[-1].append(card)
        else:
            runs.append([card])
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(run) for run in runs)


def _summary(job: "Job", room: int, notices: Sequence[str]) -> str:
    """Its title and a remark, cut to fit."""
    title, remark = printable(_title(job)), printable(_remark(job, notices))
    if not remark or room < min(len(title), LEAST_ROOM) + min(len(remark), LEAST_ROOM // 2) + 3:
        return shortened(title, room)
    title = shortened(title, max(room - cell_width(remark) - 3, room // 3, min(room // 2, LEAST_ROOM)))
    return f"{title} ({shortened(remark, room - cell_width(title) - 3)})"


def _remark(job: "Job", notices: Sequence[str]) -> str:
    tally = counts([job], ("running", "failed", "cancelled")) if job.array else ""
    is_told = job.reason == job.state or all(f"{part}." in notices for part in job.reason.split("; "))
    return "; ".join(filter(None, (tally, "" if is_told else job.reason)))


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
        "priority": job.priority,
        "GPUs": ", ".join(job.cards),
        "used": _used(job),
        "tasks": job.array and f"{shortened(job.array, 40)}: {counts([job])}",
        "submitted": moment(job.submit),
        "started": job.start and moment(job.start) + (f", {_elapsed(job)} ago" * (not job.end)),
        "ended": job.end and moment(job.end) + (f", after {_elapsed(job)}" * bool(job.start)),
    }
    yield Verbatim(f"{name:9}  {value}" for name, value in facts.items() if value)
    shown = sorted(attempts[:most], key=lambda each: (each.task, each.attempt))
    if shown:
        yield Gap()
        yield _attempt_table(job, shown)
    if len(shown) < len(attempts):
        yield Paragraph("There are more, which --all lists.")
    if job.failed and job.directory:
        first = next((each for each in shown if each.outcome != "done"), None)
        named = task_id(first, is_array=bool(job.array)) if first else job.id
        yield Gap()
        yield Verbatim([f"Output: slotwise logs {named}    Run again: slotwise retry {job.id}"])


def _attempt_table(job: "Job", attempts: Sequence["Attempt"]) -> Table:
    columns = {
        "id": [task_id(each, bool(job.array)) for each in attempts],
        "try": [str(each.attempt) for each in attempts],
        "started": [moment(each.start)[5:] for each in attempts],
        "time": list(map(_elapsed, attempts)),
        "cpu time": [
            "" if each.cpu_seconds is None else units.duration(each.cpu_seconds) for each in attempts
        ],
        "peak": ["" if each.peak_memory_mb is None else brief_size(each.peak_memory_mb) for each in attempts],
        "GPUs": [shortened(_ranges(each.cards), 12) for each in attempts],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    header = [Column(name, "left" if name in ("id", "started", "GPUs") else "right") for name in columns]
    outcomes = (_state_cell(ending(each)) for each in attempts)
    return Table([*header, Column("outcome", "left")], list(zip(*columns.values(), outcomes, strict=True)))


def _used(job: "Job") -> str:
    """By the attempts that have ended."""
    parts = []
    if job.cpu_seconds is not None:
        share = "" if job.used_cpus is None else f" ({job.used_cpus / job.cpus:.0%} of its cpus)"
        parts.append(f"{units.duration(job.cpu_seconds)} of cpu time{share}")
    if job.peak_memory_mb is not None:
        share = f" ({job.peak_memory_mb / job.memory_mb:.0%})" if job.memory_mb else ""
        parts.append(f"at most {units.size(job.peak_memory_mb)}{share}")
    return ", ".join(parts)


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
    if len(text) <= width and cell_width(text) <= width:
        return text
    text = text[: max(width - 3, 0)]
    while cell_width(text) > max(width - 3, 0):
        text = text[:-1]
    return text + "..."


def _title(job: "Job") -> str:
    """The whole command, unless the job was given a name."""
    return shlex.join(job.command) if _is_unnamed(job) else job.name


def _is_unnamed(job: "Job") -> bool:
    return bool(job.command) and job.name == job.command[0].rpartition("/")[2]


def _elapsed(run: "Job | Attempt") -> str:
    return units.duration(None if run.start is None else max((run.end or time.time()) - run.start, 0))


def _needs(job: "Job") -> str:
    parts = (
        counted(job.cpus, "cpu"),
        job.memory_mb and units.size(job.memory_mb),
        f"{units.size(job.gpu_memory_mb)} of a GPU"
        if job.gpu_memory_mb
        else job.gpus and counted(job.gpus, "GPU"),
        job.limit and f"up to {units.duration(job.limit)}",
    )
    return ", ".join(map(str, filter(None, parts)))
