"""A job as the server holds it, and as users are shown it."""

import os
from dataclasses import replace
from typing import Final

from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.queue.allocator import Ask
from slotwise.queue.requests import Job, JobState
from slotwise.queue.server.accounts import owner_of
from slotwise.queue.server.pace import UNKNOWN_RUN_TIME, RunTimeEstimate
from slotwise.queue.server.progress import CANCELLED, DONE, FAILED, SEATED, SKIPPED, WAITING, Progress
from slotwise.queue.server.records import JobRecord, SeatRecord
from slotwise.queue.task_ids import TaskIds, count_tasks, format_spans

_ONE_TASK: Final = TaskIds([])
_MOST_SPANS: Final = 100
"""A file's blank lines can make a million, and a job is shown several times a second."""


class Entry:
    __slots__ = (
        "ask",
        "ids",
        "last_end",
        "obstacle",
        "pace",
        "progress",
        "recent_memory",
        "record",
        "seats",
    )

    def __init__(self, record: JobRecord, progress: Progress) -> None:
        self.record: Final = record
        self.progress: Final = progress
        self.ids: Final = TaskIds(record.spec.array) if record.spec.array else _ONE_TASK
        self.ask = ask_of(record)
        self.seats: Final[dict[int, SeatRecord]] = {}
        self.pace: RunTimeEstimate | None = None
        self.obstacle = ""
        """Why this server cannot run it."""
        self.recent_memory = 0
        """The most MB that its tasks have used, halved at each later end."""
        self.last_end: float | None = None
        """Of its tasks, if that is the last that has happened to it."""

    def note_time(self, seconds: float, was_cut_short: bool) -> None:
        """A task that its pilot's end cut short says only that tasks take longer than that."""
        if was_cut_short:
            seconds *= 1.25
            if seconds <= self.ask.seconds:
                return
        if self.pace is None:
            self.pace = RunTimeEstimate(seconds)
        left = self.progress.counts[WAITING] + self.progress.counts[SEATED]
        self.pace.note(seconds, max(0.2, 1 / left) if was_cut_short else 0.2)
        allowance, known = self.pace.allowance(), self.ask.seconds
        if self.ask.limit is None and (was_cut_short or not 0.7 * known <= allowance <= 1.1 * known):
            self.ask = replace(self.ask, seconds=allowance)

    def ready(self) -> int:
        """How many tasks wait for resources alone."""
        return (
            0 if self.record.held or self.record.dependent or self.obstacle else self.progress.counts[WAITING]
        )

    def is_over(self) -> bool:
        return not self.progress.counts[WAITING] and not self.progress.counts[SEATED]

    def tally(self) -> None:
        record, counts = self.record, self.progress.counts
        record.done, record.failed = counts[DONE], counts[FAILED]
        record.cancelled = counts[CANCELLED] + counts[SKIPPED]

    def label(self, task: int) -> str:
        return f"{self.record.id}_{task}" if self.record.spec.array else str(self.record.id)


def ask_of(job: JobRecord) -> Ask:
    spec = job.spec
    amounts = {CPUS: spec.cpus, MEMORY: spec.memory, GPUS: spec.gpus, **spec.resources}
    owner = owner_of(job.uid)
    if spec.account or spec.job_class:
        owner = replace(owner, account=spec.account, job_class=spec.job_class)
    resources = {name: amount for name, amount in amounts.items() if amount}
    seconds, is_array = spec.limit or UNKNOWN_RUN_TIME, bool(spec.array)
    return Ask(
        *(owner, resources, spec.limit, int(job.submit), is_array, spec.max_running, spec.reserve, seconds),
        chosen_gpus=spec.chosen_gpus,
    )


def state_of(job: JobRecord, running: int = 0) -> JobState:
    if job.end is not None:
        return "failed" if job.failed else "cancelled" if job.cancelled else "done"
    return "running" if running else "held" if job.held else "dependent" if job.dependent else "waiting"


def shown(job: JobRecord, running: int, reason: str, in_full: bool) -> Job:
    """Only its owner and root see it in full: a command or an error message may hold a secret."""
    spec, state, tasks = job.spec, state_of(job, running), count_tasks(job.spec.array)
    return Job(
        id=job.id,
        name=spec.name,
        user=job.user,
        state=state,
        reason=reason or (job.reason if in_full and state != "done" else ""),
        command=[_text(each) for each in spec.command] if in_full else [],
        directory=_text(spec.directory) if in_full else "",
        job_class=spec.job_class,
        cpus=spec.cpus,
        memory_mb=spec.memory,
        gpus=spec.gpus,
        limit=spec.limit,
        array=format_spans(spec.array[:_MOST_SPANS]) + ",..." * (len(spec.array) > _MOST_SPANS),
        submit=job.submit,
        start=job.start,
        end=job.end,
        exit_code=None if job.end is None else 0 if state == "done" else job.code,
        tasks=tasks,
        waiting=tasks - running - job.done - job.failed - job.cancelled,
        running=running,
        done=job.done,
        failed=job.failed,
        cancelled=job.cancelled,
    )


def default_name(command: list[bytes], file: bytes) -> str:
    return _text(os.path.basename(command[0] if command else file)) or "commands"  # noqa: PTH119 - bytes


def _text(value: bytes) -> str:
    return value.decode(errors="backslashreplace")
