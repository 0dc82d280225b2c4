"""Offers, in order, the groups that may be able to jump the queue in this pass.

Usually the first start or two use up all that was freed. So the first few candidates are found by
looking through the list and sifting it again, and only a list that outlasts that is sorted.
Where many users share and a few nodes were freed, it is quicker still to make no list, and to ask
the poorest users first.
"""

from typing import Final

from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.jobs import BackfillReservation, GroupList, JobGroup
from slotwise.engine.policies.backfill.queue import JobQueue, Shortlist
from slotwise.model.policy import Policy
from slotwise.model.resources import CPUS, FOREVER

LOOKS: Final = 3
FEW_FREED: Final = 16
MOST_ASKED: Final = 64
LONG_LIST: Final = 4096
"""A list that is longer is sorted at once."""


class Candidates:
    """The groups that backfill has still to try in this pass."""

    def __init__(
        self, queue: JobQueue, shortlist: Shortlist, plans: list[BackfillReservation], policy: Policy
    ) -> None:
        self._queue: Final = queue
        self._plans: Final = plans
        self._filter: Final = queue.filter
        self._smallest_first: Final = policy.backfill == "smallest-first"
        by_size = self._smallest_first or policy.backfill == "best-fit"
        self._by_cpus: Final = by_size and policy.backfill_metric != "seconds"
        self._by_seconds: Final = by_size and policy.backfill_metric != "cpus"
        self._may_ask: Final = (
            queue.has_shares and policy.backfill == "first-fit" and not policy.backfill_depth
        )
        self._asks_left: i64 = 0
        self._groups: Final = GroupList()
        self._untried: i64 = 0
        """So many groups at the front of the list may fit anywhere. The others need what was freed."""
        self._offered: i64 = 0
        self._sorted_at: i64 = 0
        self._last: JobGroup | None = None
        self._by_size: Final[Heap[JobGroup]] = Heap()
        self._shortlist: Final = shortlist

    def gather(self) -> None:
        untried = self._queue.untried
        self._groups.size = self._offered = 0
        for place in range(untried.size):
            self._groups.push(untried.items[place])
        self._untried = untried.size
        self._asks_left = 0
        self._filter.survey()
        if self._filter.nodes:
            if self._may_ask and self._filter.nodes <= FEW_FREED and untried.size <= MOST_ASKED:
                self._asks_left = MOST_ASKED
            else:
                self._filter.select(self._groups, self._plans)
        if self._groups.size > LONG_LIST:
            self._offered = LOOKS + 1
            self._sort()

    def next(self) -> JobGroup | None:
        """Call again after trying to start the group's first job."""
        if self._asks_left:
            self._asks_left -= 1
            if self._asks_left:
                return self._ask()
            self._filter.survey()
            if self._filter.nodes:
                self._filter.select(self._groups, self._plans)
        if self._offered <= LOOKS:
            if self._offered and self._groups.size > self._untried + 1:
                self._filter.select_again(self._groups, self._untried, self._plans)
            if self._offered == LOOKS:
                self._sort()
        elif self._offered - self._sorted_at > 16 + self._groups.size // 16:
            self._filter.select_again(self._groups, self._untried, self._plans)
            self._sort()
        self._offered += 1
        return self._look() if self._offered <= LOOKS else self._pop()

    def keep_for_next_pass(self) -> None:
        """The pass has stopped early, so the groups that it did not reach are still untried."""
        self._by_size.size = 0
        self._shortlist.clear()
        for group in dict.fromkeys(self._groups.items[: self._groups.size]):
            if _is_open(group):
                self._queue.untried.push(group)

    def _ask(self) -> JobGroup | None:
        best = self._look()
        self._filter.survey()
        if self._filter.nodes:
            for tier in self._queue.tiers:
                group = tier.first_woken(self._filter) if tier.groups else None
                if group is not None:
                    return group if best is None or self._queue.precedes(group, best) else best
        return best

    def _look(self) -> JobGroup | None:
        best: JobGroup | None = None
        best_place: i64 = 0
        tiers, by_size = self._queue.tiers, self._by_cpus or self._by_seconds
        for number in range(self._groups.size):
            group = self._groups.items[number]
            if _is_open(group):
                place = i64(0) if by_size else tiers[group.tier].rough_place(group)
                if best is None or (
                    (place <= best_place or group.tier != best.tier) and self._is_better(group, best)
                ):
                    best, best_place = group, place
        return best

    def _is_better(self, group: JobGroup, other: JobGroup) -> bool:
        if (
            (self._by_cpus or self._by_seconds)
            and group.tier == other.tier
            and self._size(group) != self._size(other)
        ):
            return self._size(group) > self._size(other)
        return self._queue.precedes(group, other)

    def _sort(self) -> None:
        self._last, self._sorted_at, self._by_size.size = None, self._offered, 0
        self._shortlist.clear()
        for place in range(self._groups.size):
            group = self._groups.items[place]
            if _is_open(group) and (self._by_cpus or self._by_seconds):
                self._by_size.push(group.tier, -self._size(group), group)
            elif _is_open(group):
                self._shortlist.add(group)

    def _pop(self) -> JobGroup | None:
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

    def _size(self, group: JobGroup) -> i64:
        """The largest goes first."""
        if self._smallest_first and self._by_cpus:
            return -group.work() if self._by_seconds else -group.totals[0]
        if self._smallest_first:
            return -group.seconds
        shape = group.shapes[0]
        cpus: i64 = 0
        for tasks in shape.groups:
            cpus += tasks.tasks * tasks.per_task[CPUS]
        if not self._by_seconds:
            return cpus
        if not self._by_cpus:
            return shape.limit
        return cpus * shape.limit if shape.limit < FOREVER // cpus else i64(FOREVER)


def _is_open(group: JobGroup) -> bool:
    """Whether it still has jobs and has not failed."""
    return group.is_queued() and group.missing <= 0
