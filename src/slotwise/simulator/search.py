"""The search behind `tune`: a coordinate descent over a policy's settings, on the earlier half of a history.

Replays are chaotic, so the best of a great many policies is mostly the luckiest. A short descent from a
sound start, which ignores small gains, holds up better on jobs that it has not seen.

One jam can decide a whole half's mean slowdown and longest wait, and the next jam will be another.
So a policy must do well in each period too, and pays for a longer wait well before its allowance ends.
Only the allowance itself rules a policy out, and one that fails makes way for a more cautious one.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean, stdev
from typing import Final, NamedTuple

import polars as pl

from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.inputs.warm_start import cut_at
from slotwise.simulator.experiment import in_submit_order
from slotwise.simulator.schedule import Progress
from slotwise.simulator.search_spaces import Candidate, SearchSpace
from slotwise.simulator.statistics import measured, wait_figures

FEWEST_JOBS: Final = 2
PERIODS: Final = 4
FREE_PART: Final = 0.25
CHEAP_PART: Final = 0.8
"""Of the allowance for a longer wait: what costs nothing, and beyond what the price doubles."""
WAIT_PRICE: Final = 1.5
"""A longest wait that is 1% longer must buy a slowdown that is this many percent lower."""
LEAST_GAIN: Final = 0.02
"""A slowdown must fall by more than this to count as lower."""
LEAST_STEP: Final = 0.05
"""And a score by more than this for the descent to move. Smaller gains seldom recur in the next jam."""
FINALISTS: Final = 5
SHAKES: Final = 4
"""How many more replays a finalist gets."""
RETREAT: Final = 0.97
"""After a finalist that waits too long, the next should have had at most this much of its longest wait."""

_Key = frozenset[tuple[str, str]]


class Split(NamedTuple):
    """Where a history was cut."""

    earlier_jobs: int
    """The records of the earlier half, of which the cluster may yet refuse some."""
    later_jobs: int
    """Those of the later half."""
    first_later_job: str
    """The id of its first job."""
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

    def warm_later(self) -> History:
        """The later half with the earlier jobs that really lasted into it. Their nodes would seem down."""
        time = self.later.jobs["submit"][0]
        jobs = pl.concat([self.earlier.jobs.filter(pl.col("submit") < time), self.later.jobs])
        return replace(cut_at(replace(self.later, jobs=jobs), time), skipped=self.later.skipped)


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
        longest = _log_ratio(metrics.max_wait, baseline.max_wait)
        by_period = fmean(map(_log_ratio, metrics.period_slowdowns, baseline.period_slowdowns))
        slowdown = fmean((by_period, _log_ratio(metrics.slowdown, baseline.slowdown)))
        tail = fmean((longest, _log_ratio(sum(metrics.period_max_waits), sum(baseline.period_max_waits))))
        free, cheap = (math.log1p(part * (self.allowance - 1)) for part in (FREE_PART, CHEAP_PART))
        return slowdown + WAIT_PRICE * (max(0, tail - free) + max(0, longest - cheap))

    def gain(self, new: Metrics, old: Metrics) -> float:
        """By how much the score falls, at the least, whichever period's slowdown is left out."""
        gains = [self.score(old) - self.score(new)]
        periods = len(self.baseline.period_slowdowns)
        for period in range(periods if periods > 1 else 0):
            score = self._replace(baseline=self.baseline.without_period(period)).score
            gains.append(score(old.without_period(period)) - score(new.without_period(period)))
        return min(gains)

    def allows(self, metrics: Metrics) -> bool:
        return metrics.max_wait <= self.allowance * self.baseline.max_wait

    def accepts(self, metrics: Metrics) -> bool:
        """Whether a policy runs the same jobs with a lower slowdown, within the allowance."""
        return (
            metrics.jobs == self.baseline.jobs and _is_lower(metrics, self.baseline) and self.allows(metrics)
        )


def _is_lower(new: Metrics, old: Metrics) -> bool:
    return _log_ratio(new.slowdown, old.slowdown) < -LEAST_GAIN


def _log_ratio(new: float, old: float) -> float:
    return math.log(max(new, 1) / max(old, 1))


Measure = Callable[[list[tuple[Candidate, int]]], list[Metrics]]
"""Replays each policy with the shake of that number. Shake 0 is the true arrivals."""


class Search:
    """A descent that changes one thing at a time, then a final with new shakes. No replay is made twice."""

    def __init__(self, measure: Measure, replays: int, allowance: float) -> None:
        """`replays` is how many each policy gets in the descent."""
        self._measure, self._in_descent, self._in_final = measure, replays, replays + SHAKES
        self._candidates: dict[_Key, Candidate] = {}
        self._replays: dict[_Key, list[Metrics]] = {}
        self._replay([{}], self._in_final)
        self.objective = Objective(self.metrics({}), allowance)

    def metrics(self, candidate: Candidate) -> Metrics:
        """The means of all its replays so far."""
        return mean_metrics(self._replays[_key(candidate)])

    def ranked(self) -> list[Candidate]:
        """All that were tried but the baseline, the best first."""
        return sorted(filter(None, self._candidates.values()), key=self._score)

    def descend(self, space: SearchSpace, progress: Progress) -> Candidate:
        """Keeps the best change of each step if it clearly helps, after new shakes too."""
        best = space.changed({}, space.start)
        self._replay([best, *space.cautious, *space.presets], self._in_descent)
        for done, step in enumerate(space.steps, 1):
            tried = [space.changed(best, change) for change in step]
            self._replay(tried, self._in_descent)
            rival = min((each for each in tried if self._helps(each, best)), key=self._score, default=None)
            if rival is not None:
                self._replay([best, rival], self._in_final)
                best = rival if self._helps(rival, best) else best
            progress(done, len(space.steps))
        return best

    def choose(self, favourite: Candidate, presets: list[Candidate], progress: Progress) -> Candidate:
        """The first finalist that holds and that no preset beats. Empty if there is none."""
        rivals = [each for each in self.ranked() if each != favourite]
        choice = self._first_to_beat({}, [favourite, *rivals], progress)
        for preset in presets:
            if self._beats(preset, choice) and self._holds(preset) and self._beats(preset, choice):
                choice = self._first_to_beat(preset, rivals, lambda *_: None) or preset
        return choice

    def _first_to_beat(self, old: Candidate, candidates: list[Candidate], progress: Progress) -> Candidate:
        """Like policies are lucky alike, so a finalist that fails takes its twins with it.

        If it waited too long, those that have shown a shorter wait than it had go first.
        """
        left, done = [each for each in candidates if self._beats(each, old)], 0
        while left and done < FINALISTS:
            finalist, *rest = left
            ceiling = RETREAT * self.metrics(finalist).max_wait
            if self._holds(finalist) and self._beats(finalist, old):
                return finalist
            left, done = [each for each in rest if not self._are_twins(each, finalist)], done + 1
            if not self.objective.allows(self.metrics(finalist)):
                left.sort(key=lambda each: self.metrics(each).max_wait > ceiling)
            progress(done, FINALISTS)
        return {}

    def _are_twins(self, one: Candidate, other: Candidate) -> bool:
        """Whether they have had the same figures in each replay that both have had."""
        return all(map(operator.eq, self._replays[_key(one)], self._replays[_key(other)]))

    def _helps(self, new: Candidate, old: Candidate) -> bool:
        return self.objective.gain(self.metrics(new), self.metrics(old)) > LEAST_STEP

    def _beats(self, new: Candidate, old: Candidate) -> bool:
        metrics = self.metrics(new)
        return self.objective.accepts(metrics) and _is_lower(metrics, self.metrics(old))

    def _holds(self, finalist: Candidate) -> bool:
        """Whether it is still accepted after new shakes, with a gain of two standard errors."""
        self._replay([finalist], self._in_final)
        pairs = zip(self._replays[_key({})], self._replays[_key(finalist)], strict=True)
        gains = [_log_ratio(old.slowdown, new.slowdown) for old, new in pairs]
        is_beyond_noise = fmean(gains) > 2 * stdev(gains) / math.sqrt(len(gains))
        return is_beyond_noise and self.objective.accepts(self.metrics(finalist))

    def _score(self, candidate: Candidate) -> float:
        return self.objective.score(self.metrics(candidate))

    def _replay(self, candidates: list[Candidate], times: int) -> None:
        """Until each has been replayed so many times."""
        asked = {_key(each): each for each in candidates}
        self._candidates |= asked
        tasks = [
            (candidate, shake)
            for key, candidate in asked.items()
            for shake in range(len(self._replays.setdefault(key, [])), times)
        ]
        for (candidate, _), metrics in zip(tasks, self._measure(tasks), strict=True):
            self._replays[_key(candidate)].append(metrics)


def _key(candidate: Candidate) -> _Key:
    return frozenset(candidate.items())
