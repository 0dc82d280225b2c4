"""The answers that only look: jobs, attempts and history."""

import os
from itertools import islice
from typing import Final

from msgspec import structs

from slotwise.common.text import listed
from slotwise.errors import InputError
from slotwise.queue.home import Home
from slotwise.queue.requests import (
    Attempts,
    HistoryJob,
    HistoryPage,
    Job,
    ListAttempts,
    ListHistory,
    Listing,
    Status,
    Target,
)
from slotwise.queue.server.accounts import owner_of
from slotwise.queue.server.book import Book
from slotwise.queue.server.dispatch import Dispatcher
from slotwise.queue.server.entry import Entry, shown
from slotwise.queue.server.progress import DONE, FAILED
from slotwise.queue.server.records import JobRecord
from slotwise.queue.server.validation import check_spans
from slotwise.queue.task_ids import format_spans, includes_task

PAGE: Final = 20_000
"""Rows in one answer, which keeps the server from the runners for a few hundredths of a second."""


def is_in_charge(uid: int, job: JobRecord) -> bool:
    return uid in (job.uid, 0)


class Listings:
    def __init__(self, book: Book, dispatcher: Dispatcher, home: Home) -> None:
        self._book: Final = book
        self._archive: Final = book.archive
        self._dispatcher: Final = dispatcher
        self._home: Final = home

    def owned(self, target: Target, uid: int) -> JobRecord:
        check_spans(target.tasks)
        job = self._book.record(target.job)
        if not is_in_charge(uid, job):
            raise InputError(f"job {job.id} belongs to {job.user}")
        if target.tasks and not any(self._book.entry(job).ids.indices(target.tasks)):
            own = f"its tasks are {format_spans(job.spec.array[:10])}" if job.spec.array else "it is no array"
            raise InputError(f"job {job.id} has no task {format_spans(target.tasks[:10])}; {own}")
        return job

    def status(self, request: Status, uid: int) -> Listing:
        if request.jobs:
            return Listing([self.job(self._book.record(job), uid) for job in sorted(set(request.jobs))])
        entries = [each for each in self._book.open.values() if request.user in (None, each.record.user)]
        entries.sort(key=lambda entry: (not entry.seats, entry.record.id))
        ended, all_ended = self._archive.ended_jobs(request.user, request.most_ended)
        chosen = ended + [entry.record for entry in islice(entries, request.most_open)]
        jobs = [self.job(record, uid) for record in sorted(chosen, key=lambda record: record.id)]
        return Listing(jobs, len(entries) + all_ended - len(jobs))

    def job(self, record: JobRecord, uid: int) -> Job:
        entry = self._book.open.get(record.id)
        running, reason = (len(entry.seats), self.reason(entry)) if entry else (0, "")
        return shown(record, running, reason, is_in_charge(uid, record))

    def reason(self, entry: Entry) -> str:
        """Why it waits, unless that is only for its turn."""
        if awaited := self._book.dependencies.awaited_by(entry.record.id):
            return f"after job {listed(map(str, awaited))}"
        if entry.seats:
            return "is being cancelled" if any(seat.doomed for seat in entry.seats.values()) else ""
        if not entry.ready():
            return entry.obstacle
        if refusal := self._dispatcher.refusal(entry.ask):
            return f"cannot run: {refusal}"
        has_sites = self._dispatcher.config.pilots is not None
        of_sites = self._dispatcher.unfit.get(entry.record.id, self._dispatcher.trouble) if has_sites else ""
        return self._dispatcher.monitor.reason(entry) or of_sites

    def attempts(self, request: ListAttempts, uid: int) -> Attempts:
        job, spans = self.owned(request.target, uid), request.target.tasks
        ended = self._archive.attempts(request, PAGE)
        seats = self._book.open[job.id].seats.values() if job.id in self._book.open else ()
        running = [attempt for seat in seats if includes_task(spans, (attempt := seat.current()).task)]
        output = os.fsencode(self._home.output(job.uid))
        return Attempts(
            ended, len(ended) == PAGE, running, self.job(job, uid), output, self._archive.last_serial()
        )

    def history(self, request: ListHistory) -> HistoryPage:
        """A task that is to run again has no history yet."""
        job, task = request.after, request.after_task
        while rows := self._archive.finished_tasks(job, task, PAGE):
            if tasks := [row for row in rows if self._is_final(row[0], row[1])]:
                jobs = map(self._book.record, dict.fromkeys(row[0] for row in tasks))
                return HistoryPage([_for_history(each) for each in jobs], tasks)
            job, task = rows[-1][:2]
        return HistoryPage([], [])

    def _is_final(self, job: int, task: int) -> bool:
        entry = self._book.open.get(job)
        return entry is None or entry.progress[entry.ids.index(task)] in (DONE, FAILED)


def _for_history(job: JobRecord) -> HistoryJob:
    spec = structs.replace(job.spec, command=[], directory=b"/", file=b"")
    return HistoryJob(job.id, job.user, job.submit, job.eligible, spec, owner_of(job.uid).group)
