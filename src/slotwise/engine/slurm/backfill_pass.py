"""Slurm's backfill: in order, each job starts or is planned, and a plan closes whole nodes.

Plans last for one pass. They matter only to the jobs behind them that have room now, so a pass ends
when none of those is left.
"""

from typing import Final

from mypy_extensions import i64

from slotwise.engine.jobs import Job
from slotwise.engine.slurm.cohorts import Area, Cohort, Cohorts
from slotwise.engine.slurm.main_pass import Seniority
from slotwise.engine.slurm.plans import Plans
from slotwise.engine.slurm.starter import Starter
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import Passes

ARRAY_PLANS: Final = 20
"""The default of bf_max_job_array_resv."""


class BackfillPass:
    def __init__(
        self, passes: Passes, cohorts: Cohorts, starter: Starter, plans: Plans, areas: list[Area]
    ) -> None:
        self._cohorts: Final = cohorts
        self._starter: Final = starter
        self._plans: Final = plans
        self._areas: Final = areas
        self._seniority: Final = Seniority(passes, cohorts)
        self._depth: Final[i64] = passes.bf_max_job_test
        self._per_user: Final[i64] = passes.bf_max_job_user
        self._per_partition: Final[i64] = passes.bf_max_job_part or FOREVER
        self._most_starts: Final[i64] = passes.bf_max_job_start or FOREVER
        self._tried: Final[dict[str, int]] = {}
        self._listed: Final[list[Cohort]] = []
        self._jobs: Final[list[Job]] = []

    def run(self, now: i64) -> None:
        self._list(now)
        listed, starts, has_waiter = self._listed, self._most_starts, False
        place: i64 = 0
        last: i64 = len(listed) - 1
        while starts:
            while last >= place and not self._may_start(listed[last]):
                last -= 1
            if last < place:
                break
            cohort, job = listed[place], self._jobs[place]
            if self._may_start(cohort):
                self._start(cohort, has_waiter)
                starts -= 1
                if job.waiting >= ARRAY_PLANS:  # its next task takes its place
                    continue
            elif cohort.may_plan and self._seniority.admits(cohort, job, now):
                has_waiter = True
                if self._starter.is_within_limits(cohort):
                    self._plans.make(cohort)
            place += 1
        self._plans.slate.wipe()
        self._cohorts.end_walk()

    def _list(self, now: i64) -> None:
        """The jobs that the pass may look at."""
        cohorts = self._cohorts
        self._listed.clear()
        self._jobs.clear()
        self._tried.clear()
        for area in self._areas:
            area.tried = 0
        cohorts.begin_walk(now)
        while len(self._listed) < self._depth and (cohort := cohorts.step()) is not None:
            if not self._starter.has_too_many_jobs(cohort) and self._has_turn(cohort):
                cohort.may_start, cohort.not_before = True, now
                self._listed.append(cohort)
                self._jobs.append(cohort.jobs[cohort.place])
                cohorts.go_on(cohort, ARRAY_PLANS)

    def _has_turn(self, cohort: Cohort) -> bool:
        if cohort.area.tried >= self._per_partition:
            return False
        if self._per_user:
            user = cohort.line.owner.user
            self._tried[user] = tried = self._tried.get(user, 0) + 1
            if tried > self._per_user:
                return False
        cohort.area.tried += 1
        return True

    def _may_start(self, cohort: Cohort) -> bool:
        """Once it may not, it may not for the rest of the pass."""
        if cohort.may_start:
            starter = self._starter
            cohort.may_start = (
                starter.is_within_limits(cohort) and len(starter.find(cohort, self._plans.slate)[1]) > 0
            )
        return cohort.may_start

    def _start(self, cohort: Cohort, passes: bool) -> None:
        option, seats = self._starter.find(cohort, self._plans.slate)
        self._starter.start(cohort, self._cohorts.take(cohort), option, seats, passes)
