"""Turns the allocator's grants into seats for runners, and the runners' reports into tasks' states.

It does no I/O but through the archive. Its orders wait in each runner's `outbox` until the commit.
"""

import secrets
from typing import Final, Protocol

from slotwise.queue.allocator import Allocator, Ask, Grant, Readiness
from slotwise.queue.config import Config
from slotwise.queue.devices import Devices
from slotwise.queue.messages import FAULTS, Began, Ended, Hello, Orders, Reports, Returned, Start, Stop, Usage
from slotwise.queue.server.book import Book
from slotwise.queue.server.entry import Entry
from slotwise.queue.server.programs import program_for
from slotwise.queue.server.progress import CANCELLED, FAILED, WAITING
from slotwise.queue.server.records import RunnerRecord, SeatRecord
from slotwise.queue.server.sites import refusal_by_sites
from slotwise.queue.server.store import Row
from slotwise.queue.server.verdicts import failure, next_state
from slotwise.queue.task_ids import Span, includes_task

WINDOW: Final = 0.1
"""Seconds for which a seat starts tasks without a new decision. No job waits longer for its turn."""
LARGEST_BATCH: Final = 512


class Runner:
    """The server's end of the link to one."""

    def __init__(self, record: RunnerRecord, now: float, is_new: bool = False) -> None:
        self.record: Final = record
        self.is_new: Final = is_new
        """This server is to start it."""
        self.pid: int | None = None
        self.seats: Final[dict[int, SeatRecord]] = {}
        self.is_linked = False
        """It has said hello on the present link."""
        self.idle_since = now
        self.outbox: Final[list[Start | Stop]] = []
        self.acknowledged = 0
        self.clock: float | None = None
        """A pilot's, until it is echoed."""

    def take_orders(self) -> Orders | None:
        """Call after the commit."""
        has_news = self.outbox or self.acknowledged != self.record.heard or self.clock is not None
        if not (self.is_linked and has_news):
            return None
        orders = Orders(self.record.heard, self.outbox[:], self.clock)
        self.acknowledged, self.clock = self.record.heard, None
        self.outbox.clear()
        return orders


class Monitor(Protocol):
    """What knows this machine as it really is."""

    def begin_pass(self) -> None: ...

    def readiness(self, job: int, node: str, devices: Devices) -> Readiness: ...

    def passed_over(self, grant: Grant) -> list[int]:
        """The places of the job's tasks that should rather run on other devices."""

    def takes_batches(self, grant: Grant) -> bool: ...

    def hear(self, runner: Runner, usage: Usage) -> None: ...

    def note_end(self, seat: SeatRecord, ended: Ended) -> None: ...

    def reason(self, entry: Entry) -> str: ...


class Dispatcher:
    monitor: Monitor

    def __init__(self, book: Book, allocator: Allocator, config: Config, boot: str) -> None:
        self.config = config
        self.runners: Final = {each.id: Runner(each, book.now) for each in book.archive.runners()}
        self.grants: Final[dict[Grant, SeatRecord]] = {}
        self._book: Final = book
        self._archive: Final = book.archive
        self._allocator: Final = allocator
        self.boot: Final = boot
        self.inheritance = 0
        """What a runner that started now would have from the server. One with another gets no new seats."""
        self._grant_of: Final[dict[int, Grant]] = {}
        self._in_service: Final = {(r.record.node, r.record.uid): r for r in self.runners.values()}
        self._attempts: Final[list[Row]] = []
        self._ends: list[tuple[Runner, int, Ended]] = []
        self.unfit: dict[int, str] = {}
        """By job, why the factory can get no pilot for it."""
        self.trouble = ""
        """Why it can get none for any job."""
        self.passed_over: dict[tuple[int, str], list[int]] = {}
        """By job and node, the places of the tasks that last failed there."""
        self.failing: set[str] = set()
        """The nodes whose last task failed. They get no batches."""
        for seat in self._archive.seats():
            ask = book.open[seat.job].ask
            self._add(seat, allocator.adopt(seat.job, ask, seat.slot, seat.devices, int(seat.start)))

    def refusal(self, ask: Ask) -> str:
        """Why it could never run, here or on a pilot."""
        pilots = self.config.pilots
        if ask.whole_machine and not self.config.cluster.nodes:
            return "no job runs on this machine, so there is nothing to reserve"
        if pilots is None or ask.whole_machine:
            return self._allocator.refusal(ask)
        is_refused_here = not self.config.cluster.nodes or self._allocator.refusal(ask)
        return refusal_by_sites(pilots, ask) if is_refused_here else ""

    def is_local(self, node: str) -> bool:
        return any(each.name == node for each in self.config.cluster.nodes)

    def local_seats(self) -> list[SeatRecord]:
        return [
            seat for each in self.runners.values() if not each.record.pilot for seat in each.seats.values()
        ]

    def is_cancelling(self) -> bool:
        return any(seat.doomed for seat in self.grants.values())

    def rename_devices(self, seat: SeatRecord, devices: Devices) -> None:
        """Call before the allocator is reshaped to the new names."""
        seat.devices = self._grant_of[seat.id].devices = devices
        self._archive.save(seat)

    def take_ends(self) -> list[tuple[Runner, int, Ended]]:
        """Where there are pilots: each with its runner and job, since the last call."""
        ends, self._ends = self._ends, []
        return ends

    def interrupt(self, runner: Runner) -> None:
        """Its tasks are to run elsewhere."""
        for seat in runner.seats.values():
            seat.preempted = True
            self._stop(seat)

    def schedule(self) -> None:
        self._book.settle()
        self.monitor.begin_pass()
        granted, preempted = self._allocator.schedule(int(self._book.now), self.monitor.readiness)
        for seat in map(self.grants.__getitem__, preempted):
            seat.preempted = True
            self._stop(seat)
        firsts = [
            self._book.open[grant.job].progress.seat_first(self._passed_over(grant)) for grant in granted
        ]
        for grant, first in zip(granted, firsts, strict=True):
            entry = self._book.open[grant.job]
            takes_batches = grant.node not in self.failing and self.monitor.takes_batches(grant)
            more = _more_for_batch(entry, len(granted)) if takes_batches else 0
            self._seat(entry, grant, first + entry.progress.seat(more))
        self._book.settle()

    # What users ask

    def cancel(self, entry: Entry, spans: list[Span]) -> int:
        tasks = self._book.cancel_waiting(entry, spans)
        for seat in entry.seats.values():
            if doomed := {task for task in seat.tasks if includes_task(spans, task)} - seat.doomed:
                seat.doomed |= doomed
                tasks += len(doomed)
                self._stop(seat)
        return tasks

    def retry(self, entry: Entry, spans: list[Span]) -> int:
        """A task that is still being cancelled runs again once it has ended."""
        tasks = self._book.retry(entry, spans)
        for seat in entry.seats.values():
            if spared := {task for task in seat.doomed if includes_task(spans, task)}:
                seat.doomed -= spared
                tasks += len(spared)
                self._archive.save(seat)
        return tasks

    # What runners say

    def greet(self, runner: Runner, hello: Hello) -> None:
        """Make up for the orders and reports that were lost with the last link."""
        runner.outbox.clear()
        runner.is_linked, runner.record.greeted, runner.acknowledged = True, True, -1
        runner.pid = hello.pid
        self._archive.save(runner.record)
        self.hear(runner, hello.unheard)
        self._in_service.setdefault((runner.record.node, runner.record.uid), runner)
        known = set(hello.seats)
        for seat in list(runner.seats.values()):
            is_stopping = seat.preempted or seat.doomed
            if seat.id not in known and is_stopping:
                self._give_back(seat, list(seat.tasks))
            elif seat.id not in known:
                self._send_start(seat)
            elif is_stopping:
                self._stop(seat)

    def hear(self, runner: Runner, reports: Reports) -> None:
        """A runner is believed only about its own seats."""
        fresh = reports.reports[max(runner.record.heard + 1 - reports.first, 0) :]
        if not fresh:
            return
        changed = {}
        for report in fresh:
            if (seat := runner.seats.get(report.seat)) is None:
                continue
            changed[seat.id] = seat
            if isinstance(report, Ended):
                self._end(seat, report)
            elif isinstance(report, Began):
                seat.began = report
            elif isinstance(report, Returned):
                self._give_back(seat, report.tasks)
        runner.record.heard = reports.first + len(reports.reports) - 1
        self._save_attempts()
        self._archive.save(runner.record)
        for seat in changed.values():
            if seat.tasks:
                self._archive.save(seat)

    def unlink(self, runner: Runner) -> None:
        """It gets no new seats unless it says hello again."""
        runner.is_linked = False
        if self._in_service.get(key := (runner.record.node, runner.record.uid)) is runner:
            del self._in_service[key]

    def dismiss(self, runner: Runner, loss: str | None) -> None:
        """It is gone, and so are its processes. With no `loss`, the tasks that it has never began."""
        self.unlink(runner)
        unsent = {order.seat for order in runner.outbox if isinstance(order, Start)}
        for seat in list(runner.seats.values()):
            if loss is None or (seat.id in unsent and runner.record.greeted):
                self._give_back(seat, list(seat.tasks))
            for task in list(seat.tasks):
                self._book.open[seat.job].pace = None
                start = seat.current().start
                self._end(seat, Ended(seat.id, task, start, self._book.now, "lost", None, True, loss or ""))
        self._save_attempts()
        self._archive.remove(runner.record)
        del self.runners[runner.record.id]

    # Seats

    def _passed_over(self, grant: Grant) -> list[int]:
        return list({*self.passed_over.get((grant.job, grant.node), ()), *self.monitor.passed_over(grant)})

    def _seat(self, entry: Entry, grant: Grant, places: list[int]) -> None:
        job, ids = entry.record, [entry.ids[place] for place in places]
        tried = self._archive.last_attempts(job.id, ids)
        tasks = {task: (place, tried.get(task, 0) + 1) for task, place in zip(ids, places, strict=True)}
        number, runner = self._archive.next_number("seats"), self._runner_for(grant.node, job.uid)
        seat = SeatRecord(
            number, runner.record.id, job.id, grant.node, grant.slot, grant.devices, self._book.now, tasks
        )
        job.start = job.start or self._book.now
        self._add(seat, grant)
        self._book.touch(entry)
        self._archive.save(seat)
        self._send_start(seat)

    def _runner_for(self, node: str, uid: int) -> Runner:
        known = self._in_service.get((node, uid))
        if known is None or not (known.record.pilot or known.record.inheritance == self.inheritance):
            record = RunnerRecord(secrets.token_hex(8), uid, node, self.boot, inheritance=self.inheritance)
            self._in_service[node, uid] = self.runners[record.id] = Runner(record, self._book.now, True)
            self._archive.save(record)
        return self._in_service[node, uid]

    def _add(self, seat: SeatRecord, grant: Grant) -> None:
        self.grants[grant], self._grant_of[seat.id] = seat, grant
        self.runners[seat.runner].seats[seat.id] = self._book.open[seat.job].seats[seat.id] = seat

    def _send_start(self, seat: SeatRecord) -> None:
        job, config = self._book.open[seat.job].record, self.config
        environment = self._archive.environment(job.environment)
        program = program_for(job, seat, environment, config, bool(self.runners[seat.runner].record.pilot))
        tasks = [
            seat.task(task, b"" if program.command else self._archive.line(job.id, place))
            for task, (place, _) in seat.tasks.items()
        ]
        self.runners[seat.runner].outbox.append(Start(seat.id, program, tasks, WINDOW))

    def _stop(self, seat: SeatRecord) -> None:
        self._archive.save(seat)
        spared = frozenset(() if seat.preempted else seat.tasks.keys() - seat.doomed)
        stop = Stop(seat.id, "cancelled" if seat.doomed and not seat.preempted else "preempted", spared)
        self.runners[seat.runner].outbox.append(stop)

    def _end(self, seat: SeatRecord, ended: Ended) -> None:
        if ended.task not in seat.tasks:
            return
        entry, task = self._book.open[seat.job], ended.task
        job = entry.record
        outcome = "done" if job.spec.reserve and ended.outcome == "timeout" else ended.outcome
        state = next_state(job.spec, outcome, task in seat.doomed, lambda: self._archive.outcomes(job, task))
        if state == FAILED:
            job.code = ended.code
            job.reason = (f"task {task}: " if job.spec.array else "") + failure(job.spec, ended)
        attempt = (job.id, task, seat.tasks[task][1], seat.node, ended.start, ended.end, outcome, ended.code)
        output = (ended.stdout_bytes, ended.stderr_bytes, None)
        self._attempts.append((*attempt, ended.printed, ended.note, job.round, *output))
        self.monitor.note_end(seat, ended)
        if outcome == "done" or outcome in FAULTS or (outcome == "preempted" and not seat.preempted):
            entry.note_time(max(ended.end - ended.start, 1e-4), outcome == "preempted")
        runner = self.runners[seat.runner]
        runner.record.tasks_run += 1
        entry.last_end = max(entry.last_end or 0, seat.start, min(ended.end, self._book.now))
        if self.config.pilots is not None:
            self._ends.append((runner, job.id, ended))
        self._unseat(entry, seat, task, state)

    def _give_back(self, seat: SeatRecord, tasks: list[int]) -> None:
        entry = self._book.open[seat.job]
        for task in seat.tasks.keys() & tasks:
            self._unseat(entry, seat, task, CANCELLED if task in seat.doomed else WAITING)

    def _unseat(self, entry: Entry, seat: SeatRecord, task: int, state: int) -> None:
        entry.progress[seat.tasks.pop(task)[0]] = state
        seat.doomed.discard(task)
        self._book.touch(entry)
        if not seat.tasks:
            runner, grant = self.runners[seat.runner], self._grant_of.pop(seat.id)
            del runner.seats[seat.id], entry.seats[seat.id], self.grants[grant]
            runner.idle_since = self._book.now
            self._allocator.release(grant, int(self._book.now))
            self._archive.remove(seat)

    def _save_attempts(self) -> None:
        self._archive.add_attempts(self._attempts)
        self._attempts.clear()


def _more_for_batch(entry: Entry, new_seats: int) -> int:
    """As many as should begin within the window, while enough are left for the other seats to end together.

    If a runner dies, nobody knows which tasks of a batch began. So those that run at most once go singly.
    """
    if entry.pace is None or entry.record.spec.at_most_once:
        return 0
    fair_part = entry.progress.counts[WAITING] // (2 * (len(entry.seats) + new_seats))
    return min(int(0.7 * WINDOW / entry.pace.usual), fair_part, LARGEST_BATCH - 1)
