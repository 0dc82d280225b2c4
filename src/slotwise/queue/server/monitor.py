"""This machine as it really is, beside the engine's books: the memory in use, and the GPUs' health."""

from typing import Final

from slotwise.model.resources import GPUS, MEMORY
from slotwise.model.snapshot import Snapshot
from slotwise.queue.allocator import Allocator, Grant, Readiness
from slotwise.queue.devices import Devices
from slotwise.queue.messages import Ended, Usage
from slotwise.queue.picture import add_unbooked
from slotwise.queue.server.book import Book
from slotwise.queue.server.dispatch import Dispatcher, Runner
from slotwise.queue.server.entry import Entry
from slotwise.queue.server.gpu_health import GpuHealth
from slotwise.queue.server.memory import MemoryGuard
from slotwise.queue.server.records import SeatRecord


class MachineMonitor:
    def __init__(self, book: Book, dispatcher: Dispatcher, allocator: Allocator) -> None:
        self.memory: Final = MemoryGuard(book, dispatcher)
        self.gpus: Final = GpuHealth(book, dispatcher, allocator)
        self._book: Final = book
        self._dispatcher: Final = dispatcher
        self._allocator: Final = allocator

    def begin_pass(self) -> None:
        self.memory.begin_pass()
        self.gpus.begin_pass()

    def readiness(self, job: int, node: str, devices: Devices) -> Readiness:
        if not self._dispatcher.is_local(node):
            return "now"
        entry = self._book.open[job]
        when = self.gpus.readiness(entry, devices.get(GPUS, ())) if job in self._book.wanting_gpus else "now"
        return self.memory.readiness(entry) if when == "now" else when

    def passed_over(self, grant: Grant) -> list[int]:
        return self.gpus.passed_over(grant.job, grant.devices[GPUS]) if GPUS in grant.devices else []

    def takes_batches(self, grant: Grant) -> bool:
        return not self.gpus.is_failing(grant.devices.get(GPUS, ()))

    def hear(self, runner: Runner, usage: Usage) -> None:
        self.memory.hear(runner, usage)

    def note_end(self, seat: SeatRecord, ended: Ended) -> None:
        self.memory.note_end(seat, ended)
        if (
            GPUS in seat.devices
            and seat.job in self._book.wanting_gpus
            and self._dispatcher.is_local(seat.node)
        ):
            self.gpus.note_end(seat, ended)

    def reason(self, entry: Entry) -> str:
        """Why a job waits, if that is for more than its turn."""
        closed = self.gpus.closed().values() if entry.record.spec.gpus else ()
        return self._obstacle(entry.record.id) or "; ".join(closed)

    def add_to(self, snapshot: Snapshot) -> None:
        self.gpus.look_now()
        for machine in self._dispatcher.config.cluster.nodes[:1]:
            add_unbooked(snapshot, machine, self.memory.excess(), self.gpus.idle_and_closed())
        snapshot.notices += [f"{each}." for each in self.gpus.closed().values()]
        for job in snapshot.waiting:
            if job.state == "idle" and (obstacle := self._obstacle(int(job.id))):
                job.reason, job.planned_start, job.planned_holds = obstacle, None, {}

    def unbooked(self) -> dict[str, int]:
        """What is taken beyond the engine's books."""
        amounts = {MEMORY: self.memory.excess(), GPUS: len(self.gpus.idle_and_closed())}
        return {name: amount for name, amount in amounts.items() if amount}

    def _obstacle(self, job: int) -> str:
        """One of which the engine knows nothing."""
        if job in self.memory.waiting:
            return "waits for memory that running jobs use beyond what they stated"
        if job in self._allocator.demands and self._allocator.lacks_chosen_gpus(self._allocator.demands[job]):
            return "waits for the GPUs that its CUDA_VISIBLE_DEVICES names"
        return ""
