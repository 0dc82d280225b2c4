"""Answers `ListTasks`: jobs with their waiting, running and ended tasks.

A page is a stretch of jobs and task ids. So each task is seen once, whatever happens between two pages.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from heapq import merge
from itertools import chain, islice, pairwise
from typing import Final

from msgspec import structs

from slotwise.model.job import Owner
from slotwise.model.snapshot import AT_ITS_CAP
from slotwise.queue.allocator import Allocator
from slotwise.queue.requests import ListTasks, Spec
from slotwise.queue.server.admission import check_spans
from slotwise.queue.server.jobs import ActiveJob, JobTable
from slotwise.queue.server.records import CANCELLED, DISPATCHED, DONE, FAILED, SKIPPED, WAITING, JobRecord
from slotwise.queue.task_ids import Span, TaskIds, as_spans
from slotwise.queue.task_listing import ListedAttempt, ListedJob, TaskPage

PAGE: Final = 20_000
"""Attempts in one answer, which keeps the server from the runners for a few hundredths of a second."""
_JOB_WEIGHT: Final = 20
"""A job costs as much as so many attempts."""
_MOST_REQUEUED: Final = 1000
"""Only so many of a job's waiting tasks are told from those that have never run. They are the first."""
_LEFT_OUT: Final = 255
_PUBLIC_FIELDS: Final = (
    *("name", "cpus", "memory", "gpus", "gpu_memory", "resources", "limit", "job_class", "account", "array"),
    *("max_running", "after", "after_any", "after_start", "after_failure", "is_singleton", "begin"),
    *("priority", "at_most_once", "reserve"),
)
_PUBLIC_KEYS: Final = ("partition",)


class _Window:
    """The states of a job's tasks from one id to another. A task that has been listed is struck out."""

    def __init__(self, active: ActiveJob, spans: list[Span], first: int, last: int) -> None:
        self._ids: Final[TaskIds] = active.ids
        indices = self._ids.between(first, last)
        self._offset: Final = indices.start
        states = active.states.copy(indices)
        self._states: Final = bytearray([_LEFT_OUT]) * len(states) if spans else states
        for wanted in self._ids.indices(spans) if spans else ():
            wanted = wanted[max(-((wanted.start - indices.start) // wanted.step), 0) :]
            if wanted:
                cut = slice(wanted.start - self._offset, wanted[-1] + 1 - self._offset, wanted.step)
                self._states[cut] = states[cut]

    def __getitem__(self, task: int) -> int:
        place = self._ids.index(task) - self._offset
        return self._states[place] if 0 <= place < len(self._states) else _LEFT_OUT

    def strike_out(self, task: int) -> None:
        self._states[self._ids.index(task) - self._offset] = _LEFT_OUT

    def tasks(self, *states: int) -> Iterator[range]:
        for found in re.finditer(b"[%b]+" % bytes(states), self._states):
            yield from self._ids.at(range(self._offset + found.start(), self._offset + found.end()))


class TaskLister:
    """Makes one page for one user."""

    def __init__(
        self, table: JobTable, allocator: Allocator, reason: Callable[[ActiveJob], str], request: ListTasks
    ) -> None:
        self._table: Final = table
        self._database: Final = table.database
        self._allocator: Final = allocator
        self._reason: Final = reason
        self._request: Final = request
        self._room = PAGE
        self._spans: Final[dict[int, list[Span]]] = {}
        for target in request.targets:
            check_spans(target.tasks)
            self._spans.setdefault(target.job, []).extend(target.tasks)
        self._spans.update({target.job: [] for target in request.targets if not target.tasks})

    def page(self, uid: int) -> TaskPage:
        request = self._request
        page = TaskPage([], None, self._order() if request.with_order else [])
        for number in self._job_ids():
            first = request.first[1] if number == request.first[0] else 0
            if self._room <= 0:
                page.next = (number, first)
                break
            self._room -= _JOB_WEIGHT
            if (record := self._table.find(number)) and self._is_wanted(record):
                active = self._table.active(record)
                page.jobs.append(job := self._job(active, in_full=uid in (record.uid, 0)))
                if (rest := self._add_tasks(job, active, first)) is not None:
                    page.next = (number, rest)
                    break
        return page

    def _order(self) -> list[tuple[int, int | None]]:
        starts: dict[int, int | None] = {}
        for job in self._allocator.snapshot(int(self._table.now), Owner(), {}).waiting:
            if job.reason != AT_ITS_CAP:
                starts.setdefault(int(job.id), job.planned_start)
        return list(starts.items())

    def _job_ids(self) -> Iterator[int]:
        request, first = self._request, self._request.first[0]
        if self._spans:
            return iter(sorted(job for job in self._spans if job >= first))
        most = PAGE // _JOB_WEIGHT + 2  # one beyond the page, with which the next begins
        ended = [] if request.since is None else self._database.ended_since(request, most)
        return merge(sorted(job for job in self._table.open if job >= first), ended)

    def _is_wanted(self, record: JobRecord) -> bool:
        request = self._request
        return (
            (not request.uids or record.uid in request.uids)
            and (not request.names or record.spec.name in request.names)
            and (request.until is None or record.submit <= request.until)
        )

    def _job(self, active: ActiveJob, in_full: bool) -> ListedJob:
        record = active.record
        spec = record.spec if in_full else _public_spec(record.spec)
        spec = structs.replace(spec, limits=b"", script=spec.script if self._request.with_scripts else b"")
        job = ListedJob(record.id, record.uid, record.user, spec, record.submit, record.eligible, record.end)
        job.first_raw_id = record.first_raw_id
        job.is_skipped = record.skipped_for is not None
        job.reason = record.reason if in_full else ""
        if record.end is None:
            job.is_held, job.is_dependent = bool(record.held), bool(record.dependent)  # the store has ints
            job.awaited = self._table.awaited(record.id)
            job.is_capped = 0 < spec.max_running <= len(active.seats)
            job.is_limited = not self._allocator.within_limits(record.id, 1, Counter())
            job.reason = self._reason(active) or job.reason
        return job

    def _add_tasks(self, job: ListedJob, active: ActiveJob, first: int) -> int | None:
        """Says at which task the next page goes on, if this one has no room for all."""
        spans, since = self._spans.get(job.id, []), self._request.since
        first = max(first, min((span[0] for span in spans), default=0))
        last = max((span[1] for span in spans), default=active.ids[len(active.ids) - 1])
        has_ended_tasks = since is not None and (job.end is None or job.end >= since)
        rest = None
        if has_ended_tasks and job.spec.array:
            rest = self._database.task_beyond(job.id, first, last, max(self._room, 1))
            last = last if rest is None else max(rest - 1, first)
        window = _Window(active, spans, first, last)
        ended = self._database.attempts_between(job.id, first, last, self._request) if has_ended_tasks else []
        self._room -= len(ended)
        job.attempts = self._ended(ended, window) + _running(active, window) + self._requeued(active, window)
        job.attempts.sort(key=lambda each: each.task)
        job.waiting = as_spans(window.tasks(WAITING, DISPATCHED))
        job.cancelled = as_spans(window.tasks(CANCELLED, SKIPPED)) if has_ended_tasks else []
        return None if rest is None else last + 1

    def _ended(self, attempts: list[ListedAttempt], window: _Window) -> list[ListedAttempt]:
        request, kept = self._request, []
        for each, following in pairwise([*attempts, ListedAttempt(-1, 0)]):
            if (state := window[each.task]) == _LEFT_OUT:
                continue
            is_final = state in (DONE, FAILED) or (state == CANCELLED and each.outcome == "cancelled")
            each.is_superseded = following.task == each.task or not is_final
            if state == CANCELLED and not each.is_superseded:
                window.strike_out(each.task)
            is_wanted = not request.outcomes or each.outcome in request.outcomes
            if (each.end or 0) >= (request.since or 0) and (
                request.with_superseded if each.is_superseded else is_wanted
            ):
                kept.append(each)
        return kept

    def _requeued(self, active: ActiveJob, window: _Window) -> list[ListedAttempt]:
        if active.record.start is None or active.record.end is not None:
            return []
        tasks = list(islice(chain.from_iterable(window.tasks(WAITING)), _MOST_REQUEUED))
        tried = self._database.last_attempts(active.record.id, tasks) if tasks else {}
        for task in tried:
            window.strike_out(task)
        return [ListedAttempt(task, attempt + 1) for task, attempt in tried.items()]


def _running(active: ActiveJob, window: _Window) -> list[ListedAttempt]:
    """The tasks behind a seat's first one still count as waiting."""
    found = []
    for seat in active.seats.values():
        if window[(now := seat.current()).task] != _LEFT_OUT:
            window.strike_out(now.task)
            is_stopping = seat.preempted or now.task in seat.cancelled or now.task in seat.requeued
            found.append(ListedAttempt(now.task, now.attempt, now.node, now.start, is_stopping=is_stopping))
    return found


def _public_spec(spec: Spec) -> Spec:
    """What any user may see of a job: a command, a path or a comment may hold a secret."""
    told = spec.sbatch and {key: spec.sbatch[key] for key in _PUBLIC_KEYS if key in spec.sbatch}
    return Spec(**{name: getattr(spec, name) for name in _PUBLIC_FIELDS}, directory=b"", sbatch=told)
