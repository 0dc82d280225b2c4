"""Slurm's main scheduler: jobs start in order, and the first that does not fit closes its partition."""

from typing import Final

from mypy_extensions import i64

from slotwise.engine.jobs import Job
from slotwise.engine.slurm.cohorts import Area, Cohort, Cohorts
from slotwise.engine.slurm.slate import Slate
from slotwise.engine.slurm.starter import Starter
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import Passes


class Seniority:
    """Which jobs may hold others back: bf_min_age_reserve and bf_min_prio_reserve."""

    def __init__(self, passes: Passes, cohorts: Cohorts) -> None:
        self._age: Final[i64] = passes.bf_min_age_reserve
        self._priority: Final[i64] = passes.bf_min_prio_reserve
        self._cohorts: Final = cohorts

    def admits(self, cohort: Cohort, job: Job, now: i64) -> bool:
        if self._priority and self._cohorts.priority(cohort, job) < self._priority:
            return False
        return now - job.eligible >= self._age


class MainPass:
    def __init__(self, passes: Passes, cohorts: Cohorts, starter: Starter, areas: list[Area]) -> None:
        self._cohorts: Final = cohorts
        self._starter: Final = starter
        self._areas: Final = areas
        self._seniority: Final = Seniority(passes, cohorts)
        self._per_partition: Final[i64] = passes.partition_job_depth or FOREVER
        self._closed: Final = Slate(len(areas[0].words))
        self._open_areas: i64 = 0

    def run(self, now: i64, depth: i64) -> bool:
        """Look at so many jobs, and say whether a deeper pass might start more."""
        self._begin(now)
        cohorts, counts = self._cohorts, depth < FOREVER
        while self._open_areas and depth and (cohort := cohorts.step()) is not None:
            cohort.area.tried += 1
            if cohort.area.tried > self._per_partition:
                self._shut(cohort.area)
                continue
            depth -= 1
            if not cohort.area.is_blocked and cohort.place == cohort.head and self._start(cohort, now):
                cohorts.again(cohort)
            elif counts:
                cohorts.go_on(cohort, 1)
        cohorts.end_walk()
        return not depth

    def _begin(self, now: i64) -> None:
        self._cohorts.begin_walk(now)
        self._open_areas = 0
        for area in self._areas:
            area.is_blocked, area.tried = False, 0
            self._open_areas += 1 if area.cohorts else 0
        self._closed.wipe()

    def _start(self, cohort: Cohort, now: i64) -> bool:
        starter = self._starter
        if starter.has_too_many_jobs(cohort):
            return False
        option, seats = starter.find(cohort, self._closed)
        if not len(seats):
            if cohort.may_block and self._seniority.admits(cohort, cohort.first(), now):
                self._block(cohort.area)
        elif starter.is_within_limits(cohort):
            starter.start(cohort, self._cohorts.take(cohort), option, seats, False)
            return True
        return False

    def _block(self, area: Area) -> None:
        self._shut(area)
        self._closed.close_for_good(area.words)

    def _shut(self, area: Area) -> None:
        self._open_areas -= 0 if area.is_blocked else 1
        area.is_blocked = True
