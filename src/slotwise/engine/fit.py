"""The one fit test: whether, and when, a node has room for a job's units.

To the engine each slot is a node. A part that takes whole machines is seated on their first slots,
and holds the others with them.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.request import SEAT, Option, Part
from slotwise.engine.territory import Atlas
from slotwise.engine.timeline import Timeline
from slotwise.model.resources import FOREVER


class Fit:
    def __init__(self, timeline: Timeline, atlas: Atlas) -> None:
        self.timeline: Final = timeline
        self._exclusive: Final = vec[bool]([node.exclusive for node in atlas.nodes])
        self._first_slot: Final = atlas.first_slot
        self._slots: Final = atlas.slots
        self._carved: Final = atlas.is_carved

    def room(self, part: Part, node: i64, start: i64, end: i64) -> i64:
        """How many units the node can take from start to end."""
        if not self._takes_whole(part, node):
            return self.timeline.profiles[node].room(part.need, start, end, part.most)
        for slot in range(node, self._past(part, node)):
            if not self.timeline.profiles[slot].room(self._all_of(part, slot), start, end, 1):
                return 0
        return self._units_if_empty(part, node)

    def earliest(
        self, part: Part, node: i64, units: i64, limit: i64, after: i64, before: i64, enough: i64
    ) -> i64:
        """The first time in [after, before) at which the node can take so many units, or FOREVER."""
        if units > part.most:
            return FOREVER
        if not self._takes_whole(part, node):
            return self.timeline.profiles[node].earliest(part.need, units, limit, after, before, enough)
        if units > self._units_if_empty(part, node):
            return FOREVER
        slot = node
        while slot < self._past(part, node) and after < FOREVER:
            start = self.timeline.profiles[slot].earliest(
                self._all_of(part, slot), 1, limit, after, before, enough
            )
            slot = slot + 1 if start == after or slot == node else node
            after = start
        return after

    def add(self, option: Option, seats: vec[i64], sign: i64, start: i64, end: i64) -> None:
        """Free the seats from start to end if the sign is 1, or hold them if it is -1."""
        if self.timeline.latest_end < end < FOREVER:
            self.timeline.latest_end = end
        for seat in range(0, len(seats), SEAT):
            node, part = seats[seat], option.parts[seats[seat + 2]]
            if self._takes_whole(part, node):
                for slot in range(node, self._past(part, node)):
                    self.timeline.add(slot, self._all_of(part, slot), sign, start, end)
            else:
                self.timeline.add(node, part.need, sign * seats[seat + 1], start, end)

    def mark_freed(self, seats: vec[i64]) -> None:
        for seat in range(0, len(seats), SEAT):
            node = seats[seat]
            self.timeline.mark_freed(node)
            if self._carved:  # a whole machine may have come free, or have been given up
                for slot in range(node + 1, node + self._slots[node]):
                    self.timeline.mark_freed(slot)
                self.timeline.mark_freed(self._first_slot[node])

    def lack(self, part: Part, node: i64) -> float:
        """The share of what a part would take of a node that holds without an end keep from it."""
        whole = self._takes_whole(part, node)
        units = i64(1) if whole else self._units_if_empty(part, node)
        total = 0.0
        for slot in range(node, self._past(part, node)):
            profile = self.timeline.profiles[slot]
            for resource in range(self.timeline.resources):
                amount = profile.capacity[resource] if whole else part.need[resource] * units
                if amount and part.need[resource]:
                    total += float(max(0, amount - profile.free_at_last(resource))) / float(amount)
        return total

    def holds_whole(self, option: Option, node: i64) -> bool:
        return self._takes_whole(option.parts[0], node)

    def is_seated(self, seats: vec[i64], node: i64) -> bool:
        seat: i64 = 0
        while seat < len(seats) and seats[seat] != node:
            seat += SEAT
        return seat < len(seats)

    def _takes_whole(self, part: Part, node: i64) -> bool:
        return part.whole or self._exclusive[node]

    def _past(self, part: Part, node: i64) -> i64:
        """The end of the range of slots that a seat holds."""
        return node + (self._slots[node] if part.whole else i64(1))

    def _all_of(self, part: Part, node: i64) -> vec[i64]:
        """All that the node has of each resource that the part uses. Every job uses cpus."""
        need = self.timeline.profiles[node].capacity[:]
        for resource in range(len(need)):
            if not part.need[resource]:
                need[resource] = 0
        return need

    def _units_if_empty(self, part: Part, node: i64) -> i64:
        units = part.most
        for resource in range(len(part.need)):
            if part.need[resource]:
                capacity: i64 = 0
                for slot in range(node, self._past(part, node)):
                    capacity += self.timeline.profiles[slot].capacity[resource]
                units = min(units, capacity // part.need[resource])
        return units
