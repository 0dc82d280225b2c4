"""Measures a schedule, whether replayed or real: waits, slowdown, utilization and what preemption cost.

A schedule is a frame with a row per job, and at least `submit`, `eligible`, `start`, `end` and
`cpus`. Products are floats, which cannot overflow. A figure that cannot be known is None.

Utilization covers the time in which jobs could arrive and run. It leaves out the lead-in before any job
starts and the tail in which the cluster drains, since both come from where the history was cut.
"""

from dataclasses import dataclass
from typing import Final

import polars as pl

from slotwise.formats.history import CARRIED, with_columns_or_null
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, FOREVER, GPUS, MEMORY

SLOWDOWN_BOUND: Final = 10
"""Shorter runs count as this many seconds, so that jobs which fail at once do not swamp the mean."""

WAIT: Final = pl.col("start") - pl.col("eligible")
RUN: Final = pl.col("end") - pl.col("start")
WIDTH: Final = pl.col("cpus").cast(pl.Float64)
WORK: Final = WIDTH * RUN

AMOUNTS: Final = {CPUS: "cpus", MEMORY: "memory_mb", GPUS: "gpus"}
"""The column that says how much of each resource a job holds."""

_COLLECT: Final = "in-memory"
"""For percentiles, which need whole columns. Without any, Polars' streaming engine is far quicker."""


@dataclass(frozen=True)
class Summary:
    """The figures of a schedule. Each task of an array counts as a job.

    A job is eligible from its submit time or its earliest start, whichever is later. In a replay the end of
    the jobs in `after` also counts, and in `stats` the time at which it was `queued`. Its wait is start -
    eligible. A percentile is the least wait that this share of the jobs did not exceed.
    """

    jobs: int
    """The jobs that ran."""
    mean_wait: float | None
    """Their mean wait."""
    median_wait: int | None
    """Their median wait."""
    p90_wait: int | None
    """The 90th percentile."""
    p95_wait: int | None
    """The 95th percentile."""
    p99_wait: int | None
    """The 99th percentile."""
    max_wait: int | None
    """The longest wait."""
    mean_bounded_slowdown: float | None
    """The mean of max(1, (wait + run) / max(run, 10 s))."""
    cpu_seconds: float
    """The sum of cpus × run. In `stats` it is the usage within the period, with the allocated cpus."""
    utilization: float | None
    """The mean share of the cpus that jobs held, preempted attempts included. Nodes that are down do not
    count.
    """
    memory_utilization: float | None
    """The same for the memory that jobs asked for, if both they and the nodes state it."""
    gpu_utilization: float | None
    """The same for GPUs."""
    lost_utilization: float | None
    """The part of `utilization` that preempted attempts held."""
    utilization_start: int | None
    """Where those four begin, which is the first start. If the first real start came over 10 minutes after
    the first submit, and before most of the others, a replay's begin there too.
    """
    utilization_end: int | None
    """Where they end, which is `--until` or else the last submit. If the jobs arrive in one burst or far
    faster than they can run, it is when half of them have ended.
    """
    first_submit: int | None
    """When the first of the jobs arrived."""
    last_end: int | None
    """When the last of them ended."""
    by_size: pl.DataFrame
    """A row for the jobs of 1, 2, 3-4, 5-8... cpus, named by `min_cpus` and `max_cpus`. It has `jobs`,
    `cpu_seconds`, `mean_wait`, `median_wait`, `p95_wait`, `max_wait` and `mean_bounded_slowdown`.
    """
    by_user: pl.DataFrame
    """The same for each `user`, the heaviest first."""


def summarize(
    schedule: pl.DataFrame,
    cluster: Cluster | None,
    preemptions: pl.DataFrame | None = None,
    lead_in_end: int | None = None,
    until: int | None = None,
) -> Summary:
    """`lead_in_end` is when the real cluster first ran a job, which a replay's schedule does not show."""
    jobs = with_columns_or_null(measured(schedule), {"user": pl.String})
    figures = wait_figures()
    overall = jobs.select(
        **figures,
        p90_wait=percentile(WAIT, 90),
        p99_wait=percentile(WAIT, 99),
        first_submit=pl.min("submit"),
        last_end=pl.max("end"),
    )
    lost = schedule.clear() if preemptions is None else preemptions
    start, end = utilization_period(schedule, lost, lead_in_end, until) or (None, None)
    finished, preempted = (mean_shares(attempts, cluster, start, end) for attempts in (schedule, lost))
    used = {resource: share + preempted.get(resource, 0.0) for resource, share in finished.items()}
    return Summary(
        **overall.collect(engine=_COLLECT).row(0, named=True),
        utilization=used.get(CPUS),
        memory_utilization=used.get(MEMORY),
        gpu_utilization=used.get(GPUS),
        lost_utilization=preempted.get(CPUS, 0.0) if CPUS in finished else None,
        utilization_start=start,
        utilization_end=end,
        by_size=per_size(jobs, figures).collect(engine=_COLLECT),
        by_user=per_name(jobs, "user", figures).collect(engine=_COLLECT),
    )


def utilization_period(
    schedule: pl.DataFrame, lost: pl.DataFrame, lead_in_end: int | None, until: int | None = None
) -> tuple[int, int] | None:
    """From the first start to `until`, or else to the last submit. That is the same on any cluster.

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
    if until is not None:
        return min(start, until - 1), until
    end = last_submit if ended >= 0.5 else jobs.select(percentile(pl.col("end"), 50)).item()
    return start, max(end, start + 1)


def mean_shares(
    attempts: pl.DataFrame, cluster: Cluster | None, start: int | None, end: int | None
) -> dict[str, float]:
    """The mean share that they held of each resource that both they and the cluster state."""
    if cluster is None or start is None or end is None:
        return {}
    shares = {
        resource: held_within(attempts, resource, start, end).sum() / total
        for resource, column in AMOUNTS.items()
        if column in attempts
        and attempts[column].count()
        and (total := capacity(cluster, resource, start, end))
    }
    return attempts.select(**shares).row(0, named=True) if shares else {}


def held_within(attempts: pl.DataFrame, resource: str, start: int, end: int) -> pl.Expr:
    """Each one's amount times its seconds in a period. Nothing tells when it was suspended, so evenly."""
    seconds = pl.col("end").clip(start, end) - pl.col("start").clip(start, end)
    if resource == CPUS and "suspended" in attempts:
        seconds -= seconds.cast(pl.Float64) * pl.col("suspended") / RUN.clip(1)
    amount = pl.col(AMOUNTS[resource]).cast(pl.Float64)
    if resource == GPUS and "gpu_share" in attempts:
        amount = pl.coalesce("gpu_share", amount)
    return amount * seconds


def capacity(cluster: Cluster, resource: str, start: int, end: int) -> float:
    """The cluster's amount times the seconds of a period, without its nodes while they are absent."""
    total = float(cluster.total(resource) * (end - start))
    absences = [each for each in cluster.outages if each.kind == "absent"]
    amounts = {
        node.name: node.resources.get(resource, 0) for node in cluster.nodes if node.available and absences
    }
    for each in absences:
        since = each.start if isinstance(each.start, int) else start
        until = each.end if isinstance(each.end, int) else end
        most = FOREVER if each.cpus is None else each.cpus * (resource == CPUS)
        lacking = sum(min(most, amounts.get(name, 0)) for name in each.nodes)
        total -= max(0, min(until, end) - max(since, start)) * lacking
    return total


def measured(schedule: pl.DataFrame) -> pl.DataFrame:
    """Without the jobs from before the history's start, which are there only because they took long."""
    return schedule.filter(pl.col(CARRIED).is_null()) if CARRIED in schedule else schedule


def wait_figures() -> dict[str, pl.Expr]:
    slowdown = (WAIT + RUN) / RUN.clip(lower_bound=SLOWDOWN_BOUND)
    return {
        "jobs": pl.len(),
        "cpu_seconds": WORK.sum(),
        "mean_wait": WAIT.mean(),
        "median_wait": percentile(WAIT, 50),
        "p95_wait": percentile(WAIT, 95),
        "max_wait": WAIT.max(),
        "mean_bounded_slowdown": slowdown.clip(lower_bound=1).mean(),
    }


def percentile(wait: pl.Expr, percent: int) -> pl.Expr:
    """By nearest rank, so it is a wait that some job really had."""
    return wait.quantile(percent / 100, "equiprobable").cast(pl.Int64)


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


@dataclass(frozen=True)
class LostWork:
    """The attempts that were preempted, and so began again."""

    count: int
    """How many there were."""
    cpu_seconds: float
    """The work that they lost."""
    share: float
    """That as a share of all the work that was done, finished or not."""


def lost_work(preemptions: pl.DataFrame, finished_cpu_seconds: float) -> LostWork:
    lost = preemptions.select(WORK.sum()).item()
    return LostWork(len(preemptions), lost, lost / (lost + finished_cpu_seconds) if lost else 0.0)


def by_class(shares: pl.DataFrame, jobs: pl.DataFrame, preemptions: pl.DataFrame) -> pl.DataFrame:
    """Each class's share and due with its waits and losses, in the order in which classes are served."""
    if shares.is_empty():
        return shares
    waits = per_name(jobs.lazy(), "class", wait_figures()).drop("jobs")
    losses = preemptions.lazy().group_by(pl.col("class").cast(pl.String))
    return (
        shares.lazy()
        .join(waits, "class", how="left")
        .join(losses.agg(preemptions=pl.len(), lost_cpu_seconds=WORK.sum()), "class", how="left")
        .with_columns(pl.col("preemptions", "lost_cpu_seconds").fill_null(0))
        .sort("priority", "weight", "class", descending=[False, True, False])
        .collect()
    )


@dataclass(frozen=True)
class Profile:
    """The figures of Maui's profiler, with the names that `mprof` gives them in brackets.

    As there, a run counts only up to its limit, except in `efficiency`. Each figure covers the jobs that
    state what it needs. Each table has the same figures as columns, for a part of the jobs.
    """

    jobs: int
    """The jobs (JobCount)."""
    cpu_seconds: float
    """The sum of cpus × run (PHRun). If the period has a start or an end, it is the usage within it, except
    in the grids.
    """
    requested_cpu_seconds: float | None
    """The sum of cpus × limit (PHRequest)."""
    mean_wait: float | None
    """The mean wait (QueueTime)."""
    mean_run: float | None
    """The mean run time (AvgRunTime)."""
    mean_limit: float | None
    """The mean limit (AvgReqTime)."""
    mean_expansion_factor: float | None
    """The mean of (wait + run) / limit, which can be below 1 (XFactor)."""
    cpu_weighted_expansion_factor: float | None
    """That mean, weighted by cpus (NodeXF)."""
    work_weighted_expansion_factor: float | None
    """That mean, weighted by cpus × run (PS Weighted XFactor)."""
    max_expansion_factor: float | None
    """The largest such factor."""
    mean_requested_expansion_factor: float | None
    """The mean of (wait + limit) / limit (XFactor with `-x`)."""
    limit_accuracy: float | None
    """The sum of cpus × run over that of cpus × limit (WallClock Accuracy)."""
    mean_limit_accuracy: float | None
    """The mean of run / limit (WCAccuracy)."""
    limit_accuracy_stddev: float | None
    """Its sample standard deviation (WCAStdDev)."""
    efficiency: float | None
    """The cpu time used, over the sum of cpus × run (Job Efficiency)."""
    backfill_share: float | None
    """The share of jobs that are marked as backfilled (BackFill). None for a Maui trace that marks none."""
    by_user: pl.DataFrame
    """A row for each `user`."""
    by_group: pl.DataFrame
    """A row for each `group`."""
    by_account: pl.DataFrame
    """A row for each `account`."""
    by_size_and_limit: pl.DataFrame
    """The grid's cells that have jobs, named by `min_cpus`, `max_cpus` and `max_seconds`. Durations are
    binned at 2, 4, 8... minutes, and `max_seconds` is null for jobs with no limit.
    """
    by_size_and_run: pl.DataFrame
    """The same grid by run time."""


SHORTEST_BIN: Final = 120
_PROFILED: Final[dict[str, type[pl.DataType]]] = {
    "limit": pl.Int64,
    "used_cpu_seconds": pl.Float64,
    "backfilled": pl.Boolean,
    **dict.fromkeys(("user", "group", "account"), pl.String),
}
_LIMIT: Final = pl.when(pl.col("limit") > 0).then("limit")
_COUNTED_RUN: Final = pl.min_horizontal(RUN, _LIMIT)


def profile(schedule: pl.DataFrame) -> Profile:
    jobs, figures = with_columns_or_null(schedule, _PROFILED), _profile_figures()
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


def _profile_figures() -> dict[str, pl.Expr]:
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
        "efficiency": _weighted_mean(pl.col("used_cpu_seconds") / WORK, WORK),
        "backfill_share": pl.col("backfilled").mean(),
    }


def _weighted_mean(value: pl.Expr, weight: pl.Expr) -> pl.Expr:
    """Over the jobs whose value is known."""
    return ((value * weight).sum() / pl.when(value.is_not_null()).then(weight).sum()).fill_nan(None)
