"""The engine: events go in, and starts come out.

At each instant call `advance`, then `finish` for every run that ended and `submit` for every job
that arrived, then `schedule`. Come back by `wake_time` even if nothing happens. A run must be
finished no later than its limit.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.agenda import Agenda
from slotwise.engine.backfill import Candidates
from slotwise.engine.calendar import Calendar, Clock
from slotwise.engine.catalog import Catalog
from slotwise.engine.fit import Fit
from slotwise.engine.heap import Heap
from slotwise.engine.jobs import NO_ROW, Job, Line, Run
from slotwise.engine.planner import Planner
from slotwise.engine.preference import Tightest
from slotwise.engine.queue import Queue
from slotwise.engine.refusal import Refusal, explain
from slotwise.engine.request import SEAT, Option
from slotwise.engine.search import Search
from slotwise.engine.sieve import Sieve
from slotwise.engine.territory import Atlas
from slotwise.engine.timeline import Timeline
from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner, Shape
from slotwise.model.resources import CPUS


class Engine:
    def __init__(
        self, cluster: Cluster, now: i64, clock: Clock, resources: list[str], bookable: bool
    ) -> None:
        """`resources` are all that jobs will ask for, and `bookable` whether any names a reservation."""
        policy = cluster.policy
        self.atlas: Final = Atlas(cluster)
        self.refused: Final[list[Job]] = []
        """Jobs that can never run, for the caller to collect. Their `waiting` tasks are dropped."""
        names = [CPUS, *[name for name in resources if name != CPUS]]
        self._calendar: Final = Calendar(cluster.reservations, self.atlas, clock, len(names), bookable)
        search, bare = [_empty_search(self.atlas, names, self._calendar.gates, now) for _ in range(2)]
        self._timeline: Final = search.fit.timeline
        self._bare_timeline: Final = bare.fit.timeline
        self._calendar.install([self._timeline, self._bare_timeline], now)
        self._has_calendar: Final = bool(cluster.reservations)
        self._catalog: Final = Catalog(self.atlas, names, self._calendar, bare)
        self._fit: Final = search.fit
        self._seating: Final = search.seating
        self._node_choice: Final = Tightest(self._timeline) if policy.node_choice == "best-fit" else None
        self._planner: Final = Planner(search, bare, self._node_choice)
        self._sieve: Final = Sieve(self._timeline, self.atlas.kinds, len(names) + self._calendar.gates)
        self._queue: Final = Queue(self._sieve)

        self._candidates: Final = Candidates(self._queue, policy)
        self.agenda: Final = Agenda(self._planner, self._queue, self._catalog)
        self._deferred: Final[Heap[Job]] = Heap()

        self._backfills: Final = policy.backfill != "none"
        self._depth: Final[i64] = policy.reservation_depth if self._backfills else 0
        self._keeps: Final = policy.keep_reservations
        self._blocked: Line | None = None
        self._stirred = False
        """Whether a run has ended, or a reservation has begun or ended, since the last pass."""
        self._started = vec[Run]()

    def line(self, shapes: list[Shape], owner: Owner) -> Line:
        """A line for jobs that ask for one of these shapes. Reusing it for equal jobs saves time."""
        return Line(shapes, owner, self._catalog.options(shapes, owner))

    def refusal(self, line: Line) -> Refusal:
        """Why a line's jobs are refused."""
        return explain(self._catalog, line.shapes[0], line.owner)

    def advance(self, now: i64) -> None:
        self._timeline.now = self._bare_timeline.now = now
        if self._has_calendar and self._calendar.advance(now):
            self._stirred = True
        while self._deferred.key() <= now:
            self._queue.add(self._deferred.top())
            self._deferred.pop()

    def submit(self, job: Job) -> None:
        if not job.line.options:
            self.refused.append(job)
        elif job.earliest > self._timeline.now:
            self._deferred.push(job.earliest, job.number, job)
        else:
            self._queue.add(job)

    def finish(self, run: Run) -> None:
        self._fit.add(run.option, run.seats, 1, self._timeline.now, run.option.end(run.start))
        self._planner.mark_freed(run.seats)
        self._stirred = True

    def wake_time(self) -> i64:
        time = min(self.agenda.next_start, self._deferred.key())
        if self._has_calendar and (self._queue.lines or self.agenda.plans):
            return min(time, self._calendar.next_change())
        return time

    def schedule(self) -> vec[Run]:
        """One pass: review the plans, serve the queue in order, then backfill."""
        self._started = vec[Run]()
        if self.agenda.plans:
            self._review_plans()
        self._stirred = False
        if self._queue.lines:
            self._serve_in_order()
        if self._queue.lines and self._backfills:
            self._backfill()
        self._queue.end_pass()
        return self._started

    def _review_plans(self) -> None:
        if not self._keeps:
            self.agenda.withdraw(self._stirred)
        self._start_due_plans()
        if self._stirred:
            self._lay_calendar()
            self.agenda.improve()
            self._start_due_plans()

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
            if self._is_worth_trying(line) and self._start(line, len(plans) > 0):
                if line.size:
                    queue.untried.push(line)
            elif not self._catalog.is_possible(line):
                self.refused.append(line.first())
                queue.remove(line)
            elif self._depth:
                self._lay_calendar()
                self.agenda.add(self._planner.make(queue.take(line)))
            else:
                self._blocked = line
                return

    def _is_worth_trying(self, line: Line) -> bool:
        """Without backfill, the line that blocks the queue is the only one that the sieve follows."""
        if self._backfills or line is not self._blocked or line.missing <= 0 or line.row == NO_ROW:
            return True
        return self._sieve.survey() and self._sieve.wakes(line)

    def _backfill(self) -> None:
        candidates = self._candidates
        candidates.gather()
        while (line := candidates.next()) is not None:
            self._start(line, True)

    def _start(self, line: Line, backfilled: bool) -> bool:
        """Start the line's first job if it fits now."""
        now = self._timeline.now
        for option in line.options:
            seats = self._seating.find(option, now, self._node_choice, vec[i64]())
            if len(seats):
                self._fit.add(option, seats, -1, now, option.end(now))
                line.missing = 0
                self._record(self._queue.take(line), option, seats, backfilled)
                return True
        line.missing = self._seating.missing if line.plain else i64(1)
        return False

    def _record(self, job: Job, option: Option, seats: vec[i64], backfilled: bool) -> None:
        self._started = append(self._started, Run(job, option, seats, self._timeline.now, backfilled))
        job.started += 1

    def _lay_calendar(self) -> None:
        if self._has_calendar:
            self._calendar.cover(self._timeline.latest_end)


def _empty_search(atlas: Atlas, resources: list[str], gates: i64, now: i64) -> Search:
    capacities = [
        vec[i64]([node.resources.get(name, 0) for name in resources] + [node.resources.get(CPUS, 0)] * gates)
        for node in atlas.nodes
    ]
    return Search(Fit(Timeline(capacities, len(resources), now), [node.exclusive for node in atlas.nodes]))
