"""Where and when backfill plans a job, by the steps that Slurm takes.

It tries now, and then each time at which an earlier plan ends, with the nodes that are open for the
job's whole limit from then. As it looks ahead in batches, a plan is often later than it need be, and
leaves more to backfill.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import BackfillReservation, Job
from slotwise.engine.nodes import add_node, members, words_for
from slotwise.engine.placement.request import Request, nodes_in
from slotwise.engine.policies.slurm.node_order import NodeOrder
from slotwise.engine.policies.slurm.queue import PendingGroup
from slotwise.engine.policies.slurm.reserved_nodes import OpenNodes, ReservedNodes
from slotwise.engine.timeline.timeline import NO_NODE, Timeline
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import Passes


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
        """A node joins the search only when that has come to the time at which it may have room."""
        request, search, now = pending.planned, pending.view.search, self._timeline.now
        chunk = request.chunks[0]
        fewest = -(-chunk.units // chunk.most)
        if self._see_until(order, latest, fewest) < fewest:
            return FOREVER
        search.begin()
        for node in members(self._seen):
            search.offer(chunk, request, node, now, latest + 1)
        while True:
            start = search.next_time()
            node = self._see_next(order, min(start, latest))
            if node != NO_NODE:
                search.offer(chunk, request, node, now, latest + 1)
            elif start > latest or start >= request.start_before:
                return FOREVER
            elif search.step(chunk, request):
                return start

    def _see_until(self, order: NodeOrder, time: i64, most: i64) -> i64:
        """Look at the open nodes that may have room by a time, and say how many more that was."""
        count: i64 = 0
        while count < most and self._see_next(order, time) != NO_NODE:
            count += 1
        return count

    def _see_next(self, order: NodeOrder, time: i64) -> i64:
        place = self._place = order.next_open(self._open, self._place, time)
        if place == len(order.nodes) or order.times[place] > time:
            return NO_NODE
        self._place += 1
        add_node(self._seen, order.nodes[place])
        return order.nodes[place]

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
