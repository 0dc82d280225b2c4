"""Limits on jobs that wait: how many may be submitted, be considered, or gain priority with age."""

from collections import deque
from typing import Final

from mypy_extensions import i64

from slotwise.engine.jobs import Job, LimitCounter


class QueueLimit:
    """Counts tasks against the limits of one measure. Those beyond a limit come in as others leave."""

    def __init__(self, measure: str) -> None:
        self._measure: Final = measure
        self._inside: Final[dict[Job, int]] = {}
        self._outside: Final[dict[Job, int]] = {}
        self._turns: Final[dict[LimitCounter, deque[Job]]] = {}

    def enter(self, job: Job, tasks: i64) -> i64:
        """Say how many come in at once."""
        full = self._tightest(job)
        entering = tasks if full is None else max(0, min(tasks, full.left))
        self.count(job, entering)
        if full is not None and entering < tasks:
            if job not in self._outside:
                self._turns.setdefault(full, deque()).append(job)
            self._outside[job] = self._outside.get(job, 0) + tasks - entering
        return entering

    def count(self, job: Job, tasks: i64) -> None:
        """Whatever the limits say."""
        inside = self._inside.pop(job, 0) + tasks
        if inside:
            self._inside[job] = inside
        for rule in job.group.rules:
            if rule.counter.measure == self._measure:
                rule.counter.left -= tasks

    def leave(self, job: Job, tasks: i64) -> list[tuple[Job, int]]:
        """Returns the jobs that come in instead, each with how many of its tasks."""
        self.count(job, -min(tasks, self._inside.get(job, 0)))
        entered: list[tuple[Job, int]] = []
        for rule in job.group.rules:
            turns = self._turns.get(rule.counter)
            while turns and rule.counter.left > 0:
                self._take_turn(turns, rule.counter, entered)
        return entered

    def give_up(self, job: Job) -> i64:
        """Its tasks that are outside no longer want in. Says how many there were."""
        return self._outside.pop(job, 0)

    def _take_turn(self, turns: deque[Job], counter: LimitCounter, entered: list[tuple[Job, int]]) -> None:
        job = turns.popleft()
        wanted = self.give_up(job)
        entering = self.enter(job, wanted)
        if entering:
            entered.append((job, entering))
        if turns and turns[-1] is job and counter.left <= 0:
            turns.rotate()  # the rest of an array keeps its place

    def _tightest(self, job: Job) -> LimitCounter | None:
        tightest: LimitCounter | None = None
        for rule in job.group.rules:
            counter = rule.counter
            is_bound = rule.binds and counter.measure == self._measure
            if is_bound and (tightest is None or counter.left < tightest.left):
                tightest = counter
        return tightest
