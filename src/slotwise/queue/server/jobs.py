"""The server's jobs."""

import grp
import os
import pwd
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from heapq import heappop, heappush
from typing import Final

from msgspec import structs

from slotwise.common.dependencies import Dependencies
from slotwise.errors import InputError
from slotwise.model.job import Owner
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.queue.allocator import Allocator
from slotwise.queue.demand import UNKNOWN_RUN_TIME, Requirements, RunTimeEstimate
from slotwise.queue.requests import JobState, Spec
from slotwise.queue.server.changes import ChangeLog
from slotwise.queue.server.configuration import InheritedLimits
from slotwise.queue.server.database import Database
from slotwise.queue.server.records import (
    CANCELLED,
    DISPATCHED,
    DONE,
    FAILED,
    SKIPPED,
    WAITING,
    HookRecord,
    JobRecord,
    SeatRecord,
    TaskStates,
)
from slotwise.queue.task_ids import Span, TaskIds

_ONE_TASK: Final = TaskIds([])


class ActiveJob:
    """A job as the server holds it in memory: its record, its tasks' states, and what they have used."""

    __slots__ = (
        "ids",
        "is_early",
        "last_end",
        "needs",
        "obstacle",
        "recent_memory",
        "record",
        "run_time",
        "seats",
        "states",
    )

    def __init__(self, record: JobRecord, states: TaskStates) -> None:
        self.record: Final = record
        self.states: Final = states
        self.ids: Final = TaskIds(record.spec.array) if record.spec.array else _ONE_TASK
        self.needs = requirements_of(record)
        self.seats: Final[dict[int, SeatRecord]] = {}
        self.run_time: RunTimeEstimate | None = None
        self.obstacle = ""
        """Why this server cannot run it."""
        self.is_early = False
        """Its `begin` has yet to come."""
        self.recent_memory = 0
        """The most MB that its tasks have used, halved at each later end."""
        self.last_end: float | None = None
        """Of its tasks, if that is the last that has happened to it."""

    def note_time(self, seconds: float, was_cut_short: bool) -> None:
        """A task that its pilot's end cut short says only that tasks take longer than that."""
        if was_cut_short:
            seconds *= 1.25
            if seconds <= self.needs.seconds:
                return
        if self.run_time is None:
            self.run_time = RunTimeEstimate(seconds)
        left = self.states.counts[WAITING] + self.states.counts[DISPATCHED]
        self.run_time.note(seconds, max(0.2, 1 / left) if was_cut_short else 0.2)
        allowance, known = self.run_time.allowance(), self.needs.seconds
        if self.needs.limit is None and (was_cut_short or not 0.7 * known <= allowance <= 1.1 * known):
            self.needs = replace(self.needs, seconds=allowance)

    def ready(self) -> int:
        """How many tasks wait for resources alone."""
        is_blocked = self.record.held or self.record.dependent or self.obstacle or self.is_early
        return 0 if is_blocked else self.states.counts[WAITING]

    def failures_left(self) -> int | None:
        """Until `max_fails` stops it."""
        record = self.record
        return (
            record.spec.max_fails + record.excused - self.states.counts[FAILED]
            if record.spec.max_fails
            else None
        )

    def is_over(self) -> bool:
        return not self.states.counts[WAITING] and not self.states.counts[DISPATCHED]

    def update_counts(self) -> None:
        record, counts = self.record, self.states.counts
        record.done, record.failed = counts[DONE], counts[FAILED]
        record.cancelled = counts[CANCELLED] + counts[SKIPPED]

    def label(self, task: int) -> str:
        return f"{self.record.id}_{task}" if self.record.spec.array else str(self.record.id)


class JobTable:
    """The open jobs, and what users and the ends of other jobs do to them.

    Whoever changes a job calls `mark_changed`. `apply_changes` then closes those that are over, frees or
    skips their dependents, tells the allocator, and saves.
    """

    def __init__(self, database: Database, allocator: Allocator, now: float, limits: InheritedLimits) -> None:
        self.limits: Final = limits
        self.database: Final = database
        self.open: Final = {
            job.id: ActiveJob(job, database.states(job)) for job in list(database.open_jobs())
        }
        self.now = now
        self._allocator: Final = allocator
        self._changed: Final[dict[int, ActiveJob]] = {}
        self.changes: Final = ChangeLog()
        self.dependencies = Dependencies()
        self._starts = Dependencies()
        """As `dependencies`, for the jobs that wait for others to start."""
        self._on_failure: dict[int, set[int]] = {}
        """By job, those that run only if it does not succeed."""
        self._begins: Final[list[tuple[float, int]]] = []
        """A heap of times and jobs, which may since have been given another."""
        self.new_hooks: Final = database.hooks()
        """Those that `Hooks` has yet to take."""
        self._has_freed = False
        self.scarce_bytes: Final[Counter[int]] = Counter()
        """By uid, what its jobs have added to the store since room on the disk became scarce."""
        self.gpu_jobs: Final[dict[int, ActiveJob]] = {}
        self.reservations: Final[dict[int, ActiveJob]] = {}
        """Both are of the open jobs."""
        for active in self.open.values():
            self._register(active)
            if active.record.dependent:
                self._add_dependencies(active)
            allocator.want(active.record.id, active.needs, active.ready())
        self._changed.clear()  # nothing has changed, and a full disk must not keep the queue from opening

    def record(self, job: int) -> JobRecord:
        if (record := self.find(job)) is None:
            was_given = 0 < job <= (self.database.store.fact("jobs") or 0)
            raise InputError(f"job {job} has been forgotten" if was_given else f"there is no job {job}")
        return record

    def active(self, record: JobRecord) -> ActiveJob:
        return self.open.get(record.id) or ActiveJob(record, self.database.states(record))

    def admit(self, active: ActiveJob) -> None:
        """A new job, or one that had ended and has tasks to run again."""
        record = active.record
        record.end, record.told, record.skipped_for, record.eligible = None, False, None, self.now
        self.open[record.id] = active
        self._register(active)
        self._add_dependencies(active)

    def respecify(self, active: ActiveJob, spec: Spec) -> None:
        """A job takes another spec."""
        record, old = active.record, active.record.spec
        record.spec = spec
        active.needs = requirements_of(record)
        self.database.save_spec(record)
        if record.id not in self.open:
            return
        self._unregister(record)
        self._register(active)
        self.mark_changed(active)
        if (awaited_by(old), old.is_singleton and old.name) != (
            awaited_by(spec),
            spec.is_singleton and spec.name,
        ):
            # The table cannot drop one job's entries.
            self.dependencies, self._starts, self._on_failure = Dependencies(), Dependencies(), {}
            for each in [each for each in self.open.values() if each.record.dependent or each is active]:
                self._add_dependencies(each)
        if record.start is None and not active.is_early:
            record.eligible = min(record.eligible, self.now)

    def note_start(self, record: JobRecord) -> None:
        record.start = record.start or self.now
        self._free(self._starts.end(record.id).freed)

    def awaited(self, job: int) -> list[int]:
        """The jobs that one still waits for."""
        return sorted({*self.dependencies.awaited_by(job), *self._starts.awaited_by(job)})

    def wake_time(self) -> float | None:
        """At once if a start has freed a job."""
        return self.now if self._has_freed else self._begins[0][0] if self._begins else None

    def release_due(self) -> None:
        """Before a pass."""
        self._has_freed = False
        while self._begins and self._begins[0][0] <= self.now:
            active = self.open.get(heappop(self._begins)[1])
            if active and active.is_early and active.record.spec.begin <= self.now:
                active.is_early, active.record.eligible = False, self.now
                self.mark_changed(active)

    def mark_changed(self, active: ActiveJob) -> None:
        self._changed[active.record.id] = active

    def hold(self, active: ActiveJob, held: bool) -> int:
        """Says how many tasks it concerns."""
        record = active.record
        if record.end is not None or record.held == held or (held and not active.states.counts[WAITING]):
            return 0
        record.held = held
        if not held and record.start is None:
            record.eligible = self.now
        self.mark_changed(active)
        return active.states.counts[WAITING]

    def cancel_waiting(self, active: ActiveJob, spans: list[Span]) -> int:
        """Those that were skipped too, which a retry of the earlier job then leaves alone."""
        return self._move(active, spans, WAITING, CANCELLED) + self._move(active, spans, SKIPPED, CANCELLED)

    def retry(self, active: ActiveJob, spans: list[Span], also_done: bool = False) -> int:
        """The failed and cancelled tasks wait again, and so do the jobs that were skipped for their sake."""
        if active.record.skipped_for and not self.find(active.record.skipped_for):
            return 0  # what it needs has failed, and can no longer be retried
        skipped, others_wait = self._skipped_after(active.record.id), active.states.counts[WAITING]
        tasks = self._reopen(active, spans, (FAILED, CANCELLED, SKIPPED, *[DONE] * also_done))
        spec = active.record.spec
        if tasks and spec.script and not (spec.runs_copy or others_wait):  # the user may have mended it
            self.respecify(active, structs.replace(spec, script=b"", rereads_script=True))
        if tasks:
            for record in skipped:
                self._reopen(self.active(record), [], (SKIPPED,))
        return tasks

    def forget(self, jobs: list[JobRecord]) -> None:
        """A job that needs one which did not succeed stays skipped, whatever else is retried."""
        unsuccessful = {job.id for job in jobs if state_of(job) != "done"}
        for record in self.database.skipped() if unsuccessful else ():
            if needed := unsuccessful.intersection(record.spec.after):
                record.skipped_for = min(needed)
                self.database.save_job(record)
        self.database.forget([job.id for job in jobs])
        for uid in {job.uid for job in jobs}:
            self.scarce_bytes[uid] //= 2

    def is_awaited(self, job: int, until_started: bool) -> bool:
        active = self.open.get(job)
        return active is not None and not (until_started and active.record.start)

    def apply_changes(self) -> None:
        while self._changed:
            job, active = self._changed.popitem()
            self._stop_if_failing(active)
            active.update_counts()
            self._allocator.want(job, active.needs, active.ready())
            if active.is_over() and job in self.open:
                self._close(active)
            self.database.save_job(active.record, active.states)
            self.changes.note(active.record.uid, job)

    def find(self, job: int) -> JobRecord | None:
        return self.open[job].record if job in self.open else self.database.job(job)

    def _skipped_after(self, job: int) -> list[JobRecord]:
        """Directly or not. They come by id, so each comes after all that it follows."""
        found = self.database.skipped_for(job)
        for record in found:
            found += self.database.skipped_for(record.id)
        return sorted(
            (record for record in found if record.id not in self.open), key=lambda record: record.id
        )

    def _stop_if_failing(self, active: ActiveJob) -> None:
        """Tasks that run go on."""
        record, left = active.record, active.failures_left()
        if left is not None and left <= 0:
            active.states.move(range(active.states.size), WAITING, CANCELLED)
            stopped = f"stopped by --max-fails {record.spec.max_fails}; "
            if active.states.counts[CANCELLED] and not record.reason.startswith(stopped):
                record.reason = stopped + record.reason

    def _unregister(self, record: JobRecord) -> None:
        self.gpu_jobs.pop(record.id, None)
        self.reservations.pop(record.id, None)

    def _register(self, active: ActiveJob) -> None:
        active.is_early = active.record.spec.begin > self.now
        if active.is_early:
            heappush(self._begins, (active.record.spec.begin, active.record.id))
        active.obstacle = self.limits.obstacle(active.record.spec.limits)
        if active.record.spec.gpus:
            self.gpu_jobs[active.record.id] = active
        if active.record.spec.reserve:
            self.reservations[active.record.id] = active

    def _move(self, active: ActiveJob, spans: list[Span], old: int, new: int) -> int:
        moved = sum(active.states.move(indices, old, new) for indices in active.ids.indices(spans))
        if moved:
            active.last_end = None
            self.mark_changed(active)
        return moved

    def _reopen(self, active: ActiveJob, spans: list[Span], states: tuple[int, ...]) -> int:
        record = active.record
        tasks = sum(self._move(active, spans, state, WAITING) for state in states)
        if tasks:
            record.round, record.excused = record.round + 1, active.states.counts[FAILED]
            if not active.states.counts[FAILED]:
                record.code, record.reason = None, ""
            if record.end is not None:
                self.admit(active)
        return tasks

    def _close(self, active: ActiveJob) -> None:
        record = active.record
        record.end, record.dependent = active.last_end or self.now, False
        record.held = record.held and record.skipped_for is not None
        del self.open[record.id]
        self._unregister(record)
        if record.spec.on_end:
            self.new_hooks.append(hook := _hook_of(record, self.database.next_number("hooks")))
            self.database.add_hook(hook)
        self._update_dependents(record)

    def _add_dependencies(self, active: ActiveJob) -> None:
        record, spec = active.record, active.record.spec
        ends = {*spec.after, *spec.after_any, *spec.after_failure, *self._namesake(record)}
        earlier = [each for job in sorted(ends) if (each := self.find(job))]
        unstarted = [job for job in spec.after_start if self.is_awaited(job, until_started=True)]
        record.dependent = bool(earlier or unstarted)
        self.mark_changed(active)
        for job in unstarted:
            self._starts.add(record.id, job)
        for job in spec.after_failure:
            self._on_failure.setdefault(job, set()).add(record.id)
        needed = set(spec.after)
        for each in earlier:
            self.dependencies.add(record.id, each.id, needs_success=each.id in needed)
        for each in earlier:
            if each.end is not None:
                self._update_dependents(each)

    def _namesake(self, record: JobRecord) -> list[int]:
        """For a singleton, the latest open job before it that has its user and name, if there is one."""
        others = (each.record for each in self.open.values()) if record.spec.is_singleton else ()
        alike = (job.id for job in others if (job.uid, job.spec.name) == (record.uid, record.spec.name))
        latest = max((job for job in alike if job < record.id), default=None)
        return [] if latest is None else [latest]

    def _update_dependents(self, ended: JobRecord) -> None:
        state = state_of(ended)
        consequences = self.dependencies.end(ended.id, succeeded=state == "done")
        on_failure = self._on_failure.pop(ended.id, set()) & self.open.keys()
        outcome = {"done": "succeeded", "failed": "failed"}.get(state, "was cancelled")
        for active in map(
            self.open.__getitem__, on_failure if state == "done" else consequences.unsatisfiable
        ):
            skipped = self._move(active, [], WAITING, SKIPPED)
            if skipped:  # or an earlier failure has given the reason
                active.record.skipped_for, active.record.reason = ended.id, f"job {ended.id} {outcome}"
        self._free([*consequences.freed, *self._starts.end(ended.id).freed])

    def _free(self, jobs: list[int]) -> None:
        """Each goes on unless it waits for something else."""
        for active in filter(None, map(self.open.get, jobs)):
            record = active.record
            for job in self._namesake(record):
                self.dependencies.add(record.id, job)
            if not self.awaited(record.id):
                record.dependent, record.eligible, self._has_freed = False, self.now, True
                self.mark_changed(active)


def awaited_by(spec: Spec) -> tuple[list[int], ...]:
    """The jobs that a spec names, for each kind of dependency."""
    return spec.after, spec.after_any, spec.after_start, spec.after_failure


def state_of(job: JobRecord, running: int = 0) -> JobState:
    if job.end is not None:
        return "failed" if job.failed else "cancelled" if job.cancelled else "done"
    return "running" if running else "held" if job.held else "dependent" if job.dependent else "waiting"


def _hook_of(job: JobRecord, number: int) -> HookRecord:
    spec, state = job.spec, state_of(job)
    told = {
        "JOB_NAME": spec.name,
        "JOB_STATE": state,
        "JOB_REASON": "" if state == "done" else job.reason,
        "EXIT_CODE": 0 if state == "done" else "" if job.code is None else job.code,
    }
    variables = {f"SLOTWISE_{name}".encode(): str(value).encode() for name, value in told.items()}
    return HookRecord(
        number,
        job.id,
        job.uid,
        spec.on_end,
        spec.directory,
        job.environment,
        variables,
        spec.umask,
        spec.limits,
    )


@lru_cache(4096)
def owner_of(uid: int) -> Owner:
    """One that has no name, as in a container, goes by its number."""
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        return Owner(str(uid))
    others = frozenset(map(_group, os.getgrouplist(account.pw_name, account.pw_gid)))
    return Owner(account.pw_name, _group(account.pw_gid), other_groups=others)


def requirements_of(job: JobRecord) -> Requirements:
    spec = job.spec
    amounts = {CPUS: spec.cpus, MEMORY: spec.memory, GPUS: spec.gpus, **spec.resources}
    owner = owner_of(job.uid)
    if spec.account or spec.job_class:
        owner = replace(owner, account=spec.account, job_class=spec.job_class)
    resources = {name: amount for name, amount in amounts.items() if amount}
    seconds, is_array = spec.limit or UNKNOWN_RUN_TIME, bool(spec.array)
    return Requirements(
        *(owner, resources, spec.limit, int(job.submit), is_array, spec.max_running, spec.reserve, seconds),
        chosen_gpus=spec.chosen_gpus,
        gpu_memory=spec.gpu_memory,
        priority=spec.priority,
        is_local=spec.is_local,
        site=spec.site,
    )


def default_name(command: list[bytes], file: bytes) -> str:
    return printable_name(os.path.basename(command[0] if command else file)) or "commands"  # noqa: PTH119 - bytes


def printable_name(value: bytes) -> str:
    return value.decode(errors="backslashreplace")


def _group(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)
