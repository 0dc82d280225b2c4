"""The pass. Tier by tier, each job in turn starts, preempts, is planned or is skipped."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.agenda import Agenda
from slotwise.engine.backfill import Candidates
from slotwise.engine.catalog import Catalog
from slotwise.engine.express import Express
from slotwise.engine.jobs import NO_ROW, Job, Line, Lines, Run
from slotwise.engine.planner import Plan, Planner
from slotwise.engine.preference import Tightest
from slotwise.engine.queue import Queue
from slotwise.engine.rebalancing import Rebalancing
from slotwise.engine.request import SEAT, Option
from slotwise.engine.search import Search
from slotwise.engine.shortlist import Shortlist
from slotwise.model.policy import Policy
from slotwise.model.resources import FOREVER

CROWD: Final = 100
"""With this many plans to a node, its steps are tidied once after all have moved."""


class Scheduler:
    def __init__(
        self, policy: Policy, queue: Queue, search: Search, catalog: Catalog, rebalancing: Rebalancing | None
    ) -> None:
        self.refused: Final[list[Job]] = []
        self.preempted: Final[list[Run]] = []
        self.stirred = False
        """Whether a run has ended, or a reservation has begun or ended, since the plans were reviewed."""
        self.cut_short = False
        """Whether the last pass stopped at the backfill depth."""
        self._queue: Final = queue
        self._catalog: Final = catalog
        self._rebalancing: Final = rebalancing
        self._fit: Final = search.fit
        self._timeline: Final = search.fit.timeline
        self._seating: Final = search.seating
        self._node_choice: Final = Tightest(self._timeline) if policy.node_choice == "best-fit" else None
        self._planner: Final = Planner(search, catalog, self._node_choice)
        self.agenda: Final = Agenda(self._planner, queue, catalog)
        self._shortlist: Final = Shortlist(queue)
        self._candidates: Final = Candidates(queue, self._shortlist, policy)
        self._backfills: Final = policy.backfill != "none"
        self._backfill_depth: Final[i64] = policy.backfill_depth or FOREVER
        self._depth: Final[i64] = policy.reservation_depth if self._backfills else 0
        self._keeps: Final = policy.keep_reservations
        has_lane = policy.express_limit > 0 and self._depth > 0 and not self._keeps
        lane = Express(policy.express_limit, queue, self.agenda, self._planner, self._timeline)
        self._express: Final = lane if has_lane else None
        self._blocked: Line | None = None
        self._overdue: Line | None = None
        """A blocked leader of a shared tier. It is planned when another job would pass it."""
        self._started = vec[Run]()
        self._has_preempted = False

    def run_pass(self) -> vec[Run]:
        self._started = vec[Run]()
        self._has_preempted = self.cut_short = False
        self._queue.begin_pass()
        if self._express is not None and self._express.open():
            self._serve_express(self._express)
        if self.agenda.plans:
            self._review_plans()
        self.stirred = False
        if self._queue.lines:
            self._serve_in_order()
        if self._rebalancing is not None:
            self._rebalance(self._rebalancing)
        if self._queue.lines and self._backfills:
            self._backfill()
        self._queue.end_pass()
        if self.cut_short:
            self._candidates.keep_for_next_pass()
        return (
            vec[Run]([run for run in self._started if not run.over]) if self._has_preempted else self._started
        )

    def note_start(self, run: Run) -> None:
        self._queue.note_start(run)
        if self._express is not None:
            self._express.note_start(run)
        if self._rebalancing is not None:
            self._rebalancing.preemptor.note_start(run)

    def stop(self, run: Run, finished: bool) -> None:
        self.vacate(run)
        self._queue.note_end(run, finished)
        if self._rebalancing is not None:
            self._rebalancing.preemptor.note_end(run)

    def vacate(self, run: Run) -> None:
        self._fit.add(run.option, run.seats, 1, self._timeline.now, run.end)
        self._fit.mark_freed(run.seats)
        self.stirred = True

    def foresee_plans(self) -> list[Plan]:
        """Between passes: those that blocked leaders would get if a job came to pass them. None is held."""
        plans = []
        for line in dict.fromkeys([self._overdue, self._blocked] if self._overdue is not None else []):
            is_waiting = line is not None and line.is_queued() and self._queue.is_within_limits(line)
            if line is not None and is_waiting and self._is_owed_plan(line):
                self._catalog.calendar.cover(self._timeline.latest_end)
                plans.append(self._planner.make(line.first()))
                self._planner.lift(plans[-1])
        return plans

    def _serve_express(self, express: Express) -> None:
        while (line := express.next()) is not None:
            option, seats = self.find(line)
            if len(seats):
                self._take(line, option, seats, len(self.agenda.plans) > 0 or line is not self._queue.first())
                express.note_taken(line)
            else:
                express.note_failure(line)
        express.close()

    def _review_plans(self) -> None:
        if not self._keeps:
            self.agenda.withdraw(self.stirred and not self._queue.has_shares)
        self._start_due_plans()
        if self.stirred:
            self._catalog.calendar.cover(self._timeline.latest_end)
            self._improve_plans()
            self._start_due_plans()

    def _improve_plans(self) -> None:
        if len(self.agenda.plans) < CROWD * len(self._timeline.profiles):
            self.agenda.improve()
            return
        for profile in self._timeline.profiles:
            profile.is_untidy = True
        self.agenda.improve()
        for profile in self._timeline.profiles:
            profile.tidy()

    def _start_due_plans(self) -> None:
        if self.agenda.next_start > self._timeline.now:
            return
        plan, place = self.agenda.pop_due(0)
        while plan is not None:
            for seat in range(0, len(plan.seats), SEAT):
                self._timeline.catch_up(plan.seats[seat])
            self._record(plan.job, plan.option, plan.seats, place > 0)
            plan, place = self.agenda.pop_due(place)

    def _serve_in_order(self) -> None:
        """Start jobs while they fit, and plan for those that do not, as deep as the policy says."""
        queue, plans = self._queue, self.agenda.plans
        while queue.lines and (len(plans) < self._depth or not plans):
            line = queue.first()
            passes, allowed = len(plans) > 0, queue.is_within_limits(line)
            if (allowed and self._is_worth_trying(line) and self._start(line, passes)) or self._preempt(
                line, passes
            ):
                if line.size:
                    queue.untried.push(line)
            elif not line.is_queued() or not queue.admits(line) or len(plans) == self._depth > 0:
                continue  # a limit holds it, or the overdue job's plan came first
            elif not self._catalog.is_possible(line):
                self.refused.append(queue.refuse(line))
            elif self._depth and not queue.tiers[line.tier].is_shared:
                self._plan(line)
            else:
                self._note_blocked(line)
                return

    def _note_blocked(self, line: Line) -> None:
        self._blocked, overdue = line, self._overdue
        if self._depth and (overdue is None or not overdue.is_queued() or line.tier < overdue.tier):
            self._overdue = line

    def _is_worth_trying(self, line: Line) -> bool:
        """Without backfill, the line that blocks the queue is the only one that the sieve follows."""
        if self._backfills or line is not self._blocked or line.missing <= 0 or line.row == NO_ROW:
            return True
        return self._queue.sieve.survey() and self._queue.sieve.wakes(line)

    def _plan(self, line: Line) -> None:
        self._catalog.calendar.cover(self._timeline.latest_end)
        self.agenda.add(self._planner.make(self._queue.take(line)))

    def _rebalance(self, rebalancing: Rebalancing) -> None:
        """Let the jobs behind the leader preempt what they are due: new ones at once, others in sweeps."""
        sweeping = rebalancing.begin_sweep(self._timeline.now)
        if sweeping:
            self._rebalance_plans(rebalancing)
        if self._backfills:
            self._let_preempt(self._queue.untried, rebalancing, False)
            self._queue.sieve_untried()  # what is preempted may make room for lines that have failed
            if sweeping and not rebalancing.must_stop_sweep():
                self._let_preempt(self._queue.sieve.lines, rebalancing, True)
                self._queue.sieve_untried()

    def _let_preempt(self, lines: Lines, rebalancing: Rebalancing, sweeping: bool) -> None:
        now, shortlist = self._timeline.now, self._shortlist
        for place in range(lines.size):
            if lines.items[place].is_queued() and rebalancing.may_try(lines.items[place], now):
                if sweeping:
                    shortlist.add(lines.items[place])
                else:
                    shortlist.add_with_rivals(lines.items[place])
        while (line := shortlist.pop()) is not None:
            if not rebalancing.may_try(line, now):
                continue
            if (self._queue.is_within_limits(line) and self._start(line, True)) or self._preempt(line, True):
                shortlist.add_with_rivals(line)
                self._queue.untried.push(line)
            elif sweeping and rebalancing.must_stop_sweep():
                shortlist.clear()

    def _rebalance_plans(self, rebalancing: Rebalancing) -> None:
        for plan in self.agenda.plans[:]:
            line = plan.job.line
            if rebalancing.may_try(line, self._timeline.now):
                self._planner.lift(plan)
                if self._clear_for(line, rebalancing, True):
                    self.agenda.remove(plan)
                    option, seats = self.find(line)
                    self._fit.add(option, seats, -1, self._timeline.now, option.end(self._timeline.now))
                    self._record(plan.job, option, seats, False)
                else:
                    self._planner.hold(plan)

    def _backfill(self) -> None:
        candidates, allowed = self._candidates, self._backfill_depth
        candidates.gather()
        while allowed and (line := candidates.next()) is not None:
            if self._queue.admits(line) and self._start(line, True):
                allowed -= 1
        self.cut_short = not allowed

    def _start(self, line: Line, passes: bool) -> bool:
        """Start the line's first job if it fits now."""
        option, seats = self.find(line)
        if len(seats) and self._overdue is not None and self._plan_passed(self._overdue, line, passes):
            if not self._queue.admits(line):
                return False
            option, seats = self.find(line)
        if not len(seats):
            line.missing = self._seating.missing if line.plain else i64(1)
            self._queue.sieve.note_failure(line)
            return False
        self._take(line, option, seats, passes)
        return True

    def _plan_passed(self, overdue: Line, passer: Line, passes: bool) -> bool:
        """Plans only when needed: among equal tasks, whoever is poorest takes the next place instead."""
        self._overdue, leader = None, self._blocked
        if self._plan_before(overdue, passer):
            return True
        return passes and leader is not None and leader is not overdue and self._plan_before(leader, passer)

    def _plan_before(self, line: Line, passer: Line) -> bool:
        if line is passer or not line.is_queued() or not self._queue.may_hold_back(line, passer):
            return False
        if not self._is_owed_plan(line) or not self._queue.admits(line):
            return False
        self._plan(line)
        return True

    def _is_owed_plan(self, line: Line) -> bool:
        if len(self.agenda.plans) >= self._depth or len(self.find(line)[1]):
            return False
        return self._catalog.is_possible(line)

    def _preempt(self, line: Line, passes: bool) -> bool:
        if (
            self._rebalancing is None
            or not line.is_queued()
            or not self._clear_for(line, self._rebalancing, False)
        ):
            return False
        option, seats = self.find(line)
        self._take(line, option, seats, passes)
        return True

    def _clear_for(self, line: Line, rebalancing: Rebalancing, is_planned: bool) -> bool:
        victims = rebalancing.victims_for(line, self._timeline.now, is_planned)
        for run in victims:
            self.stop(run, False)
            self._has_preempted = True
            if run.start < self._timeline.now or run not in self._started:  # or it never began
                self.preempted.append(run)
        return len(victims) > 0

    def find(self, line: Line) -> tuple[Option, vec[i64]]:
        for option in line.options:
            seats = self._seating.find(option, self._timeline.now, self._node_choice, vec[i64]())
            if len(seats):
                return option, seats
        return line.options[0], vec[i64]()

    def _take(self, line: Line, option: Option, seats: vec[i64], passes: bool) -> None:
        self._fit.add(option, seats, -1, self._timeline.now, option.end(self._timeline.now))
        line.missing = 0
        self._record(self._queue.take(line), option, seats, passes)

    def _record(self, job: Job, option: Option, seats: vec[i64], passes: bool) -> None:
        run = Run(job, option, seats, self._timeline.now, passes)
        self._started = append(self._started, run)
        self.note_start(run)
