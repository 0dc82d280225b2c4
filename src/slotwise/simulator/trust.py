"""Holds a replay's waits against the real ones of the same jobs, and says how far to trust it."""

from typing import Any, Final, Literal, NamedTuple

import polars as pl

from slotwise.inputs.recorded import eligible_time
from slotwise.simulator.statistics import RUN, WAIT, measured, per_size, percentile

Level = Literal["good", "fair", "poor"]

LEVELS: Final[dict[Level, tuple[float, float]]] = {"good": (1.15, 1.3), "fair": (1.5, 2.0)}
"""The factors within which the mean wait and the 95th percentile must be."""
NEGLIGIBLE: Final = 0.01
"""A gap below this part of the mean run time, or below a second, is no error whatever its factor."""
FEW_JOBS: Final = 100

_ADVICE: Final[dict[Level, str]] = {
    "good": "The replay is close to what happened, so trust both the direction and the size of a what-if.",
    "fair": "Trust the direction of a what-if, and its size in percent roughly, but not the waits as such.",
    "poor": (
        "Unless you changed the cluster or the policy on purpose, the replay lacks something that mattered,"
        " such as limits, priorities or downtime. Take a what-if as a hint of direction, not as a forecast."
    ),
}
_MEANS: Final = {
    "jobs": pl.len(),
    "real_mean_wait": pl.mean("real"),
    "simulated_mean_wait": pl.mean("simulated"),
}
_ERROR: Final = pl.when(pl.col("real_mean_wait") > 0).then(
    pl.col("simulated_mean_wait") / pl.col("real_mean_wait") - 1
)


class Waits(NamedTuple):
    mean_wait: float
    median_wait: int
    p95_wait: int


class Trust(NamedTuple):
    """How near a replay came to what really happened."""

    real: Waits
    simulated: Waits
    level: Level
    waits: pl.DataFrame
    """The `real` and the `simulated` wait of each job that has both, with its `cpus` and `partition`."""

    @property
    def jobs(self) -> int:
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
    def verdict(self) -> str:
        """In plain sentences."""
        error = self.error
        if error is None:
            gap = "Jobs wait in the replay, but none really did."
        elif abs(error) < 0.005:
            gap = "The simulated mean wait matches the real one."
        else:
            side = "above" if error > 0 else "below"
            digits = 1 if abs(error) < 0.0995 else 0
            gap = f"The simulated mean wait is {abs(error):,.{digits}%} {side} the real one."
        caveat = " So few jobs are thin evidence." if self.jobs < FEW_JOBS else ""
        return f"{gap} {_ADVICE[self.level]}{caveat}"

    @property
    def by_size(self) -> pl.DataFrame:
        return per_size(self.waits.lazy(), _MEANS).with_columns(error=_ERROR).collect()

    @property
    def by_partition(self) -> pl.DataFrame:
        """The one with most jobs first. Empty if jobs name none."""
        if "partition" not in self.waits:
            return pl.DataFrame()
        means = self.waits.group_by("partition").agg(**_MEANS).cast({"partition": pl.String})
        return means.with_columns(error=_ERROR).sort("jobs", "partition", descending=[True, False])

    def to_dict(self) -> dict[str, Any]:
        return {
            "jobs": self.jobs,
            "level": self.level,
            "verdict": self.verdict,
            "error": self.error,
            "errors": self.errors,
            "real": self.real._asdict(),
            "simulated": self.simulated._asdict(),
            "by_size": self.by_size.to_dicts(),
            "by_partition": self.by_partition.to_dicts(),
        }


def measure_trust(jobs: pl.DataFrame, records: pl.DataFrame) -> Trust | None:
    """`records` has what the history says of each row of the schedule `jobs`."""
    jobs, records = measured(jobs), measured(records)
    if "start" not in records or not records["start"].count():
        return None
    real = records.select((pl.col("start") - eligible_time(records)).clip(0)).to_series()
    kept = (name for name in ("cpus", "partition") if name in jobs)
    waits = jobs.select(*kept, real=real, simulated=WAIT).drop_nulls("real")
    figures = waits.select(*_figures("real"), *_figures("simulated")).row(0)
    really, simulated = Waits(*figures[:3]), Waits(*figures[3:])
    return Trust(really, simulated, _level(really, simulated, jobs), waits)


def _figures(column: str) -> list[pl.Expr]:
    wait = pl.col(column)
    figures = (wait.mean(), percentile(wait, 50), percentile(wait, 95))
    return [figure.alias(f"{column} {name}") for figure, name in zip(figures, Waits._fields, strict=True)]


def _level(real: Waits, simulated: Waits, jobs: pl.DataFrame) -> Level:
    slack = max(1, NEGLIGIBLE * jobs.select(RUN.mean()).item())
    pairs = [(real.mean_wait, simulated.mean_wait), (real.p95_wait, simulated.p95_wait)]
    for level, factors in LEVELS.items():
        if all(
            max(pair) <= max(min(pair) * most, min(pair) + slack)
            for pair, most in zip(pairs, factors, strict=True)
        ):
            return level
    return "poor"
