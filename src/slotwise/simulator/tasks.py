"""An array is one job to the engine, and a row for each task in a schedule. A history may have either."""

import polars as pl

from slotwise.formats.history import task_rows

_ALIKE = ("job_id", "submit", "limit", "earliest_start", "earliest_start_ms", "after", "max_running")


def jobs_and_rows(records: pl.DataFrame, asks: list[str], source: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A row for each job, and one for each task. Records of one array that ask alike become one job."""
    if "task" not in records:
        return records, task_rows(records, source)
    alike = [name for name in dict.fromkeys((*_ALIKE, *asks)) if name in records]
    records = records.with_columns(_row=pl.int_range(pl.len()), _size=job_sizes(records))
    alone = pl.when(pl.col("task").is_null() | (pl.col("_size") > 1)).then("_row")
    records = records.with_columns(_first=pl.min("_row").over(*alike, alone))
    if not records["_first"].is_sorted():
        records = records.sort("_first", maintain_order=True)
    sized = records.with_columns(array_size=pl.sum("_size").over("_first"))
    jobs, helpers = sized.filter(pl.col("_row") == pl.col("_first")), ("_row", "_size", "_first")
    return jobs.drop(helpers), task_rows(records.drop(helpers), source)


def job_sizes(jobs: pl.DataFrame) -> pl.Series:
    return (
        jobs["array_size"].fill_null(1) if "array_size" in jobs else pl.ones(len(jobs), pl.Int64, eager=True)
    )


def job_numbers(jobs: pl.DataFrame) -> pl.Series:
    """Each job's number, which is its first row."""
    sizes = job_sizes(jobs)
    return sizes.cum_sum() - sizes


def numbers_by_row(jobs: pl.DataFrame) -> pl.Series:
    return job_numbers(jobs).repeat_by(job_sizes(jobs)).explode().drop_nulls()
