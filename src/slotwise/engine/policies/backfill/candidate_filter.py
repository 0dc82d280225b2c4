"""Picks out, from all the waiting groups, the few that can have come to fit.

A group that did not fit needs something to be freed first. The filter compares the least that each
group needs of one node with the most that any freed node offers. It may let through a group that
does not fit, but never holds back one that does.

A long queue is mostly of groups that need more cpus than the whole cluster has free, or has to spare beside
the first plan. The table is in the order of size classes, so that most of those are not even looked at.
"""

from typing import Final

from librt.vecs import extend, vec
from mypy_extensions import i64

from slotwise.engine.jobs import NO_ROW, BackfillReservation, GroupList, JobGroup
from slotwise.engine.placement.request import ENTRY
from slotwise.engine.timeline.profile import Profile
from slotwise.engine.timeline.timeline import NO_NODE, Timeline
from slotwise.model.resources import FOREVER

LIMIT: Final = 0
KINDS: Final = 1
CPUS: Final = 2
NEED: Final = 3
"""The cells of a group's row: its shortest limit, its kinds of node, its fewest cpus, then its least need."""
SIZES: Final = 14
"""A group's size class is the number of bits in its cpus, up to this less one."""
OFFER: Final = 3
MOST_CHECKED: Final = 64
"""With more freed nodes than this, only the best of their offers is looked at."""


class CandidateFilter:
    """A table of each waiting group's least need, to hold against what has been freed."""

    def __init__(self, timeline: Timeline, kinds: vec[i64], resources: i64) -> None:
        self._timeline: Final = timeline
        self._node_kinds: Final = kinds
        self._resources: Final = resources
        self._width: Final = NEED + resources
        self.groups: Final = GroupList()
        self._rows = vec[i64]([0] * self._width)
        self._size_ends: Final = vec[i64]([0] * SIZES)
        self._passed_over_at: Final = vec[i64]([-1] * SIZES)
        """For each size class, the row after its last, and the version at which it was last too large."""
        self._seen: i64 = 0
        # An offer has, for each resource, what is free now, for how long, and what is left then.
        # The first is the best of all the others, which are one for each freed node.
        self._offers = vec[i64]([0] * (OFFER * resources))
        self._kinds: i64 = 0
        self.nodes: i64 = 0
        """How many freed nodes still have a cpu free, as of the last survey."""
        self._spare_cpus: i64 = 0
        self._spare_after: i64 = 0
        """A job with a longer limit than this can have no more cpus than those."""

    def add(self, group: JobGroup) -> None:
        if not len(group.least):
            group.least = self._least(group)
            group.size_class = _size_class(group.least[CPUS])
        row = self.groups.size
        self.groups.push(group)
        if row * self._width == len(self._rows):
            self._rows = extend(self._rows, self._rows[:])
        ends, size = self._size_ends, SIZES - 1
        while size > group.size_class:  # the first of each larger class moves to its end
            ends[size] += 1
            row = self._move(ends[size - 1], row)
            size -= 1
        ends[size] += 1
        self.groups.items[row], group.row = group, row
        rows, least = self._rows, group.least
        for cell in range(self._width):
            rows[row * self._width + cell] = least[cell]

    def _move(self, row: i64, to: i64) -> i64:
        """Returns the row that is now free."""
        if row != to:
            rows, width, group = self._rows, self._width, self.groups.items[row]
            for cell in range(width):
                rows[to * width + cell] = rows[row * width + cell]
            self.groups.items[to], group.row = group, to
        return row

    def _least(self, group: JobGroup) -> vec[i64]:
        least = vec[i64]([FOREVER] * self._width)
        least[LIMIT], least[KINDS] = group.shortest, 0
        for request in group.requests:
            least[CPUS] = min(least[CPUS], request.cpus)
            for chunk in request.chunks:
                least[KINDS] |= chunk.usable.kinds
                for resource in range(self._resources):
                    least[NEED + resource] = min(least[NEED + resource], chunk.floor[resource])
        return least

    def remove(self, group: JobGroup) -> None:
        ends, row = self._size_ends, group.row
        for size in range(group.size_class, SIZES):  # the last of each class fills the gap before it
            ends[size] -= 1
            row = self._move(ends[size], row)
        self.groups.pop()
        group.row = NO_ROW

    def survey(self) -> None:
        """Take stock of the nodes freed since the last pass."""
        timeline, since = self._timeline, self._seen
        node = timeline.first_freed(since)
        self._kinds = self.nodes = 0
        if node == NO_NODE:
            return
        for cell in range(OFFER * self._resources):
            self._offers[cell] = 0
        while node != NO_NODE:
            if timeline.profiles[node].free_now(0) > 0:
                self._kinds |= self._node_kinds[node]
                self.nodes += 1
                self._note_offer(timeline.profiles[node])
            node = timeline.next_freed(node, since)

    def _note_offer(self, profile: Profile) -> None:
        own = min(self.nodes, MOST_CHECKED) * OFFER * self._resources
        if own == len(self._offers):
            self._offers = extend(self._offers, self._offers[:])
        offers = self._offers
        for resource in range(self._resources):
            time, level = profile.first_drop(resource)
            best = OFFER * resource
            offers[own + best] = max(0, profile.free_now(resource))  # a claim can hold more than is free
            offers[own + best + 1] = time - self._timeline.now if time < FOREVER else i64(0)
            offers[own + best + 2] = max(0, level)
            for cell in range(best, best + OFFER):
                offers[cell] = max(offers[cell], offers[own + cell])

    def end_pass(self) -> None:
        self._seen = self._timeline.version

    def select(self, woken: GroupList, plans: list[BackfillReservation]) -> None:
        """Add the groups that the last survey makes worth trying. Most are ruled out by their cpus."""
        rows, width = self._rows, self._width
        free, lasts, left = self._offers[0], self._offers[1], self._offers[2]
        count = self._size_ends[_size_class(self._timeline.free_cpus)]
        self._count_spare_cpus(plans, count)
        for number in range(count):
            row = number * width
            cpus = free if rows[row + LIMIT] <= lasts else left
            if rows[row + NEED] <= cpus and self._has_cpus(rows, row) and self._is_offered(row):
                group = self.groups.items[number]
                if self._credit(group):
                    woken.push(group)
        for size in range(_size_class(self._spare_cpus), SIZES):
            self._passed_over_at[size] = self._timeline.version

    def _count_spare_cpus(self, plans: list[BackfillReservation], groups: i64) -> None:
        """The first plan is left out of the count if it has more nodes than there are groups to test."""
        timeline = self._timeline
        self._spare_cpus, self._spare_after = timeline.free_cpus, FOREVER
        if plans and plans[0].start < FOREVER and len(plans[0].allocation) <= ENTRY * groups:
            start, allocation = plans[0].start, plans[0].allocation
            self._spare_after = start - timeline.now
            for entry in range(0, len(allocation), ENTRY):
                node = allocation[entry]
                if (free := timeline.free[node * timeline.resources]) > 0:
                    self._spare_cpus -= max(0, free - max(0, timeline.profiles[node].free_at(0, start)))

    def _has_cpus(self, rows: vec[i64], row: i64) -> bool:
        is_short = rows[row + LIMIT] <= self._spare_after
        return rows[row + CPUS] <= (self._timeline.free_cpus if is_short else self._spare_cpus)

    def wakes(self, group: JobGroup) -> bool:
        """The same test for one group."""
        return group.row != NO_ROW and self._is_offered(group.row * self._width) and self._credit(group)

    def cpus_for(self, limit: i64) -> i64:
        """The most cpus that a freed node offers for so long."""
        return self._offers[0] if limit <= self._offers[1] else self._offers[2]

    def note_failure(self, group: JobGroup) -> None:
        """What has been freed so far is of no use to it."""
        group.credited = self._timeline.version

    def select_again(self, groups: GroupList, kept: i64, plans: list[BackfillReservation]) -> None:
        """After starts have used some of what was freed. The first `kept` groups stay as they are."""
        self.survey()
        self._count_spare_cpus(plans, groups.size - kept)
        cpus = self._offers[0] if self.nodes else i64(0)
        rows, width, items = self._rows, self._width, groups.items
        for place in range(kept, groups.size):
            group = items[place]
            row = group.row * width
            if (
                group.row != NO_ROW
                and group.missing <= 0
                and rows[row + NEED] <= cpus
                and self._has_cpus(rows, row)
                and self._is_offered(row)
            ):
                items[kept] = group
                kept += 1
            else:
                group.missing = max(group.missing, 1)
        groups.size = kept

    def _is_offered(self, row: i64) -> bool:
        if not self._rows[row + KINDS] & self._kinds or not self._meets(row, 0):
            return False
        if self.nodes == 1 or self.nodes > MOST_CHECKED:
            return True
        offer: i64 = 1
        while offer <= self.nodes and not self._meets(row, offer):
            offer += 1
        return offer <= self.nodes

    def _meets(self, row: i64, offer: i64) -> bool:
        rows, offers = self._rows, self._offers
        cell = offer * OFFER * self._resources
        limit = rows[row + LIMIT]
        short: i64 = 0
        for need in range(row + NEED, row + self._width):  # without branches, which would be mispredicted
            short |= (offers[cell] if limit <= offers[cell + 1] else offers[cell + 2]) - rows[need]
            cell += OFFER
        return short >= 0

    def _credit(self, group: JobGroup) -> bool:
        """Count the most room that the freed nodes can have added, and say whether it is enough."""
        if group.credited != self._timeline.version:
            if group.credited < self._passed_over_at[group.size_class]:
                group.missing = min(group.missing, 1)
            group.credited = self._timeline.version
            units: i64 = 1
            if group.missing > self.nodes:
                chunk = group.requests[0].chunks[0]
                units = chunk.most if chunk.whole else min(chunk.most, self._offers[0] // chunk.need[0])
            group.missing -= units * self.nodes
        return group.missing <= 0


def _size_class(cpus: i64) -> i64:
    size: i64 = 0
    while cpus >> size and size < SIZES - 1:
        size += 1
    return size
