"""Answers each request, on behalf of the user who made it.

A desk has all that the server knows, and can be made anew from the store at any moment.
"""

import os
import zlib
from collections import Counter
from pathlib import Path
from typing import Final, assert_never

from msgspec import msgpack

from slotwise import __version__
from slotwise.errors import InputError
from slotwise.model.resources import GPUS
from slotwise.model.snapshot import WaitState
from slotwise.queue import requests
from slotwise.queue.allocator import Allocator, Ask
from slotwise.queue.config import Config
from slotwise.queue.home import Disk, Home, job_folder
from slotwise.queue.machine import identify
from slotwise.queue.requests import Change, Changed, Listing, Load, Server, Target, Wait
from slotwise.queue.rlimits import Limits
from slotwise.queue.runner.processes import boot_id
from slotwise.queue.server.accounts import owner_of
from slotwise.queue.server.admission import Admission
from slotwise.queue.server.archive import Archive
from slotwise.queue.server.book import Book
from slotwise.queue.server.dispatch import Dispatcher
from slotwise.queue.server.fleet import Fleet
from slotwise.queue.server.inherited_limits import InheritedLimits
from slotwise.queue.server.listings import Listings
from slotwise.queue.server.monitor import MachineMonitor
from slotwise.queue.server.progress import WAITING
from slotwise.queue.server.records import JobRecord
from slotwise.queue.server.settings import load_config, widened_config
from slotwise.queue.server.store import Store
from slotwise.queue.server.survey import survey
from slotwise.queue.task_ids import Span

USAGE_INTERVAL: Final = 60.0
"""Past usage is saved with the next change after so many seconds."""


class Desk:
    def __init__(
        self, home: Home, store: Store, config: Config, now: float, is_service: bool = False
    ) -> None:
        """A service is one whose manager chose its limits, and restarts it."""
        usage = store.fact("usage")
        self.allocator: Final = Allocator(config.cluster, int(now), usage and msgpack.decode(usage))
        limits = InheritedLimits(is_replaceable=not (is_service or home.is_shared()))
        self.book: Final = Book(Archive(store), self.allocator, now, limits)
        self.dispatcher: Final = Dispatcher(self.book, self.allocator, config, boot_id())
        self.monitor: Final = MachineMonitor(self.book, self.dispatcher, self.allocator)
        self.dispatcher.monitor, self.dispatcher.inheritance = self.monitor, _inheritance()
        self.fleet: Final = Fleet(self.book, self.dispatcher, self.allocator)
        self.trouble = ""
        """Why nothing is being started."""
        self.is_closing = False
        self.rubbish: Final[list[Path]] = []
        """Folders to delete after the commit."""
        self._home: Final = home
        self._store: Final = store
        self._listings: Final = Listings(self.book, self.dispatcher, home)
        self._started: Final = now
        self._usage_saved = now

    def answer(self, request: requests.AnyRequest, uid: int) -> object:
        """A `Wait` is answered as things stand. `is_awaited` says when to ask."""
        self.book.settle()
        self.book.limits.give_way_if_freer(request.own_limits)
        match request:
            case requests.Submit():
                return self._submit(request, uid)
            case requests.Status():
                return self._with_notices(self._listings.status(request, uid))
            case requests.Wait():
                return self._tell(request, uid)
            case requests.NoteDelivery():
                self._note_delivery(request, uid)
                return None
            case requests.Outstanding():
                barred = self.book.dependencies.dependents_of(request.within)
                return [j for j in self.book.archive.untold(uid) if j > request.within and j not in barred]
            case requests.FindJobs():
                return self.book.archive.find(request, uid)
            case requests.Change():
                return self._change(request, uid)
            case requests.ListAttempts():
                return self._listings.attempts(request, uid)
            case requests.ListHistory():
                return self._listings.history(request)
            case requests.TakeSnapshot():
                return self._snapshot(uid)
            case requests.Survey():
                self._check_admin(uid)
                return survey(request, self.book, self.dispatcher, self.fleet, self.allocator)
            case requests.Load() | requests.Shutdown() | requests.SwitchPilots():
                self._administer(request, uid)
                return self._describe()
            case requests.Describe():
                return self._describe()
            case _:
                assert_never(request)

    def knows(self, jobs: list[int]) -> bool:
        return all(map(self.book.find, jobs))

    def is_awaited(self, job: int, started: bool) -> bool:
        entry = self.book.open.get(job)
        return entry is not None and not (started and entry.record.start)

    def expire_reservations(self) -> float | None:
        """One that waits keeps others waiting, so a user's gives up. Says when the next would."""
        most, ends = self.dispatcher.config.max_reserve, []
        for entry in list(self.book.reservations.values()):
            if entry.ready() and entry.record.uid not in (0, os.geteuid()):
                ends.append(entry.record.eligible + most)
                if self.book.now >= ends[-1]:
                    self.book.cancel_waiting(entry, [])
                    entry.record.reason = f"the shared machine did not come free within {most:,} s"
        return min(ends, default=None)

    def commit(self) -> None:
        self.book.settle()
        is_due = self._store.is_changed() and self.book.now > self._usage_saved + USAGE_INTERVAL
        if (is_due or self.is_closing) and not self.trouble:
            self._store.set_fact("usage", msgpack.encode(self.allocator.usage()))
            self._usage_saved = self.book.now
        self._store.commit()

    def _submit(self, request: requests.Submit, uid: int) -> requests.Submitted:
        if request.view is not None and not (self.trouble or self._home.is_shared()):
            config, wants_gpus = self.dispatcher.config, request.spec.gpus > 0
            if wider := widened_config(self._store, self._home, config, request.view, wants_gpus):
                self._configure(wider)
        admission = Admission(self.book, self.dispatcher, self.monitor.gpus, self._home, uid)
        submitted = admission.submit(request)
        self.fleet.switch(True)
        return submitted

    def _note_delivery(self, request: requests.NoteDelivery, uid: int) -> None:
        """It is not worth an error: without it, a resumed run prints more."""
        job = self._listings.owned(Target(request.job), uid)
        if request.delivered is None:
            job.abandoned = True
        elif self.trouble or len(request.delivered.destination) > 100:
            return
        else:
            job.delivered = msgpack.encode(request.delivered)
        self.book.archive.save_job(job)

    def _tell(self, request: Wait, uid: int) -> Listing:
        jobs = [self.book.record(job) for job in sorted(set(request.jobs))]
        if request.tells and not self.trouble and not any(job.end is None for job in jobs):
            self.book.archive.tell([job.id for job in jobs if job.uid == uid and not job.told])
        return self._with_notices(Listing([self._listings.job(job, uid) for job in jobs]))

    def _with_notices(self, listing: Listing) -> Listing:
        return Listing(
            listing.jobs, listing.left_out, [*self._notices(), *self.fleet.remote_jobs.notices(listing.jobs)]
        )

    def _notices(self) -> list[str]:
        notices = self._home.notices() if self._home.is_remote else []
        notices += [f"{each}." for each in self.monitor.gpus.closed().values()]
        if self.dispatcher.grants and not self.trouble and Disk.of(self._home.folder).is_full:
            notices.append(f"The disk of {self._home.folder} is full, so tasks wait when they print.")
        return [f"The queue is paused: {self.trouble}.", *notices] if self.trouble else notices

    def _change(self, request: Change, uid: int) -> Changed:
        """All targets are checked before any is changed."""
        before = request.ended_before
        targets = request.targets or [Target(job) for job in self.book.archive.ids_of(uid, before)]
        jobs = {target.job: self._listings.owned(target, uid) for target in targets}
        if request.verb in ("hold", "release", "forget") and any(target.tasks for target in targets):
            raise InputError(f"{request.verb} takes whole jobs, not tasks")
        if request.verb == "forget":
            return self._forget(
                [job for job in jobs.values() if job.end and job.end < (before or job.end + 1)]
            )
        counts = [(each.job, self._apply(request.verb, each.job, each.tasks)) for each in targets]
        self.fleet.tend()
        return Changed(sorted({job for job, tasks in counts if tasks}), sum(tasks for _, tasks in counts))

    def _apply(self, verb: str, number: int, spans: list[Span]) -> int:
        if verb == "retry":
            self.book.settle()  # an earlier target may have revived this one, or skipped it anew
        job = self.book.record(number)
        if verb == "retry":
            is_open_to_it = job.failed or job.cancelled or job.id in self.book.open
            return self.dispatcher.retry(self.book.entry(job), spans) if is_open_to_it else 0
        if job.id not in self.book.open and job.skipped_for is None:
            return 0
        entry = self.book.entry(job)
        return (
            self.dispatcher.cancel(entry, spans)
            if verb == "cancel"
            else self.book.hold(entry, verb == "hold")
        )

    def _forget(self, jobs: list[JobRecord]) -> Changed:
        archive, keys = self.book.archive, {job.run_key for job in jobs if job.run_key}
        folders = {(job.uid, job.id) for job in jobs} | archive.origins(keys)
        self.book.forget(jobs)
        unused = (each for each in folders - archive.origins(keys) if not self.book.find(each[1]))
        self.rubbish.extend(job_folder(self._home.output(uid), job) for uid, job in unused)
        return Changed([job.id for job in jobs], sum(job.done + job.failed + job.cancelled for job in jobs))

    def _check_admin(self, uid: int) -> None:
        if uid not in (0, os.geteuid()):
            raise InputError("only root can stop or configure the shared queue")

    def _administer(self, request: Load | requests.Shutdown | requests.SwitchPilots, uid: int) -> None:
        self._check_admin(uid)
        if isinstance(request, Load):
            config = load_config(self._store, self._home, request)
            self.fleet.switch(True)
            self._configure(config)
        elif isinstance(request, requests.SwitchPilots):
            self.fleet.switch(request.on)
        else:
            self.is_closing = True

    def _configure(self, config: Config) -> None:
        self.dispatcher.config, self.dispatcher.inheritance = config, _inheritance()
        owner_of.cache_clear()
        self.monitor.gpus.cards.cache_clear()
        self._identify_held_gpus()
        self.fleet.tend()

    def _identify_held_gpus(self) -> None:
        """A task that a release before 0.2 started may know its card by another name."""
        seats = [seat for seat in self.dispatcher.local_seats() if GPUS in seat.devices]
        for seat in seats:
            names = tuple(
                (*identify(each, self.monitor.gpus.cards()), each)[0] for each in seat.devices[GPUS]
            )
            if names != seat.devices[GPUS]:
                self.dispatcher.rename_devices(seat, seat.devices | {GPUS: names})

    def _describe(self) -> Server:
        config, runners = self.dispatcher.config, self.dispatcher.runners.values()
        cluster = self.allocator.cluster
        names = dict.fromkeys(name for node in cluster.nodes for name in node.resources)
        return Server(
            pid=os.getpid(),
            version=__version__,
            home=str(self._home.root),
            started=self._started,
            shared=self._home.is_shared(),
            cluster_file=config.origin.cluster,
            resources={name: cluster.total(name) for name in names},
            in_use=dict(Counter(self.allocator.in_use()) + Counter(self.monitor.unbooked())),
            waiting=sum(entry.progress.counts[WAITING] for entry in self.book.open.values()),
            running=len(self.dispatcher.grants),
            runners=[
                runner.pid
                for runner in runners
                if runner.pid and runner.is_linked and not runner.record.pilot
            ],
            settings=config.origin.settings,
            default_time=config.default_time,
            default_memory=config.default_memory,
            notices=[*config.notices, *self._notices()],
        )

    def _snapshot(self, uid: int) -> bytes:
        from slotwise.formats.snapshot_file import encode_snapshot
        from slotwise.queue.picture import picture

        jobs, grants = self.book.open, self.dispatcher.grants
        labels = {grant: jobs[seat.job].label(seat.current().task) for grant, seat in grants.items()}
        apart: list[tuple[int, Ask, int, WaitState, str]] = [
            (
                job,
                entry.ask,
                waiting,
                "held" if entry.record.held else "dependent",
                self._listings.reason(entry),
            )
            for job, entry in jobs.items()
            if (waiting := entry.progress.counts[WAITING]) and not entry.ready()
        ]
        snapshot = picture(self.allocator, int(self.book.now), owner_of(uid), labels, apart)
        self.monitor.add_to(snapshot)
        self.fleet.add_to(snapshot)
        return encode_snapshot(snapshot)


def _inheritance() -> int:
    return zlib.crc32(Limits.own().encode() + msgpack.encode(sorted(os.sched_getaffinity(0))))
