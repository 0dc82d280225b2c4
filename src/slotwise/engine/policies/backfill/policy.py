"""The backfill policy: an ordering, a reservation depth, and whether reservations are kept between passes.

FCFS, EASY and conservative are settings of it. In its pass, tier by tier, each job in turn starts, preempts,
is planned or is skipped. Then the jobs behind may start where they delay no plan.
"""

from collections import Counter
from dataclasses import replace
from enum import Enum
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import NO_ROW, BackfillReservation, GroupList, Job, JobGroup, LimitCounter, Run
from slotwise.engine.placement.request import Request
from slotwise.engine.placement.selection import BestFit
from slotwise.engine.policies.backfill.candidate_filter import CandidateFilter
from slotwise.engine.policies.backfill.candidates import Candidates
from slotwise.engine.policies.backfill.express import ExpressLane
from slotwise.engine.policies.backfill.preemption import Preemptor, Rebalancing
from slotwise.engine.policies.backfill.priority import Prioritizer
from slotwise.engine.policies.backfill.queue import JobQueue, Shortlist
from slotwise.engine.policies.backfill.reservations import BackfillReservations, Planner
from slotwise.engine.policies.backfill.shares import ClassShare, ShareUsage, UserShare
from slotwise.engine.policies.backfill.usage import FairShareFactor
from slotwise.engine.state import SchedulerState, SchedulingPolicy
from slotwise.model.policy import Policy
from slotwise.model.priority import NODES
from slotwise.model.resources import FOREVER, round_up

CROWD: Final = 500
"""With this many plans to a node, its profile keeps spare rows for them to move into."""


class Outcome(Enum):
    """Of an attempt to start a group's first job."""

    STARTED = 1
    NO_ROOM = 2
    OVER_LIMIT = 3


class BackfillPolicy(SchedulingPolicy):
    """Slotwise's own scheduling policy: its queue, its plans, and the pass over them."""

    def __init__(self, state: SchedulerState, in_given_order: bool) -> None:
        policy, now = state.cluster.policy, state.timeline.now
        classes = state.cluster.sharing.classes
        if in_given_order:
            policy, classes = replace(policy, order="fifo", starvation_guard=0, predict_run_times=False), ()
        has_shares = bool(classes) or policy.order == "share"
        self.shares: Final = ShareUsage(state.classes, state.measures, now) if has_shares else None
        self._state: Final = state
        self._timeline: Final = state.timeline
        self._selector: Final = state.search.selector
        self._node_choice: Final = BestFit(state.timeline) if policy.node_choice == "best-fit" else None
        is_ranked = has_shares or _needs_sizes(policy)
        self._prioritizer: Final = Prioritizer(policy, state.measures, now) if is_ranked else None
        columns = len(state.resources) + state.calendar.resv_columns
        candidate_filter = CandidateFilter(state.timeline, state.node_index.kinds, columns)
        self._queue: Final = JobQueue(candidate_filter, state.limits, self._prioritizer, self.shares)
        self._shortlist: Final = Shortlist(self._queue)
        self._planner: Final = Planner(state.search, state.builder, self._node_choice)
        self.reservations: Final = BackfillReservations(self._planner, self._queue, state.builder)
        self._candidates: Final = Candidates(self._queue, self._shortlist, self.reservations.items, policy)

        self._backfills: Final = policy.backfill != "none"
        self._backfill_depth: Final[i64] = policy.backfill_depth or FOREVER
        self._depth: Final[i64] = policy.reservation_depth if self._backfills else 0
        self._keeps: Final = policy.keep_reservations
        lane = ExpressLane(
            policy.express_limit, self._queue, self.reservations, self._planner, state.timeline
        )
        self._express: Final = lane if policy.has_express_lane() else None
        rebalancing: Rebalancing | None = None
        if self.shares is not None and any(each.policy == "FAIR_SHARE" for each in classes):
            rebalancing = Rebalancing(Preemptor(self.shares, state.limits, self._selector, state.node_index))
        self._rebalancing: Final = rebalancing

        self._cut_short = False
        """Whether the last pass stopped at the backfill depth."""
        self._blocked: JobGroup | None = None
        self._overdue: JobGroup | None = None
        """A blocked leader of a shared tier. It is planned when another job would pass it."""

    # Events

    def register(self, group: JobGroup) -> None:
        if self._prioritizer is not None:
            self._state.measures.measure_once(group)
            self._prioritizer.register(group)
        if self.shares is not None:
            self.shares.register(group)

    def needs_own_group(self, is_array: bool, is_deferred: bool) -> bool:
        """An array shares with its user's other jobs, and a deferred job starts to age later."""
        return (is_array and self.shares is not None) or (is_deferred and self._prioritizer is not None)

    def set_apart(self, group: JobGroup, tasks: i64) -> None:
        if self.shares is not None:
            self.shares.set_apart(group, tasks)
            if most := self._state.classes.for_owner(group.owner).given.max_processes:
                self._state.limits.cap_array(group, NODES, most)

    def close(self, group: JobGroup) -> None:
        if self.shares is not None:
            self.shares.close(group)

    def add(self, job: Job) -> None:
        self._queue.add(job)
        if self._rebalancing is not None:
            self._rebalancing.note_event()

    def set_waiting(self, job: Job, tasks: i64) -> None:
        plans = [plan for plan in self.reservations.items if plan.job is job]
        before = job.waiting + len(plans)
        if tasks == before:
            return
        while len(plans) > tasks:
            self.reservations.cancel(plans.pop())
            self._state.dirty = True
        self._queue.resize(job, tasks - len(plans))
        if self._rebalancing is None:
            return
        if before and tasks:  # no event, or a run that returns its batch could be answered for ever
            self._rebalancing.note_change()
        else:
            self._rebalancing.note_event()

    def add_tasks(self, job: Job, tasks: i64) -> None:
        self._queue.resize(job, job.waiting + tasks)
        if self._rebalancing is not None:
            self._rebalancing.note_event()

    def stop_on_failed_node(self, run: Run) -> None:
        self._preempt([run])

    def note_refund(self, group: JobGroup) -> None:
        self._queue.unpark(group)

    def note_closed(self, counter: LimitCounter) -> None:
        for plan in self.reservations.items[:]:
            if any(charge.counter is counter for charge in plan.job.group.charges):
                self.reservations.cancel(plan)
                self._state.dirty = True

    def adopt(self, run: Run) -> None:
        self._queue.want(run.group, 1)
        self._note_start(run)

    def finish(self, run: Run) -> None:
        self._note_end(run, finished=True)
        if self._rebalancing is not None:
            self._rebalancing.note_event()

    def advance(self, now: i64) -> None:
        self._queue.advance(now)

    def catch_up(self, holds_changed: bool) -> None:
        if self.reservations.items and (holds_changed or self.reservations.next_start < self._timeline.now):
            self._state.cover_calendar()
            self.reservations.remake()
            self._state.dirty = True

    def wake_time(self) -> i64:
        now, time = self._timeline.now, self.reservations.next_start
        if self._queue.groups or self.reservations.items:
            if self._state.has_calendar:
                time = min(time, self._state.calendar.next_change())
            if self._rebalancing is not None:
                time = min(time, max(now + 1, self._rebalancing.next_sweep))
            if self._cut_short:
                time = min(time, now + 1)
        return time

    # The pass

    def run_pass(self) -> None:
        queue = self._queue
        self._cut_short = False
        queue.begin_pass()
        if self._express is not None:
            self._serve_express(self._express)
        if self.reservations.items:
            self._review_plans()
        self._state.dirty = False
        if queue.groups:
            self._serve_in_order()
        if self._rebalancing is not None:
            self._rebalance(self._rebalancing)
            self._use_freed_nodes()  # victims may have held more than was needed
        if queue.groups and self._backfills:
            self._backfill()
        queue.end_pass()
        self._planner.withdrawn.forget()
        if self._cut_short:
            self._candidates.keep_for_next_pass()

    def find(self, group: JobGroup) -> tuple[Request, vec[i64]]:
        for request in group.requests:
            allocation = self._selector.find(request, self._timeline.now, self._node_choice, vec[i64]())
            if len(allocation):
                return request, allocation
        return group.requests[0], vec[i64]()

    def _serve_express(self, express: ExpressLane) -> None:
        express.open()
        while (group := express.next()) is not None:
            request, allocation = self.find(group)
            if len(allocation):
                passes = len(self.reservations.items) > 0 or group is not self._queue.first()
                self._start(group, request, allocation, passes)
                express.note_taken(group)
            else:
                express.note_failure(group)
        express.close()

    def _review_plans(self) -> None:
        if not self._keeps:
            self.reservations.withdraw(self._state.dirty and not self._queue.has_shares)
        self._start_due_plans()
        self._use_freed_nodes()

    def _use_freed_nodes(self) -> None:
        if self._state.dirty and self.reservations.items:
            self._state.cover_calendar()
            self._improve_plans()
            self._start_due_plans()

    def _improve_plans(self) -> None:
        profiles = self._timeline.profiles
        is_crowded = len(self.reservations.items) >= CROWD * len(profiles)
        if is_crowded != profiles[0].keeps_spare_rows:
            for profile in profiles:
                profile.keep_spare_rows(is_crowded)
        self.reservations.improve()

    def _start_due_plans(self) -> None:
        if self.reservations.next_start > self._timeline.now:
            return
        plan, place = self.reservations.pop_due(0)
        while plan is not None:
            self._note_start(self._state.start_as_planned(plan, backfilled=place > 0))
            plan, place = self.reservations.pop_due(place)

    def _serve_in_order(self) -> None:
        """Start jobs while they fit, and plan for those that do not, as deep as the policy says."""
        queue, plans = self._queue, self.reservations.items
        while queue.groups and (len(plans) < self._depth or not plans):
            group = queue.first()
            outcome = self._start_or_preempt(group, passes=len(plans) > 0)
            if outcome is Outcome.STARTED:
                if group.size:
                    queue.untried.push(group)
            elif not group.is_queued():
                continue  # it was the overdue job, and has its plan
            elif not group.is_within_limits():
                queue.park(group)
            elif len(plans) == self._depth > 0:
                return  # the overdue job's plan came first
            elif not self._state.builder.is_possible(group):
                self._state.refused.append(queue.refuse(group))
            elif self._depth and not queue.tiers[group.tier].is_shared:
                self._plan(group)
            else:
                self._note_blocked(group)
                return

    def _note_blocked(self, group: JobGroup) -> None:
        self._blocked, overdue = group, self._overdue
        if self._depth and (overdue is None or not overdue.is_queued() or group.tier < overdue.tier):
            self._overdue = group

    def _plan(self, group: JobGroup) -> None:
        """Its limits are charged now, so that it does not find them used up when its time comes."""
        self._state.cover_calendar()
        self._state.limits.charge(group, 1)
        self.reservations.add(self._planner.make(self._queue.take(group)))

    def _backfill(self) -> None:
        candidates, allowed = self._candidates, self._backfill_depth
        candidates.gather()
        while allowed and (group := candidates.next()) is not None:
            if not group.is_within_limits():
                self._queue.park(group)
                continue
            outcome = self._try_start(group, passes=True)
            if outcome is Outcome.STARTED:
                allowed -= 1
        self._cut_short = not allowed

    # Starting one job

    def _start_or_preempt(self, group: JobGroup, passes: bool) -> Outcome:
        outcome = Outcome.NO_ROOM if group.is_within_limits() else Outcome.OVER_LIMIT
        if outcome is Outcome.NO_ROOM and self._is_worth_trying(group):
            outcome = self._try_start(group, passes)
        if outcome is Outcome.STARTED or self._rebalancing is None or not group.is_queued():
            return outcome
        victims = self._rebalancing.victims_for(group, self._timeline.now, is_charged=False)
        if not victims:
            return outcome
        self._preempt(victims)
        request, allocation = self.find(group)
        self._start(group, request, allocation, passes)
        return Outcome.STARTED

    def _is_worth_trying(self, group: JobGroup) -> bool:
        """Without backfill, the group that blocks the queue is the only one that the filter follows."""
        if self._backfills or group is not self._blocked or group.missing <= 0 or group.row == NO_ROW:
            return True
        self._queue.filter.survey()
        return self._queue.filter.nodes > 0 and self._queue.filter.wakes(group)

    def _try_start(self, group: JobGroup, passes: bool) -> Outcome:
        """For a group that is within its limits."""
        request, allocation = self.find(group)
        if len(allocation) and self._overdue is not None:
            plans = len(self.reservations.items)
            self._plan_for_passed(self._overdue, group, passes)
            if len(self.reservations.items) > plans:
                if not group.is_within_limits():
                    self._queue.park(group)
                    return Outcome.OVER_LIMIT
                request, allocation = self.find(group)
        if not len(allocation):
            group.missing = self._selector.missing if group.plain else i64(1)
            self._queue.filter.note_failure(group)
            return Outcome.NO_ROOM
        self._start(group, request, allocation, passes)
        return Outcome.STARTED

    def _plan_for_passed(self, overdue: JobGroup, passer: JobGroup, passes: bool) -> None:
        """Plans only when needed: among equal tasks, whoever is poorest takes the next place instead."""
        self._overdue, leader = None, self._blocked
        for group in (overdue, leader if passes and leader is not overdue else None):
            if group is None or group is passer or not group.is_queued():
                continue
            if self._queue.may_hold_back(group, passer) and self._is_owed_plan(group):
                if group.is_within_limits():
                    self._plan(group)
                    return
                self._queue.park(group)

    def _is_owed_plan(self, group: JobGroup) -> bool:
        if len(self.reservations.items) >= self._depth or len(self.find(group)[1]):
            return False
        return self._state.builder.is_possible(group)

    def _start(self, group: JobGroup, request: Request, allocation: vec[i64], passes: bool) -> None:
        group.missing = 0
        self._note_start(self._state.start(self._queue.take(group), request, allocation, passes))

    def _note_start(self, run: Run) -> None:
        self._queue.note_start(run)
        if self._express is not None:
            self._express.note_start(run)
        if self._rebalancing is not None:
            self._rebalancing.preemptor.note_start(run)

    def _note_end(self, run: Run, finished: bool) -> None:
        self._queue.note_end(run, finished)
        if self._rebalancing is not None:
            self._rebalancing.preemptor.note_end(run)

    # Preemption

    def _rebalance(self, rebalancing: Rebalancing) -> None:
        """Let the jobs behind the leader preempt what they are due: new ones at once, others in sweeps."""
        sweeping = self._timeline.now >= rebalancing.next_sweep
        if sweeping:
            rebalancing.begin_sweep(self._timeline.now)
            self._preempt_for_plans(rebalancing)
        if not self._backfills:
            return
        self._let_preempt(self._queue.untried, rebalancing, sweeping=False)
        self._queue.filter_untried()  # what is preempted may make room for groups that have failed
        if sweeping and rebalancing.is_spent():
            rebalancing.put_off_sweep()
        elif sweeping:
            self._let_preempt(self._queue.filter.groups, rebalancing, sweeping=True)
            self._queue.filter_untried()

    def _let_preempt(self, groups: GroupList, rebalancing: Rebalancing, sweeping: bool) -> None:
        now, shortlist = self._timeline.now, self._shortlist
        for place in range(groups.size):
            listed = groups.items[place]
            has_turn = listed.is_queued() and rebalancing.offer_turn(listed, now)
            if has_turn and sweeping:
                shortlist.add(listed)
            elif has_turn:
                shortlist.add_with_rivals(listed)
        while (group := shortlist.pop()) is not None:
            has_turn = rebalancing.offer_turn(group, now)
            if not has_turn:
                continue
            outcome = self._start_or_preempt(group, passes=True)
            if outcome is Outcome.STARTED:
                shortlist.add_with_rivals(group)
                self._queue.untried.push(group)
            elif sweeping and rebalancing.is_spent():
                rebalancing.put_off_sweep()
                shortlist.clear()

    def _preempt_for_plans(self, rebalancing: Rebalancing) -> None:
        now = self._timeline.now
        for plan in self.reservations.items[:]:
            group = plan.job.group
            has_turn = rebalancing.offer_turn(group, now)
            if not has_turn:
                continue
            self._planner.release(plan)
            victims = rebalancing.victims_for(group, now, is_charged=True)
            if not victims:
                self._planner.hold(plan)
                continue
            self._preempt(victims)
            self.reservations.remove(plan)
            self._state.limits.charge(group, -1)  # the start charges it again
            request, allocation = self.find(group)
            self._note_start(self._state.start(plan.job, request, allocation, backfilled=False))

    def _preempt(self, victims: list[Run]) -> None:
        for run in victims:
            self._state.preempt(run)
            self._note_end(run, finished=False)

    # For snapshots and advice

    def fair_share(self) -> FairShareFactor | None:
        return None if self._prioritizer is None else self._prioritizer.fair_share()

    def prioritize(self, jobs: list[Job]) -> list[tuple[Job, float]]:
        prioritizer = self._prioritizer
        ranks = {
            job: (job.rank if prioritizer is None else prioritizer.rank(job), job.number) for job in jobs
        }
        ranked = sorted(jobs, key=ranks.__getitem__)
        if self.shares is not None:
            ranked = _by_shares(self.shares, ranked)
        return [(job, float(len(ranked) - place)) for place, job in enumerate(ranked)]

    def plans(self) -> list[BackfillReservation]:
        """With those that blocked leaders would get if a job came to pass them, which are not held."""
        plans = self.reservations.items[:]
        for group in dict.fromkeys([self._overdue, self._blocked] if self._overdue is not None else []):
            if (
                group is not None
                and group.is_queued()
                and group.is_within_limits()
                and self._is_owed_plan(group)
            ):
                self._state.cover_calendar()
                plans.append(self._planner.make(group.first()))
                self._planner.release(plans[-1])
        return plans

    def is_settled(self) -> bool:
        drifts = self._prioritizer is not None and self._prioritizer.drifts
        return self._queue.has_shares or not (drifts or self._express is not None)

    def is_first_come(self) -> bool:
        return not self._state.cluster.sharing.classes

    def adopt_plan(self, plan: BackfillReservation) -> None:
        plan.job.waiting = 0
        self._state.limits.charge(plan.job.group, 1)
        self._planner.hold(plan)
        self.reservations.add(plan)

    def plan_all(self) -> list[BackfillReservation]:
        self.run_pass()
        return self.plans()

    def may_not_reach_new_job(self) -> bool:
        return self._cut_short

    def blocker(self) -> Job | None:
        return self._queue.first().first() if self._queue.groups and not self._backfills else None

    def start_delay(self, now: i64) -> i64:
        is_used_up = self._cut_short and now == self._timeline.now
        return round_up(now + i64(is_used_up), self._state.cycle) - now


def _needs_sizes(policy: Policy) -> bool:
    is_ordered = policy.order != "fifo" or policy.starvation_guard > 0
    return is_ordered or policy.backfill == "smallest-first" or policy.express_limit > 0


def _by_shares(shares: ShareUsage, ranked: list[Job]) -> list[Job]:
    """Users, then classes, take turns as if one task of each job started and nothing ended."""
    shares.entitlements.refresh()
    gained: Counter[UserShare | ClassShare] = Counter()
    among_users: dict[Job, tuple[int, int, int]] = {}
    for job in ranked:
        user = shares.user_of(job.group)
        held, gained[user] = user.used + gained[user], gained[user] + job.group.share
        among_users[job] = (held, gained[user], user.turn) if user.job_class.preemptible else (0, 0, 0)
    ranked = sorted(ranked, key=among_users.__getitem__)
    among_classes: dict[Job, tuple[int, float]] = {}
    for job in ranked:
        each = shares.user_of(job.group).job_class
        among_classes[job] = (each.tier, each.level(each.used + gained[each]) if each.preemptible else 0.0)
        gained[each] += job.group.share
    return sorted(ranked, key=among_classes.__getitem__)
