"""The search behind `tune`: a coordinate descent over a policy's settings, on the earlier half of a history.

Replays are chaotic, so the best of a great many policies is mostly the luckiest. A short descent from a
sound start, which ignores small gains, holds up better on jobs that it has not seen.

One jam can decide a whole half's mean slowdown and longest wait, and the next jam will be another.
So a policy must do well in each period too, and pays for a longer wait well before its allowance ends.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Final, NamedTuple

import polars as pl

from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.simulator.experiment import in_submit_order
from slotwise.simulator.schedule import Progress
from slotwise.simulator.search_spaces import Candidate, SearchSpace
from slotwise.simulator.statistics import measured, wait_figures

FEWEST_JOBS: Final = 2
PERIODS: Final = 4
FREE_PART: Final = 0.25
USABLE_PART: Final = 0.8
"""Of the allowance for a longer wait: what costs nothing, and the most that a choice may use."""
WAIT_PRICE: Final = 1.5
"""A longest wait that is 1% longer must buy a slowdown that is this many percent lower."""
LEAST_GAIN: Final = 0.02
"""A score must fall by more than this to count as better."""


class Split(NamedTuple):
    """Where a history was cut."""

    earlier_jobs: int
    later_jobs: int
    """These two count the records that were read, of which the cluster may yet refuse some."""
    first_later_job: str
    time: int
    """When that job was submitted, in Unix seconds."""


class Halves(NamedTuple):
    """The jobs to search on, and those that are held out to test on."""

    earlier: History
    later: History
    """It begins on an empty cluster, and an odd job goes to it."""

    @property
    def split(self) -> Split:
        earlier, later = self.earlier.jobs, self.later.jobs
        return Split(len(earlier), len(later), str(later["job_id"][0]), later["submit"][0] + self.later.epoch)


def split_in_halves(history: History) -> Halves:
    """By count, in submit order. Jobs from before the history's start go with the earlier half, uncounted."""
    whole = replace(in_submit_order(history), may_be_cut=False)
    jobs = whole.jobs
    carried = 0 if whole.since is None else int((jobs["submit"] < whole.since).sum())
    if (count := len(jobs) - carried) < FEWEST_JOBS:
        problem = f"tuning needs jobs to search on and later ones to test on, and there are {count} in all"
        raise InputError(problem, history.source or None)
    cut = carried + count // 2
    return Halves(replace(whole, jobs=jobs.head(cut)), replace(whole, jobs=jobs.slice(cut), since=None))


class Metrics(NamedTuple):
    """What the search measures of a replay. Its periods have equally many jobs."""

    jobs: int
    mean_wait: float
    slowdown: float
    max_wait: float
    period_slowdowns: list[float]
    period_max_waits: list[float]

    def without_period(self, period: int) -> "Metrics":
        """As to slowdown only."""
        slowdowns = self.period_slowdowns
        others = slowdowns[:period] + slowdowns[period + 1 :] or slowdowns
        return self._replace(slowdown=fmean(others), period_slowdowns=others)


def metrics_of(schedule: pl.DataFrame) -> Metrics:
    jobs, known = measured(schedule), wait_figures()
    if jobs.is_empty():
        return Metrics(
            0, mean_wait=0.0, slowdown=1.0, max_wait=0, period_slowdowns=[1.0], period_max_waits=[0]
        )
    figures = {name: known[name] for name in ("jobs", "mean_wait", "mean_bounded_slowdown", "max_wait")}
    period = pl.int_range(pl.len()) * PERIODS // pl.len()
    periods = jobs.group_by(period=period).agg(**figures).sort("period")
    count, mean_wait, slowdown, max_wait = jobs.select(**figures).row(0)
    slowdowns, max_waits = periods["mean_bounded_slowdown"].to_list(), periods["max_wait"].to_list()
    return Metrics(count, mean_wait, slowdown, max_wait, slowdowns, max_waits)


def mean_metrics(replays: list[Metrics]) -> Metrics:
    """If the replays differ in the jobs that they ran, the fewest count."""
    jobs, mean_wait, slowdown, max_wait, *of_periods = zip(*replays, strict=True)
    by_period = ([*map(fmean, zip(*each, strict=False))] for each in of_periods)
    return Metrics(min(jobs), fmean(mean_wait), fmean(slowdown), fmean(max_wait), *by_period)


class Objective(NamedTuple):
    """What the search minimizes: slowdown relative to the baseline's, plus a penalty for a longer wait."""

    baseline: Metrics
    allowance: float
    """How many times the baseline's longest wait the caller accepts."""

    def score(self, metrics: Metrics) -> float:
        """Lower is better, and the baseline has 0. To turn jobs away is no way to win."""
        baseline = self.baseline
        if metrics.jobs != baseline.jobs:
            return math.inf
        by_period = fmean(map(_log_ratio, metrics.period_slowdowns, baseline.period_slowdowns))
        slowdown = fmean((by_period, _log_ratio(metrics.slowdown, baseline.slowdown)))
        longest = _log_ratio(metrics.max_wait, baseline.max_wait)
        tail = fmean((longest, _log_ratio(sum(metrics.period_max_waits), sum(baseline.period_max_waits))))
        free, usable = (math.log1p(part * (self.allowance - 1)) for part in (FREE_PART, USABLE_PART))
        return slowdown + WAIT_PRICE * (max(0, tail - free) + max(0, longest - usable))

    def gain(self, new: Metrics, old: Metrics) -> float:
        """By how much the score falls, at the least, whichever period's slowdown is left out."""
        gains = [self.score(old) - self.score(new)]
        periods = len(self.baseline.period_slowdowns)
        for period in range(periods if periods > 1 else 0):
            score = self._replace(baseline=self.baseline.without_period(period)).score
            gains.append(score(old.without_period(period)) - score(new.without_period(period)))
        return min(gains)

    def allows(self, times_longest: float) -> bool:
        return times_longest <= 1 + USABLE_PART * (self.allowance - 1)


def _log_ratio(new: float, old: float) -> float:
    return math.log(max(new, 1) / max(old, 1))


class Evaluation(NamedTuple):
    settings: Candidate
    metrics: Metrics
    score: float


class CoordinateSearch:
    """Changes one thing at a time, and keeps each change that clearly helps. Nothing is measured twice."""

    def __init__(self, objective: Objective, measure: Callable[[list[Candidate]], list[Metrics]]) -> None:
        self._objective, self._measure = objective, measure
        self._best = Evaluation({}, objective.baseline, score=0.0)
        self._evaluations = {_key({}): self._best}

    def run(self, space: SearchSpace, progress: Progress) -> None:
        [self._best] = self._evaluate([space.changed({}, space.start)])
        for done, step in enumerate(space.steps, 1):
            best = self._best
            tried = self._evaluate([space.changed(best.settings, change) for change in step])
            better = (each for each in tried if self._objective.gain(each.metrics, best.metrics) > LEAST_GAIN)
            self._best = min(better, key=lambda each: each.score, default=best)
            progress(done, len(space.steps))

    def ranked(self) -> list[Evaluation]:
        """All but the baseline, the best first."""
        others = (each for each in self._evaluations.values() if each.settings)
        return sorted(others, key=lambda each: each.score)

    def finalists(self, most: int) -> list[Candidate]:
        """Where the search ended, and its nearest rivals, as far as they beat the baseline."""
        ordered = [self._best, *(each for each in self.ranked() if each is not self._best)]
        good = (each for each in ordered if each.score < -LEAST_GAIN)
        allows, baseline = self._objective.allows, self._objective.baseline
        return [each.settings for each in good if allows(each.metrics.max_wait / baseline.max_wait)][:most]

    def _evaluate(self, candidates: list[Candidate]) -> list[Evaluation]:
        new = {_key(each): each for each in candidates if _key(each) not in self._evaluations}
        for (key, candidate), metrics in zip(new.items(), self._measure([*new.values()]), strict=True):
            self._evaluations[key] = Evaluation(candidate, metrics, self._objective.score(metrics))
        return [self._evaluations[_key(each)] for each in candidates]


def _key(candidate: Candidate) -> frozenset[tuple[str, str]]:
    return frozenset(candidate.items())
