"""The memory that tasks on this machine really use, which may be more than they stated.

It counts when others are started. Before the machine runs out, the task furthest over is stopped.
"""

from dataclasses import dataclass
from typing import Final

from slotwise.common.system import physical_memory
from slotwise.model.resources import MEMORY
from slotwise.queue.allocator import Readiness
from slotwise.queue.messages import Ended, Stop, Usage
from slotwise.queue.runner.processes import available_memory
from slotwise.queue.server.book import Book
from slotwise.queue.server.dispatch import Dispatcher, Runner
from slotwise.queue.server.entry import Entry
from slotwise.queue.server.records import SeatRecord

NEGLIGIBLE: Final = 32
"""MB that any task may use beyond what it stated."""
GRACE: Final = 1.0
"""Seconds from TERM to KILL, as a task may go on growing."""


@dataclass(slots=True)
class _Use:
    seat: SeatRecord
    task: int
    stated: int
    used: int = 0
    peak: int = 0
    is_stopping: bool = False

    @property
    def excess(self) -> int:
        return excess if (excess := self.used - self.stated) > NEGLIGIBLE else 0


class MemoryGuard:
    def __init__(self, book: Book, dispatcher: Dispatcher) -> None:
        self.waiting: dict[int, float] = {}
        """The jobs that the last pass held back, and since when they have been."""
        self._waited: dict[int, float] = {}
        self._is_draining = False
        """Only tasks that have passed a waiting job are still in its way, so no more may pass."""
        self._book: Final = book
        self._dispatcher: Final = dispatcher
        self._uses: Final[dict[int, _Use]] = {}
        """By seat."""
        self._charged: int | None = None
        self._machine_margin: Final = _margin(physical_memory() or 0)

    def excess(self) -> int:
        """The MB in use beyond those that are stated."""
        return sum(use.excess for use in self._uses.values())

    def hear(self, runner: Runner, usage: Usage) -> None:
        for number, task, used in usage.tasks:
            if (seat := runner.seats.get(number)) is not None and task in seat.tasks:
                if (use := self._uses.get(number)) is None or use.task != task:
                    use = self._uses[number] = _Use(seat, task, self._book.open[seat.job].record.spec.memory)
                use.used, use.peak = used, max(use.peak, used)
        self._relieve()

    def note_end(self, seat: SeatRecord, ended: Ended) -> None:
        entry, use = self._book.open[seat.job], self._uses.get(seat.id)
        entry.recent_memory //= 2
        if use is not None and use.task == ended.task:
            del self._uses[seat.id]
            entry.recent_memory = max(entry.recent_memory, use.peak)

    def begin_pass(self) -> None:
        self._charged, self._is_draining = None, False
        self._waited, self.waiting = self.waiting, {}

    def readiness(self, entry: Entry) -> Readiness:
        """Of a task that would start on this machine. If it is "now", the task is counted as running."""
        if not (capacity := self._capacity()) or not (self._uses or entry.recent_memory or self._charged):
            return "now"
        if self._charged is None:
            self._charged = self._charge(self._dispatcher.local_seats())
        need, margin = self._expected(entry), _margin(capacity)
        if entry.record.spec.memory:
            has_room = self._charged + need <= capacity
        else:
            left = min(capacity - sum(use.used for use in self._uses.values()), available_memory() >> 20)
            has_room = need + 2 * margin <= left and (not need or self._charged + need + margin <= capacity)
            has_room &= not self._is_draining or (not need and entry.pace is not None)
        if has_room or not (self._charged or self.excess()):
            self._charged += need
            return "now"
        since = self.waiting[entry.record.id] = self._waited.get(entry.record.id, self._book.now)
        if entry.record.spec.memory:
            older = [seat for seat in self._dispatcher.local_seats() if seat.start <= since]
            self._is_draining |= self._charge(older) + need <= capacity
        return "later"

    def wake_time(self) -> float | None:
        """Memory that others free makes no event."""
        return self._book.now + 1 if self.waiting else None

    def _capacity(self) -> int:
        return self._dispatcher.config.cluster.total(MEMORY)

    def _expected(self, entry: Entry) -> int:
        """A task that states nothing will need what its job's have lately. A file's lines may be unlike."""
        spec = entry.record.spec
        siblings = (self._uses[seat].used for seat in entry.seats.keys() & self._uses.keys() if spec.command)
        expected = spec.memory or max([entry.recent_memory, *siblings])
        return expected if expected > NEGLIGIBLE else spec.memory

    def _charge(self, seats: list[SeatRecord]) -> int:
        expected = {job: self._expected(self._book.open[job]) for job in {seat.job for seat in seats}}
        used = {seat: use.used for seat, use in self._uses.items() if use.excess}
        return sum(max(expected[seat.job], used.get(seat.id, 0)) for seat in seats)

    def _relieve(self) -> None:
        capacity, uses = self._capacity(), self._uses.values()
        over = sorted((use for use in uses if use.excess and not use.is_stopping), key=lambda use: use.excess)
        if not (capacity and over):
            return
        short = sum(use.used for use in uses if not use.is_stopping) + _margin(capacity) - capacity
        if sum(use.excess for use in over) > self._machine_margin:  # or stopping them would not help
            returning = sum(use.used for use in uses if use.is_stopping)
            short = max(short, self._machine_margin - (available_memory() >> 20) - returning)
        while over and short > 0:
            short -= self._stop(over.pop())

    def _stop(self, use: _Use) -> int:
        use.is_stopping = True
        stated = f"{use.stated} MB" if use.stated else "none"
        note = f"used {use.used} MB and stated {stated}, when the machine was running out of memory"
        stop = Stop(use.seat.id, "memory", frozenset(use.seat.tasks.keys() - {use.task}), note, GRACE)
        self._dispatcher.runners[use.seat.runner].outbox.append(stop)
        return use.used


def _margin(megabytes: int) -> int:
    return min(megabytes // 20, 1024)
