"""Keeps jobs from the engine while they wait for other jobs, or for a moment between two seconds."""

# Compiled by mypyc.

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine import Engine, JobGroup


class Arrival:
    def __init__(self, number: i64, group: JobGroup, rank: i64, tasks: i64, earliest: i64, cap: i64) -> None:
        self.number: Final = number
        self.group: Final = group
        self.rank: Final = rank
        self.tasks: Final = tasks
        self.earliest: Final = earliest
        """In the loop's ticks."""
        self.cap: Final = cap


class Gate:
    def __init__(self, members: vec[i64], edges: vec[i64]) -> None:
        """A prerequisite is the jobs that share an id for which others wait.

        `members` are triples of a job's number, its prerequisite and its tasks. `edges` are pairs of a
        prerequisite and the number of a job that waits for it.
        """
        self.dependent: Final[dict[int, Arrival]] = {}
        self.opened = vec[i64]()
        """Pairs: the number of a job that was kept, and the second in which it was let through."""
        self._prerequisite_of: Final[dict[int, int]] = {}
        self._tasks_left: Final[dict[int, int]] = {}
        self._followers: Final[dict[int, list[int]]] = {}
        self._awaited: Final[dict[int, int]] = {}
        self._timed: Final[Heap[Arrival]] = Heap()
        for at in range(0, len(members), 3):
            prerequisite = members[at + 1]
            self._prerequisite_of[members[at]] = prerequisite
            self._tasks_left[prerequisite] = self._tasks_left.get(prerequisite, 0) + members[at + 2]
        for at in range(0, len(edges), 2):
            follower = edges[at + 1]
            self._followers.setdefault(edges[at], []).append(follower)
            self._awaited[follower] = self._awaited.get(follower, 0) + 1

    def keeps(
        self, number: i64, group: JobGroup, rank: i64, tasks: i64, earliest: i64, cap: i64, now: i64
    ) -> bool:
        """Takes a job that has just been submitted, if it has to wait."""
        job = Arrival(number, group, rank, tasks, earliest, cap)
        if self._awaited.get(number, 0):
            self.dependent[number] = job
        elif earliest > now:
            self._timed.push(earliest, number, job)
        else:
            return False
        return True

    def note_end(self, number: i64, tasks: i64, now: i64) -> None:
        """Some tasks of a job have finished, or never will."""
        prerequisite = self._prerequisite_of.get(number)
        if prerequisite is None:
            return
        self._tasks_left[prerequisite] -= tasks
        if self._tasks_left[prerequisite]:
            return
        for follower in self._followers.pop(prerequisite, []):
            self._awaited[follower] -= 1
            if not self._awaited[follower] and follower in self.dependent:
                job = self.dependent.pop(follower)
                self._timed.push(max(job.earliest, now), job.number, job)

    def next_time(self) -> i64:
        return self._timed.key()

    def let_through(self, engine: Engine, now: i64, second: i64) -> None:
        """Each gets a group of its own, since it starts to age later than its number says."""
        while self._timed.key() <= now:
            job = self._timed.top()
            self._timed.pop()
            group = engine.group(job.group.shapes, job.group.owner) if job.group.requests else job.group
            engine.submit(job.number, group, job.rank, job.tasks, second, job.cap)
            self.opened = append(append(self.opened, job.number), second)
