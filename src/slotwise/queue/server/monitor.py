"""What the engine cannot know of this machine: the memory that is really in use, and the GPUs' health."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Final

from slotwise.common.card_resources import card_resource
from slotwise.common.system import physical_memory
from slotwise.model.cluster import Node, slot_name
from slotwise.model.resources import GPUS, MEMORY
from slotwise.model.snapshot import Hidden, Snapshot
from slotwise.queue.allocator import Allocator, Grant, Readiness
from slotwise.queue.devices import Devices, without_gpus
from slotwise.queue.messages import Ended, Stop, Usage
from slotwise.queue.runner.processes import available_memory
from slotwise.queue.server.dispatch import Dispatcher, Runner
from slotwise.queue.server.gpu_health import GpuHealth
from slotwise.queue.server.jobs import ActiveJob, JobTable
from slotwise.queue.server.records import SeatRecord

_NEGLIGIBLE_MB: Final = 32
"""MB that any task may use beyond what it stated."""
_MEMORY_GRACE: Final = 1.0
"""Seconds from TERM to KILL, as a task may go on growing."""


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

    def add_to(self, snapshot: Snapshot, looks_first: bool) -> None:
        if looks_first:
            self.gpus.look_now()
        for machine in self._dispatcher.config.cluster.nodes[:1]:
            add_unaccounted(snapshot, machine, self.memory.excess(), self.gpus.idle_and_closed())
            _take_closed_cards(snapshot, [self.gpus.label(each) for each in self.gpus.closed()])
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
        demand = self._allocator.demands.get(job)
        if demand and self._allocator.lacks_chosen_gpus(demand):
            return "waits for the GPUs that its CUDA_VISIBLE_DEVICES names"
        if demand and self._allocator.stands_back(demand):
            return "waits for its user's jobs of a higher priority"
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

    def used_by(self, seat: int) -> int | None:
        return self._uses[seat].used if seat in self._uses else None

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
        # A short task is never sampled, so only its end tells of its memory.
        active.recent_memory = max(active.recent_memory // 2, ended.peak_memory or 0)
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


def _take_closed_cards(snapshot: Snapshot, labels: list[str]) -> None:
    """Where cards are resources: what running jobs leave of those that get no task."""
    machine = snapshot.cluster.nodes[0]
    slots = {slot_name(slot.name, machine.name): slot.resources for slot in machine.slots}
    for name, resources in (slots or {machine.name: machine.resources}).items():
        for card in resources.keys() & map(card_resource, labels):
            if left := resources[card] - sum(
                job.holds.get(name, {}).get(card, 0) for job in snapshot.running
            ):
                snapshot.unexplained.setdefault(name, {})[card] = left


def _margin(megabytes: int) -> int:
    return min(megabytes // 20, 1024)
