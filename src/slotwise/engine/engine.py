"""The engine: events go in, and starts and preemptions come out. It has no I/O, clock or randomness.

At each instant call `advance`, then `finish` for every run that ended and `submit` for every job that
arrived, then `schedule`. Come back by `wake_time` even if nothing happens. Under a policy with a cycle,
every instant is a multiple of it.

Real work differs from a replay in three ways, which `real_time` allows for: time may jump past `wake_time`,
a run may outlast its limit, and the tasks that wait may change. Such a job is opened once, is told how many
of its tasks wait as often as that changes, and is closed when nothing of it waits or runs.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.jobs import Job, JobGroup, Run
from slotwise.engine.nodes import members
from slotwise.engine.placement.request import Request, nodes_in
from slotwise.engine.policies.backfill.policy import BackfillPolicy
from slotwise.engine.policies.backfill.shares import ShareUsage
from slotwise.engine.policies.backfill.usage import FairShareFactor
from slotwise.engine.queue_limits import QueueLimit
from slotwise.engine.state import SchedulerState, SchedulingPolicy
from slotwise.engine.timeline.calendar import Clock
from slotwise.model.cluster import Cluster, machine_of
from slotwise.model.job import Owner, Shape
from slotwise.model.priority import IDLE_JOBS, JOBS
from slotwise.model.refusal import Refusal
from slotwise.model.resources import FOREVER, round_up
from slotwise.model.slurm import SUBMITTED


class Engine:
    """Decides what runs where on one cluster, under the cluster's policy."""

    def __init__(
        self,
        cluster: Cluster,
        now: i64,
        *,
        epoch: int = 0,
        resources: list[str] | None = None,
        bookable: bool = False,
        real_time: bool = False,
        in_given_order: bool = False,
    ) -> None:
        """Times count from `epoch`. `resources` are those to schedule, if not all that nodes have.

        `bookable` says that jobs may name a reservation. With `in_given_order`, jobs come with the
        priorities that a snapshot gave them, and the policy works out none.
        """
        self.state: Final = SchedulerState(cluster, now, Clock(epoch, cluster.timezone), resources, bookable)
        self.policy: Final = _policy_for(self.state, in_given_order)
        self.refused: Final = self.state.refused
        """Jobs that can never run, for the caller to collect. Their `waiting` tasks are dropped."""
        self.preempted: Final = self.state.preempted
        """Runs for the caller to collect and stop. They are back in the queue, and need no `finish`."""
        self.cancelled: Final = self.state.cancelled
        """The same, but their tasks are over."""
        self.resumed: Final = self.state.resumed
        """Runs that were suspended and go on. One is suspended while its `suspended_at` is not FOREVER."""
        self.withdrawn: Final[list[tuple[int, int]]] = []
        """The number of each job whose `withdraw_at` has come, and its tasks that waited then."""
        self._timeline: Final = self.state.timeline
        self._submitted: Final = QueueLimit(SUBMITTED) if SUBMITTED in self.state.limits.stated else None
        self._idle: Final = QueueLimit(IDLE_JOBS) if self.state.limits.limits_idle_jobs else None
        self._closures: Final = self.state.closures
        self._deadlines: Final[dict[int, int]] = {}
        self._leaving: Final[Heap[Job]] = Heap()
        self._deferred_leaving: Final[set[Job]] = set()
        rules = cluster.policy.accounting()
        self._count_period: Final[i64] = round_up(
            rules.priority.calc_period if rules else 0, self.state.cycle
        )
        self._next_count: i64 = now + self._count_period if self.state.counts_time_left else FOREVER
        """When the time that jobs have run is next counted off their limits."""
        self._deferred: Final[Heap[Job]] = Heap()
        self._next_pass: i64 = FOREVER
        self._overruns: Final = Overruns(self.state) if real_time else None
        if real_time:
            self._advance(now)

    def group(self, shapes: list[Shape], owner: Owner) -> JobGroup:
        """For jobs that ask for one of these shapes. Reusing it for equal jobs saves time."""
        group = self.state.group(shapes, owner)
        if group.requests:
            self.policy.register(group)
        return group

    def refusal(self, group: JobGroup) -> Refusal:
        """Why a group's jobs are refused."""
        return self.state.refusal(group.shapes, group.owner)

    def can_run(self, group: JobGroup) -> bool:
        return len(group.requests) > 0 and self.state.builder.is_possible(group)

    def advance(self, now: i64) -> None:
        if self._overruns is None or now > self._timeline.now:
            self._advance(now)

    def submit(
        self, number: i64, group: JobGroup, rank: i64, tasks: i64, eligible: i64, max_running: i64 = 0
    ) -> None:
        """`number` is unique and rising. `eligible` is the submit time, or a later earliest start.

        At most `max_running` of the tasks run at a time, unless that is 0.
        """
        if self.state.has_calendar and group.has_alternatives():
            group = self.group(group.shapes, group.owner)  # it counts as the largest that can still run
        is_deferred = eligible > self._timeline.now
        if tasks > 1 or is_deferred:
            group = self._group_for(group, tasks, is_deferred, max_running)
        job = Job(number, group, rank, tasks, eligible)
        if not group.requests:
            self.refused.append(job)
            return
        if self._deadlines and number in self._deadlines:
            self._leaving.push(self._deadlines.pop(number), number, job)
            if is_deferred:
                self._deferred_leaving.add(job)
        if is_deferred:
            self._deferred.push(eligible, number, job)
        else:
            self._enqueue(job)

    def withdraw_at(self, number: i64, time: i64) -> None:
        """For a job that is yet to be submitted: its tasks that still wait then leave the queue."""
        self._deadlines[number] = time

    def schedule(self) -> vec[Run]:
        """Make the passes that are due, and return the runs to start."""
        self.state.started = vec[Run]()
        if self.state.has_calendar and self.state.calendar.outages.have_begun:
            self._heed_outages()
        if self._leaving.size:
            self._withdraw_due()
        if self._overruns is None:
            self.policy.run_pass()
        else:
            self._run_real_pass(self._overruns)
        if self._submitted is not None and (self.refused or self.cancelled):
            self._note_gone(self._submitted)
        if self._idle is not None:
            self._note_no_longer_idle(self._idle)
        return self.state.started

    def finish(self, run: Run) -> None:
        """Without `real_time`, no later than its limit."""
        self.state.stop(run)
        if self._overruns is not None:
            self._overruns.forget(run)
        if run.group.requests:
            self.policy.finish(run)
        if self._submitted is not None:
            self._let_in(self._submitted.leave(run.job, 1))

    def wake_time(self) -> i64:
        state, time = self.state, min(self.policy.wake_time(), self._deferred.key(), self._leaving.key())
        if state.runs:
            time = min(time, self._next_count, state.calendar.outages.next_change())
        return round_up(min(min(time, self._next_pass), self._closures.wake_time()), state.cycle)

    def start_at_once(self, number: i64, group: JobGroup) -> Run | None:
        """Start a job if there is room, whatever the queue and the limits say. It counts in both."""
        if not group.requests:
            return None
        now = self._timeline.now
        request, allocation = self.policy.find(group)
        return (
            self.adopt(Job(number, group, 0, 0, now), request, allocation, now) if len(allocation) else None
        )

    def adopt(self, job: Job, request: Request, allocation: vec[i64], start: i64) -> Run:
        """Take on a task that already runs, even if it does not fit.

        If its job could not start here, it holds its nodes and counts in no share or limit.
        """
        run = Run(job, request, allocation, min(start, self._timeline.now), False)
        self.state.occupy(run)
        if job.group.requests:
            self.policy.adopt(run)
        if self._submitted is not None:
            self._submitted.count(job, 1)
        if self._overruns is not None:
            self._overruns.watch(run)
            self.policy.catch_up(holds_changed=True)
        return run

    def open(self, number: i64, group: JobGroup, submit: i64, is_array: bool, max_running: i64) -> Job:
        """A job with no tasks waiting yet."""
        if is_array:
            group = self._group_for(group, FOREVER, False, max_running)
        return Job(number, group, 0, 0, submit)

    def open_late(self, number: i64, group: JobGroup) -> Job:
        """The same for a job that begins to age only now, which is later than its number says."""
        return Job(number, self._group_for(group, 1, True, 0), 0, 0, self._timeline.now)

    def set_waiting(self, job: Job, tasks: i64) -> None:
        """Planned tasks are among them. A job that can never run is left out."""
        if job.group.requests:
            self.policy.set_waiting(job, tasks)

    def close(self, job: Job) -> None:
        if job.group.requests:
            self.policy.close(job.group)

    def nodes_out_of_service(self) -> set[str]:
        nodes = self.state.node_index.nodes
        return {machine_of(nodes[node].name) for node in members(self.state.calendar.outages.out_of_service)}

    def shares(self) -> ShareUsage | None:
        """Who holds how much, where classes or users share the cluster."""
        return self.policy.shares if isinstance(self.policy, BackfillPolicy) else None

    def fair_share(self) -> FairShareFactor | None:
        """The past usage that a backfill policy's priority counts, if any."""
        return self.policy.fair_share() if isinstance(self.policy, BackfillPolicy) else None

    def _advance(self, now: i64) -> None:
        self.state.advance(now)
        self.policy.advance(now)
        self._next_pass = FOREVER
        if now < self._closures.wake_time() or len(self.state.started):
            self._closures.changes_in_vain = 0
        if now >= self._closures.next_change:
            self._heed_closed_hours(now)
        if now >= self._next_count:
            self._count_off(now)
        while self._deferred.key() <= now:
            job = self._deferred.top()
            self._deferred.pop()
            self._deferred_leaving.discard(job)
            if job.waiting:
                self._enqueue(job)

    def _enqueue(self, job: Job) -> None:
        """Tasks beyond a limit on submitted jobs come when there is room, as if their user tried again."""
        if self._submitted is not None and len(job.group.rules):
            job.waiting = self._submitted.enter(job, job.waiting)
        if self._idle is not None:
            job.waiting = self._idle.enter(job, job.waiting)
        if job.waiting:
            self.policy.add(job)
        else:
            job.eligible = FOREVER

    def _let_in(self, entered: list[tuple[Job, int]]) -> None:
        """Tasks that are now submitted."""
        idle = self._idle
        self._make_idle(entered if idle is None else [(job, idle.enter(job, n)) for job, n in entered])

    def _make_idle(self, entered: list[tuple[Job, int]]) -> None:
        for job, tasks in entered:
            if tasks:
                job.eligible = min(job.eligible, self._timeline.now)
                self.policy.add_tasks(job, tasks)

    def _note_no_longer_idle(self, idle: QueueLimit) -> None:
        """After a pass, so the jobs that take their places need another."""
        entered: list[tuple[Job, int]] = []
        for run in self.state.started:
            entered += idle.leave(run.job, 1)
        for job in self.refused:
            job.waiting += idle.give_up(job)
            entered += idle.leave(job, FOREVER)
        if entered:
            self._make_idle(entered)
            self._next_pass = self._timeline.now + 1

    def _heed_closed_hours(self, now: i64) -> None:
        for closure in self._closures.advance(now):
            if not closure.counter.left:
                self.policy.note_closed(closure.counter)
            elif closure.group is not None:
                self.policy.note_refund(closure.group)

    def _note_gone(self, submitted: QueueLimit) -> None:
        """After a pass, so the jobs that take their places need another."""
        for job in self.refused:
            job.waiting += submitted.give_up(job)
            self._let_in(submitted.leave(job, job.waiting))
        for run in self.cancelled:
            self._let_in(submitted.leave(run.job, 1))
        self._next_pass = self._timeline.now + 1

    def _withdraw_due(self) -> None:
        while self._leaving.key() <= self._timeline.now:
            job = self._leaving.top()
            self._leaving.pop()
            tasks = job.waiting
            if job in self._deferred_leaving:
                self._deferred_leaving.remove(job)
                job.waiting = 0
            else:
                self.policy.set_waiting(job, 0)
            if self._idle is not None:
                tasks += self._idle.give_up(job)
                self._make_idle(self._idle.leave(job, FOREVER))
            if self._submitted is not None:
                self._submitted.give_up(job)
                self._let_in(self._submitted.leave(job, FOREVER))
            self.withdrawn.append((job.number, tasks))

    def _count_off(self, now: i64) -> None:
        last = now - (now - self._next_count) % self._count_period
        self._next_count = last + self._count_period
        for run in self.state.runs:
            self.state.limits.count_off(run, max(0, last - run.start - run.suspended - run.counted_off))
            self.policy.note_refund(run.group)

    def _heed_outages(self) -> None:
        outages = self.state.calendar.outages
        failed = set(outages.failed)
        outages.have_begun, outages.failed = False, vec[i64]()
        for run in list(self.state.runs) if failed else []:
            if not (run.over or failed.isdisjoint(nodes_in(run.allocation))):
                self.policy.stop_on_failed_node(run)
        self.policy.catch_up(holds_changed=True)

    def _run_real_pass(self, overruns: "Overruns") -> None:
        prolonged = overruns.prolong()
        self.policy.catch_up(holds_changed=prolonged > 0)
        self.policy.run_pass()
        for run in self.state.started:
            overruns.watch(run)
        for run in self.preempted:
            overruns.forget(run)
        while self.refused:
            self.refused.pop().waiting = 0

    def _group_for(self, common: JobGroup, tasks: i64, is_deferred: bool, max_running: i64) -> JobGroup:
        """The common group, or one of its own for an array with a cap, or where the policy needs that."""
        is_capped = 0 < max_running < tasks
        if not common.requests or not (is_capped or self.policy.needs_own_group(tasks > 1, is_deferred)):
            return common
        group = JobGroup(common.shapes, common.owner, common.requests)
        group.totals, group.share, group.charges = common.totals, common.share, common.charges[:]
        group.rules = common.rules
        self.policy.register(group)
        if tasks > 1:
            self.policy.set_apart(group, tasks)
        if is_capped:
            self.state.limits.cap_array(group, JOBS, max_running)
        return group


class Overruns:
    """Watches for runs that outlast their limits."""

    def __init__(self, state: SchedulerState) -> None:
        self._state: Final = state
        self._limited: Final[set[Run]] = set()
        self._first_end: i64 = FOREVER
        """None of those ends sooner."""

    def watch(self, run: Run) -> None:
        if run.end < FOREVER:
            self._limited.add(run)
            self._first_end = min(self._first_end, run.end)

    def forget(self, run: Run) -> None:
        self._limited.discard(run)

    def prolong(self) -> i64:
        """Nobody knows when a run past its limit will end, so it loses its limit. Says how many did."""
        now = self._state.timeline.now
        if now < self._first_end:
            return 0
        overdue = [run for run in self._limited if run.end <= now]
        for run in overdue:
            self._limited.remove(run)
            run.end = FOREVER
            self._state.fit.add(run.request, run.allocation, -1, now, FOREVER)
        self._first_end = min([run.end for run in self._limited], default=FOREVER)
        return len(overdue)


def _policy_for(state: SchedulerState, in_given_order: bool) -> SchedulingPolicy:
    rules = state.cluster.policy.slurm
    if rules is None:
        return BackfillPolicy(state, in_given_order)
    from slotwise.engine.policies.slurm.policy import SlurmScheduler  # most runs do not need to load it

    return SlurmScheduler(state, rules, in_given_order)
