"""Estimates of when waiting jobs start. Unlike a pass, they place every job, and promise nothing."""

from bisect import bisect_left
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.cluster_state import ClusterState
from slotwise.engine.jobs import JobGroup, LimitCounter
from slotwise.engine.next_pass import affordable_plans, in_order, keep_plans
from slotwise.engine.placement.request import Request
from slotwise.engine.placement.selection import BusiestFirst
from slotwise.model.resources import CPUS, FOREVER
from slotwise.model.snapshot import Snapshot, WaitingJob

GRACE: Final = 60
"""A forecast gives a job that is past its limit this many seconds more."""


class Forecast:
    """Every job at its earliest start behind those before it, if all run to their limits.

    Past a bound, jobs are no longer placed: their work is spread over the whole cluster.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.state: Final = ClusterState(snapshot, snapshot.time + GRACE)
        self.starts: Final = self.state.starts
        self._busiest: Final = BusiestFirst(self.state.fit)
        self._left: i64 = affordable_plans(len(self.state.node_index.nodes))
        self._cpus: Final = float(max(1, snapshot.cluster.total(CPUS)))
        self._latest: i64 = snapshot.time
        self._backlog = 0.0
        """The seconds that the cluster needs for the work that was not placed."""
        self._refunds: Final[dict[LimitCounter, _Refunds]] = {}
        self._noted: i64 = 0
        keep_plans(self.state)
        for job in in_order(snapshot):
            self._add(job, job.tasks - 1 if job.planned_holds else job.tasks)

    def start_of(self, group: JobGroup, after: i64) -> i64:
        """For one more job, behind all the others. FOREVER if no start is in sight."""
        start = self._earliest(group, max(after, self._within_limits(group)))[1]
        return min(FOREVER, max(start, self._behind_backlog())) if self._backlog else start

    def _add(self, job: WaitingJob, tasks: i64) -> None:
        state = self.state
        while tasks > 0 and self._left > 0:
            group = state.group(job.shapes, job.owner)
            self._left -= 1
            start = self._place(job, group) if group.requests else FOREVER
            if start == FOREVER:
                return
            tasks -= 1
        if tasks > 0:
            shape = job.shapes[0]
            state.note_start(job.id, max(job.earliest_start, self._behind_backlog()))
            if shape.limit < FOREVER:
                self._backlog += float(tasks) * float(shape.cpus()) * float(shape.limit) / self._cpus

    def _behind_backlog(self) -> i64:
        return min(FOREVER, self._latest + int(min(self._backlog, float(FOREVER))))

    def _place(self, job: WaitingJob, group: JobGroup) -> i64:
        """Says where its start is, or FOREVER."""
        state = self.state
        request, start = self._earliest(group, max(job.earliest_start, self._within_limits(group)))
        if start == FOREVER:
            return start
        allocation = state.scheduler.search.selector.find(request, start, self._busiest, vec[i64]())
        state.add_plan(job, request, allocation, start, request.end(start))
        state.charge(group, request.end(start))
        if job.earliest_start <= state.now:
            self._latest = max(self._latest, start)
        return start

    def _earliest(self, group: JobGroup, after: i64) -> tuple[Request, i64]:
        state = self.state
        best, start = group.requests[0], i64(FOREVER)
        if state.snapshot.cluster.policy.backfill == "none":
            after = max(after, self._latest)
        if after < FOREVER:
            state.scheduler.calendar.cover(max(after, state.fit.timeline.latest_end))
            for request in group.requests:
                time = state.scheduler.search.earliest_from(request, max(after, state.now), vec[i64](), False)
                if time < start:
                    best, start = request, time
        return best, start

    def _within_limits(self, group: JobGroup) -> i64:
        """When enough of the jobs that share a group's limits will have ended."""
        for end, charged in self.state.charged[self._noted :]:
            self._noted += 1
            for charge in charged.charges:
                self._refunds.setdefault(charge.counter, _Refunds()).expect(end, charge.amount)
        time = self.state.now
        for charge in group.charges:
            if charge.is_short():
                time = max(time, self._refunds[charge.counter].time_of(charge.amount - charge.counter.left))
        return time


class _Refunds:
    """What one limit gets back as jobs end."""

    def __init__(self) -> None:
        self._coming: Final[Heap[None]] = Heap()
        self._totals: Final = [0]
        self._times: Final = [0]

    def expect(self, end: i64, amount: i64) -> None:
        self._coming.push(end, amount, None)

    def time_of(self, total: i64) -> i64:
        while self._totals[-1] < total:
            self._totals.append(self._totals[-1] + self._coming.tie())
            self._times.append(max(self._times[-1], self._coming.key()))
            self._coming.pop()
        return self._times[bisect_left(self._totals, total)]


def estimated_starts(snapshot: Snapshot) -> dict[str, int]:
    """By id, when waiting jobs (or an array's next task) should start if all jobs run to their limits.

    Jobs that are held, dependent or have no start in sight are left out.
    """
    return {job: start for job, start in Forecast(snapshot).starts.items() if start < FOREVER}
