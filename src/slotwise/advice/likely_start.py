"""When a job is likely to start: the site's own policy is run forward from a snapshot, several times.

Each time, jobs get other run times from `run_times`, and the jobs that arrived lately arrive again. The
work is bounded by counting and the draws are seeded, so one snapshot always gives the same answer.
"""

# Compiled by mypyc.

import math
from bisect import bisect_left
from dataclasses import replace
from random import Random
from typing import Final, NamedTuple

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.advice.run_times import NO_LIMIT, RunTime, RunTimes
from slotwise.common.heap import Heap
from slotwise.engine import ClusterState, Engine, Job, JobGroup, Request, Run, in_order, totals_of
from slotwise.model.job import Owner, Scope, Shape, TaskGroup
from slotwise.model.priority import NODES
from slotwise.model.resources import CPUS, FOREVER, GPUS, MEMORY
from slotwise.model.snapshot import AT_ITS_CAP, EndedJob, RunningJob, Snapshot, WaitingJob

DAY: Final = 86_400
FEWEST_ENDED: Final = 20
FEWEST_RUNS: Final = 3
MOST_RUNS: Final = 41
BUDGET: Final = 60_000
"""Of work, for all the runs together. Loading a job or a node is one, and a pass about one for 16 jobs."""
HORIZON: Final = 400 * DAY
STEPS: Final = 24
"""A run moves on by at least one part in so many of the time that it has covered."""
TOGETHER: Final = 0.4
"""The chance that the jobs of one kind are all long or all short, as those of one batch are."""
TAIL: Final = 0.05
"""The runs at each end that the range leaves out. Starts vary more than the runs do."""
SPREAD: Final = 0.2
SPREAD_OF_FEW: Final = 3.3
"""The range reaches at least so far to each side, as a logarithm. The second is divided by the runs."""


class LikelyStart(NamedTuple):
    middle: int
    low: int
    high: int


def likely_start(snapshot: Snapshot, job: WaitingJob, by_limits: int | None) -> LikelyStart | None:
    """None if too few jobs have ended, or if it mostly never starts. `by_limits` is the forecast's start."""
    if len(snapshot.ended) < FEWEST_ENDED:
        return None
    demand, work = _Demand(snapshot, job), i64(0)
    waits: list[int] = []
    while len(waits) < FEWEST_RUNS or (len(waits) < MOST_RUNS and work + work // len(waits) <= BUDGET):
        run = _ForwardRun(demand, Random(len(waits)))
        wait = run.until_start(4 * BUDGET // FEWEST_RUNS) - snapshot.time
        if run.is_cut_short:  # so it is somewhere between this and the wait by limits
            longest, place = max(3 * wait, (by_limits or 0) - snapshot.time), (len(waits) % 3 + 1) / 4
            wait = round(float(wait) * math.pow(float(longest) / float(max(1, wait)), place))
        waits.append(wait)
        work += run.work
    waits.sort()
    middle, spread = _quantile(waits, 0.5), math.exp(SPREAD + SPREAD_OF_FEW / len(waits))
    low, high = min(_quantile(waits, TAIL), middle / spread), max(_quantile(waits, 1 - TAIL), middle * spread)
    if middle >= HORIZON:
        return None
    return LikelyStart(*[snapshot.time + round(min(each, float(HORIZON))) for each in (middle, low, high)])


def _quantile(ordered: list[int], share: float) -> float:
    place = share * (len(ordered) - 1)
    before, after = ordered[math.floor(place)], ordered[math.ceil(place)]
    return float(before) + (place % 1) * float(after - before)


class _Ask:
    """What the jobs of one kind ask for, and how long they run."""

    def __init__(self, shapes: list[Shape], owner: Owner, run_time: RunTime) -> None:
        self.shapes: Final = shapes
        self.owner: Final = owner
        self.run_time: Final = run_time


class _Arrival:
    """A job that waits, or that is to arrive."""

    def __init__(self, ask: _Ask, time: i64, tasks: i64, priority: float) -> None:
        self.ask: Final = ask
        self.time: Final = time
        self.tasks: Final = tasks
        self.priority: Final = priority
        self.rank: i64 = 0
        """How far its source puts it below the priority that the policy works out."""


class _Running:
    def __init__(self, ask: _Ask, start: i64, request: Request, allocation: vec[i64]) -> None:
        self.ask: Final = ask
        self.start: Final = start
        self.request: Final = request
        self.allocation: Final = allocation


class _Demand:
    """The jobs that compete with one job for nodes: those that run, that wait, and that arrived lately."""

    def __init__(self, snapshot: Snapshot, job: WaitingJob) -> None:
        policy = snapshot.cluster.policy
        self.snapshot: Final = replace(snapshot, running=[], waiting=[], ended=[])
        self.in_given_order: Final = policy.slurm is None and bool(
            policy.predict_run_times or (policy.order == "priority" and policy.priority.fair_share)
        )
        """The snapshot lacks the past that the policy's order goes by."""
        self.needs_ranks = policy.slurm is not None and not (
            snapshot.traits.runs_slotwise or snapshot.first_come
        )
        self._run_times: Final = RunTimes(snapshot.ended)
        self._asks: Final[dict[object, _Ask]] = {}
        self._state: Final = ClusterState(self.snapshot, FOREVER)
        self._user: Final = job.owner.user
        self._rivals: Final = self._partitions_beside(job)

        waiting = [each for each in in_order(snapshot) if self._competes(each)]
        waiting = [each for each in waiting if each.state == "idle" or each.earliest_start or each is job]
        waiting += [] if any(each is job for each in waiting) else [job]
        if not self.in_given_order:
            waiting.sort(key=lambda each: each.submit)
        self.place: Final[i64] = [each is job for each in waiting].index(True)
        self.waiting: Final = [self._waiting(each, max(each.submit, each.earliest_start)) for each in waiting]
        self.running: Final = [self._running(each) for each in snapshot.running if each.holds]
        self.period: Final = _period(snapshot)
        self.arrivals: Final = self._arrivals(snapshot, job)
        self.times: Final = [int(each.time) for each in self.arrivals]

    def _partitions_beside(self, job: WaitingJob) -> set[str]:
        """Those that share a node with the job's own."""
        index = self._state.node_index
        own = [each.nodes for shape in job.shapes for each in index.partitions_for(shape.scope.partition)]
        return {
            "",
            *[name for name, each in index.partitions.items() if any(each.nodes & nodes for nodes in own)],
        }

    def _competes(self, job: WaitingJob) -> bool:
        is_beside = any(shape.scope.partition in self._rivals for shape in job.shapes)
        return is_beside or not self._state.node_index.partitions or job.owner.user == self._user

    def _arrivals(self, snapshot: Snapshot, job: WaitingJob) -> list[_Arrival]:
        """All that came in the last period, by their times within it."""
        since = snapshot.time - self.period
        found = [
            self._waiting(each, each.submit - since)
            for each in snapshot.waiting
            if each.submit > since and each is not job and each.shapes and each.reason != AT_ITS_CAP
            if each.state != "held" and self._competes(each)
        ]
        past = [each for each in snapshot.ended if each.submit > since]
        past += [_as_ended(each) for each in snapshot.running if each.submit > since and each.holds]
        has_partitions = bool(self._state.node_index.partitions)
        for ended in past:
            if ended.partition in self._rivals or not has_partitions:
                found.append(_Arrival(self._ask_of(ended), ended.submit - since, 1, 0.0))
        return sorted(found, key=lambda each: each.time)

    def _waiting(self, job: WaitingJob, time: int) -> _Arrival:
        key = (id(job.shapes), job.owner)
        if key not in self._asks:
            shape = job.shapes[0]
            run_time = self._run_times.of(job.owner.user, shape.limit, shape.cpus())
            self._asks[key] = _Ask(job.shapes, job.owner, run_time)
        return _Arrival(self._asks[key], time, job.tasks, job.priority)

    def _running(self, job: RunningJob) -> _Running:
        """One that is past its limit gets a minute more."""
        like = _as_ended(job)
        limit = max(like.limit, self.snapshot.time + 60 - job.start)
        request, allocation = self._state.as_allocation(job.holds, job.owner, limit, job.partition)
        return _Running(self._ask_of(like), job.start, request, allocation)

    def _ask_of(self, job: EndedJob) -> _Ask:
        key = (
            job.user,
            job.account,
            job.qos,
            job.partition,
            job.limit,
            job.cpus,
            job.nodes,
            job.memory,
            job.gpus,
        )
        if key not in self._asks:
            tasks = job.nodes or math.gcd(job.cpus, job.gpus)
            each = {CPUS: -(-job.cpus // tasks), MEMORY: job.memory // tasks, GPUS: job.gpus // tasks}
            group = TaskGroup(tasks, {name: n for name, n in each.items() if n}, min(job.nodes, 1))
            self._asks[key] = _Ask(
                [Shape([group], job.limit, Scope(job.partition))],
                Owner(job.user, account=job.account, qos=job.qos),
                self._run_times.of(job.user, job.limit, job.cpus),
            )
        return self._asks[key]


def _as_ended(job: RunningJob) -> EndedJob:
    totals, owner = totals_of(job.holds), job.owner
    limit = FOREVER if job.end is None else max(1, job.end - job.start)
    cpus, memory, gpus = [totals.get(name, 0) for name in (CPUS, MEMORY, GPUS)]
    amounts = (max(1, cpus), totals[NODES], memory, gpus)
    return EndedJob(owner.user, owner.account, owner.qos, job.partition, job.submit, 0, limit, *amounts)


def _period(snapshot: Snapshot) -> i64:
    """The time before the snapshot of which all arrivals are known, in whole days if it is long enough."""
    covered = snapshot.time - min([job.submit + job.run for job in snapshot.ended[:FEWEST_ENDED]])
    return max(1, covered if covered < DAY else min(covered // DAY, 14) * DAY)


class _ForwardRun:
    """One way in which things may go."""

    def __init__(self, demand: _Demand, dice: Random) -> None:
        snapshot = demand.snapshot
        self.work: i64 = len(snapshot.cluster.nodes) + len(demand.running) + len(demand.waiting)
        self.is_cut_short = False
        self._demand: Final = demand
        self._dice: Final = dice
        self._began: Final[i64] = snapshot.time
        self._engine: Final = Engine(
            snapshot.cluster, self._began, bookable=True, in_given_order=demand.in_given_order
        )
        ClusterState(snapshot, FOREVER, self._engine.state)  # which holds what is in use for no known job
        self._groups: Final[dict[_Ask, JobGroup]] = {}
        self._shares: Final[dict[RunTime, float]] = {}
        self._asks: Final[list[_Ask]] = []
        """By the number of each job."""
        self._ends: Final[Heap[Run]] = Heap()
        self._waiting: i64 = 0
        # Arrivals begin elsewhere in the period each time, at the same time of day if there are days enough.
        offset = dice.randrange(0, demand.period, DAY if demand.period >= FEWEST_RUNS * DAY else 1)
        self._next: i64 = bisect_left(demand.times, offset)
        self._origin: i64 = self._began - offset

    def until_start(self, most_work: i64) -> i64:
        """When the job starts, or else how far the run has come when its work runs out."""
        engine, now = self._engine, self._began
        for each in self._demand.running:
            self._adopt(each)
        awaited = len(self._asks) + self._demand.place
        if self._demand.needs_ranks:
            self._set_ranks()
        for arrival in self._demand.waiting:
            self._submit(arrival, arrival.time)
        while now - self._began < HORIZON and self.work < most_work:
            self.work += 1 + min(self._waiting, i64(1000)) // 16
            for run in engine.schedule():
                if run.job.number == awaited:
                    return now + run.delay
                self._waiting -= 1
                self._end_later(run, 0)
            if any(job.number == awaited for job in engine.refused):
                return FOREVER
            for gone in (engine.refused, engine.preempted, engine.cancelled, engine.resumed):
                gone.clear()
            following = min(self._ends.key(), engine.wake_time(), self._next_arrival())
            if following == FOREVER:
                return FOREVER
            now = self._move_to(max(following, now + max(i64(1), (now - self._began) // STEPS)))
        self.is_cut_short = True
        return now

    def _move_to(self, time: i64) -> i64:
        """Ends are rounded to the nearest step, so that steps waste no time on the whole."""
        engine, ends = self._engine, self._ends
        cycle = engine.state.cycle or i64(1)
        time += -time % cycle
        engine.advance(time)
        while ends.key() <= time + (time - self._began) // (2 * STEPS):
            run = ends.top()
            ends.pop()
            if not run.over:
                engine.finish(run)
        while self._next_arrival() <= time:
            self._submit(self._demand.arrivals[self._next], self._next_arrival())
            self._next += 1
        engine.policy.catch_up(holds_changed=False)
        return time

    def _next_arrival(self) -> i64:
        arrivals = self._demand.arrivals
        if self._next == len(arrivals):
            self._next, self._origin = 0, self._origin + self._demand.period
        return self._origin + arrivals[self._next].time if arrivals else i64(FOREVER)

    def _group(self, ask: _Ask) -> JobGroup:
        group = self._groups.get(ask)
        if group is None:
            group = self._groups[ask] = self._engine.group(ask.shapes, ask.owner)
            self.work += 2
        return group

    def _submit(self, arrival: _Arrival, eligible: i64) -> None:
        self._engine.submit(len(self._asks), self._group(arrival.ask), arrival.rank, arrival.tasks, eligible)
        self._asks.append(arrival.ask)
        self._waiting += arrival.tasks
        self.work += 1

    def _adopt(self, running: _Running) -> None:
        job = Job(len(self._asks), self._group(running.ask), 0, 0, running.start)
        self._asks.append(running.ask)
        run = self._engine.adopt(job, running.request, running.allocation, running.start)
        self._end_later(run, self._began - run.start)

    def _end_later(self, run: Run, elapsed: i64) -> None:
        run_time, share = self._asks[run.job.number].run_time, self._dice.random()
        if self._dice.random() < TOGETHER:
            share = self._shares.setdefault(run_time, share)
        seconds = run_time.quantile(share, min(elapsed, i64(NO_LIMIT)))
        self._ends.push(min(run.start + run.delay + seconds, run.end), run.job.number, run)

    def _set_ranks(self) -> None:
        """A live priority may have parts that are not modelled, such as a nice value."""
        demand, waiting = self._demand, self._demand.waiting
        jobs = [Job(n, self._group(each.ask), 0, 1, each.time) for n, each in enumerate(waiting)]
        for job, priority in self._engine.policy.prioritize([job for job in jobs if job.group.requests]):
            shown = waiting[job.number].priority
            waiting[job.number].rank = i64(priority - shown) if shown > 0 else i64(0)
        demand.needs_ranks = False
