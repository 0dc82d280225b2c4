"""Custom orderings: each becomes a rank for every job before the replay starts."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import polars as pl

from slotwise.errors import InputError


class JobRow(NamedTuple):
    """What a key function sees of a job. `run` is hindsight, which no real scheduler has."""

    job_id: int | str
    submit: int
    cpus: int
    limit: int | None
    run: int
    user: str | None
    group: str | None
    account: str | None
    job_class: str | None
    qos: str | None
    partition: str | None
    nodes: int | None
    memory_mb: int | None
    gpus: int | None


Order: TypeAlias = str | pl.Expr | Callable[[JobRow], Any]
"""A column's name, a Polars expression or a key function. The lowest goes first, and nulls last."""


def ranks(jobs: pl.DataFrame, order: Order) -> pl.Series:
    if isinstance(order, str):
        order = pl.col(order)
    if not isinstance(order, pl.Expr):
        if not callable(order):
            raise InputError(f"an order is a column's name, a Polars expression or a function, not {order!r}")
        return _ranks_by_function(jobs, order)
    try:
        keys = jobs.with_columns(_key=order)["_key"]
    except pl.exceptions.PolarsError as error:
        raise InputError(f"the order cannot be used: {str(error).splitlines()[0]}") from error
    return keys.rank("dense").fill_null(len(jobs))


def _ranks_by_function(jobs: pl.DataFrame, key: Callable[[JobRow], Any]) -> pl.Series:
    names = [name.removeprefix("job_") if name == "job_class" else name for name in JobRow._fields]
    rows = jobs.select(pl.col(name) if name in jobs else pl.lit(None).alias(name) for name in names)
    keys = list(map(key, map(JobRow._make, rows.iter_rows())))
    ordered = sorted(range(len(keys)), key=_nulls_last(keys).__getitem__)
    return pl.Series(ordered, dtype=pl.Int64).arg_sort()


def _nulls_last(keys: list[Any]) -> list[Any]:
    """None may be a key, or part of one that is a tuple."""
    return [
        tuple([(each is None, each) for each in key]) if isinstance(key, tuple) else ((key is None, key),)
        for key in keys
    ]
