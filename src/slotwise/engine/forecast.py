"""Estimates of when waiting jobs start if all run to their limits. Unlike a pass, they place every job."""

from bisect import bisect_left
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.cluster_state import ClusterState
from slotwise.engine.jobs import JobGroup, LimitCounter
from slotwise.engine.next_pass import affordable_plans, in_order, keep_plans
from slotwise.engine.nodes import NodeSet
from slotwise.engine.placement.request import nodes_in
from slotwise.engine.placement.selection import BusiestFirst
from slotwise.model.classes import ANYONE
from slotwise.model.job import Owner
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import USED_SECONDS
from slotwise.model.snapshot import Snapshot, WaitingJob

GRACE: Final = 60
"""A forecast gives a job that is past its limit this many seconds more."""
OWN_PLANS: Final = 50
"""Each set of nodes gets so many plans, whatever other sets have used up."""

_ANYONE: Final = Owner(ANYONE)


class Forecast:
    """Every job at its earliest start behind those before it.

    Past a bound, jobs are no longer placed: their work is spread over the nodes that they may use.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.state: Final = ClusterState(snapshot, snapshot.time + GRACE)
        self.starts: Final = self.state.starts
        nodes = len(self.state.node_index.nodes)
        self._busiest: Final = BusiestFirst(self.state.fit)
        self._left: i64 = affordable_plans(nodes)
        self._spare: i64 = self._left
        """For the sets of nodes that have not had their own plans."""
        self._latest: i64 = snapshot.time
        self._latest_on: Final = vec[i64]([snapshot.time] * nodes)
        """The last start that was planned for lack of room, anywhere and on each node."""
        self._backlogs: Final[dict[NodeSet, _Backlog]] = {}
        self._by_shapes: Final[dict[int, JobGroup]] = {}
        self._refunds: Final[dict[LimitCounter, _Refunds]] = {}
        self._noted: i64 = 0
        keep_plans(self.state)
        for job in in_order(snapshot):
            self._add(job, job.tasks - 1 if job.planned_holds else job.tasks)

    def start_of(self, group: JobGroup, after: i64) -> i64:
        """For one more job, behind all the others. FOREVER if no start is in sight."""
        after = max(after, self._within_limits(group), self._in_turn())
        start = self.state.earliest(group, after)[1]
        backlog = self._backlog_of(group)
        if not backlog.seconds:
            return start
        behind = max(start, self._behind(backlog))
        wanted = {node for each in self._backlogs.values() if each.own_seconds for node in each.nodes.nodes}
        return min(behind, self.state.earliest(self.state.off_nodes(group, wanted), after)[1])

    def _add(self, job: WaitingJob, tasks: i64) -> None:
        state, anyones = self.state, self._by_shapes.get(id(job.shapes))
        if anyones is None:
            anyones = self._by_shapes[id(job.shapes)] = state.group(job.shapes, _ANYONE)
        anyones = anyones if anyones.requests else state.group(job.shapes, job.owner)
        if not anyones.requests:
            return
        backlog = self._backlog_of(anyones)
        while tasks > 0 and self._may_place(backlog):
            group = state.group(job.shapes, job.owner)
            self._left, backlog.plans = self._left - 1, backlog.plans + 1
            start = self._place(job, group) if group.requests else i64(FOREVER)
            if start == FOREVER:
                return
            tasks -= 1
        if tasks > 0:
            self._spread(job, tasks, anyones, backlog)

    def _may_place(self, backlog: "_Backlog") -> bool:
        return self._left > 0 or (
            self._left > -self._spare and backlog.plans < OWN_PLANS and not backlog.seconds
        )

    def _place(self, job: WaitingJob, group: JobGroup) -> i64:
        """Says where its start is, or FOREVER."""
        state = self.state
        after = max(job.earliest_start, self._within_limits(group))
        request, start = state.earliest(group, max(after, self._in_turn()))
        if start == FOREVER:
            return start
        allocation = state.scheduler.search.selector.find(request, start, self._busiest, vec[i64]())
        state.add_plan(job, request, allocation, start, request.end(start))
        state.charge(group, request.end(start))
        if job.earliest_start <= state.now:
            self._latest = max(self._latest, start)
        if start > after:
            for node in nodes_in(allocation):
                self._latest_on[node] = max(self._latest_on[node], start)
        return start

    def _spread(self, job: WaitingJob, tasks: i64, anyones: JobGroup, backlog: "_Backlog") -> None:
        """Jobs that a limit holds back longer than the backlog does only queue behind each other."""
        state, limit = self.state, anyones.requests[0].limit
        group = state.group(job.shapes, job.owner) if state.scheduler.limits.has_any else anyones
        if not group.requests:
            return
        behind, allowed = self._behind(backlog), self._within_limits(group)
        state.note_start(job.id, max(job.earliest_start, behind, allowed))
        if limit == FOREVER:
            return
        for charge in group.charges:
            if charge.is_short() and allowed < FOREVER:
                taken = float(tasks) * float(limit) * float(charge.amount) / max(1, charge.counter.most)
                self._refunds[charge.counter].backlog += taken
        if allowed <= behind:
            state.scheduler.measures.measure_once(anyones)
            backlog.add(float(tasks) * float(limit), anyones.totals)

    def _backlog_of(self, group: JobGroup) -> "_Backlog":
        nodes = group.requests[-1].chunks[0].usable
        if nodes not in self._backlogs:
            self._backlogs[nodes] = _Backlog(nodes, self.state, list(self._backlogs.values()))
        return self._backlogs[nodes]

    def _behind(self, backlog: "_Backlog") -> i64:
        if not backlog.begins:
            nodes = backlog.nodes.nodes
            backlog.begins = sum([int(self._latest_on[node]) for node in nodes]) // max(1, len(nodes))
        return min(FOREVER, max(backlog.begins, self._in_turn()) + int(min(backlog.seconds, float(FOREVER))))

    def _in_turn(self) -> i64:
        """Without backfill, no job starts before one that is ahead of it."""
        return self._latest if self.state.snapshot.cluster.policy.backfill == "none" else i64(0)

    def _within_limits(self, group: JobGroup) -> i64:
        """When enough of the jobs that share a group's limits will have ended."""
        for end, charged in self.state.charged[self._noted :]:
            self._noted += 1
            for charge in charged.charges:
                self._refunds.setdefault(charge.counter, _Refunds()).expect(end, charge.amount)
        time = self.state.now
        for charge in group.charges:
            if charge.is_short() and charge.counter.measure.startswith(USED_SECONDS):
                return FOREVER  # jobs that run to their limits spend all that they hold of a budget
            if charge.is_short():
                time = max(time, self._refunds[charge.counter].time_of(charge.needed - charge.counter.left))
        return time


class _Backlog:
    """The work that was not placed, as it bears on one set of nodes."""

    def __init__(self, nodes: NodeSet, state: ClusterState, others: list["_Backlog"]) -> None:
        profiles = state.fit.timeline.profiles
        self.nodes: Final = nodes
        self.plans: i64 = 0
        self.begins: i64 = 0
        self.own_seconds = 0.0
        """How long the jobs that may use just these nodes need them all."""
        self.seconds = 0.0
        """With their part of what jobs for other sets need."""
        self._capacity: Final = [
            sum([int(profiles[node].capacity[column]) for node in nodes.nodes])
            for column in range(len(state.resources))
        ]
        self._overlaps: Final = [(self, 1.0)]
        """Each set that shares nodes with this one, and what part of it those are."""
        for other in others:
            shared = (nodes.members & other.nodes.members).bit_count()
            if shared:
                self._overlaps.append((other, shared / other.nodes.members.bit_count()))
                other._overlaps.append((self, shared / nodes.members.bit_count()))
                self.seconds += other.own_seconds * shared / nodes.members.bit_count()

    def add(self, seconds: float, totals: vec[i64]) -> None:
        """A job counts by the resource of which it takes the largest part."""
        seconds *= max([float(totals[column]) / has for column, has in enumerate(self._capacity) if has])
        self.own_seconds += seconds
        for each, part in self._overlaps:
            each.seconds += seconds * part


class _Refunds:
    """What one limit gets back as jobs end."""

    def __init__(self) -> None:
        self.backlog = 0.0
        """The seconds for which the jobs that were not placed need all of it."""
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
        return min(
            self._times[bisect_left(self._totals, total)] + int(min(self.backlog, float(FOREVER))), FOREVER
        )


def estimated_starts(snapshot: Snapshot) -> dict[str, int]:
    """By id, when waiting jobs (or an array's next task) should start if all jobs run to their limits.

    Jobs that are held, dependent or have no start in sight are left out.
    """
    return {job: start for job, start in Forecast(snapshot).starts.items() if start < FOREVER}
