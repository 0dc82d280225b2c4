"""The simulated clock: feeds arrivals and ends to the engine, and notes what becomes of each job.

There is a row for each job or array task, in submit order. A job's number is its first row.
Times are in ticks, which are seconds unless the history is more exact. The engine is told whole seconds.
"""

# Compiled by mypyc.

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.common.dependencies import Dependencies
from slotwise.common.heap import Heap
from slotwise.engine import Engine, JobGroup, Run, nodes_in
from slotwise.errors import InputError
from slotwise.model.refusal import Refusal
from slotwise.model.resources import FOREVER, round_up
from slotwise.simulator.layout import DistinctRequests

NEVER: Final = -1
"""The start of a row that could not run."""
READING_GAP: Final = 1000
"""The classes' usage is read again once the replay has gone on for one part in so many."""


class HeldJob:
    def __init__(self, number: i64, group: JobGroup, rank: i64, tasks: i64, eligible: i64, cap: i64) -> None:
        self.number: Final = number
        self.group: Final = group
        self.rank: Final = rank
        self.tasks: Final = tasks
        self.eligible: Final = eligible
        """In ticks."""
        self.cap: Final = cap


class HeldJobs:
    """Jobs that the engine must not see yet: they wait for other jobs, or for a tick between two seconds."""

    def __init__(self, members: vec[i64], edges: vec[i64]) -> None:
        """A prerequisite is all the jobs of an id that others wait for, and has the number of the last.

        `members` are triples of a job's number, its prerequisite and its tasks. `edges` are pairs of a
        prerequisite and the number of a job that waits for it.
        """
        self.dependencies: Final = Dependencies()
        self.dependent: Final[dict[int, HeldJob]] = {}
        self.released = vec[i64]()
        """Pairs: the number of a job that was held, and the second of its release."""
        self._prerequisite_of: Final[dict[int, int]] = {}
        self._tasks_left: Final[dict[int, int]] = {}
        self._timed: Final[Heap[HeldJob]] = Heap()
        for at in range(0, len(members), 3):
            prerequisite = members[at + 1]
            self._prerequisite_of[members[at]] = prerequisite
            self._tasks_left[prerequisite] = self._tasks_left.get(prerequisite, 0) + members[at + 2]
        for at in range(0, len(edges), 2):
            self.dependencies.add(edges[at + 1], earlier=edges[at])

    def add(self, job: HeldJob) -> None:
        if self.dependencies.is_waiting(job.number):
            self.dependent[job.number] = job
        else:
            self._timed.push(job.eligible, job.number, job)

    def note_end(self, number: i64, tasks: i64, now: i64) -> None:
        """Some tasks of a job have finished, or never will."""
        prerequisite = self._prerequisite_of.get(number)
        if prerequisite is None:
            return
        self._tasks_left[prerequisite] -= tasks
        if self._tasks_left[prerequisite]:
            return
        for freed in self.dependencies.end(prerequisite).freed:
            if freed in self.dependent:  # or else it has yet to arrive
                job = self.dependent.pop(freed)
                self._timed.push(max(job.eligible, now), job.number, job)

    def next_time(self) -> i64:
        return self._timed.key()

    def release(self, engine: Engine, now: i64, second: i64) -> None:
        """Each gets a group of its own, since it starts to age later than its number says."""
        while self._timed.key() <= now:
            job = self._timed.top()
            self._timed.pop()
            group = engine.group(job.group.shapes, job.group.owner) if job.group.requests else job.group
            engine.submit(job.number, group, job.rank, job.tasks, second, job.cap)
            self.released = append(append(self.released, job.number), second)


class ReplayLoop:
    """At each instant jobs end, then jobs arrive, then the engine makes one pass."""

    def __init__(
        self,
        engine: Engine,
        now: i64,
        runs: vec[i64],
        speeds: list[float],
        hosts: bool,
        tick: i64,
        held: HeldJobs | None,
    ) -> None:
        """`speeds`, if given, is how much faster than recorded each node runs a job.

        `tick` is the ticks in a second. With more than one, or with dependencies, there must be `held`.
        """
        self.tick: Final = tick
        self.held: Final = held
        self.runs: Final = runs
        """Each row's run time: as recorded, and once it has finished as replayed."""
        self.starts: Final = vec[i64]([NEVER] * len(runs))
        self.backfilled: Final = vec[bool]([False] * len(runs))
        self.refusals: Final[list[Refusal]] = []
        self.refused = vec[i64]()
        """Pairs: the number of a job that could not run, and the index of its refusal."""
        self.preempted = vec[i64]()
        """Triples: a row, and the start and end of an attempt that was preempted, in seconds."""
        self.cancelled = vec[i64]()
        """The rows that were preempted for good, so that their run is cut short."""
        self.suspensions = vec[i64]()
        """Triples: a row, and from when until when it was suspended, in seconds."""
        self.reshaped: Final[list[tuple[int, int, int]]] = []
        """The row, cpus and limit of each job that ran in another shape than its first."""
        self.host_lists: Final = [node.name for node in engine.state.node_index.nodes]
        """The name of each node, then the names of the nodes of each job that had several."""
        self.host_list_of: Final = self.starts[:] if hosts else vec[i64]()
        """For each row, its index in those."""
        self.finished: i64 = 0
        self.readings = vec[float]()
        """Rows of a second, and each class's `dominant_seconds`, `used_seconds` and `due_seconds` then."""
        self._next_reading: i64 = FOREVER
        self._engine: Final = engine
        self._speeds: Final = vec[float](speeds)
        self._ends: Final[Heap[Run]] = Heap()
        """By when the engine learns of each end; the tie is the run time."""
        self._explained: Final[dict[JobGroup, int]] = {}
        self._cycle: Final[i64] = engine.state.cycle * tick
        cluster = engine.state.cluster
        self._prolog: Final[i64] = cluster.prolog_time * tick
        self._epilog: Final[i64] = cluster.epilog_time * tick
        self._began: Final = self.starts[:] if tick > 1 else vec[i64]()
        self._leaves: Final[dict[int, int]] = {}
        """By number, when each job that never started in the history is cancelled."""
        self._suspended: Final[dict[Run, int]] = {}
        """Of the runs that have been suspended, the seconds of it that are noted."""
        self._overdue: Final[dict[Run, int]] = {}
        """The run time of each that would have ended if it were not suspended."""
        self._has_stopped_runs = False
        self._now = now
        self._row: i64 = 0

    def feed(
        self,
        requests: DistinctRequests,
        request: vec[i64],
        submit: vec[i64],
        rank: vec[i64],
        size: vec[i64],
        earliest: vec[i64],
        cap: vec[i64],
        cancelled_after: vec[i64],
    ) -> None:
        """Submit the next jobs. The last five columns are empty if no job uses them."""
        engine, held = self._engine, self.held
        for job in range(len(submit)):
            if submit[job] > self._now:
                self._run_until(round_up(submit[job], self._cycle), most_passes=FOREVER)
            tasks = size[job] if len(size) else i64(1)
            eligible = max(submit[job], earliest[job]) if len(earliest) else submit[job]
            group, own_rank = requests.take(request[job], engine), rank[job] if len(rank) else i64(0)
            most = cap[job] if len(cap) else i64(0)
            if len(cancelled_after) and cancelled_after[job] >= 0:
                self._leaves[self._row] = leaves = submit[job] + cancelled_after[job] * self.tick
                engine.withdraw_at(self._row, leaves // self.tick)
            if held is None:
                engine.submit(self._row, group, own_rank, tasks, eligible, most)
            elif eligible > self._now or held.dependencies.is_waiting(self._row):
                held.add(HeldJob(self._row, group, own_rank, tasks, eligible, most))
            else:
                engine.submit(self._row, group, own_rank, tasks, eligible // self.tick, most)
            self._row += tasks

    def adopt_rows(self, requests: DistinctRequests, request: vec[i64], rows: vec[i64]) -> vec[i64]:
        """Start jobs that were already running, and return those that find no room. They precede all fed."""
        unplaced = vec[i64]()
        for job in range(len(rows)):
            self._row = max(self._row, rows[job] + 1)
            run = self._engine.start_at_once(rows[job], requests.take(request[job], self._engine))
            if run is None:
                unplaced = append(unplaced, rows[job])
            else:
                run.delay = -self._prolog // self.tick  # which is over
                self._begin(run)
        return unplaced

    def queue_rows(
        self, requests: DistinctRequests, request: vec[i64], rows: vec[i64], eligible: vec[i64]
    ) -> None:
        """Submit jobs that could not be adopted."""
        for job in range(len(rows)):
            group = requests.take(request[job], self._engine)
            self._engine.submit(rows[job], group, rank=0, tasks=1, eligible=eligible[job])

    def drain(self, most_passes: i64) -> None:
        """Go on for a while after the last job has arrived."""
        self._run_until(FOREVER, most_passes)

    def is_over(self) -> bool:
        return self._now >= FOREVER

    def keep_readings(self) -> None:
        """From now on, so that a class's share can be had for any period."""
        self._read_usage(self._now // self.tick)

    def stop_after(self, time: i64) -> None:
        """Make the passes up to and at a time, and let nothing later happen."""
        while self._now <= time:
            following = self._pass()
            if following > time:
                return
            self._move_to(following)

    def running(self) -> list[Run]:
        runs = [self._ends.item(place) for place in range(self._ends.size)]
        return [run for run in [*runs, *self._overdue] if not run.over]

    def _run_until(self, time: i64, most_passes: i64) -> None:
        """Make the passes before a time, and end the runs that end at it."""
        while self._now < time and most_passes:
            most_passes -= 1
            following = self._pass()
            self._move_to(min(time, following))

    def _pass(self) -> i64:
        """Make one, and say when the next is due unless a job arrives."""
        engine, ends = self._engine, self._ends
        for run in engine.schedule():
            self._begin(run)
        if engine.refused:
            self._collect_refused()
        if engine.preempted or engine.cancelled or engine.resumed or engine.withdrawn:
            self._collect_interrupted()
        while self._has_stopped_runs and ends.size and ends.top().over:
            ends.pop()
        held, wake = self.held, engine.wake_time()
        if held is None:
            return min(ends.key(), wake)
        return min(ends.key(), self._in_ticks(wake), round_up(held.next_time(), self._cycle))

    def _in_ticks(self, second: i64) -> i64:
        return second * self.tick if second < FOREVER // self.tick else i64(FOREVER)

    def _move_to(self, time: i64) -> None:
        ends, held = self._ends, self.held
        self._now = time
        if time < FOREVER:
            second = time if held is None else time // self.tick
            self._engine.advance(second)
            if second >= self._next_reading:
                self._read_usage(second)
            while ends.key() == time:
                run, ticks = ends.top(), ends.tie()
                ends.pop()
                self._end(run, ticks)
            if held is not None:
                held.release(self._engine, time, second)

    def _read_usage(self, second: i64) -> None:
        if (usage := self._engine.shares()) is not None:
            readings = append(self.readings, float(second))
            for each in usage.classes:
                readings = append(readings, usage.dominant_seconds(each))
                readings = append(append(readings, each.used_seconds), each.due_seconds)
            self.readings = readings
            self._next_reading = second + (second - i64(readings[0])) // READING_GAP + 1

    def _begin(self, run: Run) -> None:
        row, now = run.job.number + run.task, self._now
        ticks, limit = self.runs[row], run.request.time_limit
        if run.request.shape:
            ticks = _in_other_shape(run, ticks)
        if len(self._speeds):
            slowest = min([self._speeds[node] for node in nodes_in(run.allocation)])
            ticks = max(i64(1), i64(float(ticks) / slowest + 0.5))
        if len(self._began):
            self._began[row] = now
            limit = self._in_ticks(run.start + limit) - now  # the engine counts it from the whole second
        if self._leaves and run.job.number in self._leaves:
            ticks = max(1, self._leaves[run.job.number] - now)
        ticks = min(ticks, limit)
        if now + ticks > FOREVER // 4:
            raise InputError("the jobs' times add up to more than a replay can count, which is 2^59 seconds")
        self._ends.push(self._released_at(run, ticks), ticks, run)

    def _start_of(self, run: Run) -> i64:
        """After its nodes have come up, and its prolog."""
        began = self._began[run.job.number + run.task] if len(self._began) else run.start
        return began + run.delay * self.tick + self._prolog

    def _released_at(self, run: Run, ticks: i64) -> i64:
        return round_up(self._start_of(run) + ticks + run.suspended * self.tick + self._epilog, self._cycle)

    def _end(self, run: Run, ticks: i64) -> None:
        if run.over:
            return
        if run.suspended_at < FOREVER:
            self._overdue[run] = ticks
        elif run.suspended and self._released_at(run, ticks) > self._now:
            self._ends.push(self._released_at(run, ticks), ticks, run)
        else:
            self._engine.finish(run)
            self._note_finished(run, ticks)
            if self._engine.resumed:
                self._collect_resumed()

    def _note_finished(self, run: Run, ticks: i64) -> None:
        row = run.job.number + run.task
        self.starts[row] = self._start_of(run)
        self.runs[row], self.backfilled[row] = ticks, run.backfilled
        self.finished += 1
        if self.held is not None:
            self.held.note_end(run.job.number, 1, self._now)
        if run.request.shape:
            shape = run.job.group.shapes[run.request.shape]
            self.reshaped.append((row, shape.cpus(), shape.limit))
        if len(self.host_list_of):
            nodes = nodes_in(run.allocation)
            self.host_list_of[row] = nodes[0] if len(nodes) == 1 else self._add_host_list(nodes)

    def _add_host_list(self, nodes: vec[i64]) -> i64:
        self.host_lists.append(",".join([self.host_lists[node] for node in nodes]))
        return len(self.host_lists) - 1

    def _collect_refused(self) -> None:
        for job in self._engine.refused:
            if job.group not in self._explained:
                self._explained[job.group] = len(self.refusals)
                self.refusals.append(self._engine.refusal(job.group))
            self.refused = append(append(self.refused, job.number), self._explained[job.group])
            if self.held is not None:
                self.held.note_end(job.number, job.waiting, self._now)
        self._engine.refused.clear()

    def _collect_interrupted(self) -> None:
        engine, second = self._engine, self._now // self.tick
        self._collect_resumed()
        for run in engine.preempted:
            start = min(run.start + run.delay + self._prolog // self.tick, second)
            self.preempted = append(append(append(self.preempted, run.job.number + run.task), start), second)
        for run in engine.cancelled:
            until = self._in_ticks(min(run.suspended_at, second))
            ran = until - self._start_of(run) - run.suspended * self.tick
            self._note_finished(run, max(1, min(ran, self.runs[run.job.number + run.task])))
            self.cancelled = append(self.cancelled, run.job.number + run.task)
        for number, tasks in engine.withdrawn:
            if self.held is not None and tasks:
                self.held.note_end(number, tasks, self._now)
        self._has_stopped_runs = self._has_stopped_runs or bool(engine.preempted or engine.cancelled)
        engine.preempted.clear()
        engine.cancelled.clear()
        engine.withdrawn.clear()

    def _collect_resumed(self) -> None:
        second = self._now // self.tick
        for run in self._engine.resumed:
            since = second - run.suspended + self._suspended.get(run, 0)
            self._suspended[run] = run.suspended
            self.suspensions = append(
                append(append(self.suspensions, run.job.number + run.task), since), second
            )
            if run in self._overdue:
                ticks = self._overdue.pop(run)
                self._ends.push(max(self._released_at(run, ticks), self._now + self.tick), ticks, run)
        self._engine.resumed.clear()


def _in_other_shape(run: Run, seconds: int) -> i64:
    """Another shape changes the run time as it changes the limit, or else keeps the cpu time."""
    first, chosen = run.job.group.shapes[0], run.job.group.shapes[run.request.shape]
    if max(first.limit, chosen.limit) < FOREVER:
        return max(1, min(seconds, int(first.limit)) * int(chosen.limit) // int(first.limit))
    return min(max(1, seconds * int(first.cpus()) // int(chosen.cpus())), FOREVER)
