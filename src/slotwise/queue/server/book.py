"""The open jobs, and how one's end bears on those that follow it.

Whoever changes a job touches it. `settle` then draws the conclusions, tells the allocator, and saves.
"""

from collections import Counter
from typing import Final

from slotwise.common.dependencies import Dependencies
from slotwise.errors import InputError
from slotwise.queue.allocator import Allocator
from slotwise.queue.server.archive import Archive
from slotwise.queue.server.entry import Entry, state_of
from slotwise.queue.server.inherited_limits import InheritedLimits
from slotwise.queue.server.progress import CANCELLED, FAILED, SKIPPED, WAITING
from slotwise.queue.server.records import JobRecord
from slotwise.queue.task_ids import Span


class Book:
    def __init__(self, archive: Archive, allocator: Allocator, now: float, limits: InheritedLimits) -> None:
        self.limits: Final = limits
        self.archive: Final = archive
        self.open: Final = {job.id: Entry(job, archive.progress(job)) for job in list(archive.open_jobs())}
        self.now = now
        self._allocator: Final = allocator
        self._touched: Final[dict[int, Entry]] = {}
        self.dependencies: Final = Dependencies()
        self.scarce_bytes: Final[Counter[int]] = Counter()
        """By uid, what its jobs have added to the store since room on the disk became scarce."""
        self.wanting_gpus: Final[dict[int, Entry]] = {}
        self.reservations: Final[dict[int, Entry]] = {}
        """Both are of the open jobs."""
        for entry in self.open.values():
            self._index(entry)
            if entry.record.dependent:
                self._follow(entry)
            allocator.want(entry.record.id, entry.ask, entry.ready())
        self._touched.clear()  # nothing has changed, and a full disk must not keep the queue from opening

    def record(self, job: int) -> JobRecord:
        if (record := self.find(job)) is None:
            was_given = 0 < job <= (self.archive.store.fact("jobs") or 0)
            raise InputError(f"job {job} has been forgotten" if was_given else f"there is no job {job}")
        return record

    def entry(self, record: JobRecord) -> Entry:
        return self.open.get(record.id) or Entry(record, self.archive.progress(record))

    def admit(self, entry: Entry) -> None:
        """A new job, or one that had ended and has tasks to run again."""
        record = entry.record
        record.end, record.told, record.skipped_for, record.eligible = None, False, None, self.now
        self.open[record.id] = entry
        self._index(entry)
        self._follow(entry)

    def touch(self, entry: Entry) -> None:
        self._touched[entry.record.id] = entry

    def hold(self, entry: Entry, held: bool) -> int:
        """Says how many tasks it concerns."""
        record = entry.record
        if record.end is not None or record.held == held or (held and not entry.progress.counts[WAITING]):
            return 0
        record.held = held
        if not held and record.start is None:
            record.eligible = self.now
        self.touch(entry)
        return entry.progress.counts[WAITING]

    def cancel_waiting(self, entry: Entry, spans: list[Span]) -> int:
        """Those that were skipped too, which a retry of the earlier job then leaves alone."""
        return self._move(entry, spans, WAITING, CANCELLED) + self._move(entry, spans, SKIPPED, CANCELLED)

    def retry(self, entry: Entry, spans: list[Span]) -> int:
        """The failed and cancelled tasks wait again, and so do the jobs that were skipped for their sake."""
        if entry.record.skipped_for and not self.find(entry.record.skipped_for):
            return 0  # what it needs has failed, and can no longer be retried
        skipped = self._skipped_after(entry.record.id)
        if tasks := self._reopen(entry, spans, (FAILED, CANCELLED, SKIPPED)):
            for record in skipped:
                self._reopen(self.entry(record), [], (SKIPPED,))
        return tasks

    def forget(self, jobs: list[JobRecord]) -> None:
        """A job that needs one which did not succeed stays skipped, whatever else is retried."""
        unsuccessful = {job.id for job in jobs if state_of(job) != "done"}
        for record in self.archive.skipped() if unsuccessful else ():
            if needed := unsuccessful.intersection(record.spec.after):
                record.skipped_for = min(needed)
                self.archive.save_job(record)
        self.archive.forget([job.id for job in jobs])
        for uid in {job.uid for job in jobs}:
            self.scarce_bytes[uid] //= 2

    def settle(self) -> None:
        while self._touched:
            job, entry = self._touched.popitem()
            entry.tally()
            self._allocator.want(job, entry.ask, entry.ready())
            if entry.is_over() and job in self.open:
                self._close(entry)
            self.archive.save_job(entry.record, entry.progress)

    def find(self, job: int) -> JobRecord | None:
        return self.open[job].record if job in self.open else self.archive.job(job)

    def _skipped_after(self, job: int) -> list[JobRecord]:
        """Directly or not. They come by id, so each comes after all that it follows."""
        found = self.archive.skipped_for(job)
        for record in found:
            found += self.archive.skipped_for(record.id)
        return sorted(
            (record for record in found if record.id not in self.open), key=lambda record: record.id
        )

    def _index(self, entry: Entry) -> None:
        entry.obstacle = self.limits.obstacle(entry.record.spec.limits)
        if entry.record.spec.gpus:
            self.wanting_gpus[entry.record.id] = entry
        if entry.record.spec.reserve:
            self.reservations[entry.record.id] = entry

    def _move(self, entry: Entry, spans: list[Span], old: int, new: int) -> int:
        if moved := sum(entry.progress.move(places, old, new) for places in entry.ids.indices(spans)):
            entry.last_end = None
            self.touch(entry)
        return moved

    def _reopen(self, entry: Entry, spans: list[Span], states: tuple[int, ...]) -> int:
        record = entry.record
        if tasks := sum(self._move(entry, spans, state, WAITING) for state in states):
            record.round += 1
            if not entry.progress.counts[FAILED]:
                record.code, record.reason = None, ""
            if record.end is not None:
                self.admit(entry)
        return tasks

    def _close(self, entry: Entry) -> None:
        record = entry.record
        record.end, record.dependent = entry.last_end or self.now, False
        record.held = record.held and record.skipped_for is not None
        del self.open[record.id]
        self.wanting_gpus.pop(record.id, None)
        self.reservations.pop(record.id, None)
        self._update_dependents(record)

    def _follow(self, entry: Entry) -> None:
        record, needed = entry.record, set(entry.record.spec.after)
        earlier = [each for job in sorted(needed.union(record.spec.after_any)) if (each := self.find(job))]
        record.dependent = bool(earlier)
        self.touch(entry)
        for each in earlier:
            self.dependencies.add(record.id, each.id, needs_success=each.id in needed)
        for each in earlier:
            if each.end is not None:
                self._update_dependents(each)

    def _update_dependents(self, ended: JobRecord) -> None:
        state = state_of(ended)
        consequences = self.dependencies.end(ended.id, succeeded=state == "done")
        for entry in map(self.open.__getitem__, consequences.unsatisfiable):
            skipped = self._move(entry, [], WAITING, SKIPPED)
            if skipped:  # or an earlier failure has given the reason
                entry.record.skipped_for = ended.id
                entry.record.reason = f"job {ended.id} {'failed' if state == 'failed' else 'was cancelled'}"
        for entry in map(self.open.__getitem__, consequences.freed):
            entry.record.dependent, entry.record.eligible = False, self.now
            self.touch(entry)
