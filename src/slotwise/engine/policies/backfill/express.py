"""The express lane: short jobs that fit at once go first, even on nodes that a plan is waiting for.

Each must end within the lane's limit of the earliest start that the first plan's job has been given.
So however many come, they put that job off by no more than the limit.
"""

from typing import Final

from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.jobs import GroupList, Job, JobGroup, Run
from slotwise.engine.policies.backfill.queue import JobQueue
from slotwise.engine.policies.backfill.reservations import BackfillReservations, Planner
from slotwise.engine.timeline.timeline import Timeline
from slotwise.model.resources import FOREVER


class ExpressLane:
    """Offers the short jobs that may go ahead of the plans in this pass."""

    def __init__(
        self, limit: i64, queue: JobQueue, plans: BackfillReservations, planner: Planner, timeline: Timeline
    ) -> None:
        self._limit: Final = limit
        self._queue: Final = queue
        self._plans: Final = plans
        self._planner: Final = planner
        self._timeline: Final = timeline
        self._groups: Final[Heap[JobGroup]] = Heap()
        self._leader: Job | None = None
        self._due: i64 = FOREVER
        """The earliest start that the leader has had since it came to lead."""
        self._is_in_use = False
        self._has_started = False

    def open(self) -> None:
        """Gather the jobs that may use the lane. If there are any, the plans are released until `close`."""
        longest = min(self._limit, self._follow_leader())
        self._gather(self._queue.filter.groups, longest)
        self._gather(self._queue.untried, longest)
        self._has_started, self._is_in_use = False, self._groups.size > 0
        if self._is_in_use:
            for plan in self._plans.items:
                self._planner.release(plan)

    def next(self) -> JobGroup | None:
        """The least work first."""
        while self._groups.size:
            group = self._groups.top()
            self._groups.pop()
            if self._is_open(group) and group.is_within_limits():
                return group
        return None

    def note_failure(self, group: JobGroup) -> None:
        group.express_failed = self._timeline.version

    def note_taken(self, group: JobGroup) -> None:
        self._has_started = True
        if group.size:
            self._queue.untried.push(group)
            self._offer(group)

    def note_start(self, run: Run) -> None:
        """An array's next task is given a start of its own."""
        if run.job is self._leader:
            self._leader = None

    def close(self) -> None:
        """After a start, the planned jobs go back to the queue to be planned anew."""
        for plan in self._plans.items[:] if self._is_in_use else ():
            if self._has_started:
                self._plans.remove(plan)
                self._queue.put_back(plan.job)
            else:
                self._planner.hold(plan)

    def _follow_leader(self) -> i64:
        """Says how long a job may take. Nothing passes a claim, which has no start to be put off from."""
        if not self._plans.items:
            self._leader = None
            return FOREVER
        plan = self._plans.items[0]
        self._due = min(self._due, plan.start) if plan.job is self._leader else plan.start
        self._leader = plan.job
        return self._due - self._timeline.now + self._limit if plan.start < FOREVER else i64(0)

    def _gather(self, groups: GroupList, longest: i64) -> None:
        for place in range(groups.size):
            group = groups.items[place]
            if group.shortest <= longest and self._is_open(group) and _ends_within(group, longest):
                self._offer(group)

    def _offer(self, group: JobGroup) -> None:
        self._groups.push(group.work(), group.number, group)

    def _is_open(self, group: JobGroup) -> bool:
        """A group that did not fit needs something to be freed first."""
        return group.is_queued() and group.express_failed != self._timeline.version


def _ends_within(group: JobGroup, seconds: i64) -> bool:
    return len(group.requests) == 1 or all(request.limit <= seconds for request in group.requests)
