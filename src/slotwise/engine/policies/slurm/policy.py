"""Slurm's policy: multifactor priority, and the main and backfill schedulers, each on its own timer."""

from dataclasses import replace
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import BackfillReservation, Job, JobGroup, Run
from slotwise.engine.placement.request import Request
from slotwise.engine.policies.slurm.launcher import Launcher
from slotwise.engine.policies.slurm.preemption import PreemptRules
from slotwise.engine.policies.slurm.priority import DecayPeriods, FairShareTree, PriorityFactors
from slotwise.engine.policies.slurm.queue import PartitionState, PendingGroup, PendingQueue, Turns
from slotwise.engine.policies.slurm.reservations import BackfillPlanner
from slotwise.engine.policies.slurm.schedulers import BackfillScheduler, MainScheduler
from slotwise.engine.policies.slurm.selection import ConsTresSelector, Topology
from slotwise.engine.policies.slurm.views import NodeView
from slotwise.engine.queue_limits import QueueLimit
from slotwise.engine.state import SchedulerState, SchedulingPolicy
from slotwise.model.resources import FOREVER, round_up
from slotwise.model.slurm import ACCRUING, Association, Multifactor, PartitionPolicy, Passes, Qos, SlurmPolicy

LULL: Final = 86_400
"""After so long without a job arriving or ending, priorities are reviewed ever more rarely."""


class SlurmScheduler(SchedulingPolicy):
    """The scheduling policy that acts as slurmctld does. It decides which scheduler runs when."""

    def __init__(self, state: SchedulerState, rules: SlurmPolicy, in_given_order: bool) -> None:
        passes, now = rules.passes, state.timeline.now
        weights = Multifactor() if in_given_order else rules.priority
        state.limits.counts_distinct_nodes = True
        self._state: Final = state
        self._rules: Final = rules
        self._partitions: Final = _partitions(state, rules)
        self.tree: Final = FairShareTree(rules)
        self.factors: Final = PriorityFactors(rules, weights, state.node_index, state.measures)
        self._periods: Final = DecayPeriods(weights, self.tree, state.clock, now)
        counts_accruing = ACCRUING in state.limits.stated and not in_given_order
        self._queue: Final = PendingQueue(
            weights, self._periods, QueueLimit(ACCRUING) if counts_accruing else None
        )
        self._queue.advance(now)
        self._arrived: Final[list[Job]] = []
        self._users: Final[dict[str, Turns]] = {}
        self._preempt_rules: Final[dict[tuple[str, str], PreemptRules]] = {}

        index, partitions = state.node_index, [*self._partitions.values()]
        topology = Topology(rules.switches, index) if rules.switches else None
        selector = ConsTresSelector(
            state.search, vec[i64]([2 * node.weight for node in index.nodes]), topology
        )
        self._view: Final = NodeView(state.search, selector, state.clock.epoch, frozenset())
        # A snapshot does not tell enough of its running jobs to preempt them.
        preempts = rules.preempts() and not in_given_order
        self._launcher: Final = Launcher(state, rules, self._view, self._periods, preempts)
        self._pending: Final = self._launcher.pending
        planner = BackfillPlanner(passes, state.timeline, state.clock.epoch)
        self._main: Final = MainScheduler(passes, self._queue, self._launcher, partitions)
        self._backfill: Final = BackfillScheduler(
            passes, self._queue, self._launcher, planner, partitions, state.calendar.outages.out_of_service
        )
        self._timers: Final = Timers(passes, now)
        self._depth: Final[i64] = passes.default_queue_depth or FOREVER
        self._last_pass = now

    # Events

    def register(self, group: JobGroup) -> None:
        measures, request, partition = self._state.measures, group.requests[0], group.partition()
        measures.measure_once(group)
        shape, assoc = group.shapes[request.shape], self.tree.of(group.owner, partition)
        qos = self._rules.qos_named(self.tree.accounts.qos_of(group.owner, partition))
        view, preemptees, rules = self._view, self._launcher.preemptees, None
        if preemptees is not None:
            rules = self._preempt_rules_of(partition, qos)
            view = preemptees.view_for(rules.preempts) if rules.preempts else view
        pending = self._pending[group] = PendingGroup(group, self._partitions[partition], assoc, view, rules)
        pending.points = sum(self.factors.points(group, assoc, qos).values(), 0.0)
        pending.cost = measures.billed(measures.billable(group), partition) * qos.usage_factor
        pending.user = self._users.setdefault(group.owner.user, pending.user)
        pending.may_plan = not qos.no_reserve
        pending.may_block = not shape.scope.reservation and not shape.groups[0].nodes.hosts

    def _preempt_rules_of(self, partition: str, qos: Qos) -> PreemptRules:
        if (partition, qos.name) not in self._preempt_rules:
            tiers = {name: int(each.tier) for name, each in self._partitions.items() if name}
            self._preempt_rules[partition, qos.name] = PreemptRules(self._rules, tiers, partition, qos)
        return self._preempt_rules[partition, qos.name]

    def add(self, job: Job) -> None:
        self._arrived.append(job)

    def set_waiting(self, job: Job, tasks: i64) -> None:
        before, job.waiting = job.waiting, tasks
        if tasks and not before:
            self._arrived.append(job)
        elif before and not tasks and job in self._arrived:
            self._arrived.remove(job)
        elif before and not tasks:
            self._queue.withdraw(self._pending[job.group], job)
            self._timers.note_job(self._state.timeline.now)

    def add_tasks(self, job: Job, tasks: i64) -> None:
        job.waiting += tasks
        if job.waiting == tasks:
            self._arrived.append(job)
        elif job not in self._arrived:
            self._queue.note_more_tasks(job, tasks)
            self._timers.note_job(self._state.timeline.now + 1)

    def adopt(self, run: Run) -> None:
        self._launcher.adopt(run)

    def finish(self, run: Run) -> None:
        self._launcher.note_end(run)
        self._timers.note_job(self._state.timeline.now)

    def stop_on_failed_node(self, run: Run) -> None:
        self._launcher.stop(run, run.job.number + run.task not in self._state.never_requeued)

    def note_refund(self, group: JobGroup) -> None:
        if len(group.charges):
            self._timers.note_change(self._state.timeline.now)

    def advance(self, now: i64) -> None:
        self._queue.advance(now)
        self._launcher.advance(now)

    def catch_up(self, holds_changed: bool) -> None:
        now = self._state.timeline.now
        if holds_changed:
            self._launcher.note_changed_ends()
        if self._queue.in_order:
            self._timers.catch_up(self._last_pass, now)
            if self._queue.drifts and self._periods.next_after(self._last_pass) < now:
                self._timers.note_change(now)
        self._last_pass = now

    def wake_time(self) -> i64:
        now, time = self._state.timeline.now, self._launcher.next_time()
        if not self._queue.in_order:
            return time
        time = min(time, self._state.calendar.next_change(), self._timers.next_time(now))
        if self._queue.drifts and self._view.running.runs:
            time = min(time, self._periods.next_after(self._timers.next_review(now)))
        return time

    # The passes

    def run_pass(self) -> None:
        """A pass has mostly been made by the time that a job arrives in its second, so those come last."""
        now = self._state.timeline.now
        if self._state.has_calendar:
            self._heed_reservations(now)
        if self._launcher.next_time() <= now:
            self._heed_preemption(now)
        self._note_stopped_jobs(now)
        if self._queue.in_order:
            self._run_schedulers(now)
            self._note_stopped_jobs(now + 1)
        if self._arrived:
            self._let_in(now)

    def find(self, group: JobGroup) -> tuple[Request, vec[i64]]:
        state = self._state
        for request in group.requests:
            allocation = state.search.selector.find(request, state.timeline.now, None, vec[i64]())
            if len(allocation):
                return request, allocation
        return group.requests[0], vec[i64]()

    def _heed_preemption(self, now: i64) -> None:
        self._launcher.end_exemptions_and_graces()
        self._timers.note_change(now)
        requeued = self._launcher.requeued
        while requeued.key() <= now:
            run = requeued.top()
            requeued.pop()
            run.job.repeat(run.task)
            if not run.job.waiting:
                run.job.eligible = now
            self.add_tasks(run.job, 1)

    def _note_stopped_jobs(self, time: i64) -> None:
        if self._launcher.has_stopped_jobs:
            self._launcher.has_stopped_jobs = False
            self._launcher.resume_jobs()
            self._timers.note_job(time)

    def _heed_reservations(self, now: i64) -> None:
        """Refuse the jobs to which they leave no gap."""
        state = self._state
        if state.calendar_changed:
            state.calendar_changed = False
            self._timers.note_change(now)
        for pending in self._queue.in_order if state.calendar.may_leave_no_gap or state.is_bookable else []:
            while not pending.is_empty() and not state.builder.is_possible(pending.group):
                state.refused.append(self._queue.remove_first(pending))
                self._timers.note_job(now)
        self._queue.end_walk()

    def _run_schedulers(self, now: i64) -> None:
        timers = self._timers
        if self._queue.drifts and self._periods.next_after(now - 1) == now:
            timers.note_change(now)
        is_full, is_short, is_backfill = (
            timers.full.take(now),
            timers.short.take(now),
            timers.backfill.take(now),
        )
        if is_full or is_short:
            self._main.run(now, i64(FOREVER) if is_full else self._depth)
            if self._main.is_cut_short:
                timers.full.ask_in_step(now + 1)
        if is_backfill:
            self._state.cover_calendar()
            self._backfill.run(now)
        if len(self._state.started):
            timers.note_change(now + 1)

    def _let_in(self, now: i64) -> None:
        for job in self._arrived:
            self._queue.add(self._pending[job.group], job)
        self._arrived.clear()
        self._timers.note_job(now + 1)

    # For snapshots and advice

    def prioritize(self, jobs: list[Job]) -> list[tuple[Job, float]]:
        queue = self._queue
        queue.begin_walk(self._state.timeline.now)
        ranks = {job: (queue.rank(self._pending[job.group], job), job.number) for job in jobs}
        ranked = sorted(jobs, key=ranks.__getitem__)
        return [(job, float(queue.priority(self._pending[job.group], job))) for job in ranked]

    def associations(self) -> tuple[Association, ...]:
        if not self._rules.priority.fair_share:
            return ()
        self._queue.begin_walk(self._state.timeline.now)
        return tuple([replace(each.given, usage=max(each.used, 0.0)) for each in self.tree.everyone])

    def is_first_come(self) -> bool:
        return self._rules.priority.is_by_age_alone()

    def plan_all(self) -> list[BackfillReservation]:
        """Without backfill, a job that blocks a partition has a claim on all its nodes."""
        now = self._state.timeline.now
        self._let_in(now)
        self._heed_reservations(now)
        if self._timers.has_main:
            self._main.run(now, self._depth)
        if not self._rules.passes.backfill:
            return self._main.claims()
        self._state.cover_calendar()
        return self._backfill.plan_all(now)

    def may_not_reach_new_job(self) -> bool:
        return self._backfill.is_cut_short if self._rules.passes.backfill else self._main.may_skip()

    def start_delay(self, now: i64) -> i64:
        """The main scheduler starts a job that has none to pass."""
        timers, is_alone = self._timers, not (self._queue.in_order or self._arrived)
        time = timers.short.time_if_asked(now + 1) if timers.has_main else i64(0)
        if self._rules.passes.backfill and not (is_alone and timers.has_main):
            time = max(time, timers.backfill.time_if_asked(now + 1))
        return time - now

    def priorities_until(self) -> i64:
        return self._periods.next_after(self._state.timeline.now) if self._queue.drifts else i64(FOREVER)


class Timer:
    """When one scheduler runs next. It waits for news, and for its interval to have passed."""

    def __init__(self, interval: i64, now: i64) -> None:
        self.due: i64 = FOREVER
        self._last = now
        self._interval: Final = interval

    def ask(self, now: i64) -> None:
        if self._interval < FOREVER:
            self._last, self.due = self._last_before(now), self.time_if_asked(now)

    def time_if_asked(self, now: i64) -> i64:
        soonest = max(now, self._last_before(now) + self._interval)
        return soonest if self.due < now else min(self.due, soonest)

    def ask_in_step(self, now: i64) -> None:
        """For a pass that Slurm makes whether or not there is news."""
        if self._interval < FOREVER:
            due = self._last + round_up(max(1, now - self._last), self._interval)
            self.due = due if self.due < now else min(self.due, due)

    def due_after(self, now: i64) -> i64:
        return self.due if self.due > now else i64(FOREVER)

    def take(self, now: i64) -> bool:
        """Count a pass as made if one is due, and say whether it was."""
        if self.due != now:
            return False
        self._last, self.due = now, FOREVER
        return True

    def _last_before(self, now: i64) -> i64:
        """No pass is made while no job waits, so one that was due is taken as made."""
        return self.due if self.due < now else self._last


class Timers:
    """When Slurm's two schedulers run."""

    def __init__(self, passes: Passes, now: i64) -> None:
        self.has_main: Final = passes.sched_interval > 0 or not passes.backfill
        delay = passes.batch_sched_delay
        self.short: Final = Timer(delay if self.has_main else FOREVER, now - delay)
        """The main scheduler, as deep as default_queue_depth."""
        self.full: Final = Timer(max(1, passes.sched_interval) if self.has_main else FOREVER, now)
        self.backfill: Final = Timer(passes.bf_interval if passes.backfill else FOREVER, now)
        self._last_job = now

    def next_review(self, now: i64) -> i64:
        """Of priorities. In a long lull they grow ever rarer, so that no run is too long to replay."""
        quiet = now - self._last_job
        return now + quiet if quiet > LULL else now

    def note_job(self, now: i64) -> None:
        """One has arrived or ended."""
        self._last_job = now
        self.short.ask(now)
        self.backfill.ask(now)

    def note_change(self, now: i64) -> None:
        """Of priorities or reservations."""
        self.full.ask_in_step(now)
        self.backfill.ask(now)

    def catch_up(self, since: i64, now: i64) -> None:
        """The passes that a real clock has jumped over are due now."""
        for timer in (self.short, self.full, self.backfill):
            if since < timer.due < now:
                timer.due = now

    def next_time(self, now: i64) -> i64:
        return min(self.short.due_after(now), self.full.due_after(now), self.backfill.due_after(now))


def _partitions(state: SchedulerState, rules: SlurmPolicy) -> dict[str, PartitionState]:
    """A cluster without partitions has one with no name."""
    index, found = state.node_index, {}
    for name, partition in index.partitions.items():
        least_loaded = rules.least_loaded or rules.partitions.get(name, PartitionPolicy()).least_loaded
        found[name] = PartitionState(
            index.node_set(index.in_partition(partition)), partition.tier, least_loaded
        )
    found.setdefault("", PartitionState(index.node_set(index.everywhere), 0, rules.least_loaded))
    return found
