"""Gives a column its proper type, from whatever type and spelling it came in.

Each conversion leaves null where it cannot read a cell, and the caller skips those rows.
"""

from collections.abc import Callable
from datetime import tzinfo
from functools import lru_cache
from typing import Final

import polars as pl

from slotwise.common.quantities import parse_duration, parse_size
from slotwise.formats.history import COLUMNS, MILLISECONDS
from slotwise.formats.table.dates import AmbiguousError, Dates, refuse_serial_dates
from slotwise.formats.table.header import DURATIONS, SIZES, TIMES

DECIMALS_OR_THOUSANDS: Final = "could have decimals or a mark between the thousands; write it with neither"

_NO_VALUE: Final = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown")
_NO_LIMIT: Final = ("unlimited", "infinite", "infinity", "inf", "partition_limit")
_TRUTH: Final = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0"), False),
}


class Cells:
    def __init__(self, zone: tzinfo | None, separator: str = ",") -> None:
        self.dates = Dates(zone)
        self._is_first_chunk = True
        self._attempt = lru_cache(maxsize=1 << 18)(attempt)
        # Spreadsheets separate by semicolons where the decimal mark is a comma. Tabs tell nothing.
        self._unclear_marks = {",": "", ";": ".,"}.get(separator, ",")

    def convert(self, column: pl.Series, unit: float = 1) -> tuple[pl.Series, pl.Series]:
        """The column in its proper type, and which cells could not be read. Bare numbers count in `unit`."""
        dtype = COLUMNS.get(column.name, pl.Int64)
        if dtype == pl.String:
            values = job_ids(column) if column.name in ("job_id", "task") else _labels(column)
            return values, values.is_null() & False
        column = column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum, pl.Null) else column
        if column.name == "submit" and column.dtype == pl.String and self._is_first_chunk:
            self._is_first_chunk = False
            refuse_serial_dates(column)
        values = _truths(column) if dtype == pl.Boolean else self._numbers(column, dtype, unit)
        unread = values.is_null() & column.is_not_null()
        if unread.any():
            blanks = _NO_VALUE + _NO_LIMIT if column.name == "limit" else _NO_VALUE
            unread &= ~_text(column).str.to_lowercase().is_in(blanks).fill_null(True)
        return values.alias(column.name), unread

    def _numbers(self, column: pl.Series, dtype: type[pl.DataType], unit: float) -> pl.Series:
        if column.dtype == pl.String:
            plain = column.cast(pl.Int64 if "." in self._unclear_marks else dtype, strict=False)
            values = _rounded(plain, dtype, unit)
            if plain.null_count() == column.null_count():
                return values
            return values.fill_null(self._spelled_out(column, plain.is_null(), dtype, unit))
        if column.dtype in (pl.Datetime, pl.Date) and column.name in TIMES:
            return self.dates.seconds(column)
        if column.dtype == pl.Duration and column.name in TIMES + DURATIONS:
            return _rounded(column.dt.total_microseconds() / 1e6, dtype)
        if column.dtype == pl.Time and column.name in DURATIONS:  # as DuckDB takes 01:30:00
            return _rounded(column.to_physical() / 1e9, dtype)
        if column.dtype.is_numeric():
            return _rounded(column, dtype, unit)
        return pl.Series(dtype=dtype).extend_constant(None, len(column))

    def _spelled_out(
        self, column: pl.Series, wanted: pl.Series, dtype: type[pl.DataType], unit: float
    ) -> pl.Series:
        cells = column.filter(wanted).drop_nulls().unique(maintain_order=True)
        values = _rounded(self._decimals(cells), dtype, unit)
        rest = values.is_null().arg_true()
        if column.name in TIMES:
            values.scatter(rest, self.dates.parse(cells.gather(rest).str.strip_chars()))
            rest = values.is_null().arg_true()
        if column.name in TIMES + DURATIONS + SIZES:
            parse = parse_size if column.name in SIZES else parse_duration
            values.scatter(
                rest, pl.Series([self._attempt(parse, cell) for cell in cells.gather(rest)], dtype=dtype)
            )
        return column.replace_strict(cells, values, default=None, return_dtype=dtype)

    def _decimals(self, cells: pl.Series) -> pl.Series:
        """Numbers with marks between the thousands, or a decimal comma."""
        text = cells.str.strip_chars()
        decimal_marks = [mark for mark in self._unclear_marks if _is_decimal_mark(mark, cells, text)]
        by_commas = text.str.contains(r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$") & ("," not in decimal_marks)
        by_others = text.str.contains(r"^-?[1-9]\d{0,2}(([\s']\d{3})+([.,]\d*)?|(\.\d{3})+(\.\d{3}|,\d*))$")
        text = text.str.replace_all(",", "").zip_with(by_commas, text)
        text = text.str.replace_all(r"[\s']|\.(\d{3})", "${1}").zip_with(by_others, text)
        return text.str.replace(",", ".").cast(pl.Float64, strict=False)


def attempt(parse: Callable[[str], object], text: str) -> object:
    """What `parse` makes of the text, or None if it refuses."""
    try:
        return parse(text)
    except ValueError:
        return None


def _is_decimal_mark(mark: str, cells: pl.Series, text: pl.Series) -> bool:
    """Whether the cells show it to be one. If they do not, a cell such as 3,600 has two readings."""
    unclear = text.str.contains(rf"^[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
    if (text.str.contains(rf"^\d+[{mark}]\d+$") & ~unclear).any():
        return True
    if unclear.any():
        raise AmbiguousError(cells.filter(unclear)[0], DECIMALS_OR_THOUSANDS)
    return False


def _rounded(numbers: pl.Series, dtype: type[pl.DataType], unit: float = 1) -> pl.Series:
    """Times round down, durations and sizes up, and a count must be whole already, unless it has a unit."""
    if unit != 1:
        numbers = numbers.cast(pl.Float64)
        numbers = (numbers * unit).round(4).zip_with(numbers != -1, numbers)  # -1 is no value
    if numbers.dtype.is_integer():
        return numbers.cast(dtype, strict=False)
    numbers = numbers.cast(pl.Float64)
    if dtype == pl.Float64:
        return numbers.set(~numbers.is_finite().fill_null(True), None)
    if numbers.name in DURATIONS + SIZES or (unit != 1 and numbers.name == "cpus"):
        numbers = numbers.ceil()
    elif numbers.name not in TIMES + MILLISECONDS:
        numbers = numbers.set((numbers != numbers.floor()).fill_null(False), None)
    return numbers.floor().cast(dtype, strict=False)


def _text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.List:
        column = column.cast(pl.List(pl.String)).list.join(",")
    text = column.cast(pl.String)
    if column.dtype.is_float():  # pandas makes floats of whole numbers when one is missing
        text = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return text.replace("", None) if (text == "").any() else text


def _labels(column: pl.Series) -> pl.Series:
    """An accent is the same whether it is part of its letter or follows it, as on macOS."""
    labels = _text(column).cast(pl.Categorical)
    distinct = labels.unique().cast(pl.String)
    if distinct.str.normalize("NFC").equals(distinct):
        return labels
    return labels.cast(pl.String).str.normalize("NFC").cast(pl.Categorical)


def job_ids(column: pl.Series) -> pl.Series:
    """Numbers if every id is written as one, which 007 is not."""
    if column.dtype == pl.Int64:
        return column
    text = _text(column)
    plain = text.str.strip_suffix(".0")
    numbers = plain.cast(pl.Int64, strict=False)
    return numbers if numbers.cast(pl.String).equals(plain) else text


def _truths(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Boolean:
        return column
    words = _text(column).str.strip_chars().str.to_lowercase()
    return words.replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean)
