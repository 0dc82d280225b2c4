"""Keeps nodes in the order of a time from pass to pass, since few of them move."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import Run
from slotwise.engine.nodes import NodeSet
from slotwise.engine.timeline.timeline import NO_NODE, Timeline
from slotwise.model.resources import FOREVER


class NodeTest:
    """A set of nodes that is not worth listing, since few of them are asked about."""

    def has(self, node: i64) -> bool:
        raise NotImplementedError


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

    def first(self, among: NodeTest, latest: i64) -> i64:
        """The first end on some nodes, or any time after the latest."""
        self.refresh()
        nodes, times = self.nodes, self.times
        for place in range(len(nodes)):
            if times[place] > latest or among.has(nodes[place]):
                return times[place]
        return FOREVER
