"""Plans the replays of a comparison, and pairs each scenario's with the baseline's.

Only jobs that run on both sides are compared. Which those are shows in a first round with the true
arrival times, which is read again without the others if there are any.
"""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from slotwise.simulator.arrivals import in_submit_order, shake_seconds
from slotwise.simulator.crew import Crew
from slotwise.simulator.differences import Change, group_changes, mean_spreads, overall_changes
from slotwise.simulator.groups import find_groups
from slotwise.simulator.schedule import Progress
from slotwise.simulator.trials import (
    Account,
    Experiment,
    Reading,
    Records,
    Side,
    Trial,
    is_same_history,
    run_trial,
)


class Finding(NamedTuple):
    baseline: Account
    account: Account
    changes: dict[str, Change]
    groups: pl.DataFrame
    stranded: Records
    """The jobs that run only in the baseline."""
    admitted: Records
    """Those that run only in the scenario."""


class Contest:
    def __init__(self, sides: list[Side], records: int, shakes: int, seed: int) -> None:
        """The first side is the baseline. `records` is how many RECORD numbers."""
        baseline = sides[0].history
        ordered = in_submit_order(baseline)
        sides = [
            side._replace(
                history=ordered if is_same_history(side.history, baseline) else in_submit_order(side.history)
            )
            for side in sides
        ]
        self._names, cells = find_groups(ordered, records)
        self.experiment = Experiment(sides, cells, shake_seconds(ordered), seed)
        self._shakes = range(shakes + 1)
        self._readings: dict[tuple[int, int, Records], Reading] = {}
        """By side, shake and the jobs left out."""

    def run(self, crew: Crew[Experiment], progress: Progress | None) -> list[Finding]:
        """A finding for each scenario."""
        sides = range(len(self.experiment.sides))
        first = [Trial(side, 0) for side in sides]
        baseline, *accounts = self._play(crew, first, _part_of(progress, 0, len(sides) * len(self._shakes)))
        stranded = [_less(each.not_run, baseline.not_run) for each in accounts]
        admitted = [_less(baseline.not_run, each.not_run) for each in accounts]
        without = [tuple(dict.fromkeys(stranded)), *((each,) for each in admitted)]
        trials = [Trial(side, shake, without[side]) for shake in self._shakes for side in sides]
        trials = [each for each in trials if each not in first]
        self._play(crew, trials, _part_of(progress, len(first), len(first) + len(trials)))
        return [
            self._finding(side, baseline, *each)
            for side, each in enumerate(zip(accounts, stranded, admitted, strict=True), 1)
        ]

    def _play(self, crew: Crew[Experiment], trials: list[Trial], progress: Progress | None) -> list[Account]:
        outcomes = crew.map(run_trial, trials, progress)
        for (side, shake, without), outcome in zip(trials, outcomes, strict=True):
            for records, reading in zip(without, outcome.readings, strict=True):
                self._readings[side, shake, records] = reading
        return [each.account for each in outcomes if each.account]

    def _finding(
        self, side: int, baseline: Account, account: Account, stranded: Records, admitted: Records
    ) -> Finding:
        before = [self._readings[0, shake, stranded] for shake in self._shakes]
        after = [self._readings[side, shake, admitted] for shake in self._shakes]
        spreads = mean_spreads(before, after)
        groups = group_changes(before, after, spreads, self._names)
        return Finding(baseline, account, overall_changes(before, after, spreads), groups, stranded, admitted)


def _less(records: Records, others: Records) -> Records:
    return tuple(sorted(set(records).difference(others)))


def _part_of(progress: Progress | None, done_before: int, total: int) -> Callable[[int, int], None] | None:
    return None if progress is None else lambda done, _: progress(done_before + done, total)
