"""Offers, in order, the lines that may be able to jump the queue in this pass."""

from typing import Final

from mypy_extensions import i64

from slotwise.engine.heap import Heap
from slotwise.engine.jobs import Line
from slotwise.engine.queue import Queue
from slotwise.model.policy import Policy
from slotwise.model.resources import CPUS, FOREVER


class Candidates:
    def __init__(self, queue: Queue, policy: Policy) -> None:
        self._queue: Final = queue
        self._sieve: Final = queue.sieve
        self._by_cpus: Final = policy.backfill == "best-fit" and policy.backfill_metric != "seconds"
        self._by_seconds: Final = policy.backfill == "best-fit" and policy.backfill_metric != "cpus"
        self._woken: Final[list[Line]] = []
        """Lines that only what was freed can have made to fit."""
        self._by_size: Final[Heap[Line]] = Heap()
        self._by_rank: Final[Heap[Line]] = Heap()
        self._failures: i64 = 0

    def gather(self) -> None:
        self._failures = 0
        if self._sieve.survey():
            self._sieve.sift(self._woken)
        self._enter_all()

    def next(self) -> Line | None:
        by_size, by_rank = self._by_size, self._by_rank
        while by_rank.size or by_size.size:
            if not by_rank.size:
                size = by_size.key()
                while by_size.key() == size:
                    self.again(by_size.top())
                    by_size.pop()
                continue
            line, number = by_rank.top(), by_rank.tie()
            by_rank.pop()
            if line.number == number and line.missing <= 0:
                return line
        self._woken.clear()
        return None

    def again(self, line: Line) -> None:
        """Offer the next job of a line that has just started one."""
        if line.size:
            self._by_rank.push(line.rank, line.number, line)

    def failed(self) -> None:
        """Starts use up what was freed. Sift again, ever more rarely, so that the cost stays linear."""
        self._failures += 1
        if self._failures & (self._failures - 1) or len(self._woken) < 4:
            return
        anything = self._sieve.survey()
        woken, kept = self._woken, 0
        for line in woken:
            if line.size and line.missing <= 0:
                if anything and self._sieve.offers(line):
                    woken[kept] = line
                    kept += 1
                else:
                    line.missing = 1
        del woken[kept:]
        self._by_size.size = self._by_rank.size = 0
        self._enter_all()

    def _enter_all(self) -> None:
        for line in self._queue.untried:
            self._enter(line)
        for line in self._woken:
            self._enter(line)

    def _enter(self, line: Line) -> None:
        if not line.size or line.missing > 0:
            return
        if self._by_cpus or self._by_seconds:
            self._by_size.push(-self._size(line), 0, line)
        else:
            self.again(line)

    def _size(self, line: Line) -> i64:
        shape = line.shapes[0]
        cpus: i64 = 0
        for group in shape.groups:
            cpus += group.tasks * group.per_task[CPUS]
        if not self._by_seconds:
            return cpus
        if not self._by_cpus:
            return shape.limit
        return cpus * shape.limit if shape.limit < FOREVER // cpus else i64(FOREVER)
