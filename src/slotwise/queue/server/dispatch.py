"""Turns the allocator's grants into seats for runners, and the runners' reports into tasks' states.

It does no I/O but through the database. Its orders wait in each runner's `outbox` until the commit.
"""

import os
import secrets
from dataclasses import replace
from typing import Final, Protocol

from msgspec import msgpack, structs

from slotwise import __version__
from slotwise.errors import InputError
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.queue.allocator import Allocator, Grant, Readiness
from slotwise.queue.config import Config, refusal_by_site, refusal_by_sites
from slotwise.queue.demand import Requirements
from slotwise.queue.devices import Devices
from slotwise.queue.home import Home
from slotwise.queue.messages import (
    FAULTS,
    REQUEUED_NOTE,
    Began,
    Ended,
    Hello,
    Interruption,
    Order,
    Orders,
    Reports,
    Returned,
    SetLimit,
    Signal,
    Start,
    Stop,
    Usage,
    Whom,
)
from slotwise.queue.requests import Asked, Spec
from slotwise.queue.server.hooks import Hooks
from slotwise.queue.server.jobs import ActiveJob, JobTable
from slotwise.queue.server.programs import program_for
from slotwise.queue.server.records import CANCELLED, FAILED, WAITING, RunnerRecord, SeatRecord
from slotwise.queue.server.retry_policy import describe_failure, next_state
from slotwise.queue.server.store import Row
from slotwise.queue.task_ids import Span, includes_task

WINDOW: Final = 0.095
"""Seconds for which a seat starts tasks without a new decision. No job waits longer for its turn."""
_ROUND_TRIPS, _LONGEST_WINDOW = 20, 2.0
"""A seat idles for a round trip between batches, so a distant pilot's window is that many of them."""
LARGEST_BATCH: Final = 512
"""For each `WINDOW`."""
_MOST_RUNNERS: Final = 8
_SHORT_TASK, _WORTH_A_RUNNER = 0.005, 0.5
"""A runner starts one task at a time, and a cpu idles meanwhile. So tasks that take less than the first get
another runner, if they have the second's seconds of work left for each that there is."""


class Runner:
    """What the server knows of one runner or pilot, and the orders that wait for it."""

    def __init__(self, record: RunnerRecord, now: float, is_new: bool = False) -> None:
        self.record: Final = record
        self.is_new: Final = is_new
        """This server is to start it."""
        self.pid: int | None = None
        self.is_of_older_version = not (is_new or record.pilot or record.inheritance)
        """It knows only the orders to start and to stop."""
        self.seats: Final[dict[int, SeatRecord]] = {}
        self.is_linked = False
        """It has said hello on the present link."""
        self.idle_since = now
        self.outbox: Final[list[Order]] = []
        self.sendable: int | None = None
        """How many of those may go, if the next must wait."""
        self.acknowledged = 0
        self.clock: float | None = None
        """A pilot's, until it is echoed."""
        self.round_trip = 0.0

    @property
    def window(self) -> float:
        return min(max(WINDOW, _ROUND_TRIPS * self.round_trip), _LONGEST_WINDOW)

    def take_orders(self) -> Orders | None:
        """Call after the commit."""
        sent = self.outbox[: self.sendable]
        has_news = sent or self.acknowledged != self.record.heard or self.clock is not None
        if not (self.is_linked and has_news):
            return None
        orders = Orders(self.record.heard, sent, self.clock)
        self.acknowledged, self.clock = self.record.heard, None
        del self.outbox[: len(sent)]
        return orders


class Monitor(Protocol):
    """What knows this machine as it really is."""

    def begin_pass(self) -> None: ...

    def readiness(self, job: int, node: str, devices: Devices) -> Readiness: ...

    def passed_over(self, grant: Grant) -> list[int]:
        """The indices of the job's tasks that should rather run on other devices."""

    def takes_batches(self, grant: Grant) -> bool: ...

    def on_usage(self, runner: Runner, usage: Usage) -> None: ...

    def note_end(self, seat: SeatRecord, ended: Ended) -> None: ...

    def reason(self, active: ActiveJob) -> str: ...


class Dispatcher:
    """Keeps the seats and the runners, and follows each task from its grant to its end."""

    monitor: Monitor

    def __init__(self, table: JobTable, allocator: Allocator, config: Config, home: Home, boot: str) -> None:
        self.config = config
        self.runners: Final = {each.id: Runner(each, table.now) for each in table.database.runners()}
        self.grants: Final[dict[Grant, SeatRecord]] = {}
        self._table: Final = table
        self._database: Final = table.database
        self._allocator: Final = allocator
        self.boot: Final = boot
        self.inheritance = 0
        """What a runner that started now would have from the server. One with another gets no new seats."""
        self._grant_of: Final[dict[int, Grant]] = {}
        self._current_runners: Final = {(r.record.node, r.record.uid): r for r in self.runners.values()}
        self._attempts: Final[list[Row]] = []
        self._ends: list[tuple[Runner, int, Ended]] = []
        self.passed_over: dict[tuple[int, str], list[int]] = {}
        """By job and node, the indices of the tasks that last failed there."""
        self._hooks: Final = Hooks(table, home)
        self.failing: set[str] = set()
        """The nodes whose last task failed. They get no batches."""
        for seat in self._database.seats():
            needs = table.open[seat.job].needs
            needs = needs if seat.resources is None else replace(needs, resources=seat.resources)
            needs = (
                needs if needs.gpu_memory == seat.gpu_memory else replace(needs, gpu_memory=seat.gpu_memory)
            )
            self._add(seat, allocator.adopt(seat.job, needs, seat.slot, seat.devices, int(seat.start)))

    def refusal(self, needs: Requirements) -> str:
        """Why it could never run, here or on a pilot."""
        pilots = self.config.pilots
        if needs.whole_machine and not self.config.cluster.nodes:
            return "no job runs on this machine, so there is nothing to reserve"
        if needs.is_local and not self.config.cluster.nodes:
            return "it must run on this machine, which takes no jobs"
        if needs.site:
            return refusal_by_site(pilots, needs.site, needs.resources, needs.limit)
        if pilots is None or needs.whole_machine or needs.is_local:
            return self._allocator.refusal(needs)
        is_refused_here = not self.config.cluster.nodes or self._allocator.refusal(needs)
        return refusal_by_sites(pilots, needs.resources, needs.limit) if is_refused_here else ""

    def is_local(self, node: str) -> bool:
        return any(each.name == node for each in self.config.cluster.nodes)

    def local_runners(self) -> list[Runner]:
        return [runner for runner in self.runners.values() if runner.record.pilot is None]

    def local_seats(self) -> list[SeatRecord]:
        return [seat for runner in self.local_runners() for seat in runner.seats.values()]

    def is_cancelling(self) -> bool:
        return any(seat.cancelled for seat in self.grants.values())

    def rename_devices(self, seat: SeatRecord, devices: Devices) -> None:
        """Call before the allocator is reshaped to the new names."""
        seat.devices = self._grant_of[seat.id].devices = devices
        self._database.save(seat)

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
        self._table.release_due()
        self._table.apply_changes()
        self.monitor.begin_pass()
        granted, preempted = self._allocator.schedule(int(self._table.now), self.monitor.readiness)
        for seat in map(self.grants.__getitem__, preempted):
            seat.preempted = True
            self._stop(seat)
        firsts = [
            self._table.open[grant.job].states.take_first(self._passed_over(grant)) for grant in granted
        ]
        for grant, first in zip(granted, firsts, strict=True):
            active = self._table.open[grant.job]
            takes_batches = grant.node not in self.failing and self.monitor.takes_batches(grant)
            runner = self._runner_for(grant.node, active.record.uid)
            more = _more_for_batch(active, len(granted), runner.window) if takes_batches else 0
            self._create_seat(active, grant, first + active.states.take(more))
        self._table.apply_changes()
        for hook in self._hooks.due():
            runner = self._runner_for(next((each.name for each in self.config.cluster.nodes), ""), hook.uid)
            if runner.is_linked:
                runner.outbox.append(self._hooks.start(hook, runner.record.id, self.config))
            else:
                self._hooks.await_runner(hook, runner.record.id)

    # What users ask

    def cancel(self, active: ActiveJob, spans: list[Span]) -> int:
        tasks = self._table.cancel_waiting(active, spans)
        for seat in active.seats.values():
            if cancelled := {task for task in seat.tasks if includes_task(spans, task)} - seat.cancelled:
                seat.cancelled |= cancelled
                tasks += len(cancelled)
                self._stop(seat)
        return tasks

    def retry(self, active: ActiveJob, spans: list[Span]) -> int:
        """A task that is still being cancelled runs again once it has ended."""
        tasks = self._table.retry(active, spans)
        for seat in active.seats.values():
            if spared := {task for task in seat.cancelled if includes_task(spans, task)}:
                seat.cancelled -= spared
                tasks += len(spared)
                self._database.save(seat)
        return tasks

    def requeue(self, active: ActiveJob, spans: list[Span]) -> int:
        """Tasks that run are stopped, and they and those that have ended run again."""
        if active.record.spec.at_most_once or active.record.spec.reserve:
            raise InputError(f"job {active.record.id} runs at most once, so it cannot be requeued")
        tasks = self._table.retry(active, spans, also_done=True)
        for seat in active.seats.values():
            if chosen := {task for task in seat.tasks if includes_task(spans, task)} - seat.cancelled:
                seat.requeued |= chosen
                tasks += len(chosen)
                self._stop(seat)
        return tasks

    def signal(self, active: ActiveJob, spans: list[Span], number: int, whom: Whom) -> int:
        """Says how many tasks are sent it."""
        chosen = [seat for seat in active.seats.values() if includes_task(spans, seat.current().task)]
        for seat in chosen:
            tasks = frozenset(task for task in seat.tasks if includes_task(spans, task))
            self.runners[seat.runner].outbox.append(Signal(seat.id, tasks, number, whom))
        return len(chosen)

    def check_version(self, active: ActiveJob) -> None:
        """Before a signal or a new limit."""
        if any(self.runners[seat.runner].is_of_older_version for seat in active.seats.values()):
            raise InputError(f"an older Slotwise runs job {active.record.id}, and can only cancel it")

    def respecify(self, active: ActiveJob, spec: Spec) -> None:
        """The job's seats keep what they hold, and take a new limit."""
        old, resources = active.record.spec, active.needs.resources
        self._table.respecify(active, spec)
        if _asked(old) != _asked(spec):
            self._database.keep_asked(active.record.id, _asked(old))
        for seat in active.seats.values():
            if seat.resources is None and active.needs.resources != resources:
                seat.resources = resources
            if spec.limit != old.limit:
                seat.has_new_limit = True
                self.runners[seat.runner].outbox.append(SetLimit(seat.id, spec.limit))
            self._database.save(seat)

    # What runners say

    def on_hello(self, runner: Runner, hello: Hello) -> None:
        """Make up for the orders and reports that were lost with the last link."""
        signals = [order for order in runner.outbox if isinstance(order, Signal)]
        runner.outbox.clear()
        runner.is_of_older_version = hello.version != __version__
        runner.is_linked, runner.record.greeted, runner.acknowledged = True, True, -1
        runner.pid = hello.pid
        self._database.save(runner.record)
        self.on_reports(runner, hello.unheard)
        self._current_runners.setdefault((runner.record.node, runner.record.uid), runner)
        known = set(hello.seats)
        self._hooks.forget_runner(runner.record.id, but=known)
        for seat in list(runner.seats.values()):
            is_stopping = seat.preempted or seat.cancelled or seat.requeued
            if seat.id not in known and is_stopping:
                self._requeue(seat, list(seat.tasks))
            elif seat.id not in known:
                self._send_start(seat)
            elif is_stopping:
                self._stop(seat)
            if seat.id in known and seat.has_new_limit:
                runner.outbox.append(SetLimit(seat.id, self._table.record(seat.job).spec.limit))
        runner.outbox.extend(signals)

    def on_reports(self, runner: Runner, reports: Reports) -> None:
        """A runner is believed only about its own seats."""
        fresh = reports.reports[max(runner.record.heard + 1 - reports.first, 0) :]
        if not fresh:
            return
        changed = {}
        for report in fresh:
            if (seat := runner.seats.get(report.seat)) is None:
                self._hooks.on_report(runner.record.id, report)
                continue
            changed[seat.id] = seat
            if isinstance(report, Ended):
                self._end(seat, report)
            elif isinstance(report, Began):
                seat.began = report
            elif isinstance(report, Returned):
                self._requeue(seat, report.tasks)
        runner.record.heard = reports.first + len(reports.reports) - 1
        self._save_attempts()
        self._database.save(runner.record)
        for seat in changed.values():
            if seat.tasks:
                self._database.save(seat)

    def end_arrived(self, seat: SeatRecord, ended: Ended) -> None:
        """A task whose results have been put in place, or cannot be."""
        seat.arrived.pop(ended.task, None)
        self._end(seat, ended)
        self._save_attempts()
        if seat.tasks:
            self._database.save(seat)

    def disconnect(self, runner: Runner) -> None:
        """It gets no new seats unless it says hello again."""
        runner.is_linked = False
        if self._current_runners.get(key := (runner.record.node, runner.record.uid)) is runner:
            del self._current_runners[key]

    def remove_runner(self, runner: Runner, loss: str | None) -> None:
        """It is gone, and so are its processes. With no `loss`, the tasks that it has never began."""
        self.disconnect(runner)
        self._hooks.forget_runner(runner.record.id)
        unsent = {order.seat for order in runner.outbox if isinstance(order, Start)}
        for seat in list(runner.seats.values()):
            if loss is None or (seat.id in unsent and runner.record.greeted):
                self._requeue(seat, list(seat.tasks))
            for task in list(seat.tasks):
                self._table.open[seat.job].run_time = None
                start = seat.current().start
                self._end(seat, Ended(seat.id, task, start, self._table.now, "lost", None, True, loss or ""))
        self._save_attempts()
        self._database.remove(runner.record)
        del self.runners[runner.record.id]

    # Seats

    def _passed_over(self, grant: Grant) -> list[int]:
        return list({*self.passed_over.get((grant.job, grant.node), ()), *self.monitor.passed_over(grant)})

    def _create_seat(self, active: ActiveJob, grant: Grant, indices: list[int]) -> None:
        job, ids = active.record, [active.ids[index] for index in indices]
        tried = self._database.last_attempts(job.id, ids)
        tasks = {task: (index, tried.get(task, 0) + 1) for task, index in zip(ids, indices, strict=True)}
        number, runner = self._database.next_number("seats"), self._runner_for(grant.node, job.uid)
        if len(tasks) > 1 and runner.seats and not runner.record.pilot and job.uid == os.geteuid():
            runner = self._runner_for_batch(active, runner)
        seat = SeatRecord(
            number, runner.record.id, job.id, grant.node, grant.slot, grant.devices, self._table.now, tasks
        )
        seat.gpu_memory = job.spec.gpu_memory
        self._table.note_start(job)
        self._add(seat, grant)
        self._table.mark_changed(active)
        self._database.save(seat)
        self._send_start(seat)

    def _runner_for(self, node: str, uid: int) -> Runner:
        known = self._current_runners.get((node, uid))
        if known is None or not (known.record.pilot or known.record.inheritance == self.inheritance):
            self._current_runners[node, uid] = self._new_runner(node, uid)
        return self._current_runners[node, uid]

    def _runner_for_batch(self, active: ActiveJob, first: Runner) -> Runner:
        """The least busy of the user's. One that is added gets seats once it has said hello.

        It is not for the users of a shared queue, whose one runner keeps them to their share of the disk.
        """
        key = (first.record.node, first.record.uid, self.inheritance)
        own = [r for r in self.local_runners() if (r.record.node, r.record.uid, r.record.inheritance) == key]
        chosen = min((each for each in own if each.is_linked), key=lambda r: len(r.seats), default=first)
        usual = active.run_time.usual if active.run_time else _SHORT_TASK
        is_worth_more = usual < _SHORT_TASK and usual * active.ready() > _WORTH_A_RUNNER * len(own)
        if chosen.seats and is_worth_more and len(own) < _MOST_RUNNERS and all(r.is_linked for r in own):
            self._new_runner(*key[:2])
        return chosen

    def _new_runner(self, node: str, uid: int) -> Runner:
        record = RunnerRecord(secrets.token_hex(8), uid, node, self.boot, inheritance=self.inheritance)
        runner = self.runners[record.id] = Runner(record, self._table.now, is_new=True)
        self._database.save(record)
        return runner

    def _add(self, seat: SeatRecord, grant: Grant) -> None:
        self.grants[grant], self._grant_of[seat.id] = seat, grant
        self.runners[seat.runner].seats[seat.id] = self._table.open[seat.job].seats[seat.id] = seat

    def _send_start(self, seat: SeatRecord) -> None:
        job, config = self._table.open[seat.job].record, self.config
        environment = self._database.environment(job.environment)
        program = program_for(job, seat, environment, config, bool(self.runners[seat.runner].record.pilot))
        tasks = [
            seat.task(task, b"" if program.command else self._database.line(job.id, index))
            for task, (index, _) in seat.tasks.items()
        ]
        self.runners[seat.runner].outbox.append(
            Start(seat.id, program, tasks, self.runners[seat.runner].window)
        )

    def _stop(self, seat: SeatRecord) -> None:
        self._database.save(seat)
        spared = frozenset(() if seat.preempted else seat.tasks.keys() - seat.cancelled - seat.requeued)
        why: Interruption = "cancelled" if seat.cancelled and not seat.preempted else "preempted"
        note = REQUEUED_NOTE if seat.requeued and not (seat.cancelled or seat.preempted) else ""
        self.runners[seat.runner].outbox.append(Stop(seat.id, why, spared, note))

    def _end(self, seat: SeatRecord, ended: Ended) -> None:
        if ended.task not in seat.tasks or ended.task in seat.arrived:
            return
        active, task = self._table.open[seat.job], ended.task
        job = active.record
        outcome = "done" if job.spec.reserve and ended.outcome == "timeout" else ended.outcome
        is_requeued = task in seat.requeued and task not in seat.cancelled
        outcome = "preempted" if is_requeued else outcome
        state = next_state(
            job.spec, outcome, task in seat.cancelled, lambda: self._database.outcomes(job, task)
        )
        if state == FAILED:
            job.code = ended.code
            job.reason = (f"task {task}: " if job.spec.array else "") + describe_failure(job.spec, ended)
        attempt = (job.id, task, seat.tasks[task][1], seat.node, ended.start, ended.end, outcome, ended.code)
        output = (ended.stdout_bytes, ended.stderr_bytes, None)
        asked = msgpack.encode(self._held_by(seat, job.spec)) if seat.resources or seat.gpu_memory else None
        used = (ended.cpu_seconds, ended.peak_memory, ",".join(seat.devices.get(GPUS, ())) or None)
        self._attempts.append((*attempt, ended.printed, ended.note, job.round, *output, *used, asked))
        if ended.cpu_seconds is not None:
            job.cpu_seconds = (job.cpu_seconds or 0) + ended.cpu_seconds
        if ended.peak_memory is not None:
            job.peak_memory = max(job.peak_memory or 0, ended.peak_memory)
        self.monitor.note_end(seat, ended)
        if (
            outcome == "done"
            or outcome in FAULTS
            or (outcome == "preempted" and not (seat.preempted or is_requeued))
        ):
            active.note_time(max(ended.end - ended.start, 1e-4), was_cut_short=outcome == "preempted")
        runner = self.runners[seat.runner]
        runner.record.tasks_run += 1
        active.last_end = max(active.last_end or 0, seat.start, min(ended.end, self._table.now))
        if self.config.pilots is not None:
            self._ends.append((runner, job.id, ended))
        self._remove_task(active, seat, task, state)

    def _held_by(self, seat: SeatRecord, spec: Spec) -> Asked:
        cards = self.config.cards if self.is_local(seat.node) else ()
        return structs.replace(_asked(spec, seat.resources), gpu_share=seat.gpu_share(cards))

    def _requeue(self, seat: SeatRecord, tasks: list[int]) -> None:
        active = self._table.open[seat.job]
        for task in (seat.tasks.keys() & tasks) - seat.arrived.keys():
            self._remove_task(active, seat, task, CANCELLED if task in seat.cancelled else WAITING)

    def _remove_task(self, active: ActiveJob, seat: SeatRecord, task: int, state: int) -> None:
        active.states[seat.tasks.pop(task)[0]] = state
        seat.cancelled.discard(task)
        seat.requeued.discard(task)
        self._table.mark_changed(active)
        if not seat.tasks:
            runner, grant = self.runners[seat.runner], self._grant_of.pop(seat.id)
            del runner.seats[seat.id], active.seats[seat.id], self.grants[grant]
            runner.idle_since = self._table.now
            self._allocator.release(grant, int(self._table.now))
            self._database.remove(seat)

    def _save_attempts(self) -> None:
        self._database.add_attempts(self._attempts)
        self._attempts.clear()


def _asked(spec: Spec, held: dict[str, int] | None = None) -> Asked:
    amounts = (
        [held.get(name, 0) for name in (CPUS, MEMORY, GPUS)] if held else [spec.cpus, spec.memory, spec.gpus]
    )
    return Asked(amounts[0], amounts[1], amounts[2], spec.limit)


def _more_for_batch(active: ActiveJob, new_seats: int, window: float) -> int:
    """As many as should begin within the window, while enough are left for the other seats to end together.

    If a runner dies, nobody knows which tasks of a batch began. So those that run at most once go singly.
    """
    if active.run_time is None or active.record.spec.at_most_once:
        return 0
    seats, failures_left = len(active.seats) + new_seats, active.failures_left()
    waiting, fitting = active.states.counts[WAITING], int(0.9 * window / active.run_time.usual)
    # Each halving of what is left costs a round trip, so it stops where that is more than it can gain.
    least = int((window - WINDOW) / 4 / active.run_time.usual)
    fair_part = max(waiting // (2 * seats), min(waiting // max(len(active.seats), new_seats), least))
    if failures_left is not None:  # all of a batch may fail
        fair_part = min(fair_part, max(failures_left // (2 * seats) - 1, 0))
    return min(fitting, fair_part, int(LARGEST_BATCH * window / WINDOW) - 1)
