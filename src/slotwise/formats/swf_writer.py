"""Writes the Standard Workload Format. Ids and times are not shifted."""

from typing import BinaryIO, Final

import polars as pl

from slotwise.formats.history import History, array_sizes
from slotwise.formats.swf import STATUS_WORDS

_LABELS: Final = ("user", "group", "class", "used_partition")
_HELD: Final = (
    *("job_id", "submit", "run", "cpus", "limit", "limit_guessed", "start", "memory_mb"),
    *("allocated_cpus", "cpu_seconds", "status", "line", *_LABELS),
)


def write_swf(history: History, file: BinaryIO) -> tuple[str, ...]:
    """Returns what SWF cannot hold. Names become numbers, and an array becomes a record for each task."""
    jobs = _one_row_per_task(history)
    if "as_allocated" in jobs and "queued" in jobs:  # SWF has one arrival, and waits count from it
        jobs = jobs.with_columns(submit=pl.coalesce("queued", "submit")).sort("submit", maintain_order=True)
    lost = [c.name for c in jobs.iter_columns() if c.name not in _HELD and c.null_count() < len(c)]
    if "limit" in jobs.columns and jobs["limit"].has_nulls():
        lost.append("the absence of a limit")
    if jobs.height > history.jobs.height or "task" in jobs or not _is_numeric(jobs["job_id"]):
        jobs = jobs.with_columns(job_id=pl.int_range(1, pl.len() + 1))
        lost.append("job_id")
    named = [name for name in _LABELS if name in jobs.columns and not _is_numeric(jobs[name])]
    jobs = jobs.with_columns(_numbered(jobs[name]) for name in named)
    absent = [pl.lit(None, pl.Int64).alias(name) for name in _HELD if name not in jobs.columns]
    records = jobs.with_columns(absent).select(field.alias(str(i)) for i, field in enumerate(_fields()))
    file.write(_header(history, records.height).encode())
    file.flush()
    records.write_csv(file, include_header=False, separator=" ", null_value="-1", float_scientific=False)
    return (*lost, *(f"{name} names" for name in named))


def _one_row_per_task(history: History) -> pl.DataFrame:
    jobs = history.jobs
    if "array_size" not in jobs.columns:
        return jobs
    sizes = array_sizes(jobs, history.source)
    return jobs[pl.select(pl.int_range(jobs.height).repeat_by(sizes).explode()).to_series().drop_nulls()]


def _is_numeric(column: pl.Series) -> bool:
    if column.dtype.is_integer():
        return True
    return column.unique().cast(pl.String).str.contains(r"^(0|[1-9][0-9]{0,14})$").all()


def _numbered(column: pl.Series) -> pl.Series:
    names = column.drop_nulls().unique(maintain_order=True)
    return column.replace_strict(names, range(1, len(names) + 1), default=None, return_dtype=pl.Int64)


def _fields() -> list[pl.Expr]:
    col, unknown = pl.col, pl.lit(-1)
    allocated = pl.coalesce("allocated_cpus", "cpus")
    codes = {word: code for code, word in STATUS_WORDS.items()} | {code: code for code in "234"}
    return [
        col("job_id"),
        col("submit"),
        pl.when(col("start") >= col("submit")).then(col("start") - col("submit")),
        col("run"),
        allocated,
        (col("cpu_seconds") / allocated).round(6).cast(pl.String).str.strip_suffix(".0"),
        unknown,
        col("cpus"),
        pl.when(col("limit_guessed").cast(pl.Boolean)).then(None).otherwise("limit"),
        col("memory_mb") * 1024 // col("cpus"),
        col("status").cast(pl.String).replace_strict(codes, default=None),
        col("user"),
        col("group"),
        unknown,
        col("class"),
        col("used_partition"),
        unknown,
        unknown,
    ]


def _header(history: History, records: int) -> str:
    entries = {
        "Version": "2.2",
        "Conversion": "Slotwise",
        "MaxJobs": records,
        "MaxRecords": records,
        "UnixStartTime": history.epoch,
        "TimeZoneString": history.timezone,
        "MaxProcs": history.machine_cpus,
    }
    return "".join(f"; {key}: {value}\n" for key, value in entries.items() if value is not None)
