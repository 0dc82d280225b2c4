"""Says what keeps a waiting job from starting now, in the terms of `model.waiting`."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.closed_hours import CLOSED_HOURS
from slotwise.engine.jobs import JobGroup, LimitCounter
from slotwise.engine.placement.request import Chunk, Request
from slotwise.engine.state import SchedulerState, SchedulingPolicy
from slotwise.model.reservation import MAINT, Access
from slotwise.model.waiting import CLOSED, LIMIT, NO_ROOM, NOTHING, OUTAGE, PRIORITY


class Obstacles:
    """Finds the first obstacle of these: the calendar, a limit, lack of room, and plans."""

    def __init__(self, state: SchedulerState, policy: SchedulingPolicy) -> None:
        self._state: Final = state
        self._policy: Final = policy
        self._bookings: Final = [
            each
            for each in state.calendar.reservations
            if each.given.access != Access() and MAINT not in each.given.flags
        ]
        """The reservations that are for somebody's jobs."""
        stages = state.builder.stages
        self._scarcest_first: Final = vec[i64](sorted(range(len(state.resources)), key=lambda r: stages[r]))

    def of(self, group: JobGroup, heeds_plans: bool) -> i64:
        """Without `heeds_plans`, a job that has room is taken to be behind others."""
        if self._state.has_calendar and not self._could_start_alone(group):
            return PRIORITY if self._meets_booking(group) else OUTAGE
        if (counter := self._short_counter(group)) is not None:
            return CLOSED if counter.holder.kind == CLOSED_HOURS else LIMIT
        if not len(self.room(group, vec[i64]())[1]):
            return NO_ROOM + self._lacking(group.requests[0])
        return NOTHING if heeds_plans and len(self._policy.find(group)[1]) else PRIORITY

    def room(self, group: JobGroup, among: vec[i64]) -> tuple[Request, vec[i64]]:
        """Where a job fits at this instant, whatever is planned. `among`, unless empty, has all its nodes."""
        for request in group.requests:
            allocation = self._find(request.chunks, among)
            if len(allocation):
                return request, allocation
        return group.requests[0], vec[i64]()

    def _find(self, chunks: list[Chunk], among: vec[i64]) -> vec[i64]:
        return self._state.search.selector.find(Request(chunks, 1, 1), self._state.timeline.now, None, among)

    def _could_start_alone(self, group: JobGroup) -> bool:
        selector, now = self._state.builder.empty.selector, self._state.timeline.now
        return any(len(selector.find(each, now, None, vec[i64]())) > 0 for each in group.requests)

    def _meets_booking(self, group: JobGroup) -> bool:
        request, now = group.requests[0], self._state.timeline.now
        usable, end = request.chunks[0].usable.members, request.end(now)
        return any(each.start < end and now < each.end and each.members & usable for each in self._bookings)

    def _short_counter(self, group: JobGroup) -> LimitCounter | None:
        """Of what runs. A policy may have charged its plans too."""
        if group.is_within_limits():
            return None
        plans = self._policy.plans()
        for plan in plans:
            self._state.limits.charge(plan.job.group, -1)
        counter = group.short_counter()
        for plan in plans:
            self._state.limits.charge(plan.job.group, 1)
        return counter

    def _lacking(self, request: Request) -> i64:
        """Cpus if they alone are too few, unless a device lacks too. Otherwise what rules out their nodes."""
        if len(self._scarcest_first) == 1:
            return 0
        lacks_cpus = not self._fits_with(request, 0, 0)
        last: i64 = 0
        for resource in self._scarcest_first:
            if resource and request.chunks[0].need[resource]:
                is_device = self._state.builder.stages[resource] == 0
                if (is_device or not lacks_cpus) and not self._fits_with(request, resource, resource):
                    return resource
                last = last if lacks_cpus or (last and self._fits_with(request, 0, resource)) else resource
        return last

    def _fits_with(self, request: Request, one: i64, other: i64) -> bool:
        """If it needed only these two resources."""
        chunks: list[Chunk] = []
        for chunk in request.chunks:
            need = vec[i64]([0] * len(chunk.need))
            need[one], need[other] = chunk.need[one], chunk.need[other]
            lookups = self._state.timeline.index.sets_for(need)
            chunks.append(Chunk(chunk.units, need, need, chunk.most > 1, chunk.whole, chunk.usable, lookups))
        return len(self._find(chunks, vec[i64]())) > 0
