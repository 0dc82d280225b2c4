"""The memory that jobs used, from the rows of their steps.

MaxRSS is the peak of a step's largest task, and TRESUsageInTot has the sum over its tasks. Slurm samples
them, so a step that ended between two samples has 0.
"""

from typing import Final

import polars as pl

from slotwise.common.quantities import MINUTE
from slotwise.model.resources import LARGEST_AMOUNT
from slotwise.slurm import syntax

FIELDS: Final = ("maxrss", "tresusageintot", "ntasks")
"""Those that only steps have."""
NO_TASKS: Final = (
    "The export has no NTasks or TRESUsageInTot, so each cpu of a step is taken to have used its MaxRSS."
    " More memory may have gone unused than is shown."
)

_MOST_MEGABYTES: Final = 1 << 31
_SIZE: Final = r"([0-9.]{1,20})([KMGTP]?)"
_LARGEST, _TOTAL = pl.col("used_memory_mb"), pl.col("total_used_memory_mb")
_SECONDS: Final = pl.col("end") - pl.col("start")


def step_usage(cells: pl.DataFrame) -> pl.DataFrame:
    """`cells` has the FIELDS, and each row's `id`, `is_step`, `cpus`, `start`, `end` and job's `line`."""
    largest = _megabytes(cells["maxrss"], f"^{_SIZE}$")
    stated = _megabytes(cells["tresusageintot"], f"(?:^|,)mem={_SIZE}(?:,|$)")
    is_srun = pl.col("is_step") & ~pl.col("id").str.contains("[A-Za-z]")
    tasks, cpus = (_count(name) for name in ("ntasks", "cpus"))
    bound = largest * pl.when(is_srun).then(pl.coalesce(tasks, cpus, 1)).otherwise(1)
    return cells.select(
        *("line", "start", "end"),
        is_srun=is_srun,
        is_bound=is_srun & largest.is_not_null() & stated.is_null() & tasks.is_null() & (cpus > 1),
        used_memory_mb=largest,
        total_used_memory_mb=pl.coalesce(pl.lit(stated).clip(largest), bound).clip(0, LARGEST_AMOUNT),
    )


def _count(name: str) -> pl.Expr:
    """sacct writes 2,048 as 2K, and a spreadsheet 8 as 8.0."""
    number = pl.col(name).str.strip_suffix("K").cast(pl.Float64, strict=False)
    scale = pl.when(pl.col(name).str.ends_with("K")).then(syntax.multiplier("K")).otherwise(1)
    return (number * scale).cast(pl.Int32, strict=False).clip(1)


def _megabytes(cells: pl.Series, pattern: str) -> pl.Series:
    """A size without a unit is in bytes. 0 was not sampled."""
    amount, unit = cells.str.extract_groups(pattern).struct.unnest()
    units = {each: syntax.multiplier(each) for each in "KMGTP"}
    scale = unit.replace_strict(units, default=1, return_dtype=pl.Int64)
    size = (amount.cast(pl.Float64, strict=False) * scale / syntax.multiplier("M")).ceil()
    return size.clip(0, _MOST_MEGABYTES).cast(pl.Int64).replace(0, None)


def job_memory(steps: pl.DataFrame) -> pl.DataFrame:
    """By `line`: the peak of the largest task, and the total of a job that ran steps with srun.

    Neither is known if the steps that were not sampled ran for most of the time.
    """
    unsampled = _SECONDS.filter(pl.col("is_srun") & _TOTAL.is_null()).sum()
    jobs = steps.group_by("line").agg(
        pl.coalesce(_LARGEST.max(), _TOTAL.max()),
        has_total=pl.col("is_srun").any() | _LARGEST.is_null().all(),
        is_unknown=(unsampled > MINUTE) & (2 * unsampled > _SECONDS.max()),
    )
    jobs = jobs.remove("is_unknown")
    totals = _peaks(steps.drop_nulls("total_used_memory_mb").join(jobs.filter("has_total"), "line", "semi"))
    return jobs.select("line", _LARGEST).join(totals, "line", "left")


def _peaks(steps: pl.DataFrame) -> pl.DataFrame:
    """The most that a job's steps had at once. Without times, those of srun are taken to run in turn."""
    order = pl.int_range(pl.len())
    start = pl.coalesce("start", pl.when("is_srun").then(order).otherwise(0))
    end = pl.coalesce("end", pl.when(pl.col("start").is_null(), "is_srun").then(order).otherwise(1 << 62))
    changes = pl.concat(
        [
            steps.select("line", time=start, change=_TOTAL),
            steps.select("line", time=end.clip(start + 1), change=-_TOTAL),
        ]
    )
    held = changes.sort("line", "time", "change").select("line", pl.col("change").cum_sum())
    return held.group_by("line").agg(total_used_memory_mb=pl.max("change").clip(0, LARGEST_AMOUNT))
