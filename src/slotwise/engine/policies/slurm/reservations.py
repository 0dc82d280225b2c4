"""Where and when backfill plans a job, by the steps that Slurm takes.

It tries now, and then each time at which an earlier plan ends, with the nodes that are open for the
job's whole limit from then. As it looks ahead in batches, a plan is often later than it need be, and
leaves more to backfill.
"""

from typing import Final

from librt.vecs import append, extend, vec
from mypy_extensions import i64

from slotwise.engine.jobs import BackfillReservation, Job
from slotwise.engine.nodes import BITS, members, words_for
from slotwise.engine.placement.request import ENTRY, Request, nodes_in
from slotwise.engine.policies.slurm.queue import PendingGroup
from slotwise.engine.timeline.profile import last_up_to
from slotwise.engine.timeline.timeline import Timeline
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import Passes


class ReservedNodes:
    """The nodes that one pass has closed to the jobs still to come, in slices of time."""

    def __init__(self, words: i64) -> None:
        self._words: Final = words
        self._begins = vec[i64]([-FOREVER, FOREVER])
        self._rows = vec[i64]([0, 0])
        """Where each slice has its words in `_closed`."""
        self._closed = vec[i64]([0] * words)
        self._slices: i64 = 1

    def wipe(self) -> None:
        self._slices, self._begins[1] = 1, FOREVER
        for word in range(self._words):
            self._closed[word] = 0

    def close(self, allocation: vec[i64], start: i64, end: i64) -> None:
        first = self._split(start)
        past = self._split(end) if end < FOREVER else self._slices
        closed, rows = self._closed, self._rows
        for entry in range(0, len(allocation), ENTRY):
            word, bit = allocation[entry] // BITS, i64(1) << (allocation[entry] % BITS)
            for place in range(first, past):
                closed[rows[place] + word] |= bit

    def close_for_good(self, nodes: vec[i64]) -> None:
        for cell in range(self._slices * self._words):
            self._closed[cell] |= nodes[cell % self._words]

    def narrow(self, nodes: vec[i64], start: i64, last: i64) -> bool:
        """Take out of a set those that are closed at any time from start to last. Say if some are left."""
        closed, begins, place = self._closed, self._begins, self._place_at(start)
        left: i64 = 1
        while left and place < self._slices and begins[place] <= last:
            left, row = i64(0), self._rows[place]
            for word in range(self._words):
                nodes[word] &= ~closed[row + word]
                left |= nodes[word]
            place += 1
        return left != 0

    def next_opening(self, nodes: vec[i64], start: i64, last: i64) -> i64:
        """When one of some nodes next opens, or FOREVER. Slurm looks only one slice beyond `last`."""
        closed, rows, place = self._closed, self._rows, self._place_at(start)
        while place + 1 < self._slices:
            before, after = rows[place], rows[place + 1]
            for word in range(self._words):
                if nodes[word] & closed[before + word] & ~closed[after + word]:
                    return self._begins[place + 1]
            if self._begins[place] > last:
                break
            place += 1
        return FOREVER

    def _place_at(self, time: i64) -> i64:
        return last_up_to(time, self._begins, 0, self._slices, 1)

    def _split(self, time: i64) -> i64:
        """The slice that begins at a time, made if there is none."""
        place, row = self._place_at(time), self._slices * self._words
        if self._begins[place] == time:
            return place
        if row == len(self._closed):
            self._closed = extend(self._closed, self._closed[: self._words])
            self._begins, self._rows = append(self._begins, 0), append(self._rows, 0)
        begins, rows, moved = self._begins, self._rows, self._slices
        for word in range(self._words):
            self._closed[row + word] = self._closed[rows[place] + word]
        while moved > place:
            begins[moved + 1], rows[moved + 1] = begins[moved], rows[moved]
            moved -= 1
        begins[place + 1], rows[place + 1] = time, row
        self._slices += 1
        return place + 1


class BackfillPlanner:
    """Makes the plans of one backfill pass."""

    def __init__(self, passes: Passes, timeline: Timeline, epoch: i64) -> None:
        words = words_for(len(timeline.profiles))
        self.reserved: Final = ReservedNodes(words)
        self._timeline: Final = timeline
        self._window: Final[i64] = passes.bf_window
        self._resolution: Final[i64] = passes.bf_resolution
        self._epoch: Final = epoch
        self._free: Final = vec[i64]([0] * words)
        self._open: Final = self._free[:]
        self._booked = vec[i64]()
        self._booked_from: i64 = 0
        self._booked_until: i64 = 0
        """The last plan that was made."""

    def make(self, pending: PendingGroup, job: Job, made: list[BackfillReservation] | None) -> None:
        """For a job that has no room now. One that cannot start within the window gets no plan."""
        request, earliest_free = pending.planned, pending.earliest_free
        if earliest_free is None:
            earliest_free = pending.earliest_free = pending.view.earliest_free.of(request.chunks[0])
        usable, horizon = request.chunks[0].usable.words, self._timeline.now + self._window
        earliest_free.refresh()
        passed: i64 = 0
        for word in range(len(self._free)):
            self._free[word] = 0
        while pending.not_before <= horizon:
            since = pending.not_before
            later = self.reserved.next_opening(usable, since, request.end(since))
            passed = earliest_free.add_free(self._free, passed, min(later, horizon))
            following = self._try(pending, since, later, min(later, horizon))
            if following == since:
                if made is not None:
                    made.append(
                        on_whole_nodes(job, nodes_in(self._booked), self._booked_from, self._booked_until)
                    )
                return
            pending.not_before = following

    def _try(self, pending: PendingGroup, since: i64, later: i64, latest: i64) -> i64:
        """Plan it if it can start by the latest time. If not, say from when to try again."""
        request, nodes = pending.planned, self._open
        chunk = request.chunks[0]
        for word in range(len(nodes)):
            nodes[word] = chunk.usable.words[word] & self._free[word]
        has_some = self.reserved.narrow(nodes, since, request.end(since))
        if not has_some:
            return later
        among = members(nodes)
        if len(among) * chunk.most < chunk.units:
            return later
        ready = pending.view.search.earliest(request, among, False)
        if self._timeline.now < ready <= latest:
            ready = pending.view.running.end_of(ready, self._open_nodes(request, since))
        if ready > latest:
            return later
        allocation = pending.view.selector.find(request, ready, among, pending.partition.least_loaded)
        start = max(since, ready)
        is_booked = self._book(allocation, start, request.end(start))
        if is_booked:
            return since
        return start if start > since else start + self._resolution

    def _open_nodes(self, request: Request, since: i64) -> vec[i64]:
        nodes = self._open
        for word in range(len(nodes)):
            nodes[word] = request.chunks[0].usable.words[word]
        self.reserved.narrow(nodes, since, request.end(since))
        return nodes

    def _book(self, allocation: vec[i64], start: i64, end: i64) -> bool:
        """Unless another plan is in the way."""
        start, end, nodes = (
            self._rounded(start, self._resolution),
            self._rounded(end, self._resolution),
            self._open,
        )
        for word in range(len(nodes)):
            nodes[word] = 0
        for entry in range(0, len(allocation), ENTRY):
            nodes[allocation[entry] // BITS] |= 1 << (allocation[entry] % BITS)
        self.reserved.narrow(nodes, start, end - 1)
        is_clear = 0 < len(allocation) == len(members(nodes)) * ENTRY
        if is_clear:
            self._booked, self._booked_from, self._booked_until = (
                allocation,
                start,
                max(end, start + self._resolution),
            )
            self.reserved.close(allocation, start, self._booked_until)
        return is_clear

    def _rounded(self, time: i64, step: i64) -> i64:
        return time - (time + self._epoch) % step if time < FOREVER else time


def on_whole_nodes(job: Job, nodes: vec[i64], start: i64, end: i64) -> BackfillReservation:
    """A plan as Slurm's are: it closes its nodes to all others. One that starts at FOREVER is a claim."""
    plan, asked = BackfillReservation(job), job.group.requests[0]
    length = end - start if end < FOREVER else i64(FOREVER)
    plan.request = Request([asked.chunks[0].varied(whole=True)], asked.time_limit, length, asked.shape)
    plan.start, plan.allocation = start, vec[i64]([cell for node in nodes for cell in (node, 1, 0)])
    return plan
