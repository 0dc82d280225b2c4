"""Keeps text in a CSV file from being run by a spreadsheet, by a leading apostrophe that reading removes."""

from typing import Final

import polars as pl

_FORMULA: Final = r"^('*[=+\-@\t\r])"
_GUARDED: Final = r"^'('*[=+\-@\t\r])"


def guard(table: pl.DataFrame) -> pl.DataFrame:
    return _rewrite(table, _FORMULA, "'${1}")


def unguard(table: pl.DataFrame) -> pl.DataFrame:
    return _rewrite(table, _GUARDED, "${1}")


def _rewrite(table: pl.DataFrame, pattern: str, replacement: str) -> pl.DataFrame:
    return table.with_columns(
        column.cast(pl.String).str.replace(pattern, replacement)
        for column in table.iter_columns()
        if _has_match(column, pattern)
    )


def _has_match(column: pl.Series, pattern: str) -> bool:
    if column.dtype in (pl.Categorical, pl.Enum):
        column = column.unique().cast(pl.String)
    return column.dtype == pl.String and column.str.contains(pattern).any()
