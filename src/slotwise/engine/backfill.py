"""Offers, in order, the lines that may be able to jump the queue in this pass.

Usually the first start or two use up all that was freed. So the first few candidates are found by
looking through the list and sifting it again, and only a list that outlasts that is sorted.
"""

from typing import Final

from mypy_extensions import i64

from slotwise.engine.heap import Heap, less
from slotwise.engine.jobs import NO_ROW, Line, Lines
from slotwise.engine.queue import Queue
from slotwise.model.policy import Policy
from slotwise.model.resources import CPUS, FOREVER

LOOKS: Final = 3


class Candidates:
    def __init__(self, queue: Queue, policy: Policy) -> None:
        self._queue: Final = queue
        self._sieve: Final = queue.sieve
        self._by_cpus: Final = policy.backfill == "best-fit" and policy.backfill_metric != "seconds"
        self._by_seconds: Final = policy.backfill == "best-fit" and policy.backfill_metric != "cpus"
        self._lines: Final = Lines()
        self._untried: i64 = 0
        """So many lines at the front of the list may fit anywhere. The others need what was freed."""
        self._offered: i64 = 0
        self._last: Line | None = None
        self._by_size: Final[Heap[Line]] = Heap()
        self._by_rank: Final[Heap[Line]] = Heap()

    def gather(self) -> None:
        untried = self._queue.untried
        self._lines.size = self._offered = 0
        for place in range(untried.size):
            self._lines.push(untried.items[place])
        self._untried = untried.size
        if self._sieve.survey():
            self._sieve.sift(self._lines)

    def next(self) -> Line | None:
        """Call again after trying to start the line's first job."""
        if self._offered <= LOOKS:
            if self._offered and self._lines.size > self._untried + 1:
                self._sift_again()
            if self._offered == LOOKS:
                self._sort()
        self._offered += 1
        return self._look() if self._offered <= LOOKS else self._pop()

    def _look(self) -> Line | None:
        best: Line | None = None
        best_size: i64 = 0
        for place in range(self._lines.size):
            line = self._lines.items[place]
            if _is_open(line):
                size = self._size(line)
                if (
                    best is None
                    or size > best_size
                    or (size == best_size and less(line.rank, line.number, best.rank, best.number))
                ):
                    best, best_size = line, size
        return best

    def _sift_again(self) -> None:
        anything = self._sieve.survey()
        lines, kept = self._lines, self._untried
        for place in range(self._untried, lines.size):
            line = lines.items[place]
            if line.row != NO_ROW and anything and self._sieve.offers(line):
                lines.items[kept] = line
                kept += 1
            else:
                line.missing = max(line.missing, 1)
        lines.size = kept

    def _sort(self) -> None:
        self._last = None
        for place in range(self._lines.size):
            line = self._lines.items[place]
            if _is_open(line) and self._size(line):
                self._by_size.push(-self._size(line), 0, line)
            elif _is_open(line):
                self._by_rank.push(line.rank, line.number, line)

    def _pop(self) -> Line | None:
        by_size, by_rank = self._by_size, self._by_rank
        if self._last is not None and _is_open(self._last):
            by_rank.push(self._last.rank, self._last.number, self._last)
        while by_rank.size or by_size.size:
            size = by_size.key() if not by_rank.size else i64(FOREVER)
            while by_size.size and by_size.key() == size:
                by_rank.push(by_size.top().rank, by_size.top().number, by_size.top())
                by_size.pop()
            line, number = by_rank.top(), by_rank.tie()
            by_rank.pop()
            if line.number == number and _is_open(line):
                self._last = line
                return line
        return None

    def _size(self, line: Line) -> i64:
        if not self._by_cpus and not self._by_seconds:
            return 0
        shape = line.shapes[0]
        cpus: i64 = 0
        for group in shape.groups:
            cpus += group.tasks * group.per_task[CPUS]
        if not self._by_seconds:
            return cpus
        if not self._by_cpus:
            return shape.limit
        return cpus * shape.limit if shape.limit < FOREVER // cpus else i64(FOREVER)


def _is_open(line: Line) -> bool:
    """Whether it still has jobs and has not failed."""
    return line.size > 0 and line.missing <= 0
