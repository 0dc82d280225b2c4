"""Offers, in order, the lines that may be able to jump the queue in this pass.

Usually the first start or two use up all that was freed. So the first few candidates are found by
looking through the list and sifting it again, and only a list that outlasts that is sorted.
Where many users share and a few nodes were freed, it is quicker still to make no list, and to ask
the poorest users first.
"""

from typing import Final

from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.jobs import Line, Lines
from slotwise.engine.queue import Queue
from slotwise.engine.shortlist import Shortlist
from slotwise.model.policy import Policy
from slotwise.model.resources import CPUS, FOREVER

LOOKS: Final = 3
FEW_NODES: Final = 16
MOST_ASKED: Final = 64
LONG_LIST: Final = 4096
"""A list that is longer is sorted at once."""


class Candidates:
    def __init__(self, queue: Queue, shortlist: Shortlist, policy: Policy) -> None:
        self._queue: Final = queue
        self._sieve: Final = queue.sieve
        self._smallest_first: Final = policy.backfill == "smallest-first"
        by_size = self._smallest_first or policy.backfill == "best-fit"
        self._by_cpus: Final = by_size and policy.backfill_metric != "seconds"
        self._by_seconds: Final = by_size and policy.backfill_metric != "cpus"
        self._may_ask: Final = (
            queue.has_shares and policy.backfill == "first-fit" and not policy.backfill_depth
        )
        self._asks_left: i64 = 0
        self._lines: Final = Lines()
        self._untried: i64 = 0
        """So many lines at the front of the list may fit anywhere. The others need what was freed."""
        self._offered: i64 = 0
        self._sorted_at: i64 = 0
        self._last: Line | None = None
        self._by_size: Final[Heap[Line]] = Heap()
        self._shortlist: Final = shortlist

    def gather(self) -> None:
        untried = self._queue.untried
        self._lines.size = self._offered = 0
        for place in range(untried.size):
            self._lines.push(untried.items[place])
        self._untried = untried.size
        self._asks_left = 0
        if self._sieve.survey():
            if self._may_ask and self._sieve.nodes <= FEW_NODES and untried.size <= MOST_ASKED:
                self._asks_left = MOST_ASKED
            else:
                self._sieve.sift(self._lines)
        if self._lines.size > LONG_LIST:
            self._offered = LOOKS + 1
            self._sort()

    def next(self) -> Line | None:
        """Call again after trying to start the line's first job."""
        if self._asks_left:
            self._asks_left -= 1
            if self._asks_left:
                return self._ask()
            if self._sieve.survey():
                self._sieve.sift(self._lines)
        if self._offered <= LOOKS:
            if self._offered and self._lines.size > self._untried + 1:
                self._sieve.sift_again(self._lines, self._untried)
            if self._offered == LOOKS:
                self._sort()
        elif self._offered - self._sorted_at > 16 + self._lines.size // 16:
            self._sieve.sift_again(self._lines, self._untried)
            self._sort()
        self._offered += 1
        return self._look() if self._offered <= LOOKS else self._pop()

    def keep_for_next_pass(self) -> None:
        """The pass has stopped early, so the lines that it did not reach are still untried."""
        self._by_size.size = 0
        self._shortlist.clear()
        for line in dict.fromkeys(self._lines.items[: self._lines.size]):
            if _is_open(line):
                self._queue.untried.push(line)

    def _ask(self) -> Line | None:
        best = self._look()
        if self._sieve.survey():
            for tier in self._queue.tiers:
                line = tier.first_woken(self._sieve) if tier.lines else None
                if line is not None:
                    return line if best is None or self._queue.precedes(line, best) else best
        return best

    def _look(self) -> Line | None:
        best: Line | None = None
        best_place: i64 = 0
        tiers, by_size = self._queue.tiers, self._by_cpus or self._by_seconds
        for number in range(self._lines.size):
            line = self._lines.items[number]
            if _is_open(line):
                place = i64(0) if by_size else tiers[line.tier].rough_place(line)
                if best is None or (
                    (place <= best_place or line.tier != best.tier) and self._is_better(line, best)
                ):
                    best, best_place = line, place
        return best

    def _is_better(self, line: Line, other: Line) -> bool:
        if (
            (self._by_cpus or self._by_seconds)
            and line.tier == other.tier
            and self._size(line) != self._size(other)
        ):
            return self._size(line) > self._size(other)
        return self._queue.precedes(line, other)

    def _sort(self) -> None:
        self._last, self._sorted_at, self._by_size.size = None, self._offered, 0
        self._shortlist.clear()
        for place in range(self._lines.size):
            line = self._lines.items[place]
            if _is_open(line) and (self._by_cpus or self._by_seconds):
                self._by_size.push(line.tier, -self._size(line), line)
            elif _is_open(line):
                self._shortlist.add(line)

    def _pop(self) -> Line | None:
        by_size, shortlist = self._by_size, self._shortlist
        if self._last is not None and _is_open(self._last):
            shortlist.add(self._last)
        while True:
            self._last = shortlist.pop()
            if self._last is None and by_size.size:
                tier, size = by_size.key(), by_size.tie()
                while by_size.key() == tier and by_size.tie() == size:
                    shortlist.add(by_size.top())
                    by_size.pop()
            elif self._last is None or _is_open(self._last):
                return self._last

    def _size(self, line: Line) -> i64:
        """The largest goes first."""
        if self._smallest_first and self._by_cpus:
            return -line.work() if self._by_seconds else -line.totals[0]
        if self._smallest_first:
            return -line.seconds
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
    return line.is_queued() and line.missing <= 0
