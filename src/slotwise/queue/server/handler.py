"""Answers each request of a client, on behalf of the user who made it."""

import os
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from signal import NSIG
from typing import Final, assert_never

from msgspec import msgpack, structs

from slotwise import __version__
from slotwise.common.text import listed
from slotwise.errors import InputError
from slotwise.formats.snapshot_file import encode_snapshot
from slotwise.model.resources import GPUS
from slotwise.queue import requests
from slotwise.queue.allocator import Allocator
from slotwise.queue.config import Config, total_resources
from slotwise.queue.home import Disk, Home, job_folder
from slotwise.queue.machine import identify
from slotwise.queue.messages import NO_FILES
from slotwise.queue.requests import Change, Changed, Listing, Load, Target, Wait
from slotwise.queue.runner.processes import boot_id
from slotwise.queue.server.admission import Admission, check_spans
from slotwise.queue.server.configuration import InheritedLimits, inheritance_checksum, load_config, wider_view
from slotwise.queue.server.database import Database
from slotwise.queue.server.dispatch import Dispatcher
from slotwise.queue.server.hooks import HOOK_FAILED
from slotwise.queue.server.jobs import ActiveJob, JobTable, owner_of, printable_name, state_of
from slotwise.queue.server.monitor import MachineMonitor
from slotwise.queue.server.overviews import Overviews
from slotwise.queue.server.pilot_pool import PilotPool
from slotwise.queue.server.records import DONE, FAILED, WAITING, JobRecord, keep_newest
from slotwise.queue.server.store import Store
from slotwise.queue.server.task_lister import TaskLister
from slotwise.queue.server.updates import update
from slotwise.queue.task_ids import Span, count_tasks, format_spans, includes_task

PAGE: Final = 20_000
"""Rows in one answer, which keeps the server from the runners for a few hundredths of a second."""
_MOST_SPANS: Final = 100
"""A file's blank lines can make a million, and a job is shown several times a second."""
_MOST_AVERAGED: Final = 50
_MOST_TOKENS: Final = 1000
USAGE_INTERVAL: Final = 60.0
"""Past usage is saved with the next change after so many seconds."""


class RequestHandler:
    """Answers requests. It holds all that the server knows, and can be rebuilt from the store at any time."""

    def __init__(
        self, home: Home, store: Store, config: Config, now: float, is_service: bool = False
    ) -> None:
        """A service is one whose manager chose its limits, and restarts it."""
        usage = store.fact("usage")
        self.allocator: Final = Allocator(
            config.cluster, int(now), usage and msgpack.decode(usage), config.cards
        )
        limits = InheritedLimits(is_replaceable=not (is_service or home.is_shared()))
        self.table: Final = JobTable(Database(store), self.allocator, now, limits)
        self.dispatcher: Final = Dispatcher(self.table, self.allocator, config, home, boot_id())
        self.monitor: Final = MachineMonitor(self.table, self.dispatcher, self.allocator)
        self.dispatcher.monitor, self.dispatcher.inheritance = self.monitor, inheritance_checksum()
        self.pool: Final = PilotPool(self.table, self.dispatcher, self.allocator)
        self.overviews: Final = Overviews(self.table, self.dispatcher, self.monitor)
        self.pause_reason = ""
        """Why nothing is being started."""
        self.is_closing = False
        self.folders_to_delete: Final[list[Path]] = []
        """After the commit."""
        self._home: Final = home
        self._store: Final = store
        self._listings: Final = Listings(self.table, self.dispatcher, self.pool, home)
        self._started: Final = now
        self._usage_saved = now
        self._signalled: Final[dict[tuple[int, str], Changed]] = {}
        """The latest answers, by uid and token."""

    def answer(self, request: requests.AnyRequest, uid: int) -> object:
        """A `Wait` is answered as things stand. The caller decides when that is."""
        self.table.apply_changes()
        self.table.limits.yield_if_tighter(request.own_limits)
        match request:
            case requests.Submit():
                return self._submit(request, uid)
            case requests.Status():
                return self._with_notices(self._listings.status(request, uid))
            case Wait():
                return self._answer_wait(request, uid)
            case requests.WaitForChanges():
                return self.table.changes.since(uid, request.since)
            case requests.FindOwnFolder():
                return os.fsencode(self._home.prepare_output(uid))
            case requests.NoteDelivery():
                self._note_delivery(request, uid)
                return None
            case requests.Outstanding():
                later = self.table.dependencies.dependents_of(request.within)
                return [j for j in self.table.database.untold(uid) if j > request.within and j not in later]
            case requests.FindJobs():
                return self.table.database.find(request, uid)
            case requests.FindTask():
                return self.table.database.task_with(request.raw_id)
            case Change():
                return self._change(request, uid)
            case requests.Update():
                return self._update(request, uid)
            case requests.SendSignal():
                return self._signal(request, uid)
            case requests.ListAttempts():
                return self._listings.attempts(request, uid)
            case requests.ListTasks():
                return TaskLister(self.table, self.allocator, self._listings.reason, request).page(uid)
            case requests.ListHistory():
                return self._listings.history(request)
            case requests.TakeSnapshot():
                return self._snapshot(uid, request.looks_first)
            case requests.NameCards():
                self.allocator.share_cards()
                return None
            case requests.ShowOverview():
                return self.overviews.answer(
                    request, partial(self._listings.job_with_use, uid=uid), self._notices()
                )
            case requests.DemandQuery():
                self._check_admin(uid)
                return self.pool.report_demand(request)
            case Load() | requests.Shutdown() | requests.SwitchPilots():
                self._administer(request, uid)
                return self._describe()
            case requests.Describe():
                return self._describe()
            case _:
                assert_never(request)

    def expire_reservations(self) -> float | None:
        """One that waits keeps others waiting, so a user's gives up. Says when the next would."""
        most, ends = self.dispatcher.config.max_reserve, []
        for active in list(self.table.reservations.values()):
            if active.ready() and active.record.uid not in (0, os.geteuid()):
                ends.append(active.record.eligible + most)
                if self.table.now >= ends[-1]:
                    self.table.cancel_waiting(active, [])
                    active.record.reason = f"the shared machine did not come free within {most:,} s"
        return min(ends, default=None)

    def commit(self) -> None:
        self.table.apply_changes()
        is_due = self._store.is_changed() and self.table.now > self._usage_saved + USAGE_INTERVAL
        if (is_due or self.is_closing) and not self.pause_reason:
            self._store.set_fact("usage", msgpack.encode(self.allocator.usage()))
            self._usage_saved = self.table.now
        self._store.commit()

    def _submit(self, request: requests.Submit, uid: int) -> requests.Submitted:
        if request.view is not None and not (self.pause_reason or self._home.is_shared()):
            config, wants_gpus = self.dispatcher.config, request.spec.gpus > 0
            if view := wider_view(self._store, config, request.view, wants_gpus):
                with suppress(InputError):  # the file has been spoilt since it was loaded
                    self._configure(load_config(self._store, self._home, Load(view=view)))
        submitted = self._admission(uid).submit(request)
        self.pool.switch(is_on=True)
        return submitted

    def _admission(self, uid: int) -> Admission:
        return Admission(self.table, self.dispatcher, self.monitor.gpus, self._home, uid)

    def _signal(self, request: requests.SendSignal, uid: int) -> Changed:
        if not 0 < request.number < NSIG:
            raise InputError(f"there is no signal {request.number}")
        key, counts = (uid, request.token[:100]), []
        if key not in self._signalled:
            jobs = [
                (self.table.active(self._listings.owned(each, uid)), each.tasks) for each in request.targets
            ]
            for active, _ in jobs:
                self.dispatcher.check_version(active)
            for active, spans in jobs:
                counts.append(
                    (active.record.id, self.dispatcher.signal(active, spans, request.number, request.whom))
                )
            self._signalled[key] = _changed(counts)
            keep_newest(self._signalled, _MOST_TOKENS)
        return self._signalled[key]

    def _note_delivery(self, request: requests.NoteDelivery, uid: int) -> None:
        """It is not worth an error: without it, a resumed run prints more."""
        job = self._listings.owned(Target(request.job), uid)
        if request.delivered is None:
            job.abandoned = True
        elif self.pause_reason or len(request.delivered.destination) > 100:
            return
        else:
            job.delivered = msgpack.encode(request.delivered)
        self.table.database.save_job(job)

    def _answer_wait(self, request: Wait, uid: int) -> Listing:
        jobs = [self.table.record(job) for job in sorted(set(request.jobs))]
        if request.tells and not self.pause_reason and not any(job.end is None for job in jobs):
            self.table.database.mark_told([job.id for job in jobs if job.uid == uid and not job.told])
        listing = self._with_notices(Listing([self._listings.job(job, uid) for job in jobs]))
        listing.notices.extend(self.pool.failures(listing.jobs))
        return listing

    def _with_notices(self, listing: Listing) -> Listing:
        return Listing(
            listing.jobs, listing.left_out, [*self._notices(), *self.pool.remote_jobs.notices(listing.jobs)]
        )

    def _notices(self) -> list[str]:
        notices = self._home.notices() if self._home.is_remote else []
        notices += self.monitor.gpus.notices()
        if self.dispatcher.grants and not self.pause_reason and Disk.of(self._home.folder).is_full:
            notices.append(f"The disk of {self._home.folder} is full, so tasks wait when they print.")
        return [f"The queue is paused: {self.pause_reason}.", *notices] if self.pause_reason else notices

    def _update(self, request: requests.Update, uid: int) -> Changed:
        targets = request.retried or map(Target, dict.fromkeys(request.jobs))
        jobs = [self._listings.owned(each, uid) for each in targets]
        self._admission(uid).check_retry(jobs if request.retried else ())
        changed = update(request, jobs, self.table, self.dispatcher, self._admission(uid))
        return self._change(Change("retry", request.retried), uid) if request.retried else changed

    def _change(self, request: Change, uid: int) -> Changed:
        """All targets are checked before any is changed."""
        before = request.ended_before
        targets = request.targets or [Target(job) for job in self.table.database.ids_of(uid, before)]
        jobs = {target.job: self._listings.owned(target, uid) for target in targets}
        if request.verb in ("hold", "release", "forget") and any(target.tasks for target in targets):
            raise InputError(f"{request.verb} takes whole jobs, not tasks")
        if request.verb == "forget":
            return self._forget(
                [job for job in jobs.values() if job.end and job.end < (before or job.end + 1)]
            )
        if request.verb == "retry":
            self._admission(uid).check_retry(jobs.values())
        counts = [(each.job, self._apply(request.verb, each.job, each.tasks)) for each in targets]
        for job, tasks in counts if request.holds else ():
            if tasks and (active := self.table.open.get(job)):
                active.record.held = True
                self.table.mark_changed(active)
        self.pool.update()
        return _changed(counts)

    def _apply(self, verb: str, number: int, spans: list[Span]) -> int:
        if verb in ("retry", "requeue"):
            self.table.apply_changes()  # an earlier target may have revived this one, or skipped it anew
        job, is_open = self.table.record(number), number in self.table.open
        if verb == "requeue":
            return self.dispatcher.requeue(self.table.active(job), spans)
        if verb == "retry":
            may_retry = is_open or job.failed or job.cancelled
            return self.dispatcher.retry(self.table.active(job), spans) if may_retry else 0
        if not is_open and job.skipped_for is None:
            return 0
        if verb == "cancel":
            return self.dispatcher.cancel(self.table.active(job), spans)
        return self.table.hold(self.table.active(job), held=verb == "hold")

    def _forget(self, jobs: list[JobRecord]) -> Changed:
        database, keys = self.table.database, {job.run_key for job in jobs if job.run_key}
        folders = {(job.uid, job.id) for job in jobs} | database.origins(keys)
        self.table.forget(jobs)
        unused = (each for each in folders - database.origins(keys) if not self.table.find(each[1]))
        self.folders_to_delete.extend(job_folder(self._home.output(uid), job) for uid, job in unused)
        return Changed([job.id for job in jobs], sum(job.done + job.failed + job.cancelled for job in jobs))

    def _check_admin(self, uid: int) -> None:
        if uid not in (0, os.geteuid()):
            raise InputError("only root can stop or configure the shared queue")

    def _administer(self, request: Load | requests.Shutdown | requests.SwitchPilots, uid: int) -> None:
        self._check_admin(uid)
        if isinstance(request, Load):
            config = load_config(self._store, self._home, request)
            self.pool.switch(is_on=True)
            self._configure(config)
        elif isinstance(request, requests.SwitchPilots):
            self.pool.switch(request.on)
        else:
            self.is_closing = True

    def _configure(self, config: Config) -> None:
        self.dispatcher.config, self.dispatcher.inheritance = config, inheritance_checksum()
        owner_of.cache_clear()
        self.monitor.gpus.cards.cache_clear()
        self._identify_held_gpus()
        self.pool.update()

    def _identify_held_gpus(self) -> None:
        """A task that a release before 0.2 started may know its card by another name."""
        seats = [seat for seat in self.dispatcher.local_seats() if GPUS in seat.devices]
        for seat in seats:
            names = tuple(
                (*identify(each, self.monitor.gpus.cards()), each)[0] for each in seat.devices[GPUS]
            )
            if names != seat.devices[GPUS]:
                self.dispatcher.rename_devices(seat, seat.devices | {GPUS: names})

    def _describe(self) -> requests.Server:
        config = self.dispatcher.config
        return requests.Server(
            pid=os.getpid(),
            version=__version__,
            home=str(self._home.root),
            started=self._started,
            shared=self._home.is_shared(),
            cluster_file=config.origin.cluster,
            resources=total_resources(self.allocator.cluster),
            in_use=dict(Counter(self.allocator.in_use()) + Counter(self.monitor.unaccounted())),
            waiting=sum(active.states.counts[WAITING] for active in self.table.open.values()),
            running=len(self.dispatcher.grants),
            runners=[each.pid for each in self.dispatcher.local_runners() if each.pid and each.is_linked],
            settings=config.origin.settings,
            default_time=config.default_time,
            default_memory=config.default_memory,
            notices=[*config.notices, *self._notices()],
        )

    def _snapshot(self, uid: int, looks_first: bool) -> bytes:
        jobs, grants = self.table.open, self.dispatcher.grants
        labels = {grant: jobs[seat.job].label(seat.current().task) for grant, seat in grants.items()}
        snapshot = self.allocator.snapshot(int(self.table.now), owner_of(uid), labels)
        for job, active in jobs.items():
            if active.states.counts[WAITING] and not active.ready():
                # None is `never_eligible`: a job whose dependency has failed is cancelled at once
                blocked = self.allocator.waiting_job(job, active.needs, active.states.counts[WAITING])
                blocked.state = "held" if active.record.held else "dependent"
                blocked.reason = self._listings.reason(active)
                blocked.after = tuple(map(str, self.table.awaited(job)))
                snapshot.waiting.append(blocked)
        self.monitor.add_to(snapshot, looks_first)
        snapshot.ended = self.overviews.ended_lately()
        self.pool.add_to(snapshot)
        return encode_snapshot(snapshot)


class Listings:
    """The answers that only look: jobs, attempts and history."""

    def __init__(self, table: JobTable, dispatcher: Dispatcher, pool: PilotPool, home: Home) -> None:
        self._table: Final = table
        self._database: Final = table.database
        self._dispatcher: Final = dispatcher
        self._pool: Final = pool
        self._home: Final = home

    def owned(self, target: Target, uid: int) -> JobRecord:
        check_spans(target.tasks)
        job = self._table.record(target.job)
        if not _is_owner_or_root(uid, job):
            raise InputError(f"job {job.id} belongs to {job.user}")
        if target.tasks and not any(self._table.active(job).ids.indices(target.tasks)):
            own = f"its tasks are {format_spans(job.spec.array[:10])}" if job.spec.array else "it is no array"
            raise InputError(f"job {job.id} has no task {format_spans(target.tasks[:10])}; {own}")
        return job

    def status(self, request: requests.Status, uid: int) -> Listing:
        if request.jobs:
            return Listing(
                [self.job_with_use(self._table.record(job), uid) for job in sorted(set(request.jobs))]
            )
        open_jobs = [each for each in self._table.open.values() if request.user in (None, each.record.user)]
        open_jobs.sort(key=lambda active: (not active.seats, active.record.id))
        ended, all_ended = self._database.ended_jobs(request.user, request.most_ended)
        chosen = ended + [active.record for active in islice(open_jobs, request.most_open)]
        jobs = [self.job_with_use(record, uid) for record in sorted(chosen, key=lambda record: record.id)]
        return Listing(jobs, len(open_jobs) + all_ended - len(jobs))

    def job(self, record: JobRecord, uid: int) -> requests.Job:
        active = self._table.open.get(record.id)
        running, reason = (len(active.seats), self.reason(active)) if active else (0, "")
        cards = self._cards_of(record) if record.spec.gpus else []
        return _public_job(record, running, cards, reason, _is_owner_or_root(uid, record))

    def job_with_use(self, record: JobRecord, uid: int) -> requests.Job:
        runs = () if record.cpu_seconds is None else self._database.latest_runs(record.id, _MOST_AVERAGED)
        known = [(end - start, used) for start, end, _, used in runs if used is not None and end > start]
        mean = round(sum(used for _, used in known) / sum(time for time, _ in known), 3) if known else None
        return structs.replace(self.job(record, uid), used_cpus=mean)

    def _cards_of(self, job: JobRecord) -> list[str]:
        if (active := self._table.open.get(job.id)) is None:
            return [] if job.spec.array else self._labels(self._database.last_cards(job.id))
        held = (card for seat in active.seats.values() for card in seat.devices.get(GPUS, ()))
        return sorted(self._labels(dict.fromkeys(held)), key=lambda label: (len(label), label))

    def _labels(self, devices: Iterable[str]) -> list[str]:
        labels = {card.id: card.label for card in self._dispatcher.config.cards}
        return [labels.get(each, each) for each in devices]

    def reason(self, active: ActiveJob) -> str:
        """Why it waits, unless that is only for its turn."""
        if awaited := self._table.awaited(active.record.id):
            return f"after job {listed(map(str, awaited))}"
        if active.record.id in self._pool.short_of_room:
            return "its results wait at the site until its directory's disk has room"
        if active.seats:
            return "is being cancelled" if any(seat.cancelled for seat in active.seats.values()) else ""
        if active.is_early:
            return (
                f"not before {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(active.record.spec.begin))}"
            )
        if not active.ready():
            return active.obstacle
        if refusal := self._dispatcher.refusal(active.needs):
            return f"cannot run: {refusal}"
        return self._dispatcher.monitor.reason(active) or self._pool.obstacle(active.record.id)

    def attempts(self, request: requests.ListAttempts, uid: int) -> requests.Attempts:
        job, spans = self.owned(request.target, uid), request.target.tasks
        ended = self._database.attempts(request, PAGE)
        seats = self._table.open[job.id].seats.values() if job.id in self._table.open else ()
        running = [attempt for seat in seats if includes_task(spans, (attempt := seat.current()).task)]
        for each in (ended, running) if job.spec.gpus else ():
            each[:] = [structs.replace(attempt, cards=self._labels(attempt.cards)) for attempt in each]
        output = os.fsencode(self._home.output(job.uid))
        return requests.Attempts(
            ended,
            len(ended) == PAGE,
            running,
            self.job_with_use(job, uid),
            output,
            self._database.last_serial(),
        )

    def history(self, request: requests.ListHistory) -> requests.HistoryPage:
        """A task that is to run again has no history yet."""
        job, task, is_whole = request.after, request.after_task, request.every_attempt
        while rows := (
            self._database.all_attempts((job, task, request.after_attempt), PAGE)
            if is_whole
            else self._database.finished_tasks(job, task, PAGE)
        ):
            if tasks := [row for row in rows if is_whole or self._is_final(row[0], row[1])]:
                jobs = map(self._table.record, dict.fromkeys(row[0] for row in tasks))
                asked = [
                    (row[0], row[1], row[2], msgpack.decode(row[-1], type=requests.Asked))
                    for row in tasks
                    if row[-1]
                ]
                return requests.HistoryPage(
                    [_for_history(each) for each in jobs], [row[:-1] for row in tasks], asked
                )
            job, task = rows[-1][:2]
        return requests.HistoryPage([], [])

    def _is_final(self, job: int, task: int) -> bool:
        active = self._table.open.get(job)
        return active is None or active.states[active.ids.index(task)] in (DONE, FAILED)


def _changed(counts: list[tuple[int, int]]) -> Changed:
    """From each job and how many of its tasks were changed."""
    return Changed(sorted({job for job, tasks in counts if tasks}), sum(tasks for _, tasks in counts))


def _is_owner_or_root(uid: int, job: JobRecord) -> bool:
    return uid in (job.uid, 0)


def _for_history(job: JobRecord) -> requests.HistoryJob:
    spec = structs.replace(job.spec, command=[], directory=b"/", file=b"", script=b"", on_end=b"")
    spec = structs.replace(spec, files=NO_FILES, sbatch=None, wrapper=[], inputs=[])
    return requests.HistoryJob(job.id, job.user, job.submit, job.eligible, spec, owner_of(job.uid).group)


def _public_job(job: JobRecord, running: int, cards: list[str], reason: str, in_full: bool) -> requests.Job:
    """Only its owner and root see it in full: a command or an error message may hold a secret."""
    spec, state, tasks = job.spec, state_of(job, running), count_tasks(job.spec.array)
    return requests.Job(
        id=job.id,
        name=spec.name,
        user=job.user,
        state=state,
        reason=reason
        or (job.reason if in_full and (state != "done" or job.reason.startswith(HOOK_FAILED)) else ""),
        command=[printable_name(each) for each in spec.command] if in_full else [],
        directory=printable_name(spec.directory) if in_full else "",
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
        priority=spec.priority,
        gpu_memory_mb=spec.gpu_memory,
        cards=cards,
        cpu_seconds=job.cpu_seconds,
        peak_memory_mb=job.peak_memory,
    )
