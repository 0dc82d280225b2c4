"""The schedule that a history records, in the form that a replay gives, so that both are measured alike."""

from typing import Final

import polars as pl

from slotwise.common.quantities import MINUTE
from slotwise.formats.history import (
    CARRIED,
    History,
    Skipped,
    in_period,
    task_rows,
    with_columns_or_null,
    with_milliseconds,
)

NO_START: Final = "no start time"
BLIP_OF_BUSY, BLIP_OF_LEVEL = 0.001, 0.02
FEWEST_TIMES: Final = 20
"""Fewer may all be whole minutes by chance, or because somebody typed them."""

_OPTIONAL: Final[dict[str, type[pl.DataType]]] = {
    **dict.fromkeys(("start", "limit", "allocated_cpus"), pl.Int64),
    "user": pl.String,
    "limit_guessed": pl.Boolean,
}
_COPIED: Final = (
    "backfilled",
    "class",
    "account",
    "group",
    "qos",
    "partition",
    "memory_mb",
    "gpus",
    "gpu_share",
    "array_size",
    "submit_ms",
    "start_ms",
    "run_ms",
    CARRIED,
)


def recorded_schedule(history: History, **more: pl.Expr) -> pl.DataFrame:
    """A row per job or array task that really started. `limit` is null where it was not stated.

    `more` are further columns, from those of the history.
    """
    records, tick = with_milliseconds(in_period(history.jobs))
    if history.since is not None:
        records = records.with_columns(carried(records, history.since))
    stated = records.columns
    start, allocated = pl.col("start"), pl.col("allocated_cpus")
    is_fine = tick > 1 and "start" in stated
    end = (pl.col("start_ms") + pl.col("run_ms")) // tick if is_fine else start + pl.col("run")
    jobs = (
        with_columns_or_null(records, _OPTIONAL)
        .filter(start.is_not_null())
        .select(
            "job_id",
            *(["task"] if "task" in stated else []),
            "user",
            "submit",
            eligible_time(records).clip(upper_bound=start).alias("eligible"),
            start,
            end.alias("end"),
            pl.when(allocated > 0).then(allocated).otherwise("cpus").alias("cpus"),
            pl.when(pl.col("limit_guessed").ne_missing(True)).then("limit").alias("limit"),
            *(name for name in _COPIED if name in stated),
            *([pl.col("cpu_seconds").alias("used_cpu_seconds")] if "cpu_seconds" in stated else []),
            **more,
        )
    )
    # A record has one start, so all of an array's tasks are taken to have started then.
    return task_rows(jobs.collect(), history.source).drop("array_size", strict=False)


def used_memory(jobs: pl.DataFrame) -> pl.Expr:
    """The MB that each job needed in all. Unless that is stated, each task peaked as the largest did."""
    largest, total = (
        pl.when(pl.col(name) > 0).then(name) if name in jobs else pl.lit(None, pl.Int64)
        for name in ("used_memory_mb", "total_used_memory_mb")
    )
    parts = pl.max_horizontal(1, *(name for name in ("tasks", "nodes") if name in jobs))
    return pl.coalesce(total, largest * parts)


def used_cpu_time(jobs: pl.DataFrame) -> pl.Expr:
    """In seconds. 0 mostly stands for no measurement, unless the job's memory was measured."""
    seconds = pl.col("cpu_seconds") if "cpu_seconds" in jobs else pl.lit(None, pl.Float64)
    return pl.when((seconds > 0) | used_memory(jobs).is_not_null()).then(seconds)


def never_started(history: History) -> dict[str, Skipped]:
    """The records that `recorded_schedule` leaves out."""
    jobs = with_columns_or_null(in_period(history.jobs), {"start": pl.Int64, "line": pl.UInt32})
    line = pl.col("line").fill_null(pl.int_range(1, pl.len() + 1))
    missing = jobs.select("job_id", "start", line).filter(pl.col("start").is_null()).collect()
    if missing.is_empty():
        return {}
    return {NO_START: Skipped(len(missing), missing["line"][0], f"job {missing['job_id'][0]}")}


def time_grain(jobs: pl.DataFrame) -> int:
    """A minute if the `submit` and `start` were saved without seconds, as by a spreadsheet. Else a second."""
    times = pl.concat([jobs["start"], jobs["submit"]]).drop_nulls()
    is_rounded = (times % MINUTE).n_unique() == 1 and times.n_unique() > FEWEST_TIMES
    return MINUTE if is_rounded and (jobs["run"] % MINUTE > 0).any() else 1


def certain_run(run: pl.Expr, grain: int) -> pl.Expr:
    """As much of a run time as cannot overlap the next job's start, which was rounded to the `grain`."""
    return (run // grain * grain).clip(run.clip(upper_bound=1))


def peak_cpus(schedule: pl.DataFrame) -> int | None:
    """The most cpus that were in use at once for more than a moment, or that one job had."""
    timed = schedule.with_columns(run=pl.col("end") - pl.col("start"))
    jobs = timed.lazy().with_columns(end=pl.col("start") + certain_run(pl.col("run"), time_grain(timed)))
    changes = pl.concat(
        [jobs.select(time="start", change="cpus"), jobs.select(time="end", change=-pl.col("cpus"))]
    )
    held = changes.sort("time", "change").select("time", key=0, level=pl.col("change").cum_sum())
    peaks = pl.concat([lasting_peaks(held), jobs.select(key=0, level="cpus")]).select(pl.max("level"))
    peak: int | None = peaks.collect().item()
    return peak


def lasting_peaks(held: pl.LazyFrame) -> pl.LazyFrame:
    """For each `key`, its highest `level` but for blips. The rows are in order of key and `time`.

    Records overlap when clocks differ, or when a job is still being killed. So a level is a blip if it is
    rare both in all the busy time and beside the level below. A peak that is merely rare is not.
    """
    lasting = held.with_columns(seconds=(pl.col("time").shift(-1) - pl.col("time")).cast(pl.Float64))
    levels = lasting.filter(pl.col("level") > 0).group_by("key", "level").agg(pl.sum("seconds"))
    seconds = pl.col("seconds")
    above = (seconds.cum_sum() - seconds).over("key")
    is_top = (above <= BLIP_OF_BUSY * seconds.sum().over("key")) & (above <= BLIP_OF_LEVEL * seconds)
    return levels.sort("level", descending=True).filter(is_top).group_by("key").agg(pl.min("level"))


def eligible_time(jobs: pl.DataFrame) -> pl.Expr:
    """When each job could first have started, as its record tells."""
    return pl.max_horizontal(name for name in ("submit", "queued", "earliest_start") if name in jobs)


def carried(jobs: pl.DataFrame, since: int) -> pl.Expr:
    """`running` or `waiting` for a job from before the history's start, and null for the others."""
    is_running = pl.col("start") < since if "start" in jobs else pl.lit(False)
    state = pl.when(is_running).then(pl.lit("running")).when(pl.col("submit") < since).then(pl.lit("waiting"))
    return state.cast(pl.Enum(["running", "waiting"])).alias(CARRIED)
