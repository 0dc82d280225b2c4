"""Jobs as the engine keeps them: waiting in lines, then booked on nodes."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from slotwise.engine.request import Option
from slotwise.model.job import Owner, Shape
from slotwise.model.resources import FOREVER

NO_ROW: Final = -1


@mypyc_attr(acyclic=True)
class Job:
    """A rigid job, or an array of `tasks` equal ones that start one by one."""

    def __init__(self, number: i64, line: "Line", rank: i64, tasks: i64, earliest: i64) -> None:
        self.number: Final = number
        """Unique, and higher for jobs submitted later."""
        self.line: Final = line
        self.rank: Final = rank
        """Lower ranks go first; equal ones go by number."""
        self.earliest: Final = earliest
        self.waiting: i64 = tasks
        """Tasks that have neither started nor been given a start."""
        self.started: i64 = 0

    def precedes(self, other: "Job") -> bool:
        return self.rank < other.rank or (self.rank == other.rank and self.number < other.number)


@mypyc_attr(acyclic=True)
class Line:
    """The waiting jobs that ask for the same thing, in order. If the first does not fit, none does."""

    def __init__(self, shapes: list[Shape], owner: Owner, options: list[Option]) -> None:
        self.shapes: Final = shapes
        self.owner: Final = owner
        self.options: Final = options
        self.plain: Final = len(options) == 1 and len(options[0].parts) == 1
        self.missing: i64 = 0
        """Room for at least this many units must be freed before it is worth trying again."""
        self.possible_until: i64 = -FOREVER
        """Until then it is known that reservations leave it a gap."""
        self.row: i64 = NO_ROW
        """Its place in the sieve, while jobs wait in it."""
        self.size: i64 = 0
        self._jobs: Final[list[Job]] = []
        self._first: i64 = 0

    def first(self) -> Job:
        return self._jobs[self._first]

    def insert(self, job: Job) -> None:
        low, high = self._first, self._first + self.size
        self.size += 1
        if low == high or self._jobs[high - 1].precedes(job):
            self._jobs.append(job)
            return
        while low < high:
            middle = (low + high) >> 1
            if self._jobs[middle].precedes(job):
                low = middle + 1
            else:
                high = middle
        self._jobs.insert(low, job)

    def remove_first(self) -> None:
        self._first += 1
        self.size -= 1
        if not self.size:
            self._jobs.clear()
            self._first = 0
        elif self._first > self.size + 16:
            del self._jobs[: self._first]
            self._first = 0


@mypyc_attr(acyclic=True)
class Run:
    """A job, or one task of an array, that has started."""

    def __init__(self, job: Job, option: Option, seats: vec[i64], start: i64, backfilled: bool) -> None:
        self.job: Final = job
        self.task: Final = job.started
        self.option: Final = option
        self.seats: Final = seats
        self.start: Final = start
        self.backfilled: Final = backfilled
        """Whether it started ahead of a job that precedes it."""
