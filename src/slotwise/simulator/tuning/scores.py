"""Boils a replay down to a few periods, and scores it against the baseline's.

One jam can decide a whole half's mean slowdown and longest wait, and the next jam will be another.
So a policy must do well in each period too, and pays for a longer wait well before its allowance ends.
"""

import math
from statistics import fmean
from typing import Final, NamedTuple

import polars as pl

from slotwise.simulator.statistics import measured, wait_figures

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
    longest: float
    slowdowns: list[float]
    longests: list[float]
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


def mean_marks(replays: list[Marks]) -> Marks:
    """If the replays differ in the jobs that they ran, the fewest count."""
    jobs, waits, slowdown, longest, slowdowns, longests = zip(*replays, strict=True)
    by_period = ([*map(fmean, zip(*each, strict=False))] for each in (slowdowns, longests))
    return Marks(min(jobs), fmean(waits), fmean(slowdown), fmean(longest), *by_period)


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

    def gain(self, new: Marks, old: Marks) -> float:
        """By how much the score falls, at the least, whichever period's slowdown is left out."""
        periods = range(len(self.baseline.slowdowns) if len(self.baseline.slowdowns) > 1 else 0)
        judges = [(self._replace(baseline=_without(self.baseline, each)), each) for each in periods]
        gains = [
            judge.score(_without(old, each)) - judge.score(_without(new, each)) for judge, each in judges
        ]
        return min([self.score(old) - self.score(new), *gains])

    def allows(self, times_longest: float) -> bool:
        return times_longest <= 1 + USABLE_PART * (self.allowance - 1)

    def _part(self, part: float) -> float:
        return math.log1p(part * (self.allowance - 1))


def _growth(new: float, old: float) -> float:
    return math.log(max(new, 1) / max(old, 1))


def _without(marks: Marks, period: int) -> Marks:
    """Periods have equally many jobs, so the mean of their means is that of the whole."""
    others = [each for place, each in enumerate(marks.slowdowns) if place != period] or marks.slowdowns
    return marks._replace(slowdown=fmean(others), slowdowns=others)
