"""The one fit test: whether, and when, a node has room for a job's units.

To the engine each slot is a node. A chunk that takes whole machines is placed on their first slots,
and holds the others with them.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.nodes import NodeIndex
from slotwise.engine.placement.request import ENTRY, Chunk, Request
from slotwise.engine.timeline.timeline import Timeline
from slotwise.model.resources import FOREVER


class Fit:
    """Tests a chunk against a node's timeline, and holds or frees what is allocated to it."""

    def __init__(self, timeline: Timeline, node_index: NodeIndex) -> None:
        self.timeline: Final = timeline
        self._exclusive: Final = vec[bool]([node.exclusive for node in node_index.nodes])
        self._first_slot: Final = node_index.first_slot
        self._slots: Final = node_index.slots
        self._carved: Final = node_index.is_carved
        self._all: Final = timeline.profiles[0].capacity[:] if len(timeline.profiles) else vec[i64]()

    def room(self, chunk: Chunk, node: i64, start: i64, end: i64) -> i64:
        """How many units the node can take from start to end."""
        if not self._takes_whole(chunk, node):
            if start == self.timeline.now and not self.timeline.has_drops:
                return self.timeline.room_now(node, chunk.need, chunk.most)
            return self.timeline.profiles[node].room(chunk.need, start, end, chunk.most)
        for slot in range(node, self._past(chunk, node)):
            if not self.timeline.profiles[slot].room(self._all_of(chunk, slot), start, end, 1):
                return 0
        return self._units_if_empty(chunk, node)

    def earliest(
        self, chunk: Chunk, node: i64, units: i64, limit: i64, after: i64, before: i64, enough: i64
    ) -> i64:
        """The first time in [after, before) at which the node can take so many units, or FOREVER."""
        if units > chunk.most:
            return FOREVER
        if not self._takes_whole(chunk, node):
            return self.timeline.profiles[node].earliest(chunk.need, units, limit, after, before, enough)
        if units > self._units_if_empty(chunk, node):
            return FOREVER
        slot = node
        while slot < self._past(chunk, node) and after < FOREVER:
            start = self.timeline.profiles[slot].earliest(
                self._all_of(chunk, slot), 1, limit, after, before, enough
            )
            slot = slot + 1 if start == after or slot == node else node
            after = start
        return after

    def add(self, request: Request, allocation: vec[i64], sign: i64, start: i64, end: i64) -> None:
        """Free the nodes from start to end if the sign is 1, or hold them if it is -1."""
        if self.timeline.latest_end < end < FOREVER:
            self.timeline.latest_end = end
        for entry in range(0, len(allocation), ENTRY):
            node, chunk = allocation[entry], request.chunks[allocation[entry + 2]]
            if self._takes_whole(chunk, node):
                for slot in range(node, self._past(chunk, node)):
                    self.timeline.add(slot, self._all_of(chunk, slot), sign, start, end)
            else:
                self.timeline.add(node, chunk.need, sign * allocation[entry + 1], start, end)

    def mark_freed(self, allocation: vec[i64]) -> None:
        for entry in range(0, len(allocation), ENTRY):
            node = allocation[entry]
            self.timeline.mark_freed(node)
            if self._carved:  # a whole machine may have come free, or have been given up
                for slot in range(node + 1, node + self._slots[node]):
                    self.timeline.mark_freed(slot)
                self.timeline.mark_freed(self._first_slot[node])

    def lack(self, chunk: Chunk, node: i64) -> float:
        """The share of what a chunk would take of a node that holds without an end keep from it."""
        whole = self._takes_whole(chunk, node)
        units = i64(1) if whole else self._units_if_empty(chunk, node)
        total = 0.0
        for slot in range(node, self._past(chunk, node)):
            profile = self.timeline.profiles[slot]
            for resource in range(self.timeline.resources):
                amount = profile.capacity[resource] if whole else chunk.need[resource] * units
                if amount and chunk.need[resource]:
                    total += float(max(0, amount - profile.free_at_last(resource))) / float(amount)
        return total

    def holds_whole(self, request: Request, node: i64) -> bool:
        return self._takes_whole(request.chunks[0], node)

    def includes(self, allocation: vec[i64], node: i64) -> bool:
        entry: i64 = 0
        while entry < len(allocation) and allocation[entry] != node:
            entry += ENTRY
        return entry < len(allocation)

    def _takes_whole(self, chunk: Chunk, node: i64) -> bool:
        return chunk.whole or self._exclusive[node]

    def _past(self, chunk: Chunk, node: i64) -> i64:
        """The end of the range of slots that a chunk holds on this node."""
        return node + (self._slots[node] if chunk.whole else i64(1))

    def _all_of(self, chunk: Chunk, node: i64) -> vec[i64]:
        """All that the node has of each resource that the chunk uses. It is overwritten by the next call."""
        need, capacity = self._all, self.timeline.profiles[node].capacity
        for resource in range(len(need)):
            need[resource] = capacity[resource] if chunk.need[resource] else i64(0)
        return need

    def _units_if_empty(self, chunk: Chunk, node: i64) -> i64:
        units = chunk.most
        for resource in range(len(chunk.need)):
            if chunk.need[resource]:
                capacity: i64 = 0
                for slot in range(node, self._past(chunk, node)):
                    capacity += self.timeline.profiles[slot].capacity[resource]
                if capacity < chunk.need[resource] or units > 1:  # dividing is slow
                    units = min(units, capacity // chunk.need[resource])
        return units
