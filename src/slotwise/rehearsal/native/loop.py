"""The simulated clock: feeds arrivals and ends to the engine, and notes what it starts.

There is a row for each job or array task, in submit order. A job's number is its first row.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.engine import Engine
from slotwise.engine.heap import Heap
from slotwise.engine.jobs import Job, Line, Run
from slotwise.engine.refusal import Refusal
from slotwise.engine.request import SEAT
from slotwise.model.resources import CPUS, FOREVER
from slotwise.rehearsal.native.layout import Numbers, Terms, shapes_for

NEVER: Final = -1
"""The start of a row that could not run."""

LAYOUT: Final = ("limit", "nodes", "tasks", "tasks_per_node")
"""The numbers of an ask, before its totals."""


class Asks:
    """The distinct things that a batch of jobs asks for. Each becomes a line while jobs need it."""

    def __init__(self, terms: list[Terms], numbers: vec[i64], resources: list[str]) -> None:
        """`numbers` has a row for each ask: its count of jobs, its terms, LAYOUT, then the totals."""
        self._terms: Final = terms
        self._numbers: Final = numbers
        self._resources: Final = resources
        self._width: Final[i64] = 2 + len(LAYOUT) + len(resources)
        self._lines: Final[list[Line | None]] = [None] * (len(numbers) // self._width)

    def take(self, ask: i64, engine: Engine) -> Line:
        row = ask * self._width
        line = self._lines[ask]
        if line is None:
            line = self._lines[ask] = self._make(row, engine)
        self._numbers[row] -= 1
        if not self._numbers[row]:
            self._lines[ask] = None
        return line

    def _make(self, row: i64, engine: Engine) -> Line:
        cells = self._numbers
        terms = self._terms[cells[row + 1]]
        totals: dict[str, int] = {}
        cell = row + 6
        for name in self._resources:
            if cells[cell]:
                totals[name] = cells[cell]
            cell += 1
        numbers = Numbers(totals, cells[row + 3], cells[row + 4], cells[row + 5])
        return engine.line(
            shapes_for(numbers, cells[row + 2], terms, len(engine.atlas.nodes) == 1), terms.owner
        )


class Loop:
    def __init__(self, engine: Engine, now: i64, runs: vec[i64], speeds: list[float], hosts: bool) -> None:
        """`speeds`, if given, is how much faster than recorded each node runs a job."""
        self.runs: Final = runs
        """Each row's run time: as recorded, then as replayed."""
        self.starts: Final = vec[i64]([NEVER] * len(runs))
        self.backfilled: Final = vec[bool]([False] * len(runs))
        self.refusals: Final[list[Refusal]] = []
        self.refused = vec[i64]()
        """Pairs: the number of a job that could not run, and the index of its refusal."""
        self.reshaped: Final[list[tuple[int, int, int]]] = []
        """The row, cpus and limit of each job that ran in another shape than its first."""
        self.hosts = vec[i64]()
        """Pairs: a row, and a node that it ran on."""
        self.begun: i64 = 0
        self._engine: Final = engine
        self._speeds: Final = vec[float](speeds)
        self._notes_hosts: Final = hosts
        self._ends: Final[Heap[Run]] = Heap()
        self._explained: Final[dict[Line, int]] = {}
        self._now = now
        self._row: i64 = 0

    def feed(
        self, asks: Asks, ask: vec[i64], submit: vec[i64], rank: vec[i64], size: vec[i64], earliest: vec[i64]
    ) -> None:
        """Submit the next jobs. The last three columns are empty if no job uses them."""
        for job in range(len(submit)):
            if submit[job] > self._now:
                self._run_until(submit[job], FOREVER)
            tasks = size[job] if len(size) else i64(1)
            line = asks.take(ask[job], self._engine)
            self._engine.submit(
                Job(
                    self._row,
                    line,
                    rank[job] if len(rank) else i64(0),
                    tasks,
                    earliest[job] if len(earliest) else i64(0),
                )
            )
            self._row += tasks

    def drain(self, instants: i64) -> bool:
        """Go on for a while after the last job has arrived, and say whether there is more to do."""
        self._run_until(FOREVER, instants)
        return self._now < FOREVER

    def _run_until(self, time: i64, instants: i64) -> None:
        """Make the passes before a time, and end the runs that end at it."""
        engine, ends = self._engine, self._ends
        while self._now < time and instants:
            instants -= 1
            for run in engine.schedule():
                self._begin(run)
            if engine.refused:
                self._collect_refused()
            self._now = min(time, min(ends.key(), engine.wake_time()))
            if self._now < FOREVER:
                engine.advance(self._now)
                while ends.key() == self._now:
                    engine.finish(ends.top())
                    ends.pop()

    def _begin(self, run: Run) -> None:
        row = run.job.number + run.task
        seconds = self.runs[row]
        self.begun += 1
        if run.option.shape:
            seconds = self._reshape(run, row, seconds)
        if len(self._speeds):
            slowest = min([self._speeds[run.seats[seat]] for seat in range(0, len(run.seats), SEAT)])
            seconds = max(i64(1), i64(float(seconds) / slowest + 0.5))
        seconds = min(seconds, run.option.limit)
        self.starts[row], self.runs[row], self.backfilled[row] = run.start, seconds, run.backfilled
        self._ends.push(run.start + seconds, row, run)
        if self._notes_hosts:
            for seat in range(0, len(run.seats), SEAT):
                self.hosts = append(append(self.hosts, row), run.seats[seat])

    def _reshape(self, run: Run, row: i64, seconds: int) -> i64:
        """Another shape changes the run time as it changes the limit, or else keeps the cpu time."""
        first, chosen = run.job.line.shapes[0], run.job.line.shapes[run.option.shape]
        before, after = [sum([g.tasks * g.per_task[CPUS] for g in each.groups]) for each in (first, chosen)]
        self.reshaped.append((row, after, chosen.limit))
        if max(first.limit, chosen.limit) < FOREVER:
            return max(1, min(seconds, int(first.limit)) * int(chosen.limit) // int(first.limit))
        return max(1, seconds * int(before) // int(after))

    def _collect_refused(self) -> None:
        for job in self._engine.refused:
            if job.line not in self._explained:
                self._explained[job.line] = len(self.refusals)
                self.refusals.append(self._engine.refusal(job.line))
            self.refused = append(append(self.refused, job.number), self._explained[job.line])
        self._engine.refused.clear()
