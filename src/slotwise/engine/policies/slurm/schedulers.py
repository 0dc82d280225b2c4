"""Slurm's two schedulers.

In the main scheduler, jobs start in order, and the first that does not fit closes its partition. In backfill,
each job in order starts or is planned, and a plan closes whole nodes. Plans last for one pass.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import BackfillReservation, Job
from slotwise.engine.nodes import BITS
from slotwise.engine.policies.slurm.launcher import Launcher
from slotwise.engine.policies.slurm.queue import PartitionState, PendingGroup, PendingQueue, Turns
from slotwise.engine.policies.slurm.reservations import BackfillPlanner, on_whole_nodes
from slotwise.engine.policies.slurm.reserved_nodes import ReservedNodes
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import Passes

ARRAY_PLANS: Final = 20
"""The default of bf_max_job_array_resv."""


class ReserveThreshold:
    """Which jobs may hold others back: bf_min_age_reserve and bf_min_prio_reserve."""

    def __init__(self, passes: Passes, queue: PendingQueue) -> None:
        self._age: Final[i64] = passes.bf_min_age_reserve
        self._priority: Final[i64] = passes.bf_min_prio_reserve
        self._queue: Final = queue

    def is_met_by(self, pending: PendingGroup, job: Job, now: i64) -> bool:
        if self._priority and self._queue.priority(pending, job) < self._priority:
            return False
        return not self._age or now - job.eligible >= self._age


class MainScheduler:
    """Slurm's main scheduler, which starts jobs in the order of their priority."""

    def __init__(
        self, passes: Passes, queue: PendingQueue, launcher: Launcher, partitions: list[PartitionState]
    ) -> None:
        self.is_cut_short = False
        """Whether a deeper pass than the last might have started more."""
        self._queue: Final = queue
        self._launcher: Final = launcher
        self._partitions: Final = partitions
        self._threshold: Final = ReserveThreshold(passes, queue)
        self._per_partition: Final[i64] = passes.partition_job_depth or FOREVER
        self._closed: Final = ReservedNodes(BITS * len(partitions[0].nodes.words))
        self._open_partitions: i64 = 0

    def run(self, now: i64, depth: i64) -> None:
        """Look at so many jobs."""
        self._begin(now)
        queue, counts = self._queue, depth < FOREVER
        while self._open_partitions and depth and (pending := queue.step()) is not None:
            partition = pending.partition
            partition.tried += 1
            if partition.tried > self._per_partition:
                self._skip(partition)
                continue
            depth -= 1
            may_try = not partition.is_skipped and pending.place == pending.head
            has_started = may_try and self._try_start(pending, now)
            if has_started:
                queue.again(pending)
            elif counts:
                queue.go_on(pending, 1)
        queue.end_walk()
        self.is_cut_short = not depth

    def claims(self) -> list[BackfillReservation]:
        """The nodes that the last pass closed, each for the job that did."""
        return [
            on_whole_nodes(each.blocker, each.nodes.nodes, FOREVER, FOREVER)
            for each in self._partitions
            if each.blocker is not None
        ]

    def may_skip(self) -> bool:
        """Whether the jobs of the last pass leave no turn for one more."""
        return self.is_cut_short or any(each.tried >= self._per_partition for each in self._partitions)

    def _begin(self, now: i64) -> None:
        self._queue.begin_walk(now)
        self._open_partitions = 0
        for partition in self._partitions:
            partition.is_skipped, partition.blocker, partition.tried = False, None, 0
            self._open_partitions += 1 if partition.groups else 0
        self._closed.wipe()

    def _try_start(self, pending: PendingGroup, now: i64) -> bool:
        if pending.has_too_many_jobs():
            return False
        is_held = not pending.is_within_limits()
        request, allocation = self._launcher.find(pending, self._closed, any_will_do=is_held)
        if len(allocation):
            if is_held:
                return False
            allocation = self._launcher.clear(pending, self._closed, request, allocation)
        if len(allocation):
            self._launcher.start(pending, self._queue.take(pending), request, allocation, backfilled=False)
            return True
        may_block = pending.may_block and self._threshold.is_met_by(pending, pending.first(), now)
        if may_block and self._launcher.could_start_alone(pending):
            self._skip(pending.partition)
            pending.partition.blocker = pending.first()
            self._closed.close_for_good(pending.partition.nodes.words)
        return False

    def _skip(self, partition: PartitionState) -> None:
        self._open_partitions -= 0 if partition.is_skipped else 1
        partition.is_skipped = True


class BackfillScheduler:
    """sched/backfill, which starts a later job if that delays no plan."""

    def __init__(
        self,
        passes: Passes,
        queue: PendingQueue,
        launcher: Launcher,
        planner: BackfillPlanner,
        partitions: list[PartitionState],
        out_of_service: vec[i64],
    ) -> None:
        self._out_of_service: Final = out_of_service
        self.is_cut_short = False
        """After `plan_all`: whether one more job might not have had a turn."""
        self._queue: Final = queue
        self._launcher: Final = launcher
        self._planner: Final = planner
        self._partitions: Final = partitions
        self._threshold: Final = ReserveThreshold(passes, queue)
        self._depth: Final[i64] = passes.bf_max_job_test
        self._per_user: Final[i64] = passes.bf_max_job_user
        self._per_partition: Final[i64] = passes.bf_max_job_part or FOREVER
        self._most_starts: Final[i64] = passes.bf_max_job_start or FOREVER
        self._users: Final[list[Turns]] = []
        self._listed: Final[list[PendingGroup]] = []
        self._jobs: Final[list[Job]] = []

    def run(self, now: i64) -> None:
        """Plans matter only to later jobs that have room now, so it ends when none of those is left."""
        self._serve(now, None)

    def plan_all(self, now: i64) -> list[BackfillReservation]:
        plans: list[BackfillReservation] = []
        starts_left = self._serve(now, plans)
        self.is_cut_short = (
            not starts_left
            or len(self._listed) >= self._depth
            or any(each.tried >= self._per_partition for each in self._partitions)
            or any(each.jobs >= self._per_user for each in self._users)
        )
        return plans

    def _serve(self, now: i64, plans: list[BackfillReservation] | None) -> i64:
        """Given a list, it goes on to the last job and adds each plan. Returns the starts that are left."""
        self._list(now)
        self._planner.reserved.close_for_good(self._out_of_service)
        listed, starts, has_waiter = self._listed, self._most_starts, False
        place: i64 = 0
        last: i64 = len(listed) - 1
        while starts:
            while plans is None and last >= place and not self._may_start(listed[last]):
                last -= 1
            if last < place:
                break
            pending, job = listed[place], self._jobs[place]
            has_started = self._may_start(pending) and self._try_start(pending, has_waiter)
            if has_started:
                starts -= 1
                if job.waiting >= ARRAY_PLANS:  # its next task takes its place
                    continue
            elif pending.may_plan and self._threshold.is_met_by(pending, job, now):
                has_waiter = True
                if pending.is_within_limits():
                    self._planner.make(pending, job, plans)
            place += 1
        self._planner.reserved.wipe()
        self._queue.end_walk()
        return starts

    def _try_start(self, pending: PendingGroup, backfilled: bool) -> bool:
        """For one that may start. It still waits if the jobs in its way have a grace time."""
        request, allocation = self._launcher.find(pending, self._planner.reserved)
        allocation = self._launcher.clear(pending, self._planner.reserved, request, allocation)
        pending.may_start = len(allocation) > 0
        if pending.may_start:
            self._launcher.start(pending, self._queue.take(pending), request, allocation, backfilled)
        return pending.may_start

    def _list(self, now: i64) -> None:
        """The jobs that the pass may look at."""
        queue = self._queue
        self._listed.clear()
        self._jobs.clear()
        for user in self._users:
            user.jobs = 0
        self._users.clear()
        for partition in self._partitions:
            partition.tried = 0
        queue.begin_walk(now)
        while len(self._listed) < self._depth and (pending := queue.step()) is not None:
            if pending.has_too_many_jobs() or pending.partition.tried >= self._per_partition:
                continue
            if self._per_user:
                if not pending.user.jobs:
                    self._users.append(pending.user)
                pending.user.jobs += 1
                if pending.user.jobs > self._per_user:
                    continue
            pending.partition.tried += 1
            pending.may_start, pending.not_before, pending.room_version = True, now, -1
            self._listed.append(pending)
            self._jobs.append(pending.jobs[pending.place])
            queue.go_on(pending, ARRAY_PLANS)

    def _may_start(self, pending: PendingGroup) -> bool:
        """The answer is kept: once it may not, it may not for the rest of the pass."""
        if pending.may_start:
            reserved = self._planner.reserved
            pending.may_start = pending.is_within_limits() and self._launcher.has_room(pending, reserved)
        return pending.may_start
