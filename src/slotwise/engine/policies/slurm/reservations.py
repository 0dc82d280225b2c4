"""Where and when backfill plans a job, by the steps that Slurm takes.

It tries now, and then each time at which an earlier plan ends, with the nodes that are open for the
job's whole limit from then. As it looks ahead in batches, a plan is often later than it need be, and
leaves more to backfill.
"""

from typing import Final

from librt.vecs import extend, vec
from mypy_extensions import i64

from slotwise.engine.jobs import BackfillReservation, Job
from slotwise.engine.nodes import BITS, add_node, has, lowest, members, words_for
from slotwise.engine.placement.request import ENTRY, Request, nodes_in
from slotwise.engine.policies.slurm.node_order import NodeOrder, NodeTest
from slotwise.engine.policies.slurm.queue import PendingGroup
from slotwise.engine.timeline.profile import last_up_to
from slotwise.engine.timeline.timeline import NO_NODE, Timeline
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import Passes

NONE: Final = -1
SPAN: Final = 5
"""A span is a node, a start, an end, the node's span before it, and the one before it with the same end."""


class ReservedNodes:
    """The nodes that one pass has closed to the jobs still to come, each for some spans of time."""

    def __init__(self, nodes: i64) -> None:
        self._gone: Final = vec[i64]([0] * words_for(nodes))
        """Those that are closed for good."""
        self._planned: Final = self._gone[:]
        """Those that have a span."""
        self._spans = vec[i64]()
        self._used: i64 = 0
        self._last_on: Final = vec[i64]([NONE] * nodes)
        self._edges = vec[i64]([-FOREVER, NONE])
        """In order, pairs of a time at which a span begins or ends, and the last span that ends then."""
        self._edge_count: i64 = 1

    def wipe(self) -> None:
        for span in range(0, self._used, SPAN):
            self._last_on[self._spans[span]] = NONE
        for word in range(len(self._gone)):
            self._gone[word] = self._planned[word] = 0
        self._used, self._edge_count = 0, 1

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
        span = self._last_on[node]
        while span != NONE:
            if self._spans[span + 1] <= last and self._spans[span + 2] > start:
                return False
            span = self._spans[span + 3]
        return not has(self._gone, node)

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


class OpenNodes(NodeTest):
    """Those of a job's nodes that stay open for its whole limit, from some time on."""

    def __init__(self, reserved: ReservedNodes) -> None:
        self.usable = vec[i64]()
        self.start: i64 = 0
        self.last: i64 = 0
        self._reserved: Final = reserved

    def has(self, node: i64) -> bool:
        return self._reserved.is_open(node, self.start, self.last) and has(self.usable, node)


class BackfillPlanner:
    """Makes the plans of one backfill pass. It looks at nodes in the order in which they may have room."""

    def __init__(self, passes: Passes, timeline: Timeline, epoch: i64) -> None:
        self.reserved: Final = ReservedNodes(len(timeline.profiles))
        self._timeline: Final = timeline
        self._window: Final[i64] = passes.bf_window
        self._resolution: Final[i64] = passes.bf_resolution
        self._epoch: Final = epoch
        self._open: Final = OpenNodes(self.reserved)
        self._seen: Final = vec[i64]([0] * words_for(len(timeline.profiles)))
        self._place: i64 = 0
        """The open nodes that one try has looked at, and how far it has come in their order."""

    def make(self, pending: PendingGroup, job: Job, made: list[BackfillReservation] | None) -> None:
        """For a job that has no room now. One that cannot start within the window gets no plan."""
        request, earliest_free, first_ends = pending.planned, pending.earliest_free, pending.first_ends
        if earliest_free is None or first_ends is None:
            earliest_free, first_ends = pending.view.orders_for(request.chunks[0], pending.nodes)
            pending.earliest_free, pending.first_ends = earliest_free, first_ends
        usable, horizon = request.chunks[0].usable.words, self._timeline.now + self._window
        earliest_free.refresh()
        self._open.usable = usable
        while pending.not_before <= horizon:
            since = self._open.start = pending.not_before
            self._open.last = request.end(since)
            later = self.reserved.next_opening(usable, since, self._open.last)
            latest = min(later, horizon)
            ready = self._first_room(pending, earliest_free, latest)
            if self._timeline.now < ready <= latest:
                ready = pending.view.running.end_of(ready, self._open, first_ends)
            if ready > latest:
                pending.not_before = later
                continue
            self._see_until(earliest_free, ready, FOREVER)
            start = max(since, ready)
            allocation = pending.view.selector.find(
                request, ready, self._seen, pending.partition.least_loaded
            )
            is_booked = self._book(job, allocation, start, request.end(start), made)
            if is_booked:
                return
            pending.not_before = start if start > since else start + self._resolution

    def _first_room(self, pending: PendingGroup, order: NodeOrder, latest: i64) -> i64:
        """When the open nodes first have room, or any time after the latest."""
        self._place = 0
        for word in range(len(self._seen)):
            self._seen[word] = 0
        if pending.planned.chunks[0].units == 1:
            return self._first_of_one(pending, order, latest)
        return self._first_of_many(pending, order, latest)

    def _first_of_one(self, pending: PendingGroup, order: NodeOrder, latest: i64) -> i64:
        request, fit, now = pending.planned, pending.view.search.fit, self._timeline.now
        chunk, best = request.chunks[0], latest + 1
        while best > now and (node := self._see_next(order, best - 1)) != NO_NODE:
            best = min(best, fit.earliest(chunk, node, 1, request.limit, now, best, FOREVER))
        return best

    def _first_of_many(self, pending: PendingGroup, order: NodeOrder, latest: i64) -> i64:
        """It tries twice as many nodes each time, until no other may have room sooner."""
        request, best = pending.planned, latest + 1
        fewest = -(-request.chunks[0].units // request.chunks[0].most)
        seen = more = self._see_until(order, latest, 2 * fewest)
        while more and seen >= fewest:
            best = min(best, pending.view.search.earliest(request, members(self._seen), False))
            more = self._see_until(order, best - 1, 3 * seen) if best > self._timeline.now else i64(0)
            seen += more
        return best

    def _see_until(self, order: NodeOrder, time: i64, most: i64) -> i64:
        """Look at the open nodes that may have room by a time, and say how many more that was."""
        count: i64 = 0
        while count < most and self._see_next(order, time) != NO_NODE:
            count += 1
        return count

    def _see_next(self, order: NodeOrder, time: i64) -> i64:
        nodes, times, place = order.nodes, order.times, self._place
        while place < len(nodes) and times[place] <= time:
            node = nodes[place]
            place += 1
            if self._open.has(node):
                self._place = place
                add_node(self._seen, node)
                return node
        self._place = place
        return NO_NODE

    def _book(
        self, job: Job, allocation: vec[i64], start: i64, end: i64, made: list[BackfillReservation] | None
    ) -> bool:
        """Unless another plan is in the way. One that rounds to no time at all may begin at any edge."""
        start, end, reserved = self._rounded(start), self._rounded(end), self.reserved
        is_clear = (start == end and reserved.has_edge(start)) or reserved.are_open(
            allocation, start, end - 1
        )
        if not (is_clear and len(allocation)):
            return False
        end = max(end, start + self._resolution)
        reserved.close(allocation, start, end)
        if made is not None:
            made.append(on_whole_nodes(job, nodes_in(allocation), start, end))
        return True

    def _rounded(self, time: i64) -> i64:
        return time - (time + self._epoch) % self._resolution if time < FOREVER else time


def on_whole_nodes(job: Job, nodes: vec[i64], start: i64, end: i64) -> BackfillReservation:
    """A plan as Slurm's are: it closes its nodes to all others. One that starts at FOREVER is a claim."""
    plan, asked = BackfillReservation(job), job.group.requests[0]
    length = end - start if end < FOREVER else i64(FOREVER)
    plan.request = Request([asked.chunks[0].varied(whole=True)], asked.time_limit, length, asked.shape)
    plan.start, plan.allocation = start, vec[i64]([cell for node in nodes for cell in (node, 1, 0)])
    return plan
