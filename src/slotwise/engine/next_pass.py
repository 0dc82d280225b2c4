"""What a snapshot's scheduler does next, found by an engine that is built from it and runs the real policy.

The snapshot has the order of the waiting jobs, so that engine needs no past usage.
"""

from dataclasses import replace
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.cluster_state import ClusterState, Uncertainty
from slotwise.engine.engine import Engine
from slotwise.engine.jobs import Job, JobGroup
from slotwise.engine.placement.request import nodes_in
from slotwise.model.job import Owner, Shape
from slotwise.model.resources import FOREVER
from slotwise.model.snapshot import AT_ITS_CAP, Snapshot, WaitingJob

NODE_VISITS: Final = 1_500_000
MOST_PLANS: Final = 3_000
"""With NODE_VISITS, bounds the tasks that are planned one by one."""


def promised(snapshot: Snapshot) -> ClusterState:
    """The state on which whatever fits now really starts."""
    state = ClusterState(snapshot, FOREVER)
    policy = snapshot.cluster.policy
    has_more_to_do = not snapshot.plans_known or policy.backfill == "none"
    if has_more_to_do and snapshot.waiting:
        NextPass(snapshot).add_to(state)
    else:
        keep_plans(state)
    for hidden in snapshot.hidden:
        if hidden.likely_taken:
            state.leave_out("hidden", hidden.what, state.slots_named(sorted(hidden.nodes)), hidden.after)
    return state


def nodes_in_next_pass(snapshot: Snapshot, shapes: list[Shape], owner: Owner) -> list[int]:
    """Where the next pass starts a new job that has the lowest priority. Empty if it does not."""
    lowest = min([job.priority for job in snapshot.waiting], default=1.0)
    new = WaitingJob("", owner, snapshot.time, shapes, priority=lowest)
    made = NextPass(replace(snapshot, waiting=[*snapshot.waiting, new]))
    return next(
        (list(nodes_in(run.allocation)) for run in made.started if made.jobs[run.job.number] is new), []
    )


def keep_plans(state: ClusterState) -> None:
    for job in state.snapshot.waiting:
        if job.planned_holds:
            state.keep_plan(job)


def in_order(snapshot: Snapshot) -> list[WaitingJob]:
    """The jobs that only wait for resources or for their time, in their scheduler's order."""
    jobs = [job for job in snapshot.waiting if job.shapes and job.state in ("idle", "deferred")]
    jobs = [job for job in jobs if job.reason != AT_ITS_CAP]
    tiers = tiers_of(snapshot)
    jobs.sort(key=lambda job: (-tiers.get(job.shapes[0].scope.partition, 0), -job.priority, job.submit))
    return jobs


def tiers_of(snapshot: Snapshot) -> dict[str, int]:
    """By the partition that a job names, or "". Of Slotwise's policies, only Slurm's has them."""
    partitions = snapshot.cluster.partitions
    if snapshot.traits.runs_slotwise and snapshot.cluster.policy.slurm is None:
        return {}
    tiers = {each.name: each.tier for each in partitions}
    return tiers | {"": next((each.tier for each in partitions if each.default), 0)}


def affordable_plans(nodes: int) -> i64:
    return min(MOST_PLANS, NODE_VISITS // max(1, nodes))


class NextPass:
    """The pass that a job which arrives now would meet, made at the time when it is due."""

    def __init__(self, snapshot: Snapshot) -> None:
        policy, time = snapshot.cluster.policy, snapshot.time + snapshot.start_delay
        self._snapshot: Final = snapshot
        self._time: Final[i64] = time
        self._adopts_plans: Final = snapshot.traits.runs_slotwise and policy.slurm is None
        kept = sum([bool(job.planned_holds) for job in snapshot.waiting]) if self._adopts_plans else 0
        self._depth: Final = min(
            policy.reservation_depth, kept + affordable_plans(len(snapshot.cluster.nodes))
        )
        cluster = replace(snapshot.cluster, policy=replace(policy, reservation_depth=self._depth))
        running = [job for job in snapshot.running if job.end is None or not snapshot.time < job.end <= time]
        self._has_ends: Final = len(running) < len(snapshot.running)

        self._engine: Final = Engine(cluster, time, bookable=True, in_given_order=True)
        self._state: Final = ClusterState(
            replace(snapshot, time=time, running=running), FOREVER, self._engine.state
        )
        self._registered: Final[set[JobGroup]] = set()
        self.jobs: Final[list[WaitingJob]] = []
        """By their numbers in the engine."""
        self._load()
        self.plans: Final = self._engine.policy.plan_all()
        self.started: Final = list(self._engine.state.started)

    def add_to(self, state: ClusterState) -> None:
        """Its starts and plans. Both states are of one cluster, so its allocations hold there."""
        is_slurm = self._snapshot.cluster.policy.slurm is not None
        if not self._adopts_plans:
            keep_plans(state)
        for run in self.started:
            job = self.jobs[run.job.number]
            state.add_plan(job, run.request, run.allocation, state.now, run.end)
            state.charge(state.group(job.shapes, job.owner), run.end)
            state.scheduler.limits.charge_nodes(state.group(job.shapes, job.owner), run.allocation, 1)
        for plan in self.plans:
            job, end = self.jobs[plan.job.number], plan.request.end(plan.start)
            state.add_plan(job, plan.held(), plan.allocation, max(plan.start, state.now), end)
            if not is_slurm:  # which charges a job only when it starts
                state.charge(state.group(job.shapes, job.owner), end)
        if is_slurm and self.plans:
            state.margin += 1  # a job that ends in the very second of a plan is in its way
        if self._depth <= len(self.plans) and self._depth < self._snapshot.cluster.policy.reservation_depth:
            state.leave_out("too many plans", "", vec[i64](range(len(state.node_index.nodes))), state.now)
        blocker = self._engine.policy.blocker()
        state.blocker = "" if blocker is None else self.jobs[blocker.number].id
        state.uncertainties.extend(self._uncertainties())

    def _load(self) -> None:
        engine, state = self._engine, self._state
        for run in state.runs:
            engine.policy.adopt(run)
        if not self._adopts_plans:
            keep_plans(state)
        planned: list[tuple[WaitingJob, Job]] = []
        for job in in_order(self._snapshot):
            is_eligible = job.earliest_start <= self._time and (job.state == "idle" or job.earliest_start > 0)
            group = (
                self._group_of(job) if is_eligible and (self._adopts_plans or not job.planned_holds) else None
            )
            if group is None or not group.requests or not job.tasks:
                continue
            rank = 0 if self._snapshot.cluster.policy.slurm is None else 1 - int(job.priority)
            in_engine = Job(len(self.jobs), group, rank, job.tasks, max(job.submit, job.earliest_start))
            self.jobs.append(job)
            if job.planned_holds:
                planned.append((job, in_engine))
            else:
                engine.policy.add(in_engine)
        for job, in_engine in planned:
            engine.policy.adopt_plan(state.as_reservation(job, in_engine))

    def _group_of(self, job: WaitingJob) -> JobGroup:
        group = self._state.group(job.shapes, job.owner)
        if group.requests and group not in self._registered:
            self._registered.add(group)
            self._engine.policy.register(group)
        return group

    def _uncertainties(self) -> list[Uncertainty]:
        """Other sources say for themselves what they hide."""
        snapshot, policy = self._snapshot, self._snapshot.cluster.policy
        found: list[Uncertainty] = []
        if not snapshot.traits.runs_slotwise:
            return found
        if self._engine.policy.may_not_reach_new_job():
            found.append("depth")
        still_wait = sum([job.tasks for job in self.jobs]) > len(self.started)
        may_start_otherwise = bool(self.started) and (policy.slurm is not None or policy.has_express_lane())
        may_preempt = policy.slurm is not None and policy.slurm.preempts() and bool(snapshot.running)
        if (still_wait and (may_start_otherwise or may_preempt)) or (self._has_ends and self.jobs):
            found.append("changing")
        if len(self.jobs) > 1 and (snapshot.priorities_until or FOREVER) <= self._time:
            found.append("priorities")
        return found
