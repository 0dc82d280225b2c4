"""Moves columns of integers between Polars and compiled code."""

import polars as pl
from librt.vecs import extend, vec
from mypy_extensions import i64

from slotwise.formats.history import unpack

BATCH = 1 << 18
"""Jobs handled at a time, which bounds the memory that Python objects take."""


def to_vec(column: pl.Series) -> vec[i64]:
    values = vec[i64](capacity=len(column))
    for start in range(0, len(column), BATCH):
        values = extend(values, column.slice(start, BATCH).to_list())
    return values


def rows_to_vec(table: pl.DataFrame) -> vec[i64]:
    """A flat table, row after row. Nulls are 0."""
    cells = pl.concat_arr(pl.all().cast(pl.Int64).fill_null(0)).explode()
    return to_vec(table.select(cells).to_series()) if len(table) else vec[i64]()


def to_series(values: vec[i64]) -> pl.Series:
    return unpack(bytes(values), pl.Int64, 8)


def to_frame(values: vec[i64], *names: str) -> pl.DataFrame:
    """From a flat table with a cell for each name in each row."""
    cells = to_series(values)
    return pl.DataFrame({name: cells.gather_every(len(names), place) for place, name in enumerate(names)})
