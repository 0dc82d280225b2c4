"""What the engine cannot know of this machine: the memory that is really in use, and the GPUs' health."""

import math
import os
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from typing import Final

from slotwise.common.system import physical_memory
from slotwise.model.cluster import Node, slot_name
from slotwise.model.resources import GPUS, MEMORY
from slotwise.model.snapshot import Hidden, Snapshot
from slotwise.queue.allocator import Allocator, Grant, Readiness
from slotwise.queue.devices import Devices, gpu_ids, without_gpus
from slotwise.queue.machine import GpuUse, identify, list_cards, read_gpu_use, visible_entries
from slotwise.queue.messages import Ended, Stop, Usage
from slotwise.queue.runner import processes
from slotwise.queue.runner.processes import available_memory
from slotwise.queue.server.dispatch import Dispatcher, Runner
from slotwise.queue.server.jobs import ActiveJob, JobTable
from slotwise.queue.server.records import WAITING, SeatRecord, keep_newest
from slotwise.queue.server.retry_policy import RETRY_ELSEWHERE_WAIT, BlackHoles, PlacedTask

_NEGLIGIBLE_MB: Final = 32
"""MB that any task may use beyond what it stated."""
_MEMORY_GRACE: Final = 1.0
"""Seconds from TERM to KILL, as a task may go on growing."""
_GPU_LOOK_VALID: Final = 1.0
"""Seconds for which a look at the cards holds."""
_GPU_POLL_INTERVAL: Final = 3.0
_GPU_LOOK_TIMEOUT: Final = 3.0
"""Seconds, while a user waits for the answer."""
_MOST_FAILURES_KEPT: Final = 64
BusyGpus = dict[str, tuple[int, int | None]]
"""By id: the card's number, and an outsider's pid if one is listed."""


class MachineMonitor:
    """Decides whether a task that the engine has placed on this machine can really start."""

    def __init__(self, table: JobTable, dispatcher: Dispatcher, allocator: Allocator) -> None:
        self.memory: Final = MemoryGuard(table, dispatcher)
        self.gpus: Final = GpuHealth(table, dispatcher, allocator)
        self._table: Final = table
        self._dispatcher: Final = dispatcher
        self._allocator: Final = allocator

    def begin_pass(self) -> None:
        self.memory.begin_pass()
        self.gpus.begin_pass()

    def readiness(self, job: int, node: str, devices: Devices) -> Readiness:
        if not self._dispatcher.is_local(node):
            return "now"
        active = self._table.open[job]
        when = self.gpus.readiness(active, devices.get(GPUS, ())) if job in self._table.gpu_jobs else "now"
        return self.memory.readiness(active) if when == "now" else when

    def passed_over(self, grant: Grant) -> list[int]:
        return self.gpus.passed_over(grant.job, grant.devices[GPUS]) if GPUS in grant.devices else []

    def takes_batches(self, grant: Grant) -> bool:
        return not self.gpus.is_failing(grant.devices.get(GPUS, ()))

    def on_usage(self, runner: Runner, usage: Usage) -> None:
        self.memory.on_usage(runner, usage)

    def note_end(self, seat: SeatRecord, ended: Ended) -> None:
        self.memory.note_end(seat, ended)
        if GPUS in seat.devices and seat.job in self._table.gpu_jobs and self._dispatcher.is_local(seat.node):
            self.gpus.note_end(seat, ended)

    def reason(self, active: ActiveJob) -> str:
        """Why a job waits, if that is for more than its turn."""
        closed = self.gpus.closed().values() if active.record.spec.gpus else ()
        return self._obstacle(active.record.id) or "; ".join(closed)

    def add_to(self, snapshot: Snapshot) -> None:
        self.gpus.look_now()
        for machine in self._dispatcher.config.cluster.nodes[:1]:
            add_unaccounted(snapshot, machine, self.memory.excess(), self.gpus.idle_and_closed())
        snapshot.notices += self.gpus.notices()
        for job in snapshot.waiting:
            if job.state == "idle" and (obstacle := self._obstacle(int(job.id))):
                job.reason, job.planned_start, job.planned_holds = obstacle, None, {}

    def unaccounted(self) -> dict[str, int]:
        """What is taken beyond what the engine has allocated."""
        amounts = {MEMORY: self.memory.excess(), GPUS: len(self.gpus.idle_and_closed())}
        return {name: amount for name, amount in amounts.items() if amount}

    def _obstacle(self, job: int) -> str:
        """One of which the engine knows nothing."""
        if job in self.memory.waiting:
            return "waits for memory that running jobs use beyond what they stated"
        if job in self._allocator.demands and self._allocator.lacks_chosen_gpus(self._allocator.demands[job]):
            return "waits for the GPUs that its CUDA_VISIBLE_DEVICES names"
        return ""


@dataclass(slots=True)
class _MemoryUse:
    seat: SeatRecord
    task: int
    stated: int
    used: int = 0
    peak: int = 0
    is_stopping: bool = False

    @property
    def excess(self) -> int:
        return excess if (excess := self.used - self.stated) > _NEGLIGIBLE_MB else 0


class MemoryGuard:
    """Counts the memory that tasks really use, which may be more than they stated, when others are started.

    Before the machine runs out, it stops the task that is furthest over.
    """

    def __init__(self, table: JobTable, dispatcher: Dispatcher) -> None:
        self.waiting: dict[int, float] = {}
        """The jobs that the last pass held back, and since when they have been."""
        self._waited: dict[int, float] = {}
        self._is_draining = False
        """Only tasks that have passed a waiting job are still in its way, so no more may pass."""
        self._table: Final = table
        self._dispatcher: Final = dispatcher
        self._uses: Final[dict[int, _MemoryUse]] = {}
        """By seat."""
        self._charged: int | None = None
        self._machine_margin: Final = _margin(physical_memory() or 0)

    def excess(self) -> int:
        """The MB in use beyond those that are stated."""
        return sum(use.excess for use in self._uses.values())

    def on_usage(self, runner: Runner, usage: Usage) -> None:
        for number, task, used in usage.tasks:
            if (seat := runner.seats.get(number)) is not None and task in seat.tasks:
                if (use := self._uses.get(number)) is None or use.task != task:
                    use = self._uses[number] = _MemoryUse(
                        seat, task, self._table.open[seat.job].record.spec.memory
                    )
                use.used, use.peak = used, max(use.peak, used)
        self._stop_worst()

    def note_end(self, seat: SeatRecord, ended: Ended) -> None:
        active, use = self._table.open[seat.job], self._uses.get(seat.id)
        active.recent_memory //= 2
        if use is not None and use.task == ended.task:
            del self._uses[seat.id]
            active.recent_memory = max(active.recent_memory, use.peak)

    def begin_pass(self) -> None:
        self._charged, self._is_draining = None, False
        self._waited, self.waiting = self.waiting, {}

    def readiness(self, active: ActiveJob) -> Readiness:
        """Of a task that would start on this machine. If it is "now", the task is counted as running."""
        if not (capacity := self._capacity()) or not (self._uses or active.recent_memory or self._charged):
            return "now"
        if self._charged is None:
            self._charged = self._charge(self._dispatcher.local_seats())
        need, margin = self._expected(active), _margin(capacity)
        if active.record.spec.memory:
            has_room = self._charged + need <= capacity
        else:
            left = min(capacity - sum(use.used for use in self._uses.values()), available_memory() >> 20)
            has_room = need + 2 * margin <= left and (not need or self._charged + need + margin <= capacity)
            has_room &= not self._is_draining or (not need and active.run_time is not None)
        if has_room or not (self._charged or self.excess()):
            self._charged += need
            return "now"
        since = self.waiting[active.record.id] = self._waited.get(active.record.id, self._table.now)
        if active.record.spec.memory:
            older = [seat for seat in self._dispatcher.local_seats() if seat.start <= since]
            self._is_draining |= self._charge(older) + need <= capacity
        return "later"

    def wake_time(self) -> float | None:
        """Memory that others free makes no event."""
        return self._table.now + 1 if self.waiting else None

    def _capacity(self) -> int:
        return self._dispatcher.config.cluster.total(MEMORY)

    def _expected(self, active: ActiveJob) -> int:
        """A task that states nothing will need what its job's have lately. A file's lines may be unlike."""
        spec = active.record.spec
        siblings = (self._uses[seat].used for seat in active.seats.keys() & self._uses.keys() if spec.command)
        expected = spec.memory or max([active.recent_memory, *siblings])
        return expected if expected > _NEGLIGIBLE_MB else spec.memory

    def _charge(self, seats: list[SeatRecord]) -> int:
        expected = {job: self._expected(self._table.open[job]) for job in {seat.job for seat in seats}}
        used = {seat: use.used for seat, use in self._uses.items() if use.excess}
        return sum(max(expected[seat.job], used.get(seat.id, 0)) for seat in seats)

    def _stop_worst(self) -> None:
        capacity, uses = self._capacity(), self._uses.values()
        over = sorted((use for use in uses if use.excess and not use.is_stopping), key=lambda use: use.excess)
        if not (capacity and over):
            return
        short = sum(use.used for use in uses if not use.is_stopping) + _margin(capacity) - capacity
        if sum(use.excess for use in over) > self._machine_margin:  # or stopping them would not help
            returning = sum(use.used for use in uses if use.is_stopping)
            short = max(short, self._machine_margin - (available_memory() >> 20) - returning)
        while over and short > 0:
            worst = over.pop()
            self._stop(worst)
            short -= worst.used

    def _stop(self, use: _MemoryUse) -> None:
        use.is_stopping = True
        stated = f"{use.stated} MB" if use.stated else "none"
        note = f"used {use.used} MB and stated {stated}, when the machine was running out of memory"
        stop = Stop(use.seat.id, "memory", frozenset(use.seat.tasks.keys() - {use.task}), note, _MEMORY_GRACE)
        self._dispatcher.runners[use.seat.runner].outbox.append(stop)


class GpuHealth:
    """Keeps tasks off the GPUs that a program outside the queue is using, or where tasks keep failing.

    The cards are looked at just before a task starts on one, and then only while a job waits for a busy one.
    """

    def __init__(self, table: JobTable, dispatcher: Dispatcher, allocator: Allocator) -> None:
        self._table: Final = table
        self._dispatcher: Final = dispatcher
        self._allocator: Final = allocator
        self.cards: Final = cache(lambda: list_cards(os.environ, []))
        self._black_holes: Final = BlackHoles()
        self._failures: Final[dict[tuple[int, int], tuple[tuple[str, ...], float]]] = {}
        """By job and task index: the cards on which a task last failed, and when."""
        self._busy: BusyGpus = {}
        self._look: Future[BusyGpus] | None = None
        self._asked_at = self._seen_from = self._seen_at = -math.inf
        """When the next look began, and when the last one began and ended."""
        self._wants_look = False
        self._retry_at: float | None = None

    def chosen_by(self, visible: str) -> tuple[str, ...] | None:
        """The queue's GPUs that a CUDA_VISIBLE_DEVICES names. None if that is all of them."""
        named = {each for entry in visible_entries(visible) for each in identify(entry, self.cards())}
        chosen = tuple(each for each in self._ids() if named.intersection(identify(each, self.cards())))
        return chosen if len(chosen) < len(self._ids()) else None

    def readiness(self, active: ActiveJob, cards: tuple[str, ...]) -> Readiness:
        """Of a task that would start on these cards of this machine."""
        now = self._table.now
        is_fresh = (
            now <= self._seen_at + _GPU_LOOK_VALID and not self._seen_from < active.record.eligible <= now
        )
        if self._dispatcher.config.avoids_busy_gpus and not is_fresh:
            self._wants_look = True
            return "soon"
        failed_here = self._failed_on(active.record.id, cards)
        if len(failed_here) < active.states.counts[WAITING]:
            return "now"
        others = set(self._ids()) - {*cards, *self._allocator.withheld_gpus, *self._black_holes.failing()}
        until = max(failed_here.values()) + RETRY_ELSEWHERE_WAIT
        if len(others) < len(cards) or now >= until:
            return "now"
        self._retry_at = min(self._retry_at or until, until)
        return "later"

    def passed_over(self, job: int, cards: tuple[str, ...]) -> list[int]:
        """The indices of the job's tasks that should rather run on other cards."""
        return list(self._failed_on(job, cards))

    def note_end(self, seat: SeatRecord, ended: Ended) -> None:
        now, seconds, cards = self._table.now, ended.end - ended.start, seat.devices[GPUS]
        key = (seat.job, seat.tasks[ended.task][0])
        self._failures.pop(key, None)
        for card in cards:
            if ended.outcome == "done":
                self._black_holes.note_success(card, seat.job, seconds, now)
            elif ended.outcome == "failed":
                self._black_holes.note_failure(card, seat.job, seconds, now)
                self._failures[key] = cards, now
        keep_newest(self._failures, _MOST_FAILURES_KEPT)

    def is_failing(self, cards: tuple[str, ...]) -> bool:
        return any(card in self._black_holes.failing() for card in cards)

    def begin_pass(self) -> None:
        self._retry_at, holes = None, self._black_holes
        if self._look is not None and self._look.done():
            look, self._look = self._look, None
            self._note_look(look.result(), self._asked_at)
        if self._busy and not (self._is_work_waiting() and self._dispatcher.config.avoids_busy_gpus):
            self._busy, self._seen_at = {}, -math.inf
        if holes.failing() or holes.closed():
            running = (PlacedTask(card, seat.job, seat.start) for card, seat in self._held().items())
            holes.review(
                set(self._ids()) - self._busy.keys(), running, self._is_work_waiting(), self._table.now
            )
        self._allocator.withhold(holes.closed().union(self._busy), holes.failing(), int(self._table.now))

    def start_look(self, in_background: Callable[[Callable[[], BusyGpus]], Future[BusyGpus]]) -> None:
        """After a pass."""
        is_due = self._wants_look or (self._busy and self._table.now >= self._seen_at + _GPU_POLL_INTERVAL)
        if is_due and self._look is None:
            ids, held, runners = self._ids(), set(self._held()), self._runner_pids()
            self._asked_at = self._table.now
            self._look = in_background(lambda: _find_busy(read_gpu_use(), ids, held, runners))
        self._wants_look = False

    def look_now(self) -> None:
        """For an answer that says what would start."""
        if self._dispatcher.config.avoids_busy_gpus and (ids := self._ids()):
            use = read_gpu_use(_GPU_LOOK_TIMEOUT)
            self._note_look(_find_busy(use, ids, set(self._held()), self._runner_pids()), self._table.now)

    def wake_time(self) -> float | None:
        poll = self._seen_at + _GPU_POLL_INTERVAL if self._busy and self._look is None else None
        return min(
            filter(None, (poll, self._retry_at, self._black_holes.wake_time(self._table.now))), default=None
        )

    def closed(self) -> dict[str, str]:
        """By the id of each card that gets no task, why."""
        found = {
            card: f"GPU {card} is set aside, as tasks keep failing on it"
            for card in self._black_holes.closed()
        }
        for card, (number, pid) in self._busy.items():
            found[card] = f"GPU {number} is in use outside the queue" + (f", by process {pid}" if pid else "")
        return found

    def notices(self) -> list[str]:
        return [f"{each}." for each in self.closed().values()]

    def idle_and_closed(self) -> set[str]:
        return self.closed().keys() - self._held().keys()

    def _note_look(self, busy: BusyGpus, began: float) -> None:
        self._busy, self._seen_from, self._seen_at = busy, began, self._table.now

    def _failed_on(self, job: int, cards: tuple[str, ...]) -> dict[int, float]:
        states = self._table.open[job].states
        return {
            index: when
            for (each, index), (there, when) in self._failures.items()
            if each == job and states[index] == WAITING and not set(there).isdisjoint(cards)
        }

    def _ids(self) -> list[str]:
        return [each for node in self._dispatcher.config.cluster.nodes for each in gpu_ids(node)]

    def _held(self) -> dict[str, SeatRecord]:
        return {card: seat for seat in self._dispatcher.local_seats() for card in seat.devices.get(GPUS, ())}

    def _runner_pids(self) -> set[int | None]:
        return {runner.pid for runner in self._dispatcher.local_runners()}

    def _is_work_waiting(self) -> bool:
        return any(active.ready() for active in self._table.gpu_jobs.values())


def add_unaccounted(snapshot: Snapshot, machine: Node, memory: int, idle_gpus: Collection[str]) -> None:
    """Notes the memory in use beyond what jobs stated, and the idle cards that get no task, slot by slot."""
    usable = without_gpus(machine, idle_gpus)
    slots = {
        slot_name(a.name, machine.name): (a, b) for a, b in zip(machine.slots, usable.slots, strict=True)
    }
    left, spare = memory, 0
    for name, (whole, rest) in slots.items() if slots else [(machine.name, (machine, usable))]:
        held = sum((Counter(job.holds.get(name, {})) for job in snapshot.running), Counter[str]())
        free = Counter(whole.resources) - held
        gpus = whole.resources.get(GPUS, 0) - rest.resources.get(GPUS, 0)
        if taken := +Counter({MEMORY: min(left, free[MEMORY]), GPUS: gpus}):
            snapshot.unexplained[name] = dict(taken)
        left, spare = left - taken[MEMORY], spare + free[MEMORY]
    if memory and spare - memory < machine.resources.get(MEMORY, 0) // 10:
        text = "Running jobs leave little memory, so even a job that states none may have to wait."
        snapshot.hidden.append(Hidden(text, frozenset([machine.name])))


def _margin(megabytes: int) -> int:
    return min(megabytes // 20, 1024)


def _find_busy(use: list[GpuUse], ids: list[str], held: set[str], runners: set[int | None]) -> BusyGpus:
    """On a card that a task holds, only a process that is seen to be no task's counts."""
    cards, by_uuid = [(each.uuid,) for each in use], {each.uuid: each for each in use}
    found: BusyGpus = {}
    for device in ids:
        for card in filter(None, map(by_uuid.get, identify(device, list(cards)))):
            outsiders = [pid for pid in card.processes if device not in held or _is_outsider(pid, runners)]
            if outsiders or (card.is_filled and device not in held):
                found[device] = card.number, next(iter(outsiders), None)
    return found


def _is_outsider(pid: int, runners: set[int | None]) -> bool:
    """A runner is the subreaper of its tasks, so it is an ancestor of all their processes."""
    process = first = processes.look_up(pid)
    while process is not None and process.parent not in runners:
        process = processes.look_up(process.parent)
    return first is not None and process is None
