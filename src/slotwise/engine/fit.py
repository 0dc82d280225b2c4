"""The one fit test: whether, and when, a node has room for a job's units."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.request import SEAT, Option, Part
from slotwise.engine.timeline import Timeline
from slotwise.model.resources import FOREVER


class Fit:
    def __init__(self, timeline: Timeline, exclusive: list[bool]) -> None:
        self.timeline: Final = timeline
        self._exclusive: Final = vec[bool](exclusive)

    def room(self, part: Part, node: i64, start: i64, end: i64) -> i64:
        """How many units the node can take from start to end."""
        profile = self.timeline.profiles[node]
        if not self._takes_whole(part, node):
            return profile.room(part.need, start, end, part.most)
        return self._units_if_empty(part, node) * profile.room(self._all_of(part, node), start, end, 1)

    def earliest(
        self, part: Part, node: i64, units: i64, limit: i64, after: i64, before: i64, enough: i64
    ) -> i64:
        """The first time in [after, before) at which the node can take so many units, or FOREVER."""
        if units > part.most:
            return FOREVER
        profile = self.timeline.profiles[node]
        if not self._takes_whole(part, node):
            return profile.earliest(part.need, units, limit, after, before, enough)
        if units > self._units_if_empty(part, node):
            return FOREVER
        return profile.earliest(self._all_of(part, node), 1, limit, after, before, enough)

    def add(self, option: Option, seats: vec[i64], sign: i64, start: i64, end: i64) -> None:
        """Free the seats from start to end if the sign is 1, or hold them if it is -1."""
        if self.timeline.latest_end < end < FOREVER:
            self.timeline.latest_end = end
        for seat in range(0, len(seats), SEAT):
            node, part = seats[seat], option.parts[seats[seat + 2]]
            if self._takes_whole(part, node):
                self.timeline.add(node, self._all_of(part, node), sign, start, end)
            else:
                self.timeline.add(node, part.need, sign * seats[seat + 1], start, end)

    def lack(self, part: Part, node: i64) -> float:
        """The share of what a part would take of a node that holds without an end keep from it."""
        whole = self._takes_whole(part, node)
        need = self._all_of(part, node) if whole else part.need
        units = i64(1) if whole else self._units_if_empty(part, node)
        total = 0.0
        for resource in range(self.timeline.resources):
            amount = need[resource] * units
            if amount:
                total += float(max(0, amount - self.timeline.profiles[node].free_at_last(resource))) / float(
                    amount
                )
        return total

    def _takes_whole(self, part: Part, node: i64) -> bool:
        return part.whole or self._exclusive[node]

    def _all_of(self, part: Part, node: i64) -> vec[i64]:
        """All that the node has of each resource that the part uses. Every job uses cpus."""
        need = self.timeline.profiles[node].capacity[:]
        for resource in range(len(need)):
            if not part.need[resource]:
                need[resource] = 0
        return need

    def _units_if_empty(self, part: Part, node: i64) -> i64:
        capacity = self.timeline.profiles[node].capacity
        units = part.most
        for resource in range(len(capacity)):
            if part.need[resource]:
                amount = part.need[resource]
                units = min(units, capacity[resource] // amount)
        return units
