"""Lines in order of rank, and the tiers that the queue is made of."""

from typing import Final

from mypy_extensions import i64

from slotwise.common.heap import Heap, less
from slotwise.engine.jobs import Line
from slotwise.engine.ranker import Ranker
from slotwise.engine.sieve import Sieve
from slotwise.model.resources import FOREVER


class Ranking:
    """A line's entry in the heap is never later than the line, and is put right on reaching the top."""

    def __init__(self) -> None:
        self.lines: i64 = 0
        self.shortlist: Final[Heap[Line]] = Heap()
        """The lines that one phase of a pass has still to try."""
        self._heap: Heap[Line] = Heap()
        self._spare: Heap[Line] = Heap()
        self._rebuilds: i64 = 0
        self._fewest_cpus: i64 = 0
        self._shortest: i64 = 0
        """No line needs fewer cpus of a node, or has a shorter limit."""

    def first(self) -> Line:
        heap = self._heap
        while True:
            line, rank, number = heap.top(), heap.key(), heap.tie()
            if number == line.number and rank == line.rank and not line.parked:
                return line
            heap.pop()
            if number == line.listed_number and rank == line.listed_rank:
                line.listed_rank = line.listed_number = FOREVER
                self._enter(line)

    def note(self, line: Line) -> None:
        """Call when a line joins, or moves up."""
        self._enter(line)
        if self._heap.size > 2 * self.lines + 8:
            self.rebuild(None)

    def count(self, line: Line, change: i64) -> None:
        """A line has joined (1) or left (-1)."""
        self.lines += change
        self._bound(line)

    def may_be_woken(self, sieve: Sieve) -> bool:
        return self._fewest_cpus <= sieve.cpus_for(self._shortest)

    def first_woken(self, sieve: Sieve) -> Line | None:
        """The first of its lines that what was freed makes worth trying."""
        best: Line | None = None
        self._fewest_cpus = self._shortest = FOREVER
        for place in range(self._heap.size):
            line = self._heap.item(place)
            if line.is_queued():
                self._bound(line)
                may_lead = best is None or less(line.rank, line.number, best.rank, best.number)
                if may_lead and line.fewest_cpus <= sieve.cpus_for(line.shortest) and sieve.wakes(line):
                    best = line
        if self._heap.size > 2 * self.lines + 4:
            self.rebuild(None)
        return best

    def rebuild(self, ranker: Ranker | None) -> None:
        old, self._heap, self._spare = self._heap, self._spare, self._heap
        self._heap.size = 0
        self._rebuilds += 1
        for place in range(old.size):
            line = old.item(place)
            if line.rebuilt != self._rebuilds:
                line.listed_rank = line.listed_number = FOREVER
                line.rebuilt = self._rebuilds
                if ranker is not None and line.is_queued():
                    line.rank = ranker.rank_first(line)
                self._enter(line)

    def pop_shortlist(self) -> Line:
        line = self.shortlist.top()
        self.shortlist.pop()
        return line

    def _bound(self, line: Line) -> None:
        self._fewest_cpus = min(self._fewest_cpus, line.fewest_cpus)
        self._shortest = min(self._shortest, line.shortest)

    def _enter(self, line: Line) -> None:
        if line.is_queued() and less(line.rank, line.number, line.listed_rank, line.listed_number):
            line.listed_rank, line.listed_number = line.rank, line.number
            self._heap.push(line.rank, line.number, line)


class Tier:
    """Lines that are served together, here by rank alone. `SharedTier` serves them by their shares."""

    def __init__(self) -> None:
        self.lines: i64 = 0
        self.shortlisted: i64 = 0
        self.is_shared = False
        self._ranking: Final = Ranking()

    def count(self, line: Line, change: i64) -> None:
        """A line has joined (1) or left (-1)."""
        self.lines += change
        self._ranking.count(line, change)

    def note(self, line: Line) -> None:
        self._ranking.note(line)

    def rerank(self, ranker: Ranker) -> None:
        self._ranking.rebuild(ranker)

    def first(self) -> Line:
        return self._ranking.first()

    def first_woken(self, sieve: Sieve) -> Line | None:
        return self._ranking.first_woken(sieve) if self._ranking.may_be_woken(sieve) else None

    def first_beside(self, line: Line, in_class: bool) -> Line:
        return line

    def precedes(self, line: Line, other: Line) -> bool:
        return less(line.rank, line.number, other.rank, other.number)

    def rough_place(self, line: Line) -> i64:
        """A line never precedes one for which this is lower. It is quicker than `precedes`."""
        return line.rank

    def shortlist(self, line: Line) -> None:
        self._ranking.shortlist.push(line.rank, line.number, line)

    def pop_shortlist(self) -> Line:
        return self._ranking.pop_shortlist()

    def clear_shortlist(self) -> None:
        self._ranking.shortlist.size = 0
