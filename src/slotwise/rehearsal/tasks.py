"""Gives each task of an array a row of its own."""

import polars as pl

from slotwise.errors import InputError

MOST_TASKS = 100_000_000


def task_rows(jobs: pl.DataFrame, source: str) -> pl.DataFrame:
    if "array_size" not in jobs:
        return jobs
    sizes = jobs["array_size"].fill_null(1)
    if sizes.cast(pl.Float64).sum() > MOST_TASKS:
        raise InputError(f"the arrays have more than {MOST_TASKS:,} tasks in all", source)
    return jobs.with_columns(task=pl.int_ranges(sizes)).explode("task")
