"""Gives each line's first job its rank under the policy's order. The lowest rank goes first.

Every order but `fifo` and `share` is a weighted priority. All of a line's jobs ask for the same on
behalf of the same owner, so its oldest has the highest priority and only that one is ranked.
"""

import math
from typing import Final

from mypy_extensions import i64

from slotwise.engine.fair_share import FairShare
from slotwise.engine.jobs import Job, Line, Run
from slotwise.engine.measures import Measures
from slotwise.engine.prediction import Predictor
from slotwise.model.classes import ANYONE
from slotwise.model.policy import Policy
from slotwise.model.priority import CPU_SECONDS, EQUIVALENTS, SECONDS, Priority, credential
from slotwise.model.resources import CPUS

RANKS_PER_POINT: Final = 6000.0
FARTHEST_RANK: Final = 1 << 59
"""Beyond it lie the jobs that the guard puts first, and on the other side the arrays that have a share."""

ORDERS: Final = {
    "fifo": Priority(age=0.0),
    "share": Priority(age=0.0),
    "shortest": Priority(age=0.0, size={SECONDS: -1.0}),
    "smallest": Priority(age=0.0, size={CPUS: -1.0}),
    "least-work": Priority(age=0.0, size={CPU_SECONDS: -1.0}),
    "expansion": Priority(age=0.0, expansion=1000.0),
}


class Ranker:
    def __init__(self, policy: Policy, measures: Measures, now: i64) -> None:
        priority = policy.priority if policy.order == "priority" else ORDERS[policy.order]
        self._priority: Final = priority
        self._measures: Final = measures
        self._longest_guard: Final[i64] = policy.starvation_guard
        self._guard_ratio: Final = float(policy.guard_ratio)
        self._guard: i64 = (self._longest_guard + 15) // 16 if self._guard_ratio else self._longest_guard
        self._longest_wait: i64 = 0
        self._age: Final = float(priority.age) / 60
        self._age_cap: Final = _or_no_cap(priority.age_cap) * 60
        self._expansion: Final = float(priority.expansion)
        self._expansion_floor: Final[i64] = priority.expansion_floor
        self._expansion_cap: Final = _or_no_cap(priority.expansion_cap)
        self._fair_share_cap: Final = _or_no_cap(priority.fair_share_cap)
        self._shares: Final = any(priority.fair_share.values())
        self._by_equivalents: Final = priority.usage == "equivalents"
        self._predictor: Final = Predictor() if policy.predict_run_times else None
        self.predicts: Final = policy.predict_run_times
        """Whether the end of a run can change the order."""
        self.drifts: Final = self.predicts or bool(
            self._guard or self._shares or priority.expansion or priority.age_cap is not None
        )
        """Whether the order of two waiting jobs can change with time."""
        self._now = now
        self._fair_share: Final = FairShare(priority, now)

    def enrol(self, line: Line) -> None:
        priority = self._priority
        line.seconds = self._measures.of(line, SECONDS)
        for measure, weight in priority.size.items():
            if self.predicts and measure in (SECONDS, CPU_SECONDS):
                line.points_a_second += weight * (1.0 if measure == SECONDS else float(line.totals[0]))
            else:
                line.points += weight * self._measures.of(line, measure)
        if self._predictor is not None:
            self._predictor.enrol(line)
        for kind, points in priority.points.items():
            line.points += points.get(credential(line.owner, kind), points.get(ANYONE, 0.0))
        if self._shares:
            line.payer = self._fair_share.payer(line.owner)

    def advance(self, now: i64) -> None:
        if self.drifts:  # otherwise ranks are all as of the first instant, and stay comparable
            self._now = now
        if self._guard < self._longest_guard:
            grown = i64(self._guard_ratio * float(self._longest_wait))
            self._guard = min(max(self._guard, grown), self._longest_guard)
        if self._shares:
            self._fair_share.advance(now)

    def count(self, line: Line, runs: i64) -> None:
        """A run has started (1) or ended (-1)."""
        if self._shares:
            size = i64(self._measures.of(line, EQUIVALENTS)) if self._by_equivalents else line.totals[0]
            self._fair_share.charge(line.payer, float(runs * size))

    def note_start(self, run: Run) -> None:
        self._longest_wait = max(self._longest_wait, run.start - run.job.eligible)

    def note_finish(self, run: Run) -> None:
        if self._predictor is not None:
            self._predictor.learn(run.line, self._now - run.start)

    def fair_share(self) -> FairShare | None:
        """None if past usage does not count."""
        return self._fair_share if self._shares else None

    def rank(self, job: Job) -> i64:
        return self._rank(job.line, job.rank, job.eligible)

    def rank_first(self, line: Line) -> i64:
        return self._rank(line, line.own_rank, line.eligible)

    def _rank(self, line: Line, own_rank: i64, eligible: i64) -> i64:
        if self._predictor is not None:
            line.seconds = self._predictor.seconds(line)
        waited = self._now - eligible
        if self._guard and waited >= self._guard:
            return eligible - 2 * FARTHEST_RANK
        if line.held:
            return FARTHEST_RANK + line.held
        if line.turn:  # or, where one task fits at a time, it would never let a later job pass
            return FARTHEST_RANK // 2 + line.turn
        points = line.points + self._age * min(float(waited), self._age_cap)
        points += line.points_a_second * float(line.seconds)
        if self._expansion:
            factor = float(waited + line.seconds) / float(max(line.seconds, self._expansion_floor))
            points += self._expansion * min(factor, self._expansion_cap)
        if self._shares:
            points += min(self._fair_share.points(line.payer), self._fair_share_cap)
        bound = float(FARTHEST_RANK // 2)
        return own_rank + math.floor(min(max(0.5 - points * RANKS_PER_POINT, -bound), bound))


def _or_no_cap(cap: float | None) -> float:
    return 1e30 if cap is None else float(cap)
