"""Groups in order of rank, and the tiers that the queue is made of."""

from typing import Final

from mypy_extensions import i64

from slotwise.common.heap import Heap, less
from slotwise.engine.jobs import JobGroup
from slotwise.engine.policies.backfill.candidate_filter import CandidateFilter
from slotwise.engine.policies.backfill.priority import Prioritizer
from slotwise.model.resources import FOREVER


class Ranking:
    """A group's entry in the heap is never later than the group, and is put right on reaching the top."""

    def __init__(self) -> None:
        self.groups: i64 = 0
        self.shortlist: Final[Heap[JobGroup]] = Heap()
        """The groups that one phase of a pass has still to try."""
        self._heap: Heap[JobGroup] = Heap()
        self._spare: Heap[JobGroup] = Heap()
        self._rebuilds: i64 = 0
        self._fewest_cpus: i64 = 0
        self._shortest: i64 = 0
        """No group needs fewer cpus of a node, or has a shorter limit."""

    def first(self) -> JobGroup:
        heap = self._heap
        while True:
            group, rank, number = heap.top(), heap.key(), heap.tie()
            if number == group.number and rank == group.rank and not group.parked:
                return group
            heap.pop()
            if number == group.listed_number and rank == group.listed_rank:
                group.listed_rank = group.listed_number = FOREVER
                self._enter(group)

    def note(self, group: JobGroup) -> None:
        """Call when a group joins, or moves up."""
        self._enter(group)
        if self._heap.size > 2 * self.groups + 8:
            self.rebuild(None)

    def count(self, group: JobGroup, change: i64) -> None:
        """A group has joined (1) or left (-1)."""
        self.groups += change
        self._bound(group)

    def may_be_woken(self, filter: CandidateFilter) -> bool:
        return self._fewest_cpus <= filter.cpus_for(self._shortest)

    def first_woken(self, filter: CandidateFilter) -> JobGroup | None:
        """The first of its groups that what was freed makes worth trying."""
        best: JobGroup | None = None
        self._fewest_cpus = self._shortest = FOREVER
        for place in range(self._heap.size):
            group = self._heap.item(place)
            if group.is_queued():
                self._bound(group)
                may_lead = best is None or less(group.rank, group.number, best.rank, best.number)
                if may_lead and group.fewest_cpus <= filter.cpus_for(group.shortest) and filter.wakes(group):
                    best = group
        if self._heap.size > 2 * self.groups + 4:
            self.rebuild(None)
        return best

    def rebuild(self, prioritizer: Prioritizer | None) -> None:
        old, self._heap, self._spare = self._heap, self._spare, self._heap
        self._heap.size = 0
        self._rebuilds += 1
        for place in range(old.size):
            group = old.item(place)
            if group.rebuilt != self._rebuilds:
                group.listed_rank = group.listed_number = FOREVER
                group.rebuilt = self._rebuilds
                if prioritizer is not None and _may_lead(group):
                    group.rank = prioritizer.rank_first(group)
                self._enter(group)

    def pop_shortlist(self) -> JobGroup:
        group = self.shortlist.top()
        self.shortlist.pop()
        return group

    def _bound(self, group: JobGroup) -> None:
        self._fewest_cpus = min(self._fewest_cpus, group.fewest_cpus)
        self._shortest = min(self._shortest, group.shortest)

    def _enter(self, group: JobGroup) -> None:
        if _may_lead(group) and less(group.rank, group.number, group.listed_rank, group.listed_number):
            group.listed_rank, group.listed_number = group.rank, group.number
            self._heap.push(group.rank, group.number, group)


def _may_lead(group: JobGroup) -> bool:
    return group.is_queued() and not group.is_follower


class Tier:
    """Groups that are served together, here by rank alone. `SharedTier` serves them by their shares."""

    def __init__(self) -> None:
        self.groups: i64 = 0
        self.shortlisted: i64 = 0
        self.is_shared = False
        self._ranking: Final = Ranking()

    def count(self, group: JobGroup, change: i64) -> None:
        """A group has joined (1) or left (-1)."""
        self.groups += change
        self._ranking.count(group, change)

    def note(self, group: JobGroup) -> None:
        self._ranking.note(group)

    def rerank(self, prioritizer: Prioritizer) -> None:
        self._ranking.rebuild(prioritizer)

    def first(self) -> JobGroup:
        return self._ranking.first()

    def first_woken(self, filter: CandidateFilter) -> JobGroup | None:
        return self._ranking.first_woken(filter) if self._ranking.may_be_woken(filter) else None

    def first_beside(self, group: JobGroup, in_class: bool) -> JobGroup:
        return group

    def precedes(self, group: JobGroup, other: JobGroup) -> bool:
        return less(group.rank, group.number, other.rank, other.number)

    def rough_place(self, group: JobGroup) -> i64:
        """A group never precedes one for which this is lower. It is quicker than `precedes`."""
        return group.rank

    def shortlist(self, group: JobGroup) -> None:
        self._ranking.shortlist.push(group.rank, group.number, group)

    def pop_shortlist(self) -> JobGroup:
        return self._ranking.pop_shortlist()

    def clear_shortlist(self) -> None:
        self._ranking.shortlist.size = 0
