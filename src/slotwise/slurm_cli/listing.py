"""The queue's tasks as Slurm's job records, with its ids, states and reasons.

Each attempt is a record, and so are an array's tasks that wait, all together.

## Ids, states and reasons

An id is `12`, `12_3` or `12_[1-5,9]`, or a task's own `SLURM_JOB_ID`. An array's waiting tasks share a line.
On a shared queue, only a job's owner and root see its command, folder, files, comment and script.

The states are Slurm's. `NODE_FAIL` and `PREEMPTED` are for a task that was lost or preempted and does not run
again. `REQUEUED` is an earlier attempt, which `sacct -D` shows. A job whose dependency fails is `CANCELLED`.

A job waits for `Resources`, `Priority`, `JobHeldUser`, `Dependency`, `BeginTime` or `JobArrayTaskLimit`.
`QOSResourceLimit` is any limit on its user, account or class, and `PartitionConfig` says that the machine no
longer has what it asks for. `scontrol show job` gives the queue's own words as `SystemComment`.
"""

import os
import pwd
import re
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby
from typing import Final, NamedTuple

from msgspec import Struct, msgpack, structs

from slotwise.common.arguments import parse_ranges
from slotwise.errors import InputError
from slotwise.queue.client.connection import Connection
from slotwise.queue.home import Home
from slotwise.queue.messages import Outcome
from slotwise.queue.raw_ids import RAW_IDS, long_id, task_of_long_id
from slotwise.queue.requests import (
    MOST_TASKS,
    Asked,
    Change,
    Changed,
    FindTask,
    ListTasks,
    SendSignal,
    Target,
    Update,
)
from slotwise.queue.task_ids import Span, TaskIds, as_range, as_spans
from slotwise.queue.task_listing import ListedAttempt, ListedJob, TaskPage

MIN_JOB_AGE: Final = 300
"""Seconds for which squeue and scontrol show a job that has ended, as Slurm's do by default."""
STATES: Final = dict(
    zip(
        """PENDING RUNNING SUSPENDED COMPLETED CANCELLED FAILED TIMEOUT NODE_FAIL PREEMPTED BOOT_FAIL DEADLINE
        OUT_OF_MEMORY COMPLETING CONFIGURING RESIZING RESV_DEL_HOLD REQUEUED REQUEUE_FED REQUEUE_HOLD REVOKED
        SIGNALING SPECIAL_EXIT STAGE_OUT STOPPED""".split(),  # noqa: SIM905
        "PD R S CD CA F TO NF PR BF DL OOM CG CF RS RD RQ RF RH RV SI SE SO ST".split(),  # noqa: SIM905
        strict=True,
    )
)
"""With their short forms. A filter may name those that the queue never has."""
ENDED_STATES: Final[dict[Outcome, str]] = {
    "done": "COMPLETED",
    "failed": "FAILED",
    "timeout": "TIMEOUT",
    "memory": "OUT_OF_MEMORY",
    "lost": "NODE_FAIL",
    "cancelled": "CANCELLED",
    "preempted": "PREEMPTED",
}
_ENDED_REASONS: Final = {"TIMEOUT": "TimeLimit", "OUT_OF_MEMORY": "OutOfMemory", "NODE_FAIL": "NodeDown"}
_ID: Final = re.compile(r"([0-9]{1,18})(?:_(?:([0-9-]+)|\[([0-9,:-]+)(?:%[0-9]+)?\]|\*))?(?:\.(\w+))?")


class Turn(NamedTuple):
    """A job's place among those that wait for room."""

    priority: int = 1
    start: int | None = None
    is_first: bool = False


class Record(Struct, gc=False):
    """One line of squeue or sacct."""

    job: ListedJob
    attempt: ListedAttempt
    state: str
    ids: TaskIds
    """Of all the job's tasks."""
    tasks: list[Span] = []
    """If it stands for several that have not run. `attempt` is then that of the first."""
    turn: Turn = Turn()
    is_step: bool = False
    """It is the attempt's `.batch` step."""

    def task(self) -> int | None:
        return self.attempt.task if self.job.spec.array and not self.tasks else None

    def raw_id(self) -> int:
        job, task = self.job, self.task()
        if task is None:
            return job.id
        if job.first_raw_id is None:
            return long_id(job.id, task)
        return job.first_raw_id + self.ids.index(task)

    def told(self, key: str) -> str:
        """What sbatch was told."""
        return (self.job.spec.sbatch or {}).get(key, "")

    def target(self) -> Target:
        task = self.task()
        return Target(self.job.id, self.tasks if task is None else [(task, task, 1)])

    def is_among(self, spans: list[Span]) -> bool:
        """Whether any of its tasks is. No spans include every task."""
        own = self.tasks or [(self.attempt.task, self.attempt.task, 1)]
        return any(TaskIds(own).indices(spans))

    def one_by_one(self) -> Iterator["Record"]:
        if not self.tasks:
            yield self
        for task in chain.from_iterable(map(as_range, self.tasks)):
            yield Record(
                self.job, structs.replace(self.attempt, task=task), self.state, self.ids, turn=self.turn
            )

    def reason(self, now: float) -> str:
        job, code = self.job, self.attempt.code or 0
        if self.state == "PENDING":
            return _why_pending(job, self.turn, now)
        if self.state == "FAILED":
            return f"RaisedSignal:{-code}({signal.strsignal(-code)})" if code < 0 else "NonZeroExitCode"
        return "Dependency" if job.is_skipped else _ENDED_REASONS.get(self.state, "None")


class JobId(NamedTuple):
    """An id as it was typed: 12, 12_3, 12_[1-5,9], a task's raw id, or any of them with a step."""

    text: str
    target: Target
    step: str

    @classmethod
    def read(cls, text: str) -> "JobId | None":
        if not (match := _ID.fullmatch(text)):
            return None
        named, tasks = _target_of(int(match[1])), match[2] or match[3]
        try:
            spans = as_spans(parse_ranges(tasks, MOST_TASKS)) if tasks else named.tasks
        except ValueError:
            return None
        return cls(text, Target(named.job, spans), match[4] or "")


def id_words(*lists: str) -> list[str]:
    """Commas and blanks part ids, except within brackets."""
    return re.findall(r"(?:[^,\s\[]|\[[^\]]*\]?)+", " ".join(lists))


def job_ids(problem: str, *lists: str) -> list[JobId]:
    """`problem` comes before a word that is no id."""
    found = {word: JobId.read(word) for word in id_words(*lists)}
    for word, each in found.items():
        if each is None:
            raise InputError(f"{problem} {word}")
    return [each for each in found.values() if each]


def state_named(word: str) -> str | None:
    return next((state for state, short in STATES.items() if word.upper() in (state, short)), None)


def uid_of(user: str) -> int | None:
    try:
        return pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        return int(user) if re.fullmatch("[0-9]{1,10}", user) else None


def pages(request: ListTasks) -> Iterator[TaskPage]:
    """Looking makes no queue."""
    if not (home := Home.find()).exists():
        return
    with closing(Connection(home)) as connection:
        while True:
            page = connection.ask(request, TaskPage)
            yield page
            if page.next is None:
                return
            request = structs.replace(request, first=page.next, with_order=False)


def change(request: Change | Update | SendSignal) -> Changed:
    with closing(Connection(Home.find())) as connection:
        return connection.ask(request, Changed)


def may_change(job: ListedJob) -> bool:
    """The server decides. This only lets a command say so in Slurm's words, and go on with other jobs."""
    return os.geteuid() in (0, job.uid)


def jobs_in(listed: Iterable[TaskPage]) -> Iterator[ListedJob]:
    return (job for page in listed for job in page.jobs)


def is_recent(named: JobId) -> bool:
    """Whether Slurm's controller would still know the job."""
    found = jobs_in(pages(ListTasks([Target(named.target.job)])))
    return any(job.end is None or job.end >= time.time() - MIN_JOB_AGE for job in found)


def records_in(listed: Iterable[TaskPage]) -> Iterator[Record]:
    """By job and task. Those that stand for several tasks come last in their job."""
    turns: dict[int, Turn] = {}

    def jobs() -> Iterator[ListedJob]:
        for page in listed:
            for place, (job, start) in enumerate(page.order):
                turns[job] = Turn(len(page.order) - place + 1, start, not place)
            yield from page.jobs

    for number, parts in groupby(jobs(), key=lambda job: job.id):
        turn = turns.get(number, Turn())
        cancelled: list[Span] = []
        waiting: list[Span] = []
        for job in parts:
            ids = TaskIds(job.spec.array)
            for each in job.attempts:
                yield Record(_as_it_was(job, each), each, _state(each), ids, turn=turn)
            cancelled += job.cancelled
            waiting += job.waiting
        for state, spans in (("CANCELLED", cancelled), ("PENDING", waiting)):
            if spans:
                first = ListedAttempt(spans[0][0], 1, end=job.end)
                yield Record(job, first, state, ids, spans if job.spec.array else [], turn)


def _target_of(number: int) -> Target:
    """A raw id that no task has is taken for a job's, which does not exist either."""
    if number >= RAW_IDS.stop:
        job, task = task_of_long_id(number)
        return Target(job, [(task, task, 1)])
    if number in RAW_IDS and (home := Home.find()).exists():
        with closing(Connection(home)) as connection:
            return next(iter(connection.ask(FindTask(number), list[Target])), Target(number))
    return Target(number)


def _as_it_was(job: ListedJob, attempt: ListedAttempt) -> ListedJob:
    if attempt.asked is None:
        return job
    had = msgpack.decode(attempt.asked, type=Asked)
    spec = structs.replace(job.spec, cpus=had.cpus, memory=had.memory, gpus=had.gpus, limit=had.limit)
    return structs.replace(job, spec=spec)


def _state(attempt: ListedAttempt) -> str:
    if attempt.outcome is None:
        return "PENDING" if attempt.start is None else "COMPLETING" if attempt.is_stopping else "RUNNING"
    is_requeued = attempt.is_superseded and attempt.outcome != "lost"
    return "REQUEUED" if is_requeued else ENDED_STATES[attempt.outcome]


def _why_pending(job: ListedJob, turn: Turn, now: float) -> str:
    if job.is_held:
        return "JobHeldUser"
    if job.spec.begin > now and not job.awaited:
        return "BeginTime"
    if job.is_dependent:
        return "Dependency"
    if job.is_capped:
        return "JobArrayTaskLimit"
    if job.reason.startswith("cannot run"):
        return "PartitionConfig"
    if job.is_limited:
        return "QOSResourceLimit"
    return "Resources" if turn.is_first else "Priority"
