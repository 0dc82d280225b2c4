"""Keeps nodes in the order of a time from pass to pass, since few of them move."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import Run
from slotwise.engine.nodes import NodeSet
from slotwise.engine.policies.slurm.reserved_nodes import OpenNodes
from slotwise.engine.timeline.timeline import NO_NODE, Timeline
from slotwise.model.resources import FOREVER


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
        # In one pass, the nodes before a place are known to be closed at some time between two others.
        self._closed_in: i64 = -1
        self._closed_before: i64 = 0
        self._closed_from: i64 = 0
        self._closed_until: i64 = 0

    def first_open(self, among: OpenNodes, latest: i64) -> i64:
        """The place of the first node that no plan closes to a job, or of the first after the latest time."""
        reserved, start, last, nodes = among.reserved, among.start, among.last, self.nodes
        is_known = (
            self._closed_in == reserved.passes and start <= self._closed_from and last >= self._closed_until
        )
        place = self._closed_before if is_known else i64(0)
        while (
            place < len(nodes)
            and self.times[place] <= latest
            and not reserved.is_open(nodes[place], start, last)
        ):
            place += 1
        if not is_known or place > self._closed_before:
            self._closed_in, self._closed_before = reserved.passes, place
            self._closed_from, self._closed_until = start, last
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
        if time != times[place] and (place < self._closed_before or time < times[place]):
            self._closed_in = -1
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
        nodes, times = self.nodes, self.times
        for place in range(self.first_open(among, latest), len(nodes)):
            if times[place] > latest or among.has(nodes[place]):
                return times[place]
        return FOREVER
