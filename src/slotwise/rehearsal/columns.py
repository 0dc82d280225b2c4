"""Moves columns of integers between Polars and compiled code."""

import polars as pl
from librt.vecs import extend, vec
from mypy_extensions import i64

from slotwise.formats.fields import unpack

BATCH = 1 << 18
"""Jobs handled at a time, which bounds the memory that Python objects take."""


def to_vec(column: pl.Series) -> vec[i64]:
    values = vec[i64](capacity=len(column))
    for start in range(0, len(column), BATCH):
        values = extend(values, column.slice(start, BATCH).to_list())
    return values


def to_series(values: vec[i64]) -> pl.Series:
    return unpack(bytes(values), pl.Int64, 8)


def to_pairs(values: vec[i64], first: str, second: str) -> pl.DataFrame:
    cells = to_series(values)
    return pl.DataFrame({first: cells.gather_every(2), second: cells.gather_every(2, 1)})
