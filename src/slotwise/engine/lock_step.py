"""Runs an engine in lock-step with a real schedule, and notes where the two disagree.

Jobs start and end when they really did. At each event the engine also makes its pass. A start that it gets
wrong is undone. If the job's room then stays idle, or a real start takes the nodes that were kept for it,
the job was not eligible: it leaves the queue for a part of its remaining wait, so that it hides no other.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.engine import Engine
from slotwise.engine.jobs import Job, JobGroup, Run
from slotwise.engine.obstacles import Obstacles
from slotwise.engine.placement.request import Chunk, Request
from slotwise.engine.queue_limits import QueueLimit
from slotwise.model.priority import IDLE_JOBS
from slotwise.model.resources import FOREVER
from slotwise.model.waiting import (
    DELAY,
    ELIGIBLE,
    END,
    EVENTS,
    LIMIT,
    MISSED,
    OVERRIDDEN,
    PASSED,
    PROBE,
    START,
    UNKNOWN,
)

RETRY_PART: Final = 4
"""A job that was not eligible is offered again after one part in so many of its remaining wait."""

# Where a job is
_ABSENT: Final = 0
_OUTSIDE: Final = 1
"""Behind a limit on idle jobs."""
_QUEUED: Final = 2
_ASIDE: Final = 3
_EARLY: Final = 4
"""The engine has started it, and it is about to start in reality."""
_RUNNING: Final = 5


class RealJobs:
    """The rows of a real schedule, in submit order."""

    def __init__(
        self, groups: list[JobGroup], starts: vec[i64], ends: vec[i64], lists: vec[i64], hosts: list[vec[i64]]
    ) -> None:
        """`lists`, unless empty, has each row's index in `hosts`, which are the nodes that it really had."""
        self.groups: Final = groups
        self.starts: Final = starts
        self.ends: Final = ends
        self._lists: Final = lists
        self._hosts: Final = hosts

    def hosts(self, row: i64) -> vec[i64]:
        return self._hosts[self._lists[row]] if len(self._lists) else vec[i64]()


class LockStep:
    """One walk through a real schedule. The engine's policy must not preempt."""

    def __init__(self, engine: Engine, real: RealJobs, tolerance: i64, least_retry: i64) -> None:
        """A start that is at most `tolerance` seconds later than the engine's is the same start."""
        rows = len(real.groups)
        self.disagreements = vec[i64]()
        """Rows of four: a job's row, the time, the kind, and the first node that the job would have had."""
        self.answers = vec[i64]()
        """Pairs, one for each probe: the obstacle, and the cpus that were in service."""
        self.agreed: Final = vec[i64]([-FOREVER] * rows)
        """When the engine started each job itself."""
        self.nodes: Final = vec[i64]([-1] * rows)
        """The first node that it then chose."""
        self._engine: Final = engine
        self._state: Final = engine.state
        self._real: Final = real
        self._tolerance: Final = tolerance
        self._least_retry: Final = least_retry
        self._obstacles: Final = Obstacles(engine.state, engine.policy)
        self._idle: Final = QueueLimit(IDLE_JOBS) if engine.state.limits.limits_idle_jobs else None
        self._places: Final = vec[i64]([_ABSENT] * rows)
        self._jobs: Final[list[Job | None]] = [None] * rows
        self._idle_jobs: Final[dict[int, Job]] = {}
        """As the limit on idle jobs knows them."""
        self._runs: Final[list[Run | None]] = [None] * rows
        self._retries: Final[Heap[None]] = Heap()
        self._roomiest: Final[Heap[None]] = Heap()
        self._times = vec[i64]()
        self._events = vec[i64]()
        self._wake: i64 = FOREVER
        self._newest: i64 = 0

    def walk(self, times: vec[i64], events: vec[i64]) -> None:
        """Go on through these events, each of which is a row × EVENTS + its kind. Instants must be whole."""
        self._times, self._events = times, events
        place: i64 = 0
        while place < len(times):
            if events[place] % EVENTS == PROBE and times[place] < self._wake:
                self._probe(events[place] // EVENTS)
                place += 1
            else:
                place = self._step(min(times[place], self._wake), place)

    def _step(self, now: i64, place: i64) -> i64:
        """One instant, whose events begin at a place. Returns the place after them."""
        times, events = self._times, self._events
        self._engine.advance(now)
        while self._retries.key() <= now:
            self._offer_late(self._retries.tie(), _ASIDE)
            self._retries.pop()
        while place < len(times) and times[place] == now and events[place] % EVENTS <= ELIGIBLE:
            if events[place] % EVENTS == END:
                self._end(events[place] // EVENTS)
            else:
                self._arrive(events[place] // EVENTS, now)
            place += 1
        wrong = self._pass(now)
        has_imposed = self._follow_reality(place, now + self._tolerance if wrong else now, now)
        while place < len(times) and times[place] == now and events[place] % EVENTS == START:
            place += 1
        if has_imposed:
            for run in wrong:
                self._note(run.job, PASSED, run.allocation[0])
                self._engine.set_waiting(run.job, 1)
            wrong = self._pass(now)
        while wrong:
            for run in wrong:
                self._note(run.job, MISSED, run.allocation[0])
                self._set_aside(run.job, now)
            wrong = self._pass(now)
        self._wake = max(now + 1, min(self._engine.wake_time(), self._retries.key()))
        return place

    # Events

    def _arrive(self, row: i64, now: i64) -> None:
        group = self._real.groups[row]
        if group.requests:
            is_late, self._newest = row < self._newest, max(row, self._newest)
            job = self._jobs[row] = (
                self._engine.open_late(row, group) if is_late else Job(row, group, 0, 0, now)
            )
            self._places[row] = _OUTSIDE
            if self._idle is not None:
                self._idle_jobs[row] = job
            if self._idle is None or self._idle.enter(job, 1):
                self._places[row] = _QUEUED
                self._engine.set_waiting(job, 1)

    def _offer_late(self, row: i64, place: i64) -> None:
        """If it is still in that place. Like a job that is released, it ages from now."""
        if self._places[row] == place:
            job = self._jobs[row] = self._engine.open_late(row, self._real.groups[row])
            self._places[row] = _QUEUED
            self._engine.set_waiting(job, 1)

    def _set_aside(self, job: Job, now: i64) -> None:
        self._places[job.number] = _ASIDE
        left = self._real.starts[job.number] - self._tolerance - now
        retry = max(self._least_retry, left // RETRY_PART)
        if retry < left:
            self._retries.push(now + retry, job.number, None)

    def _end(self, row: i64) -> None:
        run = self._runs[row]
        if run is not None:
            self._engine.finish(run)
            self._runs[row] = self._jobs[row] = None

    def _probe(self, row: i64) -> None:
        place, obstacle = self._places[row], i64(UNKNOWN)
        if place == _OUTSIDE:
            obstacle = LIMIT
        elif place >= _EARLY:
            obstacle = DELAY
        elif place != _ABSENT:
            obstacle = self._obstacles.of(self._real.groups[row], heeds_plans=place == _ASIDE)
        self.answers = append(
            append(self.answers, obstacle), self._state.builder.empty.fit.timeline.free_cpus
        )

    # Starts

    def _pass(self, now: i64) -> list[Run]:
        """Returns the starts that it got wrong. They are undone, and their jobs are out of the queue."""
        wrong: list[Run] = []
        for run in self._engine.schedule():
            row = run.job.number
            if self._real.starts[row] <= now + self._tolerance:
                self._places[row], self._runs[row] = _EARLY, run
                self.agreed[row], self.nodes[row] = now, run.allocation[0]
            else:
                self._engine.finish(run)
                wrong.append(run)
        while self._engine.refused:
            job = self._engine.refused.pop()
            job.waiting, self._places[job.number] = 0, _ABSENT
        return wrong

    def _follow_reality(self, place: i64, until: i64, now: i64) -> bool:
        """Make the real starts of this instant, and those by `until` that fit. Say if one was unforeseen."""
        times, events = self._times, self._events
        has_imposed = False
        while place < len(times) and times[place] <= until:
            row = events[place] // EVENTS
            job = self._jobs[row]
            if events[place] % EVENTS == START and job is not None:
                if times[place] == now:
                    has_imposed = self._start(job, now) or has_imposed
                elif _OUTSIDE <= self._places[row] <= _ASIDE and self._has_room(job):
                    self._impose(job, now, overrides=True)
                    self._places[row], has_imposed = _EARLY, True
            place += 1
        return has_imposed

    def _has_room(self, job: Job) -> bool:
        return len(self._obstacles.room(job.group, self._real.hosts(job.number))[1]) > 0

    def _start(self, job: Job, now: i64) -> bool:
        """Say whether the queue has changed since the pass."""
        row = job.number
        run = self._runs[row]
        if run is None:
            self._impose(job, now, overrides=True)
        elif run.start < now or run.end < self._real.ends[row] or len(self._real.hosts(row)):
            self._engine.finish(run)
            self._impose(job, now, overrides=False)
        self._places[row] = _RUNNING
        if self._idle is None:
            return run is None
        self._idle.give_up(self._idle_jobs[row])
        entered = self._idle.leave(self._idle_jobs.pop(row), 1)
        for other, _ in entered:
            self._offer_late(other.number, _OUTSIDE)
        return run is None or len(entered) > 0

    def _impose(self, job: Job, now: i64, overrides: bool) -> None:
        """Start a job where it really ran, or else where it fits, or else on top of others."""
        engine, row = self._engine, job.number
        hosts = self._real.hosts(row)
        if self._places[row] == _QUEUED:
            engine.set_waiting(job, 0)
        request, allocation = (
            (job.group.requests[0], vec[i64]()) if len(hosts) else engine.policy.find(job.group)
        )
        respects_plans = len(allocation) > 0
        if not respects_plans:
            request, allocation = self._obstacles.room(job.group, hosts)
        if not len(allocation):
            allocation = self._overcommitted(request, hosts)
        seconds = self._real.ends[row] - now
        if request.limit < seconds:
            request, respects_plans = Request(request.chunks, seconds, seconds, 0, request.partition), False
        self._runs[row] = engine.adopt(job, request, allocation, now)
        if not respects_plans:
            self._plan_anew(now, overrides)

    def _plan_anew(self, now: i64, overrides: bool) -> None:
        policy = self._engine.policy
        before = policy.plans()
        if not before:
            return
        policy.catch_up(holds_changed=True)
        for old, new in zip(before if overrides else [], policy.plans(), strict=False):
            is_late = self._real.starts[old.job.number] > now + self._tolerance
            if new.job is old.job and new.start > old.start + self._tolerance and is_late:
                self._note(old.job, OVERRIDDEN, old.allocation[0])
                self._engine.set_waiting(old.job, 0)
                self._set_aside(old.job, now)
                return

    def _overcommitted(self, request: Request, hosts: vec[i64]) -> vec[i64]:
        allocation = vec[i64]()
        turn: i64 = 0
        for index in range(len(request.chunks)):
            chunk = request.chunks[index]
            nodes = hosts if len(hosts) else self._roomiest_nodes(chunk)
            count = min(len(nodes), chunk.units)
            for place in range(count):
                units = chunk.units // count + i64(place < chunk.units % count)
                allocation = append(append(append(allocation, nodes[turn % len(nodes)]), units), index)
                turn += 1
        return allocation

    def _roomiest_nodes(self, chunk: Chunk) -> vec[i64]:
        """As many as the chunk would need if they were empty."""
        timeline, ranked = self._state.timeline, self._roomiest
        ranked.size = 0
        for node in chunk.usable.nodes:
            ranked.push(-timeline.free[node * timeline.resources], node, None)
        each = max(1, min(chunk.most, chunk.usable.fewest_cpus // chunk.need[0]))
        nodes = vec[i64]()
        while ranked.size and len(nodes) * each < chunk.units:
            nodes = append(nodes, ranked.tie())
            ranked.pop()
        return nodes

    def _note(self, job: Job, kind: i64, node: i64) -> None:
        table = append(append(self.disagreements, job.number), self._state.timeline.now)
        self.disagreements = append(append(table, kind), node)
