"""The engine: events go in, and starts come out.

At each instant call `advance`, then `finish` for every run that ended and `submit` for every job
that arrived, then `schedule`. Come back by `wake_time` even if nothing happens. A run must be
finished no later than its limit.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.calendar import Calendar, Clock
from slotwise.engine.catalog import Catalog
from slotwise.engine.fit import Fit
from slotwise.engine.heap import Heap
from slotwise.engine.jobs import Job, Line, Run
from slotwise.engine.planner import Plan, Planner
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
from slotwise.model.resources import CPUS, FOREVER


class Engine:
    def __init__(
        self, cluster: Cluster, now: i64, clock: Clock, resources: list[str], bookable: bool
    ) -> None:
        """`resources` are those that jobs will ask for, and `bookable` whether any names a reservation."""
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
        self._node_choice: Final = (
            Tightest(self._timeline, len(names)) if policy.node_choice == "best-fit" else None
        )
        self._planner: Final = Planner(search, bare, self._node_choice)
        self._sieve: Final = Sieve(self._timeline, self.atlas.kinds, len(names) + self._calendar.gates)
        self._queue: Final = Queue(self._sieve)

        self._backfills: Final = policy.backfill != "none"
        self._by_cpus: Final = policy.backfill == "best-fit" and policy.backfill_metric != "seconds"
        self._by_seconds: Final = policy.backfill == "best-fit" and policy.backfill_metric != "cpus"
        self._depth: Final[i64] = policy.reservation_depth if self._backfills else 0
        self._keeps: Final = policy.keep_reservations

        self._deferred: Final[Heap[Job]] = Heap()
        self._candidates: Final[Heap[Line]] = Heap()
        self._plans: list[Plan] = []
        self._next_start: i64 = FOREVER
        self._latest_end: i64 = now
        self._blocked: Line | None = None
        self._stirred = False
        self._started: list[Run] = []
        self._every_node: Final = vec[i64]()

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
        time = min(self._next_start, self._deferred.key())
        if self._has_calendar and (self._queue.lines or self._plans):
            return min(time, self._calendar.next_change())
        return time

    def schedule(self) -> list[Run]:
        """One pass."""
        self._started = []
        if self._has_calendar:
            self._calendar.cover(self._latest_end)
        if self._plans:
            self._review_plans()
        self._stirred = False
        if self._queue.lines:
            self._serve_in_order()
        if self._queue.lines and self._backfills:
            self._backfill()
        self._sieve.skip()
        if self._queue.untried:
            self._queue.untried.clear()
        return self._started

    def _review_plans(self) -> None:
        if not self._keeps:
            self._withdraw_plans()
        self._start_plans()
        if self._stirred:
            self._improve_plans()
            self._start_plans()

    def _withdraw_plans(self) -> None:
        """Return to the queue the plans that are outranked, or that an earlier plan's move may displace."""
        plans, queue = self._plans, self._queue
        while plans and (
            (self._stirred and len(plans) > 1)
            or (queue.lines and queue.first().first().precedes(plans[-1].job))
        ):
            plan = plans.pop()
            self._planner.lift(plan)
            self._planner.mark_freed(plan.seats)
            queue.put_back(plan.job)
            if len(plans) <= 1 or not self._stirred:
                self._find_next_start()

    def _improve_plans(self) -> None:
        claims = False
        for plan in self._plans:  # so that no claim stands in the way of an earlier plan
            if plan.start == FOREVER:
                self._planner.lift(plan)
                claims = True
        if claims and self._has_calendar:
            self._plans = [plan for plan in self._plans if self._is_still_possible(plan)]
        self._next_start = FOREVER
        for plan in self._plans:
            self._planner.improve(plan)
            self._note(plan)

    def _is_still_possible(self, plan: Plan) -> bool:
        if plan.start < FOREVER or self._is_possible(plan.job.line):
            return True
        self._planner.mark_freed(plan.seats)
        self._queue.put_back(plan.job)  # to be refused with the rest of its line
        return False

    def _start_plans(self) -> None:
        if self._next_start > self._timeline.now:
            return
        later: list[Plan] = []
        for plan in self._plans:
            if plan.start <= self._timeline.now:
                for seat in range(0, len(plan.seats), SEAT):
                    self._timeline.catch_up(plan.seats[seat])
                self._record(plan.job, plan.option, plan.seats, bool(later))
            else:
                later.append(plan)
        self._plans = later
        self._find_next_start()

    def _serve_in_order(self) -> None:
        """Start jobs while they fit, and plan for those that do not, as deep as the policy says."""
        queue = self._queue
        while queue.lines and (len(self._plans) < self._depth or not self._plans):
            line = queue.first()
            if self._is_worth_trying(line) and self._start(line, bool(self._plans)):
                continue
            if self._has_calendar and not self._is_possible(line):
                self.refused.append(line.first())
                queue.remove(line)
            elif self._depth:
                if self._has_calendar:
                    self._calendar.cover(self._latest_end)
                self._plans.append(self._planner.make(queue.take(line)))
                self._note(self._plans[-1])
            else:
                self._blocked = line
                return

    def _is_worth_trying(self, line: Line) -> bool:
        """Backfill keeps every line's `missing` up to date. Without it, only the blocked one's is."""
        if self._backfills or line is not self._blocked or line.missing <= 0:
            return True
        return self._sieve.survey() and self._sieve.wakes(line)

    def _backfill(self) -> None:
        woken, candidates = self._queue.untried, self._candidates
        if self._sieve.survey():
            self._sieve.sift(woken)
        for line in woken:
            if line.size and line.missing <= 0:
                self._nominate(line)
        while candidates.size:
            line, number = candidates.top(), candidates.tie()
            candidates.pop()
            if line.size and line.first().number == number and self._start(line, True) and line.size:
                self._nominate(line)

    def _nominate(self, line: Line) -> None:
        job, shape = line.first(), line.shapes[0]
        key = job.rank
        if self._by_cpus or self._by_seconds:
            cpus: i64 = (
                sum([group.tasks * group.per_task[CPUS] for group in shape.groups]) if self._by_cpus else 1
            )
            key = -cpus * (min(shape.limit, FOREVER // cpus) if self._by_seconds else 1)
        self._candidates.push(key, job.number, line)

    def _start(self, line: Line, backfilled: bool) -> bool:
        """Start the line's first job if it fits now."""
        now = self._timeline.now
        for option in line.options:
            seats = self._seating.find(option, now, self._node_choice, self._every_node)
            if len(seats):
                self._fit.add(option, seats, -1, now, option.end(now))
                line.missing = 0
                self._record(self._queue.take(line), option, seats, backfilled)
                if line.size:
                    self._queue.untried.append(line)
                return True
        line.missing = self._seating.missing if line.plain else 1
        return False

    def _record(self, job: Job, option: Option, seats: vec[i64], backfilled: bool) -> None:
        self._started.append(Run(job, option, seats, self._timeline.now, backfilled))
        job.started += 1
        if option.limit < FOREVER:
            self._latest_end = max(self._latest_end, self._timeline.now + option.limit)

    def _note(self, plan: Plan) -> None:
        self._next_start = min(self._next_start, plan.start)
        if plan.option.end(plan.start) < FOREVER:
            self._latest_end = max(self._latest_end, plan.option.end(plan.start))

    def _find_next_start(self) -> None:
        self._next_start = FOREVER
        for plan in self._plans:
            self._next_start = min(self._next_start, plan.start)

    def _is_possible(self, line: Line) -> bool:
        """Whether reservations still leave the line a gap. One that it is bound to may have ended."""
        if line.possible_until < self._timeline.now:
            line.possible_until = min([self._catalog.earliest_if_empty(option) for option in line.options])
        return line.possible_until < FOREVER


def _empty_search(atlas: Atlas, resources: list[str], gates: i64, now: i64) -> Search:
    capacities = [
        vec[i64]([node.resources.get(name, 0) for name in resources] + [node.resources.get(CPUS, 0)] * gates)
        for node in atlas.nodes
    ]
    return Search(Fit(Timeline(capacities, len(resources), now), [node.exclusive for node in atlas.nodes]))
