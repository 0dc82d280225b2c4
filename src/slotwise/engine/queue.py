"""The waiting jobs, in order."""

from typing import Final

from mypy_extensions import i64

from slotwise.engine.heap import Heap
from slotwise.engine.jobs import Job, Line
from slotwise.engine.sieve import Sieve


class Queue:
    def __init__(self, sieve: Sieve) -> None:
        self.sieve: Final = sieve
        self.lines: i64 = 0
        self.untried: Final[list[Line]] = []
        """The lines that have formed since the last pass."""
        self._firsts: Final[Heap[Line]] = Heap()
        """The first job of each line. Entries for jobs that have left stay until they reach the top."""

    def first(self) -> Line:
        """The line of the job that precedes all others. There must be one."""
        firsts = self._firsts
        while True:
            line = firsts.top()
            if line.size and line.first().number == firsts.tie():
                return line
            firsts.pop()

    def add(self, job: Job) -> None:
        line = job.line
        if not line.size:
            self.lines += 1
            self.sieve.add(line)
            self.untried.append(line)
            line.missing = 0
        line.insert(job)
        if line.first() is job:
            self._firsts.push(job.rank, job.number, line)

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
        if line.size:
            self._firsts.push(line.first().rank, line.first().number, line)
            return
        self.sieve.remove(line)
        self.lines -= 1
        if not self.lines:
            self._firsts.size = 0
