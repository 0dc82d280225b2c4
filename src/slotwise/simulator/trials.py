"""One replay of one side of a comparison, boiled down to the few figures that are compared."""

from dataclasses import dataclass, field
from typing import Final, NamedTuple

import polars as pl

from slotwise.formats.history import History
from slotwise.model.cluster import Cluster
from slotwise.simulator.arrivals import shaken, under_load
from slotwise.simulator.groups import BLOCKS, RECORD
from slotwise.simulator.schedule import Schedule, schedule
from slotwise.simulator.statistics import RUN, WAIT, Summary, measured, percentile, wait_figures

FIGURES: Final = ("mean_wait", "median_wait", "p95_wait", "p99_wait", "max_wait", "mean_bounded_slowdown")
OF_GROUPS: Final = ("mean_wait", "median_wait", "p95_wait")

Records = tuple[int, ...]
"""Values of RECORD, ascending."""


class Side(NamedTuple):
    """The baseline or a scenario. The history is in submit order, and has the column RECORD."""

    history: History
    cluster: Cluster
    load: float = 1.0

    def is_same(self, other: "Side") -> bool:
        return self[1:] == other[1:] and is_same_history(self.history, other.history)


def is_same_history(one: History, other: History) -> bool:
    return one.since == other.since and (one.jobs is other.jobs or one.jobs.equals(other.jobs))


class Trial(NamedTuple):
    side: int
    shake: int
    """0 keeps the true arrival times."""
    without: tuple[Records, ...] = ((),)
    """A reading is taken for each, which leaves out those jobs. They still run if they can."""


class Reading(NamedTuple):
    figures: dict[str, float]
    cells: pl.DataFrame
    """The `jobs` and their total `wait` in each `cell`."""
    groups: pl.DataFrame | None
    """The figures of each `group`, unless arrivals were shaken."""


class Account(NamedTuple):
    """What else a replay with the true arrival times tells."""

    summary: Summary
    not_run: Records
    never_run: pl.DataFrame
    notices: tuple[str, ...]


class Outcome(NamedTuple):
    readings: list[Reading]
    account: Account | None


@dataclass
class Experiment:
    sides: list[Side]
    cells: pl.DataFrame
    shake_seconds: int
    seed: int
    _latest: dict[tuple[int, float, int], History] = field(default_factory=dict)

    def history(self, trial: Trial) -> History:
        """The latest is kept, since most sides have the same arrivals."""
        history, _, load = self.sides[trial.side]
        key = (id(history), load, trial.shake)
        if key not in self._latest:
            history = under_load(history, load)
            seed = self.seed * 1_000_003 + trial.shake
            self._latest = {key: shaken(history, self.shake_seconds, seed) if trial.shake else history}
        return self._latest[key]

    def replay(self, trial: Trial) -> Schedule:
        return schedule(self.history(trial), self.sides[trial.side].cluster, hosts=False)


def run_trial(experiment: Experiment, trial: Trial) -> Outcome:
    replayed, cluster = experiment.replay(trial), experiment.sides[trial.side].cluster
    jobs = measured(replayed.jobs.with_columns(replayed.records[RECORD]))
    jobs = jobs.select(RECORD, "eligible", "start", "end", "cpus")
    readings = [
        _read(jobs.remove(pl.col(RECORD).is_in(records)) if records else jobs, experiment.cells, trial.shake)
        for records in trial.without
    ]
    return Outcome(readings, None if trial.shake else _account(replayed, cluster, len(experiment.cells)))


def _read(jobs: pl.DataFrame, cells: pl.DataFrame, shake: int) -> Reading:
    known = wait_figures() | {"p99_wait": percentile(WAIT, 99)}
    figures = jobs.select(**{name: known[name] for name in FIGURES}, mean_run=RUN.mean()).row(0, named=True)
    placed = jobs.hstack(cells[jobs[RECORD]])
    sums = pl.concat(
        placed.group_by(cell=kind).agg(jobs=pl.len(), wait=WAIT.cast(pl.Float64).sum())
        for kind in cells.columns
    )
    if shake:
        return Reading(figures, sums, None)
    of_groups = {name: known[name] for name in ("jobs", *OF_GROUPS)}
    groups = (placed.group_by(group=pl.col(kind) // BLOCKS).agg(**of_groups) for kind in cells.columns)
    return Reading(figures, sums, pl.concat(groups))


def _account(replayed: Schedule, cluster: Cluster, records: int) -> Account:
    is_missing = pl.repeat(True, records, eager=True).scatter(replayed.records[RECORD], False)
    summary = replayed.summary(cluster)
    return Account(summary, tuple(is_missing.arg_true()), replayed.never_run, replayed.notices)
