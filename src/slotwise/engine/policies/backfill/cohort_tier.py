"""A tier under fair-share priority, in which the order changes all the time, but only between owners.

A *cohort* is the groups whose usage counts against the same targets, and that have the same points. They keep
their order, so only the first of each is ranked anew as time passes. The others are ranked on demand.
"""

from typing import Final

from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.jobs import JobGroup
from slotwise.engine.policies.backfill.priority import Prioritizer
from slotwise.engine.policies.backfill.tiers import Tier
from slotwise.model.resources import FOREVER


class Cohort:
    """Groups that keep their order. An entry that is out of date is dropped when it reaches the top."""

    def __init__(self) -> None:
        self._heap: Final[Heap[JobGroup]] = Heap()
        self._leader: JobGroup | None = None

    def enter(self, group: JobGroup, rank: i64) -> None:
        if group.cohort_number != group.number:
            group.cohort_number, group.is_follower = group.number, True
            self._heap.push(rank, group.number, group)

    def choose_leader(self) -> JobGroup | None:
        """Its first group, if it has any. All the others become followers."""
        heap = self._heap
        while heap.size and (heap.tie() != heap.top().number or heap.top().parked):
            if heap.tie() == heap.top().cohort_number:
                heap.top().cohort_number = FOREVER
            heap.pop()
        if self._leader is not None:
            self._leader.is_follower = True
        self._leader = heap.top() if heap.size else None
        if self._leader is not None:
            self._leader.is_follower = False
        return self._leader


class CohortTier(Tier):
    """A tier that keeps only the leader of each cohort in its ranking."""

    def __init__(self, prioritizer: Prioritizer) -> None:
        super().__init__()
        self._prioritizer: Final = prioritizer
        self._cohorts: Final[list[Cohort]] = []

    def count(self, group: JobGroup, change: i64) -> None:
        super().count(group, change)
        while group.cohort >= len(self._cohorts):
            self._cohorts.append(Cohort())
        if change < 0:
            self._note_leader(self._cohorts[group.cohort])

    def note(self, group: JobGroup) -> None:
        cohort = self._cohorts[group.cohort]
        cohort.enter(group, self._prioritizer.rank_in_cohort(group))
        self._note_leader(cohort)

    def precedes(self, group: JobGroup, other: JobGroup) -> bool:
        return super().precedes(self._ranked(group), self._ranked(other))

    def rough_place(self, group: JobGroup) -> i64:
        return self._ranked(group).rank

    def shortlist(self, group: JobGroup) -> None:
        super().shortlist(self._ranked(group))

    def _note_leader(self, cohort: Cohort) -> None:
        if (leader := cohort.choose_leader()) is not None:
            super().note(self._ranked(leader))

    def _ranked(self, group: JobGroup) -> JobGroup:
        if group.size:
            group.rank = self._prioritizer.rank_first(group)
        return group
