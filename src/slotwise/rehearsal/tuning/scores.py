"""Boils a replay down to a few periods, and scores it against the baseline's.

One jam can decide a whole half's mean slowdown and longest wait, and the next jam will be another.
So a policy must do well in each period too, and pays for a longer wait well before its allowance ends.
"""

import math
from statistics import fmean
from typing import Final, NamedTuple

import polars as pl

from slotwise.rehearsal.statistics import measured, wait_figures

PERIODS: Final = 4
FREE_PART: Final = 0.25
USABLE_PART: Final = 0.8
"""Of the allowance for a longer wait: what costs nothing, and the most that a choice may use."""
WAIT_PRICE: Final = 1.5
"""A longest wait that is 1% longer must buy a slowdown that is this many percent lower."""


class Marks(NamedTuple):
    jobs: int
    mean_wait: float
    slowdown: float
    longest: int
    slowdowns: list[float]
    longests: list[int]
    """The last two are by period."""


def marks_of(schedule: pl.DataFrame) -> Marks:
    jobs, known = measured(schedule), wait_figures()
    if jobs.is_empty():
        return Marks(0, 0.0, 1.0, 0, [1.0], [0])
    figures = {name: known[name] for name in ("jobs", "mean_wait", "mean_bounded_slowdown", "max_wait")}
    period = pl.int_range(pl.len()) * PERIODS // pl.len()
    periods = jobs.group_by(period=period).agg(**figures).sort("period")
    count, wait, slowdown, longest = jobs.select(**figures).row(0)
    slowdowns, longests = periods["mean_bounded_slowdown"].to_list(), periods["max_wait"].to_list()
    return Marks(count, wait, slowdown, longest, slowdowns, longests)


class Judge(NamedTuple):
    baseline: Marks
    allowance: float
    """How many times the baseline's longest wait the caller accepts."""

    def score(self, marks: Marks) -> float:
        """Lower is better, and the baseline has 0. To turn jobs away is no way to win."""
        baseline = self.baseline
        if marks.jobs != baseline.jobs:
            return math.inf
        by_period = fmean(map(_growth, marks.slowdowns, baseline.slowdowns))
        slowdown = fmean((by_period, _growth(marks.slowdown, baseline.slowdown)))
        longest = _growth(marks.longest, baseline.longest)
        tail = fmean((longest, _growth(sum(marks.longests), sum(baseline.longests))))
        excess = max(0, tail - self._part(FREE_PART)) + max(0, longest - self._part(USABLE_PART))
        return slowdown + WAIT_PRICE * excess

    def final_score(self, slowdown: float, longest: float) -> float:
        """The same from two ratios to the baseline, which are means over several replays."""
        tail = math.log(max(longest, 1))
        if tail > self._part(USABLE_PART):
            return math.inf
        return math.log(slowdown) + WAIT_PRICE * max(0, tail - self._part(FREE_PART))

    def allows(self, longest: float, of_baseline: float) -> bool:
        return _growth(longest, of_baseline) <= self._part(USABLE_PART)

    def _part(self, part: float) -> float:
        return math.log1p(part * (self.allowance - 1))


def _growth(new: float, old: float) -> float:
    return math.log(max(new, 1) / max(old, 1))
