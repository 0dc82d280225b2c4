"""Starts and ends runs, and keeps their accounts. Both of Slurm's schedulers go through it."""

from bisect import bisect_left, insort
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.jobs import Job, Run
from slotwise.engine.limits import NO_COUNTER, Limits
from slotwise.engine.nodeset import BITS, lowest
from slotwise.engine.request import Option
from slotwise.engine.search import Search
from slotwise.engine.slurm.cohorts import Cohort
from slotwise.engine.slurm.periods import Periods
from slotwise.engine.slurm.selection import Selection


class Starter:
    def __init__(self, search: Search, selection: Selection, limits: Limits, periods: Periods) -> None:
        self.started = vec[Run]()
        self.running: i64 = 0
        self._fit: Final = search.fit
        self._timeline: Final = search.fit.timeline
        self._selection: Final = selection
        self._limits: Final = limits
        self._periods: Final = periods

    def has_too_many_jobs(self, cohort: Cohort) -> bool:
        """Slurm tests counts of jobs before it looks for nodes, and other limits after."""
        for charge in cohort.charges:
            if charge.is_of_jobs and charge.is_short():
                return True
        return self._limits.short_counter(cohort.line) != NO_COUNTER

    def is_within_limits(self, cohort: Cohort) -> bool:
        """At a limit on nodes, a job may still join those that count already."""
        for charge in cohort.charges:
            if charge.is_short() and not (
                charge.is_of_nodes and charge.amount <= len(charge.allowance.jobs_on)
            ):
                return False
        return self._limits.short_counter(cohort.line) == NO_COUNTER

    def find(self, cohort: Cohort, closed: vec[i64]) -> tuple[Option, vec[i64]]:
        """Seats for now, off some nodes, or none."""
        for option in cohort.line.options:
            among = self._with_room(option, closed)
            for charge in cohort.charges:
                if charge.is_of_nodes and charge.is_short():
                    among = vec[i64]([node for node in among if node in charge.allowance.jobs_on])
            seats = self._selection.find(option, self._timeline.now, among, cohort.area.least_loaded)
            if len(seats):
                return option, seats
        return cohort.line.options[0], vec[i64]()

    def start(self, cohort: Cohort, job: Job, option: Option, seats: vec[i64], passes: bool) -> Run:
        run = Run(job, option, seats, self._timeline.now, passes)
        self.started = append(self.started, run)
        insort(cohort.area.ends, run.end)
        self._account(cohort, run, 1)
        return run

    def stop(self, cohort: Cohort, run: Run) -> None:
        run.over = True
        cohort.area.ends.pop(bisect_left(cohort.area.ends, run.end))
        self._account(cohort, run, -1)

    def _account(self, cohort: Cohort, run: Run, sign: i64) -> None:
        now = self._timeline.now
        self._fit.add(run.option, run.seats, -sign, now, run.end)
        self.running += sign
        self._limits.charge(cohort.line, sign)
        self._periods.charge(cohort.member, float(sign) * cohort.cost, now)
        for charge in cohort.charges:
            charge.pay(run.seats, sign)

    def _with_room(self, option: Option, closed: vec[i64]) -> vec[i64]:
        """The open nodes that may have room."""
        found = vec[i64]()
        part = option.parts[0]
        lookups = part.lookups if len(option.parts) == 1 else vec[i64]()
        word, nodes = self._timeline.index.next_word(part.territory.words, lookups, 0)
        while nodes:
            nodes &= ~closed[word]
            while nodes:
                found = append(found, word * BITS + lowest(nodes))
                nodes &= nodes - 1
            word, nodes = self._timeline.index.next_word(part.territory.words, lookups, word + 1)
        return found
