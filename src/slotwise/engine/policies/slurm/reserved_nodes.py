"""The nodes that a pass of Slurm's has closed, and those that this leaves open to a job."""

from typing import Final

from librt.vecs import extend, vec
from mypy_extensions import i64

from slotwise.engine.nodes import BITS, add_node, has, lowest, words_for
from slotwise.engine.placement.request import ENTRY
from slotwise.engine.timeline.profile import last_up_to
from slotwise.model.resources import FOREVER

NONE: Final = -1
SPAN: Final = 5
"""A span is a node, a start, an end, the node's span before it, and the one before it with the same end."""
FOR_GOOD: Final = 0
"""The span that stands for all time, on any node."""


class ReservedNodes:
    """The nodes that one pass has closed to the jobs still to come, each for some spans of time."""

    def __init__(self, nodes: i64) -> None:
        self._gone: Final = vec[i64]([0] * words_for(nodes))
        """Those that are closed for good."""
        self._planned: Final = self._gone[:]
        """Those that have a span."""
        self.passes: i64 = 0
        self._spans = vec[i64]([NONE, -FOREVER, FOREVER, NONE, NONE])
        self._used: i64 = SPAN
        self._last_on: Final = vec[i64]([NONE] * nodes)
        self._edges = vec[i64]([-FOREVER, NONE])
        """In order, pairs of a time at which a span begins or ends, and the last span that ends then."""
        self._edge_count: i64 = 1

    def wipe(self) -> None:
        for span in range(SPAN, self._used, SPAN):
            self._last_on[self._spans[span]] = NONE
        for word in range(len(self._gone)):
            self._gone[word] = self._planned[word] = 0
        self._used, self._edge_count = SPAN, 1
        self.passes += 1

    def close(self, allocation: vec[i64], start: i64, end: i64) -> None:
        self._add_edge(start)
        edge = self._add_edge(end) if end < FOREVER else i64(0)
        for entry in range(0, len(allocation), ENTRY):
            node, span = allocation[entry], self._used
            if span == len(self._spans):
                self._spans = extend(self._spans, vec[i64]([0] * (span + SPAN)))
            spans = self._spans
            spans[span], spans[span + 1], spans[span + 2] = node, start, end
            spans[span + 3], spans[span + 4] = self._last_on[node], self._edges[edge + 1]
            self._last_on[node] = self._edges[edge + 1] = span
            self._used += SPAN
            add_node(self._planned, node)

    def close_for_good(self, nodes: vec[i64]) -> None:
        for word in range(len(nodes)):
            self._gone[word] |= nodes[word]

    def open_among(self, word: i64, nodes: i64, start: i64, last: i64) -> i64:
        """Of one word of a set, those that are open at all times from start to last."""
        nodes &= ~self._gone[word]
        planned = nodes & self._planned[word]
        while planned:
            if not self.is_open(word * BITS + lowest(planned), start, last):
                nodes &= ~(planned & -planned)
            planned &= planned - 1
        return nodes

    def is_open(self, node: i64, start: i64, last: i64) -> bool:
        """At all times from start to last."""
        return self.span_in_the_way(node, start, last) == NONE

    def span_in_the_way(self, node: i64, start: i64, last: i64) -> i64:
        """One that closes a node at some time from start to last, or NONE."""
        spans, span = self._spans, self._last_on[node]
        while span != NONE:
            if spans[span + 1] <= last and spans[span + 2] > start:
                return span
            span = spans[span + 3]
        return i64(FOR_GOOD) if has(self._gone, node) else i64(NONE)

    def start_of(self, span: i64) -> i64:
        return self._spans[span + 1]

    def end_of(self, span: i64) -> i64:
        return self._spans[span + 2]

    def are_open(self, allocation: vec[i64], start: i64, last: i64) -> bool:
        for entry in range(0, len(allocation), ENTRY):  # noqa: SIM110 - a generator is slow when compiled
            if not self.is_open(allocation[entry], start, last):
                return False
        return True

    def has_edge(self, time: i64) -> bool:
        return self._edges[self._edge_at(time)] == time

    def next_opening(self, nodes: vec[i64], start: i64, last: i64) -> i64:
        """When one of some nodes next opens, or FOREVER. Slurm looks only one slice beyond `last`."""
        edges, spans = self._edges, self._spans
        for edge in range(self._edge_at(start) + 2, 2 * self._edge_count, 2):
            time, span = edges[edge], edges[edge + 1]
            while span != NONE:
                if has(nodes, spans[span]) and self.is_open(spans[span], time, time):
                    return time
                span = spans[span + 4]
            if edges[edge - 2] > last:
                break
        return FOREVER

    def _edge_at(self, time: i64) -> i64:
        return 2 * last_up_to(time, self._edges, 0, self._edge_count, 2)

    def _add_edge(self, time: i64) -> i64:
        edge, cell = self._edge_at(time), 2 * self._edge_count
        if self._edges[edge] == time:
            return edge
        if cell == len(self._edges):
            self._edges = extend(self._edges, self._edges[:])
        edges = self._edges
        while cell > edge + 2:
            cell -= 1
            edges[cell + 2] = edges[cell]
        edges[cell], edges[cell + 1] = time, NONE
        self._edge_count += 1
        return cell


class OpenNodes:
    """Those of a job's nodes that stay open for its whole limit, from some time on."""

    def __init__(self, reserved: ReservedNodes) -> None:
        self.usable = vec[i64]()
        self.start: i64 = 0
        self.last: i64 = 0
        self.reserved: Final = reserved

    def has(self, node: i64) -> bool:
        return has(self.usable, node) and self.reserved.is_open(node, self.start, self.last)

    def has_any(self, allocation: vec[i64]) -> bool:
        for entry in range(0, len(allocation), ENTRY):  # noqa: SIM110 - a generator is slow when compiled
            if self.has(allocation[entry]):
                return True
        return False
