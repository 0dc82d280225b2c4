"""Measures a schedule, whether replayed or real: waits, slowdown and utilization.

A schedule is a frame with a row per job, and at least `submit`, `eligible`, `start`, `end` and
`cpus`. Products are floats, which cannot overflow. A figure that cannot be known is None.
"""

from dataclasses import dataclass
from typing import Final

import polars as pl

from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, GPUS, MEMORY

SLOWDOWN_BOUND: Final = 10
"""Shorter runs count as this many seconds, so that jobs which fail at once do not swamp the mean."""

WAIT: Final = pl.col("start") - pl.col("eligible")
RUN: Final = pl.col("end") - pl.col("start")
WIDTH: Final = pl.col("cpus").cast(pl.Float64)
SPAN: Final = (pl.col("end").max() - pl.col("submit").min()).clip(1)

CARRIED: Final = "carried"
"""A column that is `running` or `waiting` for the jobs from before a history's opening."""

_ENGINE: Final = "in-memory"  # percentiles need whole columns, so streaming only adds to their cost
_UTILIZATIONS: Final = {
    "utilization": ("cpus", CPUS),
    "memory_utilization": ("memory_mb", MEMORY),
    "gpu_utilization": ("gpus", GPUS),
}


@dataclass(frozen=True)
class Summary:
    """Durations are in seconds, shares from 0 to 1, and times on the history's own clock."""

    jobs: int
    mean_wait: float | None
    median_wait: int | None
    p90_wait: int | None
    p95_wait: int | None
    p99_wait: int | None
    max_wait: int | None
    mean_bounded_slowdown: float | None
    cpu_seconds: float
    utilization: float | None
    memory_utilization: float | None
    gpu_utilization: float | None
    first_submit: int | None
    last_end: int | None
    by_size: pl.DataFrame
    """A row for each power of two of cpus that has jobs, the smallest first."""
    by_user: pl.DataFrame
    """The heaviest user first."""


def summarize(schedule: pl.DataFrame, cluster: Cluster | None) -> Summary:
    optional: dict[str, type[pl.DataType]] = {"user": pl.String, "memory_mb": pl.Int64, "gpus": pl.Int64}
    jobs = with_columns_or_null(measured(schedule), optional)
    figures = wait_figures()
    overall = jobs.select(**figures, **_overall_figures())
    use = with_columns_or_null(_within_period(schedule), optional).select(**_utilizations(cluster))
    return Summary(
        **overall.collect(engine=_ENGINE).row(0, named=True),
        **use.collect(engine=_ENGINE).row(0, named=True),
        by_size=per_size(jobs, figures).collect(engine=_ENGINE),
        by_user=per_name(jobs, "user", figures).collect(engine=_ENGINE),
    )


def measured(schedule: pl.DataFrame) -> pl.DataFrame:
    """Without the jobs from before the opening, which are there only because they took long."""
    return schedule.filter(pl.col(CARRIED).is_null()) if CARRIED in schedule else schedule


def _within_period(schedule: pl.DataFrame) -> pl.DataFrame:
    """With nothing before the first submit of a job that is measured."""
    if CARRIED not in schedule:
        return schedule
    first = pl.col("submit").filter(pl.col(CARRIED).is_null()).min()
    return schedule.with_columns(pl.col("submit", "start", "end").clip(first))


def with_columns_or_null(schedule: pl.DataFrame, types: dict[str, type[pl.DataType]]) -> pl.LazyFrame:
    absent = {name: pl.lit(None, dtype) for name, dtype in types.items() if name not in schedule.columns}
    return schedule.lazy().with_columns(**absent)


def per_size(jobs: pl.LazyFrame, figures: dict[str, pl.Expr], *also_by: pl.Expr) -> pl.LazyFrame:
    """Figures for jobs of 1, 2, 3-4, 5-8... cpus."""
    return (
        jobs.group_by(power_of_two_above(pl.col("cpus")).alias("max_cpus"), *also_by)
        .agg(**figures)
        .select((pl.col("max_cpus") // 2 + 1).alias("min_cpus"), pl.all())
        .sort("max_cpus", *(key.meta.output_name() for key in also_by), nulls_last=True)
    )


def per_name(jobs: pl.LazyFrame, column: str, figures: dict[str, pl.Expr]) -> pl.LazyFrame:
    """Figures for each user, group or the like. Jobs that name none share a row whose name is null."""
    return (
        jobs.group_by(column)
        .agg(**figures)
        .cast({column: pl.String})
        .sort("cpu_seconds", column, descending=[True, False])
    )


def power_of_two_above(amount: pl.Expr) -> pl.Expr:
    """The least of 1, 2, 4... that is no smaller than a positive Int64."""
    return pl.lit(2, pl.Int64).pow(64 - (amount - 1).bitwise_leading_zeros())


def wait_figures() -> dict[str, pl.Expr]:
    slowdown = (WAIT + RUN) / RUN.clip(lower_bound=SLOWDOWN_BOUND)
    return {
        "jobs": pl.len(),
        "cpu_seconds": (WIDTH * RUN).sum(),
        "mean_wait": WAIT.mean(),
        "median_wait": percentile(WAIT, 50),
        "p95_wait": percentile(WAIT, 95),
        "max_wait": WAIT.max(),
        "mean_bounded_slowdown": slowdown.clip(lower_bound=1).mean(),
    }


def _overall_figures() -> dict[str, pl.Expr]:
    return {
        "p90_wait": percentile(WAIT, 90),
        "p99_wait": percentile(WAIT, 99),
        "first_submit": pl.col("submit").min(),
        "last_end": pl.col("end").max(),
    }


def percentile(wait: pl.Expr, percent: int) -> pl.Expr:
    """By nearest rank, so it is a wait that some job really had."""
    return wait.quantile(percent / 100, "equiprobable").cast(pl.Int64)


def _utilizations(cluster: Cluster | None) -> dict[str, pl.Expr]:
    return {
        figure: _utilization(pl.col(column), cluster.total(resource) if cluster else 0)
        for figure, (column, resource) in _UTILIZATIONS.items()
    }


def _utilization(amount: pl.Expr, capacity: int) -> pl.Expr:
    if not capacity:
        return pl.lit(None)
    return pl.when(amount.count() > 0).then((amount.cast(pl.Float64) * RUN).sum() / SPAN / float(capacity))
