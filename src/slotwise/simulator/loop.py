"""The simulated clock: feeds arrivals and ends to the engine, and notes what becomes of each job.

There is a row for each job or array task, in submit order. A job's number is its first row.
Times are in ticks, which are seconds unless the history is more exact. The engine is told whole seconds.
"""

# Compiled by mypyc.

from typing import TYPE_CHECKING, Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine import Engine, JobGroup, Run, nodes_in
from slotwise.errors import InputError
from slotwise.model.refusal import Refusal
from slotwise.model.resources import FOREVER, round_up
from slotwise.simulator.job_groups import Asks

if TYPE_CHECKING:
    from slotwise.simulator.gate import Gate

NEVER: Final = -1
"""The start of a row that could not run."""
READING_GAP: Final = 1000
"""The ledger is read again once the replay has gone on for one part in so many."""


class Loop:
    def __init__(
        self,
        engine: Engine,
        now: i64,
        runs: vec[i64],
        speeds: list[float],
        hosts: bool,
        tick: i64,
        gate: "Gate | None",
    ) -> None:
        """`speeds`, if given, is how much faster than recorded each node runs a job.

        `tick` is the ticks in a second. With more than one, or with dependencies, there must be a gate.
        """
        self.tick: Final = tick
        self.gate: Final = gate
        self.runs: Final = runs
        """Each row's run time: as recorded, and once it has finished as replayed."""
        self.starts: Final = vec[i64]([NEVER] * len(runs))
        self.backfilled: Final = vec[bool]([False] * len(runs))
        self.refusals: Final[list[Refusal]] = []
        self.refused = vec[i64]()
        """Pairs: the number of a job that could not run, and the index of its refusal."""
        self.preempted = vec[i64]()
        """Triples: a row, and the start and end of an attempt that was preempted, in seconds."""
        self.reshaped: Final[list[tuple[int, int, int]]] = []
        """The row, cpus and limit of each job that ran in another shape than its first."""
        self.places: Final = [node.name for node in engine.state.node_index.nodes]
        """The name of each node, then the names of the nodes of each job that had several."""
        self.place_of: Final = self.starts[:] if hosts else vec[i64]()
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
        self._began: Final = self.starts[:] if tick > 1 else vec[i64]()
        self._now = now
        self._row: i64 = 0

    def feed(
        self,
        asks: Asks,
        ask: vec[i64],
        submit: vec[i64],
        rank: vec[i64],
        size: vec[i64],
        earliest: vec[i64],
        cap: vec[i64],
    ) -> None:
        """Submit the next jobs. The last four columns are empty if no job uses them."""
        engine, gate = self._engine, self.gate
        for job in range(len(submit)):
            if submit[job] > self._now:
                self._run_until(round_up(submit[job], self._cycle), FOREVER)
            tasks = size[job] if len(size) else i64(1)
            eligible = max(submit[job], earliest[job]) if len(earliest) else submit[job]
            group, own_rank = asks.take(ask[job], engine), rank[job] if len(rank) else i64(0)
            most = cap[job] if len(cap) else i64(0)
            if gate is None:
                engine.submit(self._row, group, own_rank, tasks, eligible, most)
            elif not gate.keeps(self._row, group, own_rank, tasks, eligible, most, self._now):
                engine.submit(self._row, group, own_rank, tasks, eligible // self.tick, most)
            self._row += tasks

    def adopt_rows(self, asks: Asks, ask: vec[i64], rows: vec[i64]) -> vec[i64]:
        """Start jobs that were already running, and return those that find no room. They precede all fed."""
        unplaced = vec[i64]()
        for job in range(len(rows)):
            self._row = max(self._row, rows[job] + 1)
            run = self._engine.start_at_once(rows[job], asks.take(ask[job], self._engine))
            if run is None:
                unplaced = append(unplaced, rows[job])
            else:
                self._begin(run)
        return unplaced

    def queue_rows(self, asks: Asks, ask: vec[i64], rows: vec[i64], eligible: vec[i64]) -> None:
        """Submit jobs that could not be adopted."""
        for job in range(len(rows)):
            self._engine.submit(rows[job], asks.take(ask[job], self._engine), 0, 1, eligible[job])

    def drain(self, instants: i64) -> bool:
        """Go on for a while after the last job has arrived, and say whether there is more to do."""
        self._run_until(FOREVER, instants)
        return self._now < FOREVER

    def keep_readings(self) -> None:
        """From now on, so that a class's share can be had for any period."""
        self._read_ledger(self._now // self.tick)

    def stop_after(self, time: i64) -> None:
        """Make the passes up to and at a time, and let nothing later happen."""
        while self._now <= time:
            following = self._pass()
            if following > time:
                return
            self._move_to(following)

    def running(self) -> list[Run]:
        runs = [self._ends.item(place) for place in range(self._ends.size)]
        return [run for run in runs if not run.over]

    def _run_until(self, time: i64, instants: i64) -> None:
        """Make the passes before a time, and end the runs that end at it."""
        while self._now < time and instants:
            instants -= 1
            following = self._pass()
            self._move_to(min(time, following))

    def _pass(self) -> i64:
        """Make one, and say when the next is due unless a job arrives."""
        engine, ends = self._engine, self._ends
        for run in engine.schedule():
            self._begin(run)
        if engine.refused:
            self._collect_refused()
        if engine.preempted:
            self._collect_preempted()
        while len(self.preempted) and ends.size and ends.top().over:
            ends.pop()
        gate, wake = self.gate, engine.wake_time()
        if gate is None:
            return min(ends.key(), wake)
        return min(ends.key(), self._in_ticks(wake), round_up(gate.next_time(), self._cycle))

    def _in_ticks(self, second: i64) -> i64:
        return second * self.tick if second < FOREVER // self.tick else i64(FOREVER)

    def _move_to(self, time: i64) -> None:
        ends, gate = self._ends, self.gate
        self._now = time
        if time < FOREVER:
            second = time if gate is None else time // self.tick
            self._engine.advance(second)
            if second >= self._next_reading:
                self._read_ledger(second)
            while ends.key() == time:
                self._end(ends.top(), ends.tie())
                ends.pop()
            if gate is not None:
                gate.let_through(self._engine, time, second)

    def _read_ledger(self, second: i64) -> None:
        if (ledger := self._engine.shares()) is not None:
            readings = append(self.readings, float(second))
            for each in ledger.classes:
                readings = append(readings, ledger.dominant_seconds(each))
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
        ticks = min(ticks, limit)
        if now + ticks > FOREVER // 4:
            raise InputError("the jobs' times add up to more than a replay can count, which is 2^59 seconds")
        self._ends.push(round_up(now + ticks, self._cycle), ticks, run)

    def _end(self, run: Run, ticks: i64) -> None:
        if run.over:
            return
        self._engine.finish(run)
        row = run.job.number + run.task
        self.starts[row] = self._began[row] if len(self._began) else run.start
        self.runs[row], self.backfilled[row] = ticks, run.backfilled
        self.finished += 1
        if self.gate is not None:
            self.gate.note_end(run.job.number, 1, self._now)
        if run.request.shape:
            self.reshaped.append(
                (row, _cpus(run, run.request.shape), run.job.group.shapes[run.request.shape].limit)
            )
        if len(self.place_of):
            nodes = nodes_in(run.allocation)
            self.place_of[row] = nodes[0] if len(nodes) == 1 else self._add_place(nodes)

    def _add_place(self, nodes: vec[i64]) -> i64:
        self.places.append(",".join([self.places[node] for node in nodes]))
        return len(self.places) - 1

    def _collect_refused(self) -> None:
        for job in self._engine.refused:
            if job.group not in self._explained:
                self._explained[job.group] = len(self.refusals)
                self.refusals.append(self._engine.refusal(job.group))
            self.refused = append(append(self.refused, job.number), self._explained[job.group])
            if self.gate is not None:
                self.gate.note_end(job.number, job.waiting, self._now)
        self._engine.refused.clear()

    def _collect_preempted(self) -> None:
        for run in self._engine.preempted:
            self.preempted = append(
                append(append(self.preempted, run.job.number + run.task), run.start), self._now // self.tick
            )
        self._engine.preempted.clear()


def _in_other_shape(run: Run, seconds: int) -> i64:
    """Another shape changes the run time as it changes the limit, or else keeps the cpu time."""
    first, chosen = int(run.job.group.shapes[0].limit), int(run.job.group.shapes[run.request.shape].limit)
    if max(first, chosen) < FOREVER:
        return max(1, min(seconds, first) * chosen // first)
    return min(max(1, seconds * _cpus(run, 0) // _cpus(run, run.request.shape)), FOREVER)


def _cpus(run: Run, shape: i64) -> int:
    return run.group.shapes[shape].cpus()
