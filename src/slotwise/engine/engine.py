"""The engine: events go in, and starts and preemptions come out.

At each instant call `advance`, then `finish` for every run that ended and `submit` for every job
that arrived, then `schedule`. Come back by `wake_time` even if nothing happens. A run must be
finished no later than its limit. Under a policy with a cycle, every instant is a multiple of it.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.calendar import Calendar, Clock
from slotwise.engine.catalog import Catalog
from slotwise.engine.classes import Classes
from slotwise.engine.fit import Fit
from slotwise.engine.jobs import Job, Line, Run
from slotwise.engine.ledger import Ledger
from slotwise.engine.limits import Limits
from slotwise.engine.measures import Measures
from slotwise.engine.obstacles import explain
from slotwise.engine.planner import Plan
from slotwise.engine.preemptor import Preemptor
from slotwise.engine.queue import Queue
from slotwise.engine.ranker import Ranker
from slotwise.engine.rebalancing import Rebalancing
from slotwise.engine.refusal import Refusal
from slotwise.engine.request import SEAT, Option
from slotwise.engine.scheduler import Scheduler
from slotwise.engine.search import Search
from slotwise.engine.sieve import Sieve
from slotwise.engine.territory import Atlas
from slotwise.engine.timeline import Timeline
from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner, Shape
from slotwise.model.resources import CPUS, round_up


class Engine:
    def __init__(
        self, cluster: Cluster, now: i64, clock: Clock, resources: list[str], bookable: bool
    ) -> None:
        """`resources` are all that jobs will ask for, and `bookable` whether any names a reservation."""
        policy, classes = cluster.policy, cluster.sharing.classes
        names = [CPUS, *[name for name in resources if name != CPUS]]
        self.atlas: Final = Atlas(cluster)
        self.cycle: Final[i64] = policy.cycle
        self._calendar: Final = Calendar(cluster, self.atlas, clock, len(names), bookable)
        search, bare = [_empty_search(self.atlas, names, self._calendar.gates, now) for _ in range(2)]
        self.search: Final = search
        self._timeline: Final = search.fit.timeline
        self._bare_timeline: Final = bare.fit.timeline
        self._calendar.install([self._timeline, self._bare_timeline], now)
        self._has_calendar: Final = bool(cluster.reservations)
        self._classes: Final = Classes(cluster.sharing, self.atlas, policy.order == "share")
        self.catalog: Final = Catalog(self.atlas, names, self._calendar, self._classes, bare, policy)

        self.measures: Final = Measures(self.atlas, names)
        self.limits: Final = Limits(cluster, self._classes, self.measures)
        self.has_limits: Final = bool(classes or policy.limits or cluster.sharing.allotments)
        shares = bool(classes) or policy.order == "share"
        ranks = shares or policy.order != "fifo" or policy.starvation_guard > 0
        ranks = ranks or policy.backfill == "smallest-first" or policy.express_limit > 0  # they need sizes
        self.ledger: Final = Ledger(self._classes, self.measures, now) if shares else None
        self._ranker: Final = Ranker(policy, self.measures, now) if ranks else None
        sieve = Sieve(self._timeline, self.atlas.kinds, len(names) + self._calendar.gates)
        self._queue: Final = Queue(sieve, self.limits, self._ranker, self.ledger)
        self._deferred: Final[Heap[Job]] = Heap()
        self._barred: Final[dict[Line, Refusal]] = {}

        rebalancing: Rebalancing | None = None
        if self.ledger is not None and any(each.policy == "FAIR_SHARE" for each in classes):
            rebalancing = Rebalancing(Preemptor(self.ledger, self.limits, search.seating, self.atlas))
        self._rebalancing: Final = rebalancing
        self._scheduler: Final = Scheduler(policy, self._queue, search, self.catalog, rebalancing)
        self.agenda: Final = self._scheduler.agenda
        self.refused: Final = self._scheduler.refused
        """Jobs that can never run, for the caller to collect. Their `waiting` tasks are dropped."""
        self.preempted: Final = self._scheduler.preempted
        """Runs for the caller to collect and stop. They are back in the queue, and need no `finish`."""

    def line(self, shapes: list[Shape], owner: Owner) -> Line:
        """A line for jobs that ask for one of these shapes. Reusing it for equal jobs saves time."""
        line = Line(shapes, owner, self.catalog.options(shapes, owner))
        if line.options and (self.has_limits or self._ranker is not None):
            self.measures.weigh(line)
            refusal = self.limits.refusal(line) if self.has_limits else None
            if refusal is not None:
                line = Line(shapes, owner, [])
                self._barred[line] = refusal
            else:
                self._enrol(line)
        return line

    def refusal(self, line: Line) -> Refusal:
        """Why a line's jobs are refused."""
        return self._barred.get(line) or explain(self.catalog, line.shapes[0], line.owner)

    def advance(self, now: i64) -> None:
        self._timeline.now = self._bare_timeline.now = now
        if self._has_calendar and self._calendar.advance(now):
            self._scheduler.stirred = True
        self._queue.advance(now)
        while self._deferred.key() <= now:
            self._enqueue(self._deferred.top())
            self._deferred.pop()

    def submit(
        self, number: i64, line: Line, rank: i64, tasks: i64, eligible: i64, max_running: i64 = 0
    ) -> None:
        """`number` is unique and rising. `eligible` is the submit time, or a later earliest start.

        At most `max_running` of the tasks run at a time, unless that is 0.
        """
        if tasks > 1 or eligible > self._timeline.now:
            line = self._line_for(line, tasks, eligible, max_running)
        job = Job(number, line, rank, tasks, eligible)
        if not line.options:
            self.refused.append(job)
        elif eligible > self._timeline.now:
            self._deferred.push(eligible, number, job)
        else:
            self._enqueue(job)

    def start_at_once(self, number: i64, line: Line) -> Run | None:
        """Start a job if there is room, whatever the queue and the limits say. It counts in both."""
        if not line.options:
            return None
        option, seats = self._scheduler.find(line)
        if not len(seats):
            return None
        now = self._timeline.now
        run = Run(Job(number, line, 0, 0, now), option, seats, now, False)
        self.search.fit.add(option, seats, -1, now, run.end)
        self._queue.take_unqueued(line)
        self._scheduler.note_start(run)
        return run

    def finish(self, run: Run) -> None:
        self._scheduler.stop(run, True)
        if self._rebalancing is not None:
            self._rebalancing.note_event()

    def schedule(self) -> vec[Run]:
        """Make one pass, and return the runs to start."""
        return self._scheduler.run_pass()

    def wake_time(self) -> i64:
        now, time = self._timeline.now, min(self.agenda.next_start, self._deferred.key())
        if self._queue.lines or self.agenda.plans:
            if self._has_calendar:
                time = min(time, self._calendar.next_change())
            if self._rebalancing is not None:
                time = min(time, max(now + 1, self._rebalancing.next_sweep))
            if self._scheduler.cut_short:
                time = min(time, now + 1)
        return round_up(time, self.cycle)

    def waiting_lines(self) -> list[Line]:
        """Between passes: the lines with jobs that have no plan, and that no limit is known to hold."""
        lines = self._queue.sieve.lines
        return list(lines.items[: lines.size])

    def rank(self, job: Job) -> i64:
        """Within a tier, lower ranks go first, and equal ones by number."""
        return job.rank if self._ranker is None else self._ranker.rank(job)

    def could_start(self, line: Line) -> bool:
        """Whether a line's job fits now, within its limits and without delaying any plan."""
        return self._queue.is_within_limits(line) and len(self._scheduler.find(line)[1]) > 0

    def plans(self) -> list[Plan]:
        """Between passes: all that a new job may be kept from delaying."""
        return self.agenda.plans + self._scheduler.foresee_plans()

    def holds(self, option: Option, seats: vec[i64]) -> dict[str, dict[str, int]]:
        """By node, the resources that a run or a plan keeps from others."""
        atlas = self.atlas
        holds: dict[str, dict[str, int]] = {}
        for seat in range(0, len(seats), SEAT):
            node, units, part = seats[seat], seats[seat + 1], option.parts[seats[seat + 2]]
            if part.whole or atlas.nodes[node].exclusive:
                for slot in atlas.nodes[node : node + (atlas.slots[node] if part.whole else i64(1))]:
                    holds[slot.name] = dict(slot.resources)
            else:
                needs = zip(self.measures.resources, list(part.need), strict=False)  # the gates come after
                holds[atlas.nodes[node].name] = {name: units * need for name, need in needs if need}
        return holds

    def _enqueue(self, job: Job) -> None:
        self._queue.add(job)
        if self._rebalancing is not None:
            self._rebalancing.note_event()

    def _enrol(self, line: Line) -> None:
        if self.has_limits:
            self.limits.enrol(line)
        if self._ranker is not None:
            self._ranker.enrol(line)
        if self.ledger is not None:
            self.ledger.enrol(line)

    def _line_for(self, common: Line, tasks: i64, eligible: i64, max_running: i64) -> Line:
        """An array with a share or a cap needs a line of its own, as does a job that starts to age later."""
        shares, is_capped = tasks > 1 and self.ledger is not None, 0 < max_running < tasks
        ages_later = eligible > self._timeline.now and self._ranker is not None
        if not common.options or not (shares or is_capped or ages_later):
            return common
        line = Line(common.shapes, common.owner, common.options)
        line.totals, line.share = common.totals, common.share
        self._enrol(line)
        if tasks > 1 and self.ledger is not None:
            self.limits.set_apart(line)
            self.ledger.set_apart(line, tasks)
        if is_capped:
            self.limits.cap(line, max_running)
        return line


def _empty_search(atlas: Atlas, resources: list[str], gates: i64, now: i64) -> Search:
    capacities = [
        vec[i64]([node.resources.get(name, 0) for name in resources] + [node.resources.get(CPUS, 0)] * gates)
        for node in atlas.nodes
    ]
    return Search(Fit(Timeline(capacities, len(resources), now), atlas))
