"""The waiting jobs, in order."""

from typing import Final

from mypy_extensions import i64

from slotwise.engine.heap import Heap, less
from slotwise.engine.jobs import NO_ROW, Job, Line, Lines
from slotwise.engine.sieve import Sieve
from slotwise.model.resources import FOREVER


class Queue:
    def __init__(self, sieve: Sieve) -> None:
        self.sieve: Final = sieve
        self.lines: i64 = 0
        self.untried: Final = Lines()
        """The lines that formed during this pass or before it, or that started a job in it."""
        self._firsts: Final[Heap[Line]] = Heap()
        """A line's entry is never later than its first job, and is put right on reaching the top."""

    def first(self) -> Line:
        """The line of the job that precedes all others. There must be one."""
        firsts = self._firsts
        while True:
            line, number = firsts.top(), firsts.tie()
            if number == line.number:
                return line
            firsts.pop()
            if number == line.listed_number:
                line.listed_rank = line.listed_number = FOREVER
                self._list(line)

    def add(self, job: Job) -> None:
        line = job.line
        if not line.size:
            self.lines += 1
            self.untried.push(line)
            line.missing = 0
        line.insert(job)
        self._list(line)

    def take(self, line: Line) -> Job:
        """Take one task of the line's first job."""
        job = line.first()
        job.waiting -= 1
        if not job.waiting:
            self.remove(line)
        return job

    def put_back(self, job: Job) -> None:
        job.waiting += 1
        if job.waiting == 1:
            self.add(job)

    def remove(self, line: Line) -> None:
        """Remove the line's first job, with all its waiting tasks."""
        line.remove_first()
        if not line.size:
            self.lines -= 1
            if line.row != NO_ROW:
                self.sieve.remove(line)

    def end_pass(self) -> None:
        self.sieve.end_pass()
        while self.untried.size:
            line = self.untried.pop()
            if line.size and line.row == NO_ROW:
                self.sieve.add(line)

    def _list(self, line: Line) -> None:
        if less(line.rank, line.number, line.listed_rank, line.listed_number):
            line.listed_rank, line.listed_number = line.rank, line.number
            self._firsts.push(line.rank, line.number, line)
