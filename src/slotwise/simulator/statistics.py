"""Measures a schedule, whether replayed or real: waits, slowdown and utilization.

A schedule is a frame with a row per job, and at least `submit`, `eligible`, `start`, `end` and
`cpus`. Products are floats, which cannot overflow. A figure that cannot be known is None.

Utilization covers the time in which jobs could arrive and run. It leaves out the lead-in before any job
starts and the tail in which the cluster drains, since both come from where the history was cut.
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

CARRIED: Final = "carried"
"""A column that is `running` or `waiting` for the jobs from before a history's opening."""

_ENGINE: Final = "in-memory"  # percentiles need whole columns, so streaming only adds to their cost
AMOUNTS: Final = {CPUS: "cpus", MEMORY: "memory_mb", GPUS: "gpus"}
"""The column that says how much of each resource a job holds."""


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
    """The share of the cpus that jobs held, preempted attempts included."""
    memory_utilization: float | None
    gpu_utilization: float | None
    lost_utilization: float | None
    """The part of `utilization` that preempted attempts held."""
    utilization_start: int | None
    utilization_end: int | None
    """The period that those four cover."""
    first_submit: int | None
    last_end: int | None
    by_size: pl.DataFrame
    """A row for each power of two of cpus that has jobs, the smallest first."""
    by_user: pl.DataFrame
    """The heaviest user first."""


def summarize(
    schedule: pl.DataFrame,
    cluster: Cluster | None,
    preemptions: pl.DataFrame | None = None,
    lead_in_end: int | None = None,
) -> Summary:
    """`lead_in_end` is when the real cluster first ran a job, which a replay's schedule does not show."""
    jobs = with_columns_or_null(measured(schedule), {"user": pl.String})
    figures = wait_figures()
    overall = jobs.select(**figures, **_overall_figures())
    lost = schedule.clear() if preemptions is None else preemptions
    start, end = period(schedule, lost, lead_in_end) or (None, None)
    finished, preempted = (_held(attempts, cluster, start, end) for attempts in (schedule, lost))
    return Summary(
        **overall.collect(engine=_ENGINE).row(0, named=True),
        utilization=_total(CPUS, finished, preempted),
        memory_utilization=_total(MEMORY, finished, preempted),
        gpu_utilization=_total(GPUS, finished, preempted),
        lost_utilization=preempted.get(CPUS, 0.0) if CPUS in finished else None,
        utilization_start=start,
        utilization_end=end,
        by_size=per_size(jobs, figures).collect(engine=_ENGINE),
        by_user=per_name(jobs, "user", figures).collect(engine=_ENGINE),
    )


def measured(schedule: pl.DataFrame) -> pl.DataFrame:
    """Without the jobs from before the opening, which are there only because they took long."""
    return schedule.filter(pl.col(CARRIED).is_null()) if CARRIED in schedule else schedule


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


def period(schedule: pl.DataFrame, lost: pl.DataFrame, lead_in_end: int | None) -> tuple[int, int] | None:
    """From the first start to the last submit, which is the same time on a cluster of any size.

    Jobs that arrive in one burst span next to no time, so the period lasts until half of them have ended.
    """
    jobs = measured(schedule)
    if jobs.is_empty():
        return None
    first_submit, last_submit, ended = jobs.select(
        first=pl.min("submit"), last=pl.max("submit"), ended=(pl.col("end") <= pl.max("submit")).mean()
    ).row(0)
    first_start = pl.concat(each.select("start") for each in (schedule, lost)).min().item()
    start: int = max(first_submit, first_start, lead_in_end or first_submit)
    end = last_submit if ended >= 0.5 else jobs.select(percentile(pl.col("end"), 50)).item()
    return start, max(end, start + 1)


def _held(
    attempts: pl.DataFrame, cluster: Cluster | None, start: int | None, end: int | None
) -> dict[str, float]:
    """The mean share that they held of each resource that both they and the cluster state."""
    if cluster is None or start is None or end is None:
        return {}
    seconds = pl.col("end").clip(start, end) - pl.col("start").clip(start, end)
    shares = {
        resource: (pl.col(column).cast(pl.Float64) * seconds).sum() / float(total * (end - start))
        for resource, column in AMOUNTS.items()
        if column in attempts and attempts[column].count() and (total := cluster.total(resource))
    }
    return attempts.select(**shares).row(0, named=True) if shares else {}


def _total(resource: str, finished: dict[str, float], preempted: dict[str, float]) -> float | None:
    return finished[resource] + preempted.get(resource, 0.0) if resource in finished else None
