"""The express lane: short jobs that fit at once go first, even on nodes that a plan is waiting for.

Each must end within the lane's limit of the earliest start that the first plan's job has been given.
So however many come, they put that job off by no more than the limit.
"""

from typing import Final

from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.agenda import Agenda
from slotwise.engine.jobs import Job, Line, Lines, Run
from slotwise.engine.planner import Planner
from slotwise.engine.queue import Queue
from slotwise.engine.timeline import Timeline
from slotwise.model.resources import FOREVER


class Express:
    def __init__(
        self, limit: i64, queue: Queue, agenda: Agenda, planner: Planner, timeline: Timeline
    ) -> None:
        self._limit: Final = limit
        self._queue: Final = queue
        self._agenda: Final = agenda
        self._planner: Final = planner
        self._timeline: Final = timeline
        self._lines: Final[Heap[Line]] = Heap()
        self._leader: Job | None = None
        self._due: i64 = FOREVER
        """The earliest start that the leader has had since it came to lead."""
        self._has_started = False

    def open(self) -> bool:
        """Say whether any job may use the lane. If so, the plans are lifted until `close`."""
        longest = min(self._limit, self._time_left())
        self._gather(self._queue.sieve.lines, longest)
        self._gather(self._queue.untried, longest)
        self._has_started = False
        if self._lines.size:
            for plan in self._agenda.plans:
                self._planner.lift(plan)
        return self._lines.size > 0

    def next(self) -> Line | None:
        """The least work first."""
        while self._lines.size:
            line = self._lines.top()
            self._lines.pop()
            if self._is_open(line) and self._queue.is_within_limits(line):
                return line
        return None

    def note_failure(self, line: Line) -> None:
        line.express_failed = self._timeline.version

    def note_taken(self, line: Line) -> None:
        self._has_started = True
        if line.size:
            self._queue.untried.push(line)
            self._offer(line)

    def note_start(self, run: Run) -> None:
        """An array's next task is given a start of its own."""
        if run.job is self._leader:
            self._leader = None

    def close(self) -> None:
        """After a start, the planned jobs go back to the queue to be planned anew."""
        for plan in self._agenda.plans[:]:
            if self._has_started:
                self._agenda.remove(plan)
                self._queue.put_back(plan.job)
            else:
                self._planner.hold(plan)

    def _time_left(self) -> i64:
        """A claim has no start to measure a delay from, so nothing passes it."""
        if not self._agenda.plans:
            self._leader = None
            return FOREVER
        plan = self._agenda.plans[0]
        self._due = min(self._due, plan.start) if plan.job is self._leader else plan.start
        self._leader = plan.job
        return self._due - self._timeline.now + self._limit if plan.start < FOREVER else i64(0)

    def _gather(self, lines: Lines, longest: i64) -> None:
        for place in range(lines.size):
            line = lines.items[place]
            if line.shortest <= longest and self._is_open(line) and _ends_within(line, longest):
                self._offer(line)

    def _offer(self, line: Line) -> None:
        self._lines.push(line.work(), line.number, line)

    def _is_open(self, line: Line) -> bool:
        """A line that did not fit needs something to be freed first."""
        return line.is_queued() and line.express_failed != self._timeline.version


def _ends_within(line: Line, seconds: i64) -> bool:
    return len(line.options) == 1 or all(option.limit <= seconds for option in line.options)
