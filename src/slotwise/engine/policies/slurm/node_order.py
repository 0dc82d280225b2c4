"""Keeps nodes in the order of a time from pass to pass, since few of them move."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import Run
from slotwise.engine.nodes import NodeSet
from slotwise.engine.policies.slurm.reserved_nodes import NONE, OpenNodes
from slotwise.engine.timeline.timeline import NO_NODE, Timeline
from slotwise.model.resources import FOREVER

BLOCK: Final = 16
"""An order is in blocks of so many nodes. A row for each says how many at its front were found closed."""
KNOWN: Final = 4
"""A row is its version, the place after those nodes, and the first end and last start of their plans."""


class NodeOrder:
    """Some nodes, by a time that each has. The earliest comes first."""

    def __init__(self, timeline: Timeline, members: NodeSet) -> None:
        self.timeline: Final = timeline
        self.nodes: Final = members.nodes[:]
        self.times: Final = vec[i64]([-FOREVER] * len(self.nodes))
        self._places: Final = vec[i64]([NO_NODE] * len(timeline.profiles))
        for place in range(len(self.nodes)):
            self._places[self.nodes[place]] = place
        self._seen: i64 = -1
        self._moves: i64 = 0
        self._known: Final = vec[i64]([-1] * (KNOWN * (len(self.nodes) // BLOCK + 1)))

    def next_open(self, among: OpenNodes, place: i64, latest: i64) -> i64:
        """From a place on, that of the first open node. It stops at the end, or past the latest time."""
        nodes, times = self.nodes, self.times
        while place < len(nodes) and times[place] <= latest:
            past = self._past_closed(among, place) if place % BLOCK == 0 else place
            if past == place and among.has(nodes[place]):
                break
            place = max(past, place + 1)
        return place

    def _past_closed(self, among: OpenNodes, first: i64) -> i64:
        """The place after the closed nodes that begin a block. Their plans close them to most jobs."""
        reserved, nodes, known, row = among.reserved, self.nodes, self._known, first // BLOCK * KNOWN
        version = reserved.passes + self._moves
        place, end, start = known[row + 1], known[row + 2], known[row + 3]
        if known[row] != version or end <= among.start or start > among.last:
            place, end, start = first, i64(FOREVER), i64(-FOREVER)
        past = min(first + BLOCK, len(nodes))
        while place < past:
            span = reserved.span_in_the_way(nodes[place], among.start, among.last)
            if span == NONE:
                break
            place, end, start = (
                place + 1,
                min(end, reserved.end_of(span)),
                max(start, reserved.start_of(span)),
            )
        known[row], known[row + 1], known[row + 2], known[row + 3] = version, place, end, start
        return place

    def time_of(self, node: i64) -> i64:
        raise NotImplementedError

    def refresh(self) -> None:
        """For the nodes that the timeline has marked as freed."""
        timeline = self.timeline
        node = timeline.first_freed(self._seen)
        while node != NO_NODE:
            if self._places[node] != NO_NODE:
                self._move(node, self.time_of(node))
            node = timeline.next_freed(node, self._seen)
        self._seen = timeline.version

    def _move(self, node: i64, time: i64) -> None:
        nodes, times, places = self.nodes, self.times, self._places
        place = places[node]
        self._moves += 1
        step: i64 = 1 if time > times[place] else -1
        while 0 <= place + step < len(nodes) and (times[place + step] - time) * step < 0:
            nodes[place], times[place] = nodes[place + step], times[place + step]
            places[nodes[place]] = place
            place += step
        nodes[place], times[place], places[node] = node, time, place


class EarliestFreeIndex(NodeOrder):
    """By when each node first has room for one need."""

    def __init__(self, timeline: Timeline, members: NodeSet, need: vec[i64]) -> None:
        super().__init__(timeline, members)
        self._need: Final = need

    def time_of(self, node: i64) -> i64:
        return self.timeline.profiles[node].earliest(self._need, 1, 1, self.timeline.now, FOREVER, FOREVER)


class FirstEnds(NodeOrder):
    """By when the first of each node's jobs ends."""

    def __init__(self, timeline: Timeline, members: NodeSet, on_node: list[list[Run]]) -> None:
        super().__init__(timeline, members)
        self._on_node: Final = on_node

    def time_of(self, node: i64) -> i64:
        on_node = self._on_node[node]
        return on_node[0].end if on_node else i64(FOREVER)

    def first(self, among: OpenNodes, latest: i64) -> i64:
        """The first end on some nodes, or any time after the latest."""
        self.refresh()
        place = self.next_open(among, 0, latest)
        return self.times[place] if place < len(self.times) else i64(FOREVER)
