"""Takes nodes out of service and puts them back. An outage is on the timeline only from when it begins."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.nodes import BITS, words_for
from slotwise.engine.timeline.timeline import Timeline
from slotwise.model.resources import FOREVER


class NodeOutage:
    """An outage in the engine's terms."""

    def __init__(self, nodes: vec[i64], start: i64, end: i64, stops_jobs: bool, cpus: i64) -> None:
        self.nodes: Final = nodes
        self.start: Final = start
        self.end: Final = end
        self.stops_jobs: Final = stops_jobs
        self.cpus: Final = cpus
        """Of each node. 0 is the whole node."""


class Outages:
    """A cluster's outages, which begin and end as time goes on."""

    def __init__(self, outages: list[NodeOutage], nodes: i64) -> None:
        self.stops_jobs: Final = any(each.stops_jobs for each in outages)
        self.has_endless: Final = any(each.end == FOREVER for each in outages)
        self.out_of_service: Final = vec[i64]([0] * words_for(nodes))
        self.have_begun = False
        self.failed = vec[i64]()
        """The nodes that have gone down. The engine clears this and `have_begun`."""
        self._until: Final = vec[i64]([-FOREVER] * nodes)
        self._edges: Final[Heap[NodeOutage]] = Heap()
        for each in outages:
            if each.start < each.end:
                self._edges.push(each.start, 1, each)
                self._edges.push(each.end, 0, each)

    def next_change(self) -> i64:
        return self._edges.key()

    def advance(self, now: i64, timelines: list[Timeline]) -> None:
        while self._edges.key() <= now:
            outage, begins = self._edges.top(), self._edges.tie() > 0
            self._edges.pop()
            for node in outage.nodes:
                if begins and outage.end > now:
                    self._take_out(node, outage, now, timelines)
                elif self._until[node] <= now:
                    self.out_of_service[node // BITS] &= ~(1 << (node % BITS))
                for timeline in timelines:
                    timeline.catch_up(node)
                    timeline.mark_freed(node)

    def _take_out(self, node: i64, outage: NodeOutage, now: i64, timelines: list[Timeline]) -> None:
        """Its cpus are held once more, beside whatever still runs on them."""
        self.have_begun = True
        if outage.cpus:
            for timeline in timelines:
                timeline.add(node, vec[i64]([outage.cpus]), -1, now, outage.end)
            return
        self.out_of_service[node // BITS] |= 1 << (node % BITS)
        if outage.stops_jobs:
            self.failed = append(self.failed, node)
        if outage.end > self._until[node]:
            for timeline in timelines:
                cpus = timeline.profiles[node].capacity[:1]
                timeline.add(node, cpus, -1, max(now, self._until[node]), outage.end)
            self._until[node] = outage.end
