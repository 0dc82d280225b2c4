"""Starts and ends runs, and keeps their accounts. Both of Slurm's schedulers go through it."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.jobs import Job, Run
from slotwise.engine.limits import NO_COUNTER, Limits
from slotwise.engine.nodeset import members, words_for
from slotwise.engine.request import Option
from slotwise.engine.search import Search
from slotwise.engine.slurm.batches import Batches
from slotwise.engine.slurm.cohorts import Cohort
from slotwise.engine.slurm.periods import Periods
from slotwise.engine.slurm.selection import Selection
from slotwise.engine.slurm.slate import Slate


class Starter:
    def __init__(
        self, search: Search, selection: Selection, limits: Limits, periods: Periods, batches: Batches
    ) -> None:
        self.started = vec[Run]()
        self._batches: Final = batches
        self._fit: Final = search.fit
        self._timeline: Final = search.fit.timeline
        self._selection: Final = selection
        self._limits: Final = limits
        self._periods: Final = periods
        self._nodes: Final = vec[i64]([0] * words_for(len(search.fit.timeline.profiles)))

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

    def find(self, cohort: Cohort, slate: Slate) -> tuple[Option, vec[i64]]:
        """Seats for now on nodes that stay open, or none."""
        for option in cohort.line.options:
            among = self._with_room(option, slate)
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
        self._batches.add(run)
        self._periods.note_start(cohort.member, cohort.cost, run.start)
        self._account(cohort, run, 1)
        return run

    def stop(self, cohort: Cohort, run: Run) -> None:
        run.over = True
        self._batches.remove(run)
        self._periods.note_end(cohort.member, cohort.cost, run.start, self._timeline.now)
        self._account(cohort, run, -1)

    def _account(self, cohort: Cohort, run: Run, sign: i64) -> None:
        now = self._timeline.now
        self._fit.add(run.option, run.seats, -sign, now, run.end)
        self._fit.mark_freed(run.seats)  # ripenings follow starts too
        self._limits.charge(cohort.line, sign)
        for charge in cohort.charges:
            charge.pay(run.seats, sign)

    def _with_room(self, option: Option, slate: Slate) -> vec[i64]:
        """The open nodes that may have room."""
        nodes, now = self._nodes, self._timeline.now
        for word in range(len(nodes)):
            nodes[word] = 0
        for part in option.parts:
            word, bits = self._timeline.index.next_word(part.territory.words, part.lookups, 0)
            while bits:
                nodes[word] |= bits
                word, bits = self._timeline.index.next_word(part.territory.words, part.lookups, word + 1)
        return members(nodes) if slate.narrow(nodes, now, option.end(now)) else vec[i64]()
