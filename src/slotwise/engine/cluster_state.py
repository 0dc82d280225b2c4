"""A snapshot on the engine's timeline: running jobs, unexplained use, reservations and plans.

Advice reads windows and starts from it, by the same admission, limits and fit test that schedule jobs.
"""

from typing import Final, Literal

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.jobs import BackfillReservation, Job, JobGroup, LimitCounter, Run
from slotwise.engine.placement.request import Chunk, Request, nodes_in
from slotwise.engine.state import Holds, SchedulerState
from slotwise.engine.timeline.calendar import LOOKAHEAD, AdvanceReservation, Clock
from slotwise.model.classes import ANYONE
from slotwise.model.job import Owner, Scope, Shape, TaskGroup
from slotwise.model.priority import NODES
from slotwise.model.refusal import Refusal
from slotwise.model.resources import (
    CLASS_SLOTS,
    CPUS,
    FOREVER,
    GPU_PARTS,
    GPUS,
    LICENSE,
    PARTITION_CPUS,
    SHARDS,
    round_up,
)
from slotwise.model.slurm import SUBMITTED
from slotwise.model.snapshot import RunningJob, Snapshot, WaitingJob

HoldKind = Literal["plan", "reservation", "hidden", "too many plans"]
Uncertainty = Literal["depth", "changing", "priorities"]
"""Why the policy's next pass may not be as foreseen: it may stop before a new job, jobs will start or end
before it, or priorities will be worked out anew."""

_NOBODY: Final = Owner()


class NodeHold:
    """Something other than a running job that keeps nodes for a time. `hidden` is for those likely taken."""

    def __init__(self, kind: HoldKind, name: str, start: i64, end: i64, nodes: vec[i64]) -> None:
        self.kind: Final[HoldKind] = kind
        self.name: Final = name
        self.start: Final = start
        self.end: Final = end
        self.nodes: Final = nodes


class ClusterState:
    """A snapshot's running jobs on a timeline. `next_pass.promised` or a forecast adds the plans."""

    def __init__(self, snapshot: Snapshot, overdue_end: i64, scheduler: SchedulerState | None = None) -> None:
        """Jobs that are past their limit count as running until `overdue_end`.

        `scheduler` is that of an engine that is to make a pass, and is then told of the `runs`.
        """
        cluster = snapshot.cluster
        self.snapshot: Final = snapshot
        self.now: Final[i64] = snapshot.time
        self.scheduler: Final = scheduler or SchedulerState(
            cluster, self.now, Clock(0, cluster.timezone), None, bookable=True
        )
        self.resources: Final = self.scheduler.resources
        self.node_index: Final = self.scheduler.node_index
        self.fit: Final = self.scheduler.fit
        self.node_holds: Final[list[NodeHold]] = []
        self.runs: Final[list[Run]] = []
        self.charged: Final[list[tuple[int, JobGroup]]] = []
        """The jobs that count against limits, each with its end."""
        self.starts: Final[dict[str, int]] = {}
        """By id, the planned starts. FOREVER is a claim."""
        self.blocker = ""
        """Without backfill, the job that blocks the queue."""
        self.uncertainties: Final[list[Uncertainty]] = []
        self.margin: i64 = snapshot.start_delay + cluster.prolog_time + cluster.epilog_time
        """How many seconds a job must have to spare."""
        self._calendar: Final = self.scheduler.calendar
        self._numbers: Final = {node.name: number for number, node in enumerate(self.node_index.nodes)}
        self._need: Final = vec[i64]([0] * (len(self.resources) + self._calendar.resv_columns))
        self._caps: Final = {
            name.removeprefix(PARTITION_CPUS): column
            for column, name in enumerate(self.resources)
            if name.startswith(PARTITION_CPUS)
        }
        self._gpu_parts: Final = GPU_PARTS in self.resources
        self._has_class_slots: Final = any(name.startswith(CLASS_SLOTS) for name in self.resources)
        self._splits_nodes: Final = any(each.cpus is not None for each in cluster.reservations)
        self._groups: Final[dict[tuple[tuple[Shape, ...], Owner], JobGroup]] = {}
        self.scheduler.limits.knows_budgets = True
        if overdue_end == FOREVER and cluster.policy.slurm is not None:  # a forecast charges plans too
            self.scheduler.limits.counts_distinct_nodes = True
        self._has_counted_waiting = False
        keeps_runs = scheduler is not None and cluster.policy.slurm is not None
        for job in snapshot.running:
            self._add_running(job, overdue_end, keeps_runs)
        self._hold(snapshot.unexplained, _NOBODY, FOREVER, "", self.now, FOREVER)
        self.scheduler.cover_calendar()

    # Questions

    def group(self, shapes: list[Shape], owner: Owner) -> JobGroup:
        """One with no requests is refused."""
        key = (tuple(shapes), owner)
        group = self._groups.get(key)
        if group is None:
            asked, scheduler = self._in_class(shapes, owner), self.scheduler
            is_anyone = owner.user == ANYONE
            group = scheduler.unlimited_group(asked, owner) if is_anyone else scheduler.group(asked, owner)
            self._groups[key] = group
        return group

    def part_of_group(self, shapes: list[Shape], owner: Owner) -> JobGroup:
        """For a part of a job, which may be under a minimum that the whole job reaches."""
        group, scheduler = self.group(shapes, owner), self.scheduler
        if group.requests or not any(each.cause == "under a limit" for each in self.refusals(shapes, owner)):
            return group
        return scheduler.unlimited_group(self._in_class(shapes, owner), owner)

    def refusals(self, shapes: list[Shape], owner: Owner) -> list[Refusal]:
        """For each shape and partition of a refused job, why."""
        scheduler, found = self.scheduler, []
        for shape in self._in_class(shapes, owner):
            for each in scheduler.admission.admit(shape, owner):
                found.append(scheduler.refusal([each], owner) if isinstance(each, Shape) else each)
        return list(dict.fromkeys(found))

    def standing(self, group: JobGroup) -> list[tuple[LimitCounter, int]]:
        """Each limit on a new job of a group, with what the job takes of it."""
        limits, measures = self.scheduler.limits, self.scheduler.measures
        if not limits.has_any or group.owner.user == ANYONE:
            return []
        measures.measure_once(group)
        self._count_waiting()
        return [(counter, limits.asked(group, counter)) for counter in limits.binding(group)]

    def may_exceed_limit(self, group: JobGroup) -> bool:
        """Whether a job would be over one of Slurm's limits on the largest of its nodes or cores."""
        largest, limits = self.scheduler.measures.as_allocated(group, at_most=True), self.scheduler.limits
        return largest is not group and any(
            counter.holder.is_slurms() and limits.asked(largest, counter) > counter.left
            for counter, _ in self.standing(group)
        )

    def is_over_submit_limit(self, group: JobGroup) -> bool:
        """Whether Slurm would reject a new job of a group."""
        self._count_waiting()
        return any(
            rule.binds and rule.counter.measure == SUBMITTED and rule.counter.left < 1 for rule in group.rules
        )

    def _count_waiting(self) -> None:
        limits = self.scheduler.limits
        if SUBMITTED in limits.stated and not self._has_counted_waiting:
            self._has_counted_waiting = True
            for job in self.snapshot.waiting:
                partitions = (
                    self.node_index.partitions_for(job.shapes[0].scope.partition) if job.shapes else []
                )
                limits.count_submitted(job.owner, partitions[0].name if partitions else "", job.tasks)

    def is_near_limit(self, group: JobGroup) -> bool:
        """Whether the limits that a group is over may have room all the same.

        Slurm may have counted more time off them, and a job may join nodes that count already.
        """
        short = [charge for charge in group.charges if charge.is_short()]
        return bool(short) and all(
            each.needed <= each.counter.left + each.counter.slack + self._joinable(group, each.counter)
            for each in short
        )

    def _joinable(self, group: JobGroup, counter: LimitCounter) -> int:
        """How many of the nodes that count against a limit may have room for a part of a job."""
        now, chunks = self.now, [chunk for request in group.requests for chunk in request.chunks]
        return sum(
            any(
                chunk.usable.has(node)
                and (self.snapshot.preempts or self.fit.room(chunk, node, now, now + 1))
                for chunk in chunks
            )
            for node in counter.jobs_on
        )

    def nodes_now(self, group: JobGroup, spare: i64, avoided: set[int]) -> list[int]:
        """The nodes on which a job starts now, with seconds to spare and off some nodes. Empty if none."""
        if self.blocker or not group.is_within_limits() or self.is_over_submit_limit(group):
            return []
        for request in self.off_nodes(group, avoided).requests:
            longer = Request(request.chunks, request.time_limit, min(request.limit + spare, FOREVER))
            allocation = self.scheduler.search.selector.find(longer, self.now, None, vec[i64]())
            if len(allocation):
                return list(nodes_in(allocation))
        return []

    def earliest(self, group: JobGroup, after: i64) -> tuple[Request, i64]:
        """The first time from which a job has room, whatever its limits say. FOREVER if there is none."""
        best, start = group.requests[0], i64(FOREVER)
        if after < FOREVER:
            self._calendar.cover(max(after, self.fit.timeline.latest_end))
            for request in group.requests:
                time = self.scheduler.search.earliest_from(request, max(after, self.now), vec[i64](), False)
                if time < start:
                    best, start = request, time
        return best, start

    def off_nodes(self, group: JobGroup, nodes: set[int]) -> JobGroup:
        """The same jobs, if they may not use some nodes."""
        if not nodes:
            return group
        requests = [
            each.of([self._without(chunk, nodes) for chunk in each.chunks]) for each in group.requests
        ]
        return JobGroup(group.shapes, group.owner, requests)

    def slots_named(self, names: list[str]) -> vec[i64]:
        """A carved machine's name stands for all its slots."""
        nodes = vec[i64]()
        for name in names:
            first, count = self.node_index.span(name)
            for node in range(first, first + count):
                nodes = append(nodes, node)
        return nodes

    def names_for(self, group: JobGroup) -> set[str]:
        """Of the nodes or slots that a group's jobs may use."""
        sets = {chunk.usable for request in group.requests for chunk in request.chunks}
        return {self.node_index.nodes[node].name for each in sets for node in each.nodes}

    def node_holds_for(self, owner: Owner, limit: i64) -> list[NodeHold]:
        """With the next occurrence of each reservation that keeps out such a job. The soonest is first."""
        closed = [each for each in self._calendar.reservations if not each.given.access.admits(owner, limit)]
        found = [hold for each in closed for hold in self._next_occurrence(each)]
        return sorted(found + self.node_holds, key=lambda hold: hold.start)

    # Adding plans

    def keep_plan(self, job: WaitingJob) -> None:
        """Put the source's own plan for a job on the timeline. Holds without a start are a claim."""
        start, limit = self._planned_start(job), self._limit_of(job)
        end = min(start + round_up(limit, self.scheduler.cycle), FOREVER)
        self.note_start(job.id, start)
        if start == FOREVER:
            start = self.now
        elif self.snapshot.plan_resolution:
            start = max(self.now, start - start % self.snapshot.plan_resolution)
        self._hold(job.planned_holds, job.owner, limit, "", start, end)
        self.node_holds.append(
            NodeHold("plan", job.id, start, end, self.slots_named(list(job.planned_holds)))
        )
        if self.snapshot.traits.runs_slotwise and self.scheduler.limits.has_any:
            self.charge(self.group(job.shapes, job.owner), end)

    def as_reservation(self, job: WaitingJob, in_engine: Job) -> BackfillReservation:
        """The source's own plan for a job, for a policy to adopt."""
        plan = BackfillReservation(in_engine)
        plan.request, plan.allocation = self.as_allocation(
            job.planned_holds, job.owner, self._limit_of(job), ""
        )
        plan.start = self._planned_start(job)
        return plan

    def as_allocation(
        self, holds: Holds, owner: Owner, limit: i64, partition: str
    ) -> tuple[Request, vec[i64]]:
        """A request with a chunk for each node of some holds. It suits any engine of the same cluster."""
        nowhere, allocation = self.node_index.node_set(0), vec[i64]()
        chunks: list[Chunk] = []
        for name, held in holds.items():
            if name in self._numbers:
                need = self._need_of(held, self._columns_barred(owner, limit), self._caps.get(partition, 0))[
                    :
                ]
                allocation = append(append(append(allocation, self._numbers[name]), 1), len(chunks))
                chunks.append(Chunk(1, need, need, False, False, nowhere, vec[i64]()))
        return Request(chunks, limit, round_up(limit, self.scheduler.cycle), 0, partition), allocation

    def add_plan(self, job: WaitingJob, request: Request, allocation: vec[i64], start: i64, end: i64) -> None:
        """A start of FOREVER is a claim."""
        self.note_start(job.id, start)
        begins = start if start < FOREVER else self.now
        self.fit.add(request, allocation, -1, begins, end)
        self.node_holds.append(NodeHold("plan", job.id, begins, end, nodes_in(allocation)))

    def note_start(self, job: str, start: i64) -> None:
        self.starts[job] = min(start, self.starts.get(job, FOREVER))

    def leave_out(self, kind: HoldKind, name: str, nodes: vec[i64], after: i64) -> None:
        start = max(self.now, after)
        for node in nodes:
            self._hold_whole(node, start, FOREVER)
        self.node_holds.append(NodeHold(kind, name, start, FOREVER, nodes))

    def charge(self, group: JobGroup, end: i64) -> None:
        if len(group.charges):
            self.scheduler.limits.charge(group, 1)
            self.charged.append((end, group))

    def _in_class(self, shapes: list[Shape], owner: Owner) -> list[Shape]:
        """Where nodes cap each class's tasks, a task takes one of its class's places."""
        if not (self._has_class_slots and owner.job_class):
            return shapes
        place = {CLASS_SLOTS + owner.job_class: 1}
        return [
            Shape(
                [TaskGroup(g.tasks, place | g.per_task, g.tasks_per_node, g.nodes) for g in s.groups],
                s.limit,
                s.scope,
            )
            for s in shapes
        ]

    def _planned_start(self, job: WaitingJob) -> i64:
        return FOREVER if job.planned_start is None else max(job.planned_start, self.now)

    def _limit_of(self, job: WaitingJob) -> i64:
        """A job that states none has its partition's."""
        if not job.shapes:
            return FOREVER
        if job.shapes[0].limit < FOREVER:
            return job.shapes[0].limit
        partitions = self.node_index.partitions_for(job.shapes[0].scope.partition)
        if len(partitions) > 1:
            partitions = [
                each for each in partitions if each.nodes.issuperset(job.planned_holds)
            ] or partitions
        return max([each.max_time or FOREVER for each in partitions], default=FOREVER)

    def _next_occurrence(self, resv: AdvanceReservation) -> list[NodeHold]:
        start, weekly = max(resv.start, self.now), resv.given.weekly
        if start >= resv.end:
            return []
        spans = [(int(start), int(resv.end))]
        if weekly is not None:
            spans = self.scheduler.clock.windows(weekly, start, min(resv.end, start + LOOKAHEAD))
        return [NodeHold("reservation", resv.given.name, a, b, resv.nodes) for a, b in spans[:1]]

    def _without(self, chunk: Chunk, nodes: set[int]) -> Chunk:
        kept = sum([1 << int(node) for node in chunk.usable.nodes if node not in nodes])
        return chunk.varied(usable=self.node_index.node_set(kept))

    # Adding what runs

    def _add_running(self, job: RunningJob, overdue_end: i64, keeps_run: bool) -> None:
        limit: i64 = FOREVER if job.end is None else job.end - job.start
        end: i64 = (
            FOREVER
            if job.end is None
            else job.start + round_up(limit + self.snapshot.cluster.epilog_time, self.scheduler.cycle)
        )
        if end <= self.now:
            end = overdue_end
        self._hold(job.holds, job.owner, limit, job.partition, self.now, end)
        if not (keeps_run or self.scheduler.limits.has_any):
            return
        group = self._group_of_running(job, limit)
        self.charge(group, end)
        if len(group.rules):
            self.scheduler.limits.count_submitted(job.owner, job.partition, 1)
        allocation = vec[i64]([cell for node in self.slots_named(list(job.holds)) for cell in (node, 1, 0)])
        self.scheduler.limits.charge_nodes(group, allocation, 1)
        if keeps_run:
            run = Run(Job(0, group, 0, 0, job.submit), group.requests[0], allocation, job.start, False)
            run.end = end
            self.runs.append(run)

    def _group_of_running(self, job: RunningJob, limit: i64) -> JobGroup:
        """It only serves to measure the job: one node has all its resources, and the others none."""
        amounts = job.charged or totals_of(job.holds)
        all_of_it = vec[i64]([amounts.get(name, 0) for name in self.resources])
        nothing, nowhere, nodes = vec[i64]([0] * len(all_of_it)), self.node_index.node_set(0), amounts[NODES]
        chunks = [
            Chunk(units, need, need, False, False, nowhere, vec[i64]())
            for units, need in ((min(nodes, 1), all_of_it), (max(nodes - 1, 0), nothing))
        ]
        licenses = [
            (name.removeprefix(LICENSE), n) for name, n in amounts.items() if name.startswith(LICENSE)
        ]
        shapes = [Shape([], limit, Scope(licenses=tuple(licenses)))] if licenses else []
        # Slurm counts the time that a job has run off its limits only once in each period.
        rules = self.snapshot.cluster.policy.accounting()
        ran = max(0, self.now - job.start)
        uncounted = min(ran, rules.priority.calc_period if rules else 0)
        left = max(1, limit - ran + uncounted) if rules and limit < FOREVER else limit
        group = JobGroup(shapes, job.owner, [Request(chunks, left, limit, 0, job.partition)])
        self.scheduler.measures.measure(group)
        self.scheduler.limits.register(group)
        for charge in group.charges:
            charge.counter.slack += charge.each_second * uncounted
        return group

    def _hold(self, holds: Holds, owner: Owner, limit: i64, partition: str, start: i64, end: i64) -> None:
        timeline, barred = self.fit.timeline, self._columns_barred(owner, limit)
        cap: i64 = self._caps.get(partition, 0) if self._caps else 0
        if timeline.latest_end < end < FOREVER:
            timeline.latest_end = end
        for name, held in holds.items():
            node = self._numbers.get(name)
            if node is not None:
                timeline.add(node, self._need_of(held, barred, cap), -1, start, end)
            else:
                for slot in self.slots_named([name]):
                    self._hold_whole(slot, start, end)

    def _columns_barred(self, owner: Owner, limit: i64) -> vec[i64]:
        """Where reservations take whole nodes, their columns are either empty or looser than the cpus."""
        return self._calendar.barred(owner, limit) if self._splits_nodes else vec[i64]()

    def _need_of(self, held: dict[str, int], barred: vec[i64], cap: i64) -> vec[i64]:
        """It is overwritten by the next call. `cap` is the column of the partition's cap, or 0."""
        need, resources = self._need, self.resources
        for column in range(len(need)):
            need[column] = held.get(resources[column], 0) if column < len(resources) else 0
        for column in barred:
            need[column] = need[0]
        need[cap] = held.get(CPUS, 0)
        if self._gpu_parts and (GPUS in held or SHARDS in held):
            need[resources.index(GPU_PARTS)] = self.scheduler.admission.gpu_parts(held)
        return need

    def _hold_whole(self, node: i64, start: i64, end: i64) -> None:
        timeline = self.fit.timeline
        timeline.add(node, timeline.profiles[node].capacity[: timeline.resources], -1, start, end)


def totals_of(holds: Holds) -> dict[str, int]:
    """With the count of NODES."""
    totals = {NODES: len(holds)}
    for held in holds.values():
        for name, amount in held.items():
            totals[name] = totals.get(name, 0) + amount
    return totals
