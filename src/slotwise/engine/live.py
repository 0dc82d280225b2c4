"""The engine for real work, where jobs are withdrawn, work already runs, and runs outlast their limits.

A job is opened once, is told how many of its tasks wait as often as that changes, and is closed when
nothing of it waits or runs. Time may jump, and one second may have any number of passes.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.calendar import Clock
from slotwise.engine.engine import Engine
from slotwise.engine.fair_share import FairShare
from slotwise.engine.intake import resources_of
from slotwise.engine.jobs import Job, Line, Run
from slotwise.engine.request import Option
from slotwise.model.cluster import Cluster
from slotwise.model.resources import FOREVER


class LiveEngine(Engine):
    def __init__(self, cluster: Cluster, now: i64) -> None:
        super().__init__(cluster, now, Clock(0, cluster.timezone), resources_of(cluster), False)
        self._limited: Final[set[Run]] = set()
        """The runs whose holds have an end."""
        self._first_end: i64 = FOREVER
        """None of those ends sooner."""
        self._strays: Final[set[Run]] = set()
        """Runs of jobs that could not start here. They hold seats, and count in no share or limit."""
        self.advance(now)

    def open(self, number: i64, line: Line, submit: i64, is_array: bool, max_running: i64) -> Job:
        """Jobs go in the order of their numbers, whenever they are opened."""
        if is_array:
            line = self._line_for(line, FOREVER, self._timeline.now, max_running)
        return Job(number, line, 0, 0, submit)

    def close(self, job: Job) -> None:
        if job.line.options:
            self.limits.close(job.line)
            if self.ledger is not None:
                self.ledger.close(job.line)

    def forget(self, line: Line) -> None:
        """For a line that will have no more jobs."""
        self._barred.pop(line, None)

    def set_waiting(self, job: Job, tasks: i64) -> None:
        """Planned tasks are among them. A job that can never run is left out."""
        plans = [plan for plan in self.agenda.plans if plan.job is job]
        before = job.waiting + len(plans)
        if tasks == before or not job.line.options:
            return
        while len(plans) > tasks:
            self.agenda.cancel(plans.pop())
            self._scheduler.stirred = True
        self._queue.resize(job, tasks - len(plans))
        if self._rebalancing is not None:
            if before and tasks:  # no event, or a run that returns its batch could be answered for ever
                self._rebalancing.note_change()
            else:
                self._rebalancing.note_event()

    def adopt(self, job: Job, option: Option, seats: vec[i64], start: i64, is_repeat: bool) -> Run:
        """Take on a task that already runs, even if it does not fit."""
        if is_repeat:
            job.repeat(0)
        run = Run(job, option, seats, min(start, self._timeline.now), False)
        self.search.fit.add(option, seats, -1, self._timeline.now, run.end)
        self._watch(run)
        if job.line.options:
            self._queue.take_unqueued(job.line)
            self._scheduler.note_start(run)
        else:
            self._strays.add(run)
        self._replan()
        return run

    def end(self, run: Run) -> None:
        """As `finish`, at any time."""
        self._limited.discard(run)
        if run in self._strays:
            self._strays.remove(run)
            self._scheduler.vacate(run)
        else:
            self.finish(run)

    def move_to(self, now: i64) -> None:
        """As `advance`, but a time that is not later changes nothing."""
        if now > self._timeline.now:
            self.advance(now)

    def decide(self) -> list[Run]:
        """As `schedule`. A refused job has no waiting tasks afterwards."""
        if self._prolong_overdue() or self.agenda.next_start < self._timeline.now:
            self._replan()
        started = list(self.schedule())
        for run in started:
            self._watch(run)
        for run in self.preempted:
            self._limited.discard(run)
        while self.refused:
            self.refused.pop().waiting = 0
        return started

    def is_within_limits_beside(self, run: Run, stopping: list[Line]) -> bool:
        """Whether a run's limits hold if preempted tasks of these lines still count."""
        for line in stopping:
            self.limits.charge(line)
        counters = list(run.line.charges)[::2]
        shared = {counter for line in stopping for counter in list(line.charges)[::2]}.intersection(counters)
        holds = all(self.limits.left(counter) >= 0 for counter in shared)
        for line in stopping:
            self.limits.charge(line, -1)
        return holds

    def is_at_its_cap(self, job: Job) -> bool:
        """Whether an array runs as many tasks as it or its class allows."""
        return self.limits.is_held_privately(job.line)

    def fair_share(self) -> FairShare | None:
        return None if self._ranker is None else self._ranker.fair_share()

    def _watch(self, run: Run) -> None:
        if run.end < FOREVER:
            self._limited.add(run)
            self._first_end = min(self._first_end, run.end)

    def _prolong_overdue(self) -> bool:
        """Nobody knows when a run past its limit will end, so it becomes a run without a limit."""
        now = self._timeline.now
        if now < self._first_end:
            return False
        overdue = [run for run in self._limited if run.end <= now]
        for run in overdue:
            self._limited.remove(run)
            run.end = FOREVER
            self.search.fit.add(run.option, run.seats, -1, now, FOREVER)
        self._first_end = min([run.end for run in self._limited], default=FOREVER)
        return len(overdue) > 0

    def _replan(self) -> None:
        if self.agenda.plans:
            self._calendar.cover(self._timeline.latest_end)
            self.agenda.remake()
            self._scheduler.stirred = True
