"""The figures of Maui's profiler: expansion factors, accuracy of limits, efficiency and backfill.

As in the profiler, a run counts only up to its limit, except in efficiency. Each figure covers the
jobs that state what it needs, and is None if there are none.
"""

from dataclasses import dataclass
from typing import Final

import polars as pl

from slotwise.simulator.statistics import (
    RUN,
    WAIT,
    WIDTH,
    per_name,
    per_size,
    power_of_two_above,
    with_columns_or_null,
)

SHORTEST_BIN: Final = 120

_OPTIONAL: Final[dict[str, type[pl.DataType]]] = {
    "limit": pl.Int64,
    "used_cpu_seconds": pl.Float64,
    "backfilled": pl.Boolean,
    **dict.fromkeys(("user", "group", "account"), pl.String),
}
_LIMIT: Final = pl.when(pl.col("limit") > 0).then("limit")
_COUNTED_RUN: Final = pl.min_horizontal(RUN, _LIMIT)


@dataclass(frozen=True)
class Profile:
    """Each frame has the same figures as columns, for a part of the jobs."""

    jobs: int
    cpu_seconds: float
    requested_cpu_seconds: float | None
    mean_wait: float | None
    mean_run: float | None
    mean_limit: float | None
    mean_expansion_factor: float | None
    cpu_weighted_expansion_factor: float | None
    work_weighted_expansion_factor: float | None
    max_expansion_factor: float | None
    mean_requested_expansion_factor: float | None
    limit_accuracy: float | None
    mean_limit_accuracy: float | None
    limit_accuracy_stddev: float | None
    efficiency: float | None
    backfill_share: float | None
    by_user: pl.DataFrame
    by_group: pl.DataFrame
    by_account: pl.DataFrame
    by_size_and_limit: pl.DataFrame
    """The grid's cells that have jobs. `max_seconds` is null for jobs with no known limit."""
    by_size_and_run: pl.DataFrame


def profile(schedule: pl.DataFrame) -> Profile:
    jobs, figures = with_columns_or_null(schedule, _OPTIONAL), _figures()
    return Profile(
        **jobs.select(**figures).collect().row(0, named=True),
        by_user=per_name(jobs, "user", figures).collect(),
        by_group=per_name(jobs, "group", figures).collect(),
        by_account=per_name(jobs, "account", figures).collect(),
        by_size_and_limit=per_size(jobs, figures, _duration_bin(_LIMIT)).collect(),
        by_size_and_run=per_size(jobs, figures, _duration_bin(_COUNTED_RUN)).collect(),
    )


def _duration_bin(seconds: pl.Expr) -> pl.Expr:
    """The least of 2, 4, 8... minutes that holds the duration."""
    bins = (seconds + (SHORTEST_BIN - 1)) // SHORTEST_BIN
    return (power_of_two_above(bins.clip(1)) * SHORTEST_BIN).alias("max_seconds")


def _figures() -> dict[str, pl.Expr]:
    expansion = (WAIT + _COUNTED_RUN) / _LIMIT
    accuracy = _COUNTED_RUN / _LIMIT
    return {
        "jobs": pl.len(),
        "cpu_seconds": (WIDTH * _COUNTED_RUN).sum(),
        "requested_cpu_seconds": pl.when(_LIMIT.count() > 0).then((WIDTH * _LIMIT).sum()),
        "mean_wait": WAIT.mean(),
        "mean_run": _COUNTED_RUN.mean(),
        "mean_limit": _LIMIT.mean(),
        "mean_expansion_factor": expansion.mean(),
        "cpu_weighted_expansion_factor": _weighted_mean(expansion, WIDTH),
        "work_weighted_expansion_factor": _weighted_mean(expansion, WIDTH * _COUNTED_RUN),
        "max_expansion_factor": expansion.max(),
        "mean_requested_expansion_factor": (WAIT / _LIMIT + 1).mean(),
        "limit_accuracy": _weighted_mean(accuracy, WIDTH * _LIMIT),
        "mean_limit_accuracy": accuracy.mean(),
        "limit_accuracy_stddev": accuracy.std(),
        "efficiency": _weighted_mean(pl.col("used_cpu_seconds") / (WIDTH * RUN), WIDTH * RUN),
        "backfill_share": pl.col("backfilled").mean(),
    }


def _weighted_mean(value: pl.Expr, weight: pl.Expr) -> pl.Expr:
    """Over the jobs whose value is known."""
    return ((value * weight).sum() / pl.when(value.is_not_null()).then(weight).sum()).fill_nan(None)
