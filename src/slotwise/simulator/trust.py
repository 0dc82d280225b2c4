"""Holds a replay's waits against the real ones of the same jobs, and says how far to trust it.

A matching mean proves nothing: errors cancel, and pinned starts give it for free. So the level rests on the
errors in each period and partition and, where rules were learned, on how much of the waiting is explained.
"""

from typing import Any, Final, Literal, NamedTuple

import polars as pl

from slotwise.common import units
from slotwise.common.quantities import DAY
from slotwise.common.text import listed
from slotwise.inputs.recorded import eligible_time
from slotwise.simulator.statistics import RUN, WAIT, measured, per_size, percentile

Level = Literal["good", "fair", "poor"]

LEVELS: Final[dict[Level, tuple[float, float]]] = {"good": (0.2, 0.85), "fair": (0.4, 0.6)}
"""The largest error, period by period, and the least share of the waiting that must be explained."""
PERIOD: Final = 14 * DAY
FEWEST_PERIODS: Final = 4
NEGLIGIBLE_PART, NEGLIGIBLE_SECONDS = 0.01, 60
"""A gap below both this part of the mean run time and these seconds is no error, nor is a second."""
FEW_JOBS: Final = 100
MOST_PARTITIONS: Final = 50

_ADVICE: Final[dict[Level, str]] = {
    "good": "The replay is close to what happened, so trust a what-if within its range.",
    "fair": "Trust the direction of a what-if, and its size in percent roughly, but not the waits as such.",
    "poor": (
        "Unless you changed the cluster or the policy on purpose, the replay lacks something that mattered,"
        " such as limits, priorities or downtime. Take a what-if as a hint of direction, not as a forecast."
    ),
}
_UNCHECKED: Final = (
    "The replay is close to what happened. Other rules might give the same waits and other what-ifs;"
    " `slotwise explain` looks for them."
)
_MEANS: Final = {
    "jobs": pl.len(),
    "real_mean_wait": pl.mean("real"),
    "simulated_mean_wait": pl.mean("simulated"),
}
_ERROR: Final = pl.when(pl.col("real_mean_wait") > 0).then(
    pl.col("simulated_mean_wait") / pl.col("real_mean_wait") - 1
)


class Waits(NamedTuple):
    """The waits of one side, over the jobs that have both."""

    mean_wait: float
    """The mean."""
    median_wait: int
    """The median."""
    p95_wait: int
    """The 95th percentile."""


class Trust(NamedTuple):
    """How near a replay came to what really happened. It has no learned holds or chains."""

    real: Waits
    """The real waits."""
    simulated: Waits
    """The simulated waits."""
    waits: pl.DataFrame
    """The `real` and the `simulated` wait of each job that has both, its `cpus`, `partition` and `period`."""
    negligible: float
    """A mean gap that is no error: a second, or the less of a minute and 1% of the mean run time."""
    waiting: pl.DataFrame | None = None
    """If rules were learned: the real `seconds` of each `partition`, and how many are `unexplained`."""
    doubts: tuple[str, ...] = ()
    """Sentences on rules that the history neither shows nor rules out."""
    touched: tuple[frozenset[str], ...] = (frozenset(),)
    """For each scenario, the partitions that it changes. An empty set is the whole cluster."""

    @property
    def jobs(self) -> int:
        """The jobs that have both waits."""
        return len(self.waits)

    @property
    def errors(self) -> dict[str, float | None]:
        """For each figure, simulated / real - 1. None where only the real one is 0."""
        return {
            name: simulated / real - 1 if real else None if simulated else 0.0
            for name, real, simulated in zip(Waits._fields, self.real, self.simulated, strict=True)
        }

    @property
    def error(self) -> float | None:
        """That of the mean wait."""
        return self.errors["mean_wait"]

    @property
    def period_error(self) -> float | None:
        """The periods' errors in their total wait, added up without their signs, over all real waiting."""
        return _error_over(self.waits, ["period"], 0)

    @property
    def explained(self) -> float | None:
        """The share of the real waiting whose cause is known. None if nothing was learned."""
        return self._explained_in(frozenset())

    @property
    def level(self) -> Level:
        """`good` needs an error of at most 20% in each period and partition together, and with learning 85%
        of the waiting explained. `fair` needs 40% and 60%. In `compare` it is the worst over the scenarios,
        each in the partitions that it changes.
        """
        return max(map(self.level_in, self.touched), key=[*LEVELS, "poor"].index)

    def level_in(self, partitions: frozenset[str]) -> Level:
        cells = [name for name in ("period", "partition") if name in self.waits]
        error = _error_over(_within(self.waits, partitions), cells, self.negligible)
        explained = self._explained_in(partitions)
        if error is not None:
            for level, (largest, least) in LEVELS.items():
                if error <= largest and (explained is None or explained >= least):
                    return level
        return "poor"

    def _explained_in(self, partitions: frozenset[str]) -> float | None:
        if self.waiting is None:
            return None
        seconds, unexplained = (
            _within(self.waiting, partitions).select(pl.sum("seconds", "unexplained")).row(0)
        )
        is_negligible = unexplained <= self.negligible * len(_within(self.waits, partitions)) / 10
        return 1.0 if is_negligible else 1 - unexplained / seconds

    @property
    def verdict(self) -> str:
        """What the level means, in sentences."""
        sentences = [self._gap_words(), *self._partition_words(), *self.doubts]
        if self.explained is not None:
            sentences.insert(1, f"The causes of {self.explained:.0%} of the real waiting are known.")
        advice = _UNCHECKED if self.level == "good" and self.waiting is None else _ADVICE[self.level]
        caveat = " So few jobs are thin evidence." if self.jobs < FEW_JOBS else ""
        return " ".join([*sentences, advice]) + caveat

    def _gap_words(self) -> str:
        error, by_period = self.error, self.period_error
        subject = "The simulated" if self.waiting is None else "From the rules alone, the simulated"
        if error is None or by_period is None:
            return "Jobs wait in the replay, but none really did."
        gap = "matches the real one"
        if abs(error) >= 0.005:
            size = units.change(abs(error)).removeprefix("+")
            gap = f"is {size} {'above' if error > 0 else 'below'} the real one"
        is_worse = by_period >= abs(error) + 0.01
        return f"{subject} mean wait {gap}{f', and is off by {by_period:,.0%} period by period' * is_worse}."

    def _partition_words(self) -> list[str]:
        if not (poor := self.poor_partitions):
            return []
        changed = [name for name in poor if any(name in each for each in self.touched)]
        which = ", which a scenario changes," if changed else ""
        error = _error_over(_within(self.waits, frozenset(changed or poor)), ["period", "partition"], 0)
        return [f"In {partition_words(changed or poor)}{which} it is off by {error or 0:,.0%}."]

    @property
    def poor_partitions(self) -> list[str]:
        """Those whose errors are too large, unless that is all of them."""
        names = (
            self.by_partition.get_column("partition", default=pl.Series()).drop_nulls().head(MOST_PARTITIONS)
        )
        errors = (
            _error_over(_within(self.waits, frozenset([name])), ["period"], self.negligible) for name in names
        )
        poor = [name for name, error in zip(names, errors, strict=True) if (error or 0) > LEVELS["fair"][0]]
        return poor if len(poor) < len(names) else []

    @property
    def by_size(self) -> pl.DataFrame:
        """Rows by `min_cpus` and `max_cpus`, with `jobs`, `real_mean_wait`, `simulated_mean_wait` and
        `error`.
        """
        return per_size(self.waits.lazy(), _MEANS).with_columns(error=_ERROR).collect()

    @property
    def by_partition(self) -> pl.DataFrame:
        """The same for each `partition`, the one with most jobs first."""
        if "partition" not in self.waits:
            return pl.DataFrame()
        means = self.waits.group_by("partition").agg(**_MEANS).cast({"partition": pl.String})
        return means.with_columns(error=_ERROR).sort("jobs", "partition", descending=[True, False])

    @property
    def by_period(self) -> pl.DataFrame:
        """The same for each `period`, from 0. Each is a fortnight, or a quarter of a shorter history."""
        return self.waits.group_by("period").agg(**_MEANS).with_columns(error=_ERROR).sort("period")

    def to_dict(self) -> dict[str, Any]:
        return {
            "jobs": self.jobs,
            "level": self.level,
            "verdict": self.verdict,
            "error": self.error,
            "errors": self.errors,
            "period_error": self.period_error,
            "explained": self.explained,
            "real": self.real._asdict(),
            "simulated": self.simulated._asdict(),
            "by_size": self.by_size.to_dicts(),
            "by_partition": self.by_partition.to_dicts(),
            "by_period": self.by_period.to_dicts(),
        }


def measure_trust(jobs: pl.DataFrame, records: pl.DataFrame) -> Trust | None:
    """`records` has what the history says of each row of the schedule `jobs`."""
    jobs, records = measured(jobs), measured(records)
    if "start" not in records or not records["start"].count():
        return None
    real = records.select((pl.col("start") - eligible_time(records)).clip(0)).to_series()
    kept = (name for name in ("cpus", "partition") if name in jobs)
    since = pl.col("submit") - pl.min("submit")
    period = since // (since.max() // FEWEST_PERIODS + 1).clip(1, PERIOD)
    waits = jobs.select(*kept, real=real, simulated=WAIT, period=period).drop_nulls("real")
    figures = waits.select(*_figures("real"), *_figures("simulated")).row(0)
    negligible = max(1, min(NEGLIGIBLE_SECONDS, NEGLIGIBLE_PART * jobs.select(RUN.mean()).item()))
    return Trust(Waits(*figures[:3]), Waits(*figures[3:]), waits, negligible)


def _figures(column: str) -> list[pl.Expr]:
    wait = pl.col(column)
    figures = (wait.mean(), percentile(wait, 50), percentile(wait, 95))
    return [figure.alias(f"{column} {name}") for figure, name in zip(figures, Waits._fields, strict=True)]


def _within(rows: pl.DataFrame, partitions: frozenset[str]) -> pl.DataFrame:
    """All of them, if none is in these partitions."""
    if not (partitions and "partition" in rows):
        return rows
    inside = rows.filter(pl.col("partition").cast(pl.String).is_in(list(partitions)))
    return inside if len(inside) else rows


def _error_over(waits: pl.DataFrame, cells: list[str], negligible: float) -> float | None:
    """None if only the replay has waiting."""
    sums = waits.group_by(cells).agg(pl.col("real", "simulated").cast(pl.Float64).sum(), pl.len())
    gap = (pl.col("simulated") - pl.col("real")).abs()
    error, real = sums.select(gap.filter(gap > negligible * pl.col("len")).sum(), pl.sum("real")).row(0)
    return round(error / real, 9) if real else None if error else 0.0


def partition_words(names: list[str]) -> str:
    return f"{'partition' if len(names) == 1 else 'partitions'} {listed(names)}"
