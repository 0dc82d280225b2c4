"""The waiting jobs in Slurm's order: by partition tier, then priority, then number.

The oldest job of a group has its highest priority, so only groups are kept sorted. A walk merges in
the jobs behind the first as it comes to them.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.heap import Heap, less
from slotwise.engine.jobs import Job, JobGroup
from slotwise.engine.nodes import NodeSet
from slotwise.engine.placement.request import Request
from slotwise.engine.policies.slurm.node_order import EarliestFreeIndex, FirstEnds
from slotwise.engine.policies.slurm.preemption import PreemptRules
from slotwise.engine.policies.slurm.priority import AssociationUsage, DecayPeriods
from slotwise.engine.policies.slurm.views import NodeView
from slotwise.engine.queue_limits import QueueLimit
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import Multifactor

HIGHEST_PRIORITY: Final = (1 << 32) - 1
TIERS: Final = 1 << 16


class PartitionState:
    """A partition, with what the passes keep for it."""

    def __init__(self, nodes: NodeSet, tier: i64, least_loaded: bool) -> None:
        self.nodes: Final = nodes
        self.tier: Final = tier
        self.least_loaded: Final = least_loaded
        self.groups: i64 = 0
        self.is_skipped = False
        self.blocker: Job | None = None
        """The job that closed its nodes in the last main pass."""
        self.tried: i64 = 0


class Turns:
    """How many of one user's jobs a backfill pass has come to."""

    def __init__(self) -> None:
        self.jobs: i64 = 0


class PendingGroup:
    """A group, with what Slurm's rules make of it."""

    def __init__(
        self,
        group: JobGroup,
        partition: PartitionState,
        assoc: AssociationUsage,
        view: NodeView,
        preempt_rules: PreemptRules | None,
    ) -> None:
        self.view: Final = view
        self.preempt_rules: Final = preempt_rules
        above = i64(0) if preempt_rules is None else preempt_rules.preemptors_above
        self.tier: Final[i64] = partition.tier - above * TIERS
        self.group: Final = group
        self.planned: Final = _in_one_chunk(group.requests[0])
        self.partition: Final = partition
        usable = self.planned.chunks[0].usable
        self.nodes: Final = partition.nodes if usable.members & ~partition.nodes.members == 0 else usable
        """A set that many groups share, with all that it may use."""
        self.assoc: Final = assoc
        self.points = 0.0
        self.cost = 0.0
        """The usage of one job in each second."""
        self.may_plan = True
        self.may_block = True
        self.jobs: Final[list[Job]] = []
        self.head: i64 = 0
        """The jobs before this place have started."""
        self.rank: i64 = 0
        self.number: i64 = 0
        """Those of its first job."""

        # Kept by a walk
        self.place: i64 = 0
        self.task: i64 = 0
        self.is_moved = False

        # Kept by backfill
        self.user = Turns()
        self.may_start = False
        self.room = vec[i64]()
        """Nodes on which it has had room since the last start."""
        self.room_version: i64 = -1
        self.room_end: i64 = 0
        self.not_before: i64 = 0
        self.earliest_free: EarliestFreeIndex | None = None
        self.first_ends: FirstEnds | None = None

    def first(self) -> Job:
        return self.jobs[self.head]

    def is_empty(self) -> bool:
        return self.head == len(self.jobs)

    def has_too_many_jobs(self) -> bool:
        for charge in self.group.charges:  # noqa: SIM110 - a generator is slow when compiled
            if charge.counter.is_tested_early and charge.is_short():
                return True
        return False

    def is_short_of_nodes(self) -> bool:
        for charge in self.group.charges:
            if charge.counter.counts_distinct_nodes and charge.is_short():
                return True
        return False

    def is_counted(self, node: i64) -> bool:
        """Whether a node counts already against each limit on nodes that is short. It may then join it."""
        short = [
            each.counter
            for each in self.group.charges
            if each.counter.counts_distinct_nodes and each.is_short()
        ]
        return all(node in counter.jobs_on for counter in short)

    def is_within_limits(self) -> bool:
        """At a limit on nodes, a job may still join those that count already."""
        for charge in self.group.charges:
            if charge.is_short() and charge.amount > len(charge.counter.jobs_on):
                return False
        return True


class PendingQueue:
    """The pending jobs by priority, which both schedulers walk through."""

    def __init__(self, weights: Multifactor, periods: DecayPeriods, accruing: QueueLimit | None) -> None:
        self._accruing: Final = accruing
        self._now: i64 = 0
        self.drifts: Final = bool(weights.age or weights.fair_share)
        self.in_order: Final[list[PendingGroup]] = []
        self._periods: Final = periods
        self._max_age: Final[i64] = max(1, weights.max_age)
        self._age: Final = float(weights.age)
        self._fair_share: Final = float(weights.fair_share)
        self._next: i64 = 0
        self._behind: Final[Heap[PendingGroup]] = Heap()
        self._moved: Final[list[PendingGroup]] = []

    def priority(self, pending: PendingGroup, job: Job) -> i64:
        age = min(max(0, self._periods.began - job.eligible), self._max_age)
        points = pending.points + self._age * float(age) / float(self._max_age)
        points += self._fair_share * pending.assoc.factor
        return i64(min(max(points, 1.0), float(HIGHEST_PRIORITY))) - job.rank

    def rank(self, pending: PendingGroup, job: Job) -> i64:
        """The lowest goes first."""
        return -self.priority(pending, job) - pending.tier * (HIGHEST_PRIORITY + 1)

    def add(self, pending: PendingGroup, job: Job) -> None:
        jobs, place = pending.jobs, len(pending.jobs)
        self.note_more_tasks(job, job.waiting)
        keeps_place = job.has_repeats() and not self._age  # a requeued job begins to age anew
        while place > pending.head and (
            job.precedes(jobs[place - 1]) if keeps_place else job.rank < jobs[place - 1].rank
        ):
            place -= 1
        if pending.is_empty():
            pending.partition.groups += 1
        elif place == pending.head:
            self.in_order.pop(self._place_of(pending))
        jobs.insert(place, job)
        if place == pending.head:
            self._enter(pending)

    def note_more_tasks(self, job: Job, tasks: i64) -> None:
        """A job ages only once a limit on accruing jobs has let it in."""
        if self._accruing is not None and len(job.group.rules):
            entered = self._accruing.enter(job, tasks)
            if not entered and tasks == job.waiting:
                job.eligible = FOREVER

    def advance(self, now: i64) -> None:
        self._now = now

    def withdraw(self, pending: PendingGroup, job: Job) -> None:
        """Between walks."""
        if job is pending.first():
            self.remove_first(pending)
            self.end_walk()
        else:
            del pending.jobs[pending.jobs.index(job, pending.head)]
            self._stop_accruing(job, FOREVER)

    def begin_walk(self, now: i64) -> None:
        are_new = self._periods.catch_up(now)
        if are_new and self.drifts:
            self._rerank()
        self._next = self._behind.size = 0

    def step(self) -> PendingGroup | None:
        """The group of the next job, which is at its `place`. It comes up again only after `go_on`."""
        behind = self._behind
        if self._next < len(self.in_order):
            pending = self.in_order[self._next]
            if not behind.size or less(pending.rank, pending.number, behind.key(), behind.tie()):
                self._next += 1
                pending.place, pending.task = pending.head, 0
                return pending
        if not behind.size:
            return None
        pending = behind.top()
        behind.pop()
        return pending

    def go_on(self, pending: PendingGroup, most_tasks: i64) -> None:
        """To the job behind the one that came up. Of an array, only so many tasks come up."""
        pending.task += 1
        if pending.task >= min(most_tasks, pending.jobs[pending.place].waiting):
            pending.place, pending.task = pending.place + 1, 0
        self.again(pending)

    def again(self, pending: PendingGroup) -> None:
        pending.place = max(pending.place, pending.head)
        if pending.place < len(pending.jobs):
            job = pending.jobs[pending.place]
            self._behind.push(self.rank(pending, job), job.number, pending)

    def take(self, pending: PendingGroup) -> Job:
        """One task of the first job. Call `end_walk` before the next walk."""
        job = pending.first()
        job.waiting -= 1
        self._stop_accruing(job, 1)
        return job if job.waiting else self.remove_first(pending)

    def remove_first(self, pending: PendingGroup) -> Job:
        if not pending.is_moved:
            pending.is_moved = True
            self._moved.append(pending)
        self._stop_accruing(pending.first(), FOREVER)
        pending.head += 1
        return pending.jobs[pending.head - 1]

    def end_walk(self) -> None:
        for pending in self._moved:
            self.in_order.pop(self._place_of(pending))
            pending.is_moved = False
            if 2 * pending.head >= len(pending.jobs):
                del pending.jobs[: pending.head]
                pending.head = 0
            if pending.is_empty():
                pending.partition.groups -= 1
            else:
                self._enter(pending)
        self._moved.clear()

    def _stop_accruing(self, job: Job, tasks: i64) -> None:
        if self._accruing is not None:
            if tasks == FOREVER:
                self._accruing.give_up(job)
            for other, _ in self._accruing.leave(job, tasks):
                other.eligible = min(other.eligible, self._now)

    def _enter(self, pending: PendingGroup) -> None:
        pending.rank, pending.number = self.rank(pending, pending.first()), pending.first().number
        self.in_order.insert(self._place_of(pending), pending)

    def _place_of(self, pending: PendingGroup) -> i64:
        """`bisect` would call a key function through Python at each step."""
        low: i64 = 0
        high: i64 = len(self.in_order)
        while low < high:
            middle = (low + high) >> 1
            if _precedes(self.in_order[middle], pending):
                low = middle + 1
            else:
                high = middle
        return low

    def _rerank(self) -> None:
        """Through the heap, which no walk needs yet. `sort` would box each key."""
        in_order, heap = self.in_order, self._behind
        heap.size = 0
        for pending in in_order:
            pending.rank = self.rank(pending, pending.first())
            heap.push(pending.rank, pending.number, pending)
        for place in range(len(in_order)):
            in_order[place] = heap.top()
            heap.pop()


def _in_one_chunk(request: Request) -> Request:
    """Slurm spreads a job unevenly where that helps, so each node is planned for the smallest share."""
    if len(request.chunks) == 1:
        return request
    least = min(request.chunks, key=lambda chunk: chunk.need[0])
    units = sum([int(chunk.units) for chunk in request.chunks])
    return request.of([least.varied(units)])


def _precedes(pending: PendingGroup, other: PendingGroup) -> bool:
    return less(pending.rank, pending.number, other.rank, other.number)
