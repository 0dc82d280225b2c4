"""Plans: the starts that blocked jobs are given, and that backfill may not delay.

A plan holds nodes on the timeline, and keeps them until it can start earlier. If jobs without a
limit leave it no start at all, it is a *claim*: it holds the nodes nearest to fitting from now on.
A claim on one node grows in stages, so that a job that waits for a GPU keeps no cpus idle meanwhile.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.jobs import BackfillReservation, Job
from slotwise.engine.placement.request import CPU_STAGE, ENTRY, Chunk, Request
from slotwise.engine.placement.search import Search
from slotwise.engine.placement.selection import BusiestFirst, LeastLacking, Preference
from slotwise.engine.policies.backfill.queue import JobQueue
from slotwise.engine.policies.backfill.withdrawn import WithdrawnPlans
from slotwise.engine.request_builder import RequestBuilder
from slotwise.engine.timeline.timeline import NO_NODE
from slotwise.model.resources import FOREVER


class Planner:
    """Makes a blocked job's plan, holds it on the timeline, and moves it earlier when it can."""

    def __init__(self, search: Search, builder: RequestBuilder, node_choice: Preference | None) -> None:
        self._search: Final = search
        self._empty: Final = builder.empty
        self._stages: Final = builder.stages
        self._fit: Final = search.fit
        self._timeline: Final = search.fit.timeline
        self._node_choice: Final = node_choice
        self._busiest: Final = BusiestFirst(search.fit)
        self._nearest: Final = LeastLacking(search.fit)
        self.withdrawn: Final = WithdrawnPlans(search.fit.timeline)

    def make(self, job: Job, blocked: bool = True) -> BackfillReservation:
        """`blocked` says that the job is known not to fit now."""
        plan = BackfillReservation(job)
        before = self.withdrawn.plan_of(job)
        if before is not None:
            plan.start = before.start + 1
            self._move_earlier(plan, self.withdrawn.nodes_for(before), blocked)
        if before is None or plan.start > before.start:
            plan.start = FOREVER
            self._move_earlier(plan, vec[i64](), blocked)
        if job.group.plain and plan.start < FOREVER:
            plan.useful = self._search.useful
        if before is not None:
            self.withdrawn.note_made(before, plan)
        if plan.start == FOREVER:
            self._claim(plan)
            self._choose_stage(plan)
        self.hold(plan)
        plan.seen = self._timeline.version
        return plan

    def improve(self, plan: BackfillReservation, previous: BackfillReservation) -> None:
        """Move a plan to its earliest start. A claim must be released first, and is held again here.

        `previous` is the plan that was improved just before, or this one.
        """
        claim = plan.start == FOREVER
        if len(plan.useful):
            plan.useful = vec[i64]()
        if claim:
            self._choose_stage(plan)
        after = previous.start if is_behind(plan, previous) else self._timeline.now
        has_news = self._timeline.version > plan.seen and after < plan.start
        if has_news and self._can_shift(plan):
            self._shift(plan, after)
        elif has_news and self._note_freed_nodes(plan, after):
            if not claim:
                self.release(plan)
            left, start = plan.allocation, plan.start
            self._move_earlier(plan, plan.candidates, blocked=False)
            if plan.start < start:
                self._fit.mark_freed(left)
            self.hold(plan)
        elif claim:
            self.hold(plan)
        plan.seen = self._timeline.version

    def hold(self, plan: BackfillReservation) -> None:
        self._add(plan, -1)

    def release(self, plan: BackfillReservation) -> None:
        self._add(plan, 1)

    def give_up(self, plan: BackfillReservation) -> None:
        """For a released plan."""
        self._fit.mark_freed(plan.allocation)

    def _add(self, plan: BackfillReservation, sign: i64) -> None:
        start = plan.start if plan.start < FOREVER else self._timeline.now
        self._fit.add(plan.held(), plan.allocation, sign, start, plan.request.end(plan.start))

    def _can_shift(self, plan: BackfillReservation) -> bool:
        """Whether it has no choice of nodes, as in a pool, and can count on what it holds."""
        only = plan.request.only_allocation
        if not len(only) or plan.start == FOREVER or not plan.plain or plan.request.chunks[0].whole:
            return False
        return not self._timeline.profiles[only[0]].was_overcommitted

    def _shift(self, plan: BackfillReservation, after: i64) -> None:
        """To its earliest start. It keeps what its old and its new time share, so only their ends change."""
        request, nodes, old = plan.request, plan.allocation, plan.start
        start = self._fit.earliest(request.chunks[0], nodes[0], 1, request.limit, after, old, old)
        if start < old:
            plan.start, end = start, request.end(start)
            self._fit.add(request, nodes, -1, start, min(end, old))
            if end < FOREVER:
                self._fit.add(request, nodes, 1, max(end, old), request.end(old))
            self._fit.mark_freed(nodes)

    def _move_earlier(self, plan: BackfillReservation, among: vec[i64], blocked: bool) -> None:
        """Give a released plan an earlier start and its nodes, if there is one."""
        search, group = self._search, plan.job.group
        for request in group.requests:
            start = search.earliest(request, among, blocked)
            if start < plan.start:
                preference = self._node_choice if start == self._timeline.now else self._busiest
                has_choice = not len(request.only_allocation)
                plan.allocation = (
                    search.selector.find(request, start, preference, search.useful)
                    if has_choice
                    else request.only_allocation
                )
                plan.request, plan.start = request, start
        plan.candidates, plan.rooms, plan.candidate_room = vec[i64](), vec[i64](), 0
        chunk = plan.request.chunks[0]
        if group.plain and chunk.units > 1:
            for node in search.useful:
                room = self._room_before(plan, plan.request, chunk, node, self._timeline.now, FOREVER)
                if room:
                    self._note(plan, len(plan.candidates), node, room)

    def _claim(self, plan: BackfillReservation) -> None:
        for request in plan.job.group.requests:
            start = (
                i64(FOREVER) if request.is_preference else self._empty.earliest(request, vec[i64](), False)
            )
            if start < FOREVER:
                plan.request = request
                plan.allocation = self._empty.selector.find(request, start, self._nearest, vec[i64]())
                return

    def _choose_stage(self, plan: BackfillReservation) -> None:
        """A released claim is to hold the resources up to the first stage in which something lacks."""
        request, chunk = plan.request, plan.request.chunks[0]
        if (
            len(plan.allocation) != ENTRY
            or chunk.units > 1
            or self._fit.holds_whole(request, plan.allocation[0])
        ):
            return
        stage: i64 = CPU_STAGE
        profile = self._timeline.profiles[plan.allocation[0]]
        for resource in range(self._timeline.resources):
            if chunk.need[resource] and profile.free_at_last(resource) < chunk.need[resource]:
                stage = min(stage, self._stages[resource])
        if stage < plan.stage:
            self._fit.mark_freed(plan.allocation)
        if stage != plan.stage:
            plan.stage, plan.partial = stage, None if stage == CPU_STAGE else self._up_to(stage, request)

    def _up_to(self, stage: i64, request: Request) -> Request:
        chunk = request.chunks[0]
        need = chunk.need[:]
        for resource in range(len(need)):
            if self._stages[resource] > stage:
                need[resource] = 0
        return request.of([chunk.varied(need=need, whole=False)])

    def _note_freed_nodes(self, plan: BackfillReservation, after: i64) -> bool:
        """Add the nodes freed since its last check to its candidates. Say whether it may start earlier."""
        timeline, group = self._timeline, plan.job.group
        gained = False
        node = timeline.first_freed(plan.seen)
        while node != NO_NODE:
            for request in group.requests:
                for chunk in request.chunks:
                    if not chunk.usable.has(node):
                        continue
                    room = self._room_before(plan, request, chunk, node, after, self._enough(plan, node))
                    if room and (len(request.only_allocation) or not group.plain):
                        return True
                    if room:
                        gained = True
                        self._note(plan, _place_of(node, plan.candidates), node, room)
            node = timeline.next_freed(node, plan.seen)
        return gained and plan.candidate_room >= plan.request.chunks[0].units

    def _enough(self, plan: BackfillReservation, node: i64) -> i64:
        """Until when a node must have room. On its own nodes, a plan holds whatever lies beyond its start."""
        is_own = self._fit.includes(plan.allocation, node) or (
            plan.request.chunks[0].whole and not plan.plain
        )
        return plan.start if is_own else i64(FOREVER)

    def _room_before(
        self, plan: BackfillReservation, request: Request, chunk: Chunk, node: i64, start: i64, enough: i64
    ) -> i64:
        """The most units that a node could take at any start from this one until the plan's."""
        room: i64 = 0
        while True:
            start = self._fit.earliest(chunk, node, room + 1, request.limit, start, plan.start, enough)
            if start == FOREVER:
                return room
            if chunk.most == 1:
                return 1
            room = self._fit.room(chunk, node, start, min(request.end(start), enough))

    def _note(self, plan: BackfillReservation, place: i64, node: i64, room: i64) -> None:
        if place == len(plan.candidates):
            plan.candidates, plan.rooms = append(plan.candidates, node), append(plan.rooms, 0)
        plan.candidate_room += room - plan.rooms[place]
        plan.rooms[place] = room


def is_behind(plan: BackfillReservation, previous: BackfillReservation) -> bool:
    """Whether any start before the previous plan's would have suited that one too.

    This spares most of the work on a burst of equal jobs.
    """
    return (
        plan.request is previous.request
        and plan is not previous
        and previous.start <= plan.start < FOREVER
        and plan.plain
        and plan.request.chunks[0].units == 1
        and plan.allocation[0] == previous.allocation[0]
    )


def _place_of(node: i64, nodes: vec[i64]) -> i64:
    place: i64 = 0
    while place < len(nodes) and nodes[place] != node:
        place += 1
    return place


class BackfillReservations:
    """The plans that are in force, in the order in which they were made."""

    def __init__(self, planner: Planner, queue: JobQueue, builder: RequestBuilder) -> None:
        self.items: Final[list[BackfillReservation]] = []
        self.next_start: i64 = FOREVER
        self._planner: Final = planner
        self._queue: Final = queue
        self._builder: Final = builder
        self._claims: i64 = 0

    def add(self, plan: BackfillReservation) -> None:
        self.items.append(plan)
        self._count(plan)

    def remove(self, plan: BackfillReservation) -> None:
        """Remove a released plan whose job starts some other way."""
        self.items.remove(plan)
        self._planner.give_up(plan)
        self._forget_equals()

    def withdraw(self, dirty: bool) -> None:
        """Return to the queue the plans that are outranked, or that the first one's move may displace."""
        plans, queue, withdrawn = self.items, self._queue, self._planner.withdrawn
        before = len(plans)
        if dirty and before > 1:
            withdrawn.keep(plans[1:])
            while len(plans) > 1:
                self._withdraw_last()
            withdrawn.note_released()
        while plans and queue.groups > 0 and queue.find_outranking(plans[-1].job):
            self._withdraw_last()
        if len(plans) < before:
            self._forget_equals()

    def _withdraw_last(self) -> None:
        plan = self.items.pop()
        self._planner.release(plan)
        self._give_up(plan)

    def cancel(self, plan: BackfillReservation) -> None:
        """Return one plan's task to the queue."""
        self._planner.release(plan)
        self.remove(plan)
        self._queue.put_back(plan.job)

    def remake(self) -> None:
        """Plan the same tasks anew and in the same order, since their starts cannot be kept."""
        for plan in self.items:
            self._planner.release(plan)
            self._planner.give_up(plan)
        self.items[:] = [self._planner.make(plan.job, blocked=False) for plan in self.items]
        self._recount()

    def improve(self) -> None:
        """Move each plan in turn to its earliest start, while the others stay."""
        if self._claims:
            self._release_claims()
        self.next_start, self._claims = FOREVER, 0
        plans = self.items
        place: i64 = 0
        previous = plans[0] if plans else None
        while previous is not None and place < len(plans):
            plan = plans[place]
            start = plan.start
            self._planner.improve(plan, previous)
            if plan.start < start:
                plan.equals = 0
            place += 1 + plan.equals
            if plan.start == previous.start and is_behind(plan, previous):
                previous.equals += 1 + plan.equals
                plan.equals = 0
            else:
                previous = plan
                self._count(plan)

    def pop_due(self, place: i64) -> tuple[BackfillReservation | None, i64]:
        """Remove the next plan, from this place on, whose start has come; and say where it stood."""
        plans = self.items
        while place < len(plans):
            if plans[place].start == self.next_start:
                return plans.pop(place), place
            place += 1 + plans[place].equals
        self._recount()
        return None, place

    def _release_claims(self) -> None:
        """A claim must not stand in the way of the plans before it."""
        released, self.items[:] = self.items[:], []
        for plan in released:
            if plan.start == FOREVER:
                self._planner.release(plan)
            if plan.start < FOREVER or self._builder.is_possible(plan.job.group):
                self.items.append(plan)
            else:
                self._give_up(plan)  # it is refused when it reaches the front again

    def _give_up(self, plan: BackfillReservation) -> None:
        self._planner.give_up(plan)
        self._queue.put_back(plan.job)

    def _forget_equals(self) -> None:
        for plan in self.items:
            plan.equals = 0
        self._recount()

    def _recount(self) -> None:
        self.next_start, self._claims = FOREVER, 0
        place: i64 = 0
        while place < len(self.items):
            self._count(self.items[place])
            place += 1 + self.items[place].equals

    def _count(self, plan: BackfillReservation) -> None:
        self.next_start = min(self.next_start, plan.start)
        if plan.start == FOREVER:
            self._claims += 1
