"""Puts a snapshot's waiting jobs on its board: as its scheduler protects them, or all as a forecast."""

from bisect import bisect_left
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.board import Bar, Board, nodes_in
from slotwise.engine.jobs import Job, Line
from slotwise.engine.limits import NO_COUNTER
from slotwise.engine.planner import Planner
from slotwise.engine.preference import Busiest, Tightest
from slotwise.engine.request import Option
from slotwise.model.resources import CPUS, FOREVER
from slotwise.model.snapshot import AT_ITS_CAP, Snapshot, WaitingJob

GRACE: Final = 60
"""A forecast gives a job that is past its limit this many seconds more."""
NODE_VISITS: Final = 1_500_000
MOST_PLANS: Final = 3_000
"""With NODE_VISITS, bounds the tasks that are planned one by one."""


def promised(snapshot: Snapshot) -> Board:
    """The board on which whatever fits now really starts."""
    board = Board(snapshot, FOREVER)
    if snapshot.plans_known:
        _keep_plans(board)
    if not snapshot.plans_known or snapshot.cluster.policy.backfill == "none":
        _Pass(board).run()
    for hidden in snapshot.hidden:
        if hidden.likely_taken:
            board.leave_out(sorted(hidden.nodes), hidden.what, hidden.after)
    return board


def in_order(snapshot: Snapshot) -> list[WaitingJob]:
    """The jobs that only wait for resources or for their time, in their scheduler's order."""
    jobs = [job for job in snapshot.waiting if job.shapes and job.state in ("idle", "deferred")]
    jobs = [job for job in jobs if job.reason != AT_ITS_CAP]
    tiers = {each.name: each.tier for each in snapshot.cluster.partitions}
    jobs.sort(key=lambda job: (-tiers.get(job.shapes[0].scope.partition, 0), -job.priority, job.submit))
    return jobs


def _keep_plans(board: Board) -> None:
    for job in board.snapshot.waiting:
        if job.planned_holds:
            board.keep_plan(job)


def _affordable(board: Board) -> i64:
    return min(MOST_PLANS, NODE_VISITS // max(1, len(board.atlas.nodes)))


def _take(board: Board, job: WaitingJob, line: Line, option: Option, seats: vec[i64], start: i64) -> None:
    """Note a plan whose seats are held."""
    board.note_start(job.id, start)
    begins = start if start < FOREVER else board.now
    board.bars.append(Bar("plan", job.id, begins, option.end(start), nodes_in(seats)))
    board.charge(line, option.end(start))


class _Pass:
    """The scheduler's next pass: jobs start while they fit, and the first that do not are planned."""

    def __init__(self, board: Board) -> None:
        policy = board.snapshot.cluster.policy
        self._board: Final = board
        self._choice: Final = Tightest(board.fit.timeline) if policy.node_choice == "best-fit" else None
        self._planner: Final = Planner(board.search, board.engine.catalog, self._choice)
        self._backfills: Final = policy.backfill != "none"
        self._depth: i64 = policy.reservation_depth
        self._affordable: i64 = _affordable(board)
        self._stuck: Final[set[Line]] = set()

    def run(self) -> None:
        board = self._board
        for job in in_order(board.snapshot):
            if job.state == "idle" and job.earliest_start <= board.now and not self._has_plan(job):
                line, left = board.line(job.shapes, job.owner), job.tasks
                while left and line.options and self._serve(job, line):
                    left -= 1
            if board.blocker:
                return

    def _has_plan(self, job: WaitingJob) -> bool:
        return self._board.snapshot.plans_known and bool(job.planned_holds)

    def _serve(self, job: WaitingJob, line: Line) -> bool:
        board = self._board
        if board.engine.limits.short_counter(line) != NO_COUNTER:
            return False
        if line not in self._stuck and self._start(job, line):
            return True
        self._stuck.add(line)
        if not self._backfills:
            board.blocker = job.id
        if not self._backfills or not self._depth:
            return False
        self._depth, self._affordable = self._depth - 1, self._affordable - 1
        if self._affordable < 0:
            self._depth = 0
            board.leave_out(
                list(board.numbers), "Too many jobs are owed a start to plan them all.", board.now
            )
            return False
        board.engine.catalog.calendar.cover(board.fit.timeline.latest_end)
        plan = self._planner.make(Job(0, line, 0, 1, board.now))
        _take(board, job, line, plan.option, plan.seats, plan.start)
        return True

    def _start(self, job: WaitingJob, line: Line) -> bool:
        board = self._board
        for option in line.options:
            seats = board.search.seating.find(option, board.now, self._choice, vec[i64]())
            if len(seats):
                board.fit.add(option, seats, -1, board.now, option.end(board.now))
                _take(board, job, line, option, seats, board.now)
                return True
        return False


class Forecast:
    """Every job at its earliest start behind those before it, if all run to their limits.

    Past a bound, jobs are no longer placed: their work is spread over the whole cluster.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.board: Final = Board(snapshot, snapshot.time + GRACE)
        self.starts: Final = self.board.starts
        self._busiest: Final = Busiest(self.board.fit)
        self._left: i64 = _affordable(self.board)
        self._cpus: Final = float(max(1, snapshot.cluster.total(CPUS)))
        self._latest: i64 = snapshot.time
        self._backlog = 0.0
        """The seconds that the cluster needs for the work that was not placed."""
        self._refunds: Final[dict[int, _Refunds]] = {}
        self._noted: i64 = 0
        if snapshot.plans_known:
            _keep_plans(self.board)
        for job in in_order(snapshot):
            self._add(job, job.tasks - 1 if snapshot.plans_known and job.planned_holds else job.tasks)

    def start_of(self, line: Line, after: i64) -> i64:
        """For one more job, behind all the others. FOREVER if no start is in sight."""
        start = self._earliest(line, max(after, self._within_limits(line)))[1]
        return min(FOREVER, max(start, self._behind_backlog())) if self._backlog else start

    def _add(self, job: WaitingJob, tasks: i64) -> None:
        board = self.board
        while tasks > 0 and self._left > 0:
            line = board.line(job.shapes, job.owner)
            self._left -= 1
            if not line.options or not self._place(job, line):
                return
            tasks -= 1
        if tasks > 0:
            shape = job.shapes[0]
            board.note_start(job.id, max(job.earliest_start, self._behind_backlog()))
            cpus = sum([group.tasks * group.per_task[CPUS] for group in shape.groups])
            if shape.limit < FOREVER:
                self._backlog += float(tasks) * float(cpus) * float(shape.limit) / self._cpus

    def _behind_backlog(self) -> i64:
        return min(FOREVER, self._latest + int(min(self._backlog, float(FOREVER))))

    def _place(self, job: WaitingJob, line: Line) -> bool:
        board = self.board
        option, start = self._earliest(line, max(job.earliest_start, self._within_limits(line)))
        if start == FOREVER:
            return False
        seats = board.search.seating.find(option, start, self._busiest, vec[i64]())
        board.fit.add(option, seats, -1, start, option.end(start))
        _take(board, job, line, option, seats, start)
        if job.earliest_start <= board.now:
            self._latest = max(self._latest, start)
        return True

    def _earliest(self, line: Line, after: i64) -> tuple[Option, i64]:
        board = self.board
        best, start = line.options[0], i64(FOREVER)
        if board.snapshot.cluster.policy.backfill == "none":
            after = max(after, self._latest)
        if after < FOREVER:
            board.engine.catalog.calendar.cover(max(after, board.fit.timeline.latest_end))
            for option in line.options:
                time = board.search.earliest_from(option, max(after, board.now), vec[i64](), False)
                if time < start:
                    best, start = option, time
        return best, start

    def _within_limits(self, line: Line) -> i64:
        """When enough of the jobs that share a line's limits will have ended."""
        for end, charged in self.board.charged[self._noted :]:
            self._noted += 1
            for cell in range(0, len(charged.charges), 2):
                self._refunds.setdefault(charged.charges[cell], _Refunds()).expect(
                    end, charged.charges[cell + 1]
                )
        time = self.board.now
        for cell in range(0, len(line.charges), 2):
            short = line.charges[cell + 1] - self.board.engine.limits.left(line.charges[cell])
            if short > 0:
                time = max(time, self._refunds[line.charges[cell]].time_of(short))
        return time


class _Refunds:
    """What one limit gets back as jobs end."""

    def __init__(self) -> None:
        self._coming: Final[Heap[None]] = Heap()
        self._totals: Final = [0]
        self._times: Final = [0]

    def expect(self, end: i64, amount: i64) -> None:
        self._coming.push(end, amount, None)

    def time_of(self, total: i64) -> i64:
        while self._totals[-1] < total:
            self._totals.append(self._totals[-1] + self._coming.tie())
            self._times.append(max(self._times[-1], self._coming.key()))
            self._coming.pop()
        return self._times[bisect_left(self._totals, total)]
