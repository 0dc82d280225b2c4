"""What the engine keeps under any policy, and what it asks of a policy.

`SchedulerState` has the nodes, the timeline, admission, the limits and the runs. A `SchedulingPolicy` keeps
only the order of the waiting jobs, and starts, plans and preempts them through the state.
"""

from dataclasses import replace
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.admission import AdmissionControl, resources_of, restated
from slotwise.engine.classes import Classes
from slotwise.engine.closed_hours import Closures
from slotwise.engine.explain import explain
from slotwise.engine.jobs import BackfillReservation, Job, JobGroup, LimitCounter, Run
from slotwise.engine.limits import Limits
from slotwise.engine.measures import Measures
from slotwise.engine.nodes import NodeIndex
from slotwise.engine.placement.fit import Fit
from slotwise.engine.placement.request import ENTRY, Request
from slotwise.engine.placement.search import Search
from slotwise.engine.request_builder import RequestBuilder
from slotwise.engine.timeline.calendar import Calendar, Clock
from slotwise.engine.timeline.timeline import Timeline
from slotwise.model.classes import Sharing
from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner, Shape
from slotwise.model.policy import Policy
from slotwise.model.refusal import Refusal
from slotwise.model.resources import CPUS, FOREVER, GPU_PARTS, GPUS, PARTITION_CPUS, SHARDS
from slotwise.model.slurm import RUN_SECONDS, Association

Holds = dict[str, dict[str, int]]
"""By node, an amount of each resource."""


class SchedulerState:
    """A cluster as the engine sees it: what is free and when, who may run, and what has started."""

    def __init__(
        self, cluster: Cluster, now: i64, clock: Clock, resources: list[str] | None, bookable: bool
    ) -> None:
        """See `Engine` for the arguments."""
        given, cluster = cluster, restated(_under_its_policy(cluster))
        names = _resource_names(cluster, resources)
        self.cluster: Final = cluster
        self.resources: Final = names
        self.clock: Final = clock
        self.cycle: Final[i64] = cluster.policy.cycle
        self.node_index: Final = NodeIndex(cluster)
        self.calendar: Final = Calendar(cluster, self.node_index, clock, len(names), bookable)
        self.search: Final = self._new_search(now)
        self.fit: Final = self.search.fit
        self.timeline: Final = self.fit.timeline
        empty = self._new_search(now)
        self._empty_timeline: Final = empty.fit.timeline
        self.calendar.install([self.timeline, self._empty_timeline], now)
        self.is_bookable: Final = bookable
        self.has_calendar: Final = self.calendar.has_any

        self.admission: Final = AdmissionControl(given, self.node_index, names)
        self.classes: Final = Classes(cluster.sharing, self.node_index, cluster.policy.order == "share")
        self.builder: Final = RequestBuilder(
            self.node_index, names, self.calendar, self.classes, empty, cluster, self.admission
        )
        self.measures: Final = Measures(self.node_index, names, cluster.policy)
        self.limits: Final = Limits(cluster, self.classes, self.measures)
        self.closures: Final = Closures(cluster.closed_hours, clock, now)

        self.started = vec[Run]()
        """In this pass."""
        self.preempted: Final[list[Run]] = []
        self.cancelled: Final[list[Run]] = []
        self.resumed: Final[list[Run]] = []
        self.refused: Final[list[Job]] = []
        self.never_requeued: Final[set[int]] = set()
        """By its job's number plus its own, each task that a failed node ends for good."""
        self.counts_time_left: Final = any(each.startswith(RUN_SECONDS) for each in self.limits.stated)
        self._keeps_runs: Final = self.counts_time_left or self.calendar.outages.stops_jobs
        self.runs: Final[dict[Run, None]] = {}
        """Kept only where a limit or an outage needs them."""
        self.dirty = False
        """Whether a run has ended, or a reservation has begun or ended, since the policy last looked."""
        self.calendar_changed = False
        """The same of reservations alone."""

    def advance(self, now: i64) -> None:
        self.timeline.now = self._empty_timeline.now = now
        if self.has_calendar:
            self.calendar.cover(now)
            if self.calendar.next_change() <= now:
                self.dirty = self.calendar_changed = True
            self.calendar.advance(now)

    def cover_calendar(self) -> None:
        """Call before planning, so that standing reservations reach beyond every hold."""
        self.calendar.cover(self.timeline.latest_end)

    def group(self, shapes: list[Shape], owner: Owner) -> JobGroup:
        """For jobs that ask for one of these shapes, within their limits. One without requests is refused."""
        group = self.unlimited_group(shapes, owner)
        if group.requests and self.limits.barring(group.owner, group.partition()) is not None:
            return JobGroup(shapes, owner, [])
        if group.requests and self.limits.has_any:
            self.measures.measure(group)
            if self.limits.refusal(group) is not None:
                return JobGroup(shapes, owner, [])
            self.limits.register(group)
            self.closures.register(group)
        return group

    def unlimited_group(self, shapes: list[Shape], owner: Owner) -> JobGroup:
        owner = self.admission.owner(owner, shapes)
        requests: list[Request] = []
        for number in range(len(shapes)):
            if self.admission.leaves_as_it_is(shapes[number]):
                self.builder.add_requests(requests, shapes[number], number, owner)
                continue
            for admitted in self.admission.admit(shapes[number], owner):
                if isinstance(admitted, Shape):
                    self.builder.add_requests(requests, admitted, number, owner)
        return JobGroup(shapes, owner, requests)

    def refusal(self, shapes: list[Shape], owner: Owner) -> Refusal:
        """Why jobs that ask for these shapes are refused, or can no longer run."""
        group = self.unlimited_group(shapes, owner)
        if group.requests:
            self.measures.measure(group)
            if over := self.limits.barring(group.owner, group.partition()) or self.limits.refusal(group):
                return over
        if self.admission.leaves_as_it_is(shapes[0]):
            return explain(self.builder, shapes[0], group.owner)
        outcomes = [each for shape in shapes for each in self.admission.admit(shape, group.owner)]
        first = next((each for each in outcomes if isinstance(each, Shape)), outcomes[0])
        return explain(self.builder, first, group.owner) if isinstance(first, Shape) else first

    def start(
        self, job: Job, request: Request, allocation: vec[i64], backfilled: bool, delay: i64 = 0
    ) -> Run:
        run = Run(job, request, allocation, self.timeline.now, backfilled)
        run.delay, run.end = delay, min(run.end + delay, FOREVER)
        self.occupy(run)
        self.started = append(self.started, run)
        return run

    def start_as_planned(self, plan: BackfillReservation, backfilled: bool) -> Run:
        """Its nodes are held and its limits are charged already."""
        for entry in range(0, len(plan.allocation), ENTRY):
            self.timeline.catch_up(plan.allocation[entry])
        run = Run(plan.job, plan.request, plan.allocation, self.timeline.now, backfilled)
        if self._keeps_runs:
            self.runs[run] = None
        self.started = append(self.started, run)
        return run

    def occupy(self, run: Run) -> None:
        self.fit.add(run.request, run.allocation, -1, self.timeline.now, run.end)
        self.charge(run, 1)
        if self._keeps_runs:
            self.runs[run] = None

    def stop(self, run: Run) -> None:
        run.over = self.dirty = True
        self.fit.add(run.request, run.allocation, 1, self.timeline.now, run.end)
        self.fit.mark_freed(run.allocation)
        self.charge(run, -1)
        if self._keeps_runs:
            self.limits.count_off(run, -run.counted_off)
            del self.runs[run]

    def preempt(self, run: Run, requeues: bool = True) -> None:
        """A run that this same pass started never began, so nobody hears of it, and it is always requeued."""
        is_new = self.is_new(run)
        self.stop(run)
        if is_new:
            self.started = vec[Run]([each for each in self.started if each is not run])
        else:
            (self.preempted if requeues else self.cancelled).append(run)

    def is_new(self, run: Run) -> bool:
        return run.start == self.timeline.now and run in self.started

    def change_end(self, run: Run, end: i64) -> None:
        self.fit.add(run.request, run.allocation, 1, self.timeline.now, run.end)
        self.fit.add(run.request, run.allocation, -1, self.timeline.now, end)
        self.fit.mark_freed(run.allocation)
        run.end = end

    def empty_search(self) -> Search:
        """On a new timeline that has only the calendar on it. The caller keeps its `now`."""
        timeline = self._empty_timeline.copy()
        self.calendar.add_timeline(timeline)
        return Search(Fit(timeline, self.node_index))

    def charge(self, run: Run, runs: i64) -> None:
        if len(run.group.charges):
            self.limits.charge(run.group, runs)
            self.limits.charge_nodes(run.group, run.allocation, runs)

    def holds(self, request: Request, allocation: vec[i64]) -> Holds:
        """What a run or a plan keeps from others."""
        nodes, slots = self.node_index.nodes, self.node_index.slots
        holds: Holds = {}
        for entry in range(0, len(allocation), ENTRY):
            node, units, chunk = (
                allocation[entry],
                allocation[entry + 1],
                request.chunks[allocation[entry + 2]],
            )
            if chunk.whole or nodes[node].exclusive:
                for slot in nodes[node : node + (slots[node] if chunk.whole else i64(1))]:
                    holds[slot.name] = dict(slot.resources)
            else:
                needs = zip(
                    self.resources, list(chunk.need), strict=False
                )  # reservations' columns come after
                holds[nodes[node].name] = {name: units * need for name, need in needs if need}
        return holds

    def _new_search(self, now: i64) -> Search:
        capacities = [
            vec[i64](
                [node.resources.get(name, 0) for name in self.resources]
                + [node.resources.get(CPUS, 0)] * self.calendar.resv_columns
            )
            for node in self.node_index.nodes
        ]
        return Search(Fit(Timeline(capacities, len(self.resources), now), self.node_index))


class SchedulingPolicy:
    """Keeps the waiting jobs in order, and makes passes over them. Backfill and Slurm's are the two."""

    def register(self, group: JobGroup) -> None:
        """A group has been made, and its jobs can run."""
        raise NotImplementedError

    def needs_own_group(self, is_array: bool, is_deferred: bool) -> bool:
        """Whether such a job cannot be ranked with others that ask for the same."""
        return False

    def set_apart(self, group: JobGroup, tasks: i64) -> None:
        """A registered group is that of one array."""

    def close(self, group: JobGroup) -> None:
        """A job of the group has no tasks left."""

    def add(self, job: Job) -> None:
        """A job has become eligible."""
        raise NotImplementedError

    def set_waiting(self, job: Job, tasks: i64) -> None:
        raise NotImplementedError

    def add_tasks(self, job: Job, tasks: i64) -> None:
        """So many more of an eligible job's tasks wait."""
        raise NotImplementedError

    def stop_on_failed_node(self, run: Run) -> None:
        raise NotImplementedError

    def note_refund(self, group: JobGroup) -> None:
        """The limits on a group have more left, though none of its runs has ended."""
        raise NotImplementedError

    def note_closed(self, counter: LimitCounter) -> None:
        """The closed hours have begun for which a counter stands."""

    def adopt(self, run: Run) -> None:
        """A task runs that no pass has started."""
        raise NotImplementedError

    def finish(self, run: Run) -> None:
        """After the state has stopped it."""
        raise NotImplementedError

    def advance(self, now: i64) -> None:
        """The state's time has moved."""

    def catch_up(self, holds_changed: bool) -> None:
        """A real clock has passed `wake_time`, or runs hold nodes that plans had counted on."""
        raise NotImplementedError

    def run_pass(self) -> None:
        """Make the passes that are due."""
        raise NotImplementedError

    def wake_time(self) -> i64:
        raise NotImplementedError

    def find(self, group: JobGroup) -> tuple[Request, vec[i64]]:
        """Where one of a group's jobs fits now, whatever its place and its limits. No nodes if nowhere."""
        raise NotImplementedError

    # For snapshots and advice

    def prioritize(self, jobs: list[Job]) -> list[tuple[Job, float]]:
        """In the order in which they would be served, each with a priority that gives that order."""
        raise NotImplementedError

    def associations(self) -> tuple[Association, ...]:
        """Slurm's, each with its usage as it stands. Empty if the policy does not go by them."""
        return ()

    def plans(self) -> list[BackfillReservation]:
        """Between passes: all that a new job may be kept from delaying."""
        return []

    def is_settled(self) -> bool:
        """Whether a pass with no news would leave all as it is."""
        return False

    def is_first_come(self) -> bool:
        """Whether a new job ranks below all that wait, as far as the policy's `order` does not say so."""
        raise NotImplementedError

    def adopt_plan(self, plan: BackfillReservation) -> None:
        """Take on a plan that another engine made, for a job that has not been added."""
        raise NotImplementedError

    def plan_all(self) -> list[BackfillReservation]:
        """Make the passes that a new job would meet, whether or not they are due, and give their plans."""
        raise NotImplementedError

    def may_not_reach_new_job(self) -> bool:
        """Whether the last of those stopped at a depth."""
        raise NotImplementedError

    def blocker(self) -> Job | None:
        """The job that no other may pass, on any node."""
        return None

    def start_delay(self, now: i64) -> i64:
        """How long a job that arrives may wait for the pass that starts it."""
        raise NotImplementedError

    def priorities_until(self) -> i64:
        """When the order of the waiting jobs is next worked out anew, if that happens at set times."""
        return FOREVER


def _under_its_policy(cluster: Cluster) -> Cluster:
    """Slurm's rules take the place of classes, and of most of a policy's other settings."""
    given = cluster.policy
    if given.slurm is None:
        return cluster
    policy = Policy(limits=given.limits, node_access=given.node_access, slurm=given.slurm)
    return replace(cluster, policy=policy, sharing=Sharing())


def _resource_names(cluster: Cluster, asked: list[str] | None) -> list[str]:
    """Cpus come first. Every partition's cap is among them, even if it has no node in service."""
    caps = [PARTITION_CPUS + each.name for each in cluster.partitions if each.max_cpus_per_node is not None]
    if asked is not None and SHARDS in asked and GPUS in asked and cluster.total(GPU_PARTS):
        caps.append(GPU_PARTS)
    return list(dict.fromkeys([CPUS, *(resources_of(cluster) if asked is None else asked), *caps]))
