"""Gives a column its proper type, from whatever type and spelling it came in.

Each conversion leaves null where it cannot read a cell, and the caller skips those rows.

### Cells

Durations, sizes and times are [typed as on the command line](commands.md#values). A date may also be such as
`01.03.2024 09:00` or `Mar 1, 2024 9:00 AM`. Without a zone it is in the cluster file's `timezone`, or else
the table's, or else UTC. A truth is `true`, `yes`, `1` or their opposites, in any letter case. Outside text
columns, `-1`, `-`, `NA`, `NaN`, `null`, `none` and `unknown` are empty. Parquet and frames may also have
Polars' dates, durations and lists.

A value with two readings stops the command, with its line:

- `01/02/2024`, unless another date near it shows whether days or months come first
- `3.600` or `3,600` between semicolons, and `3,600` between tabs or bars, unless the column shows its decimal
  mark
- submit times that all look like a spreadsheet's count of days, such as `45352.375`
"""

from collections.abc import Callable
from datetime import tzinfo
from functools import lru_cache
from typing import Final

import polars as pl

from slotwise.common.quantities import parse_duration, parse_size
from slotwise.common.text import TRUTH_WORDS
from slotwise.formats.history import COLUMNS, MILLISECONDS
from slotwise.formats.table.header import DURATIONS, SIZES, TIMES

DECIMALS_OR_THOUSANDS: Final = "could have decimals or a mark between the thousands; write it with neither"

_NO_VALUE: Final = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown")
_NO_LIMIT: Final = ("unlimited", "infinite", "infinity", "inf", "partition_limit")
_TRUTH: Final = TRUTH_WORDS | {"t": True, "y": True, "1.0": True, "f": False, "n": False, "0.0": False}


class AmbiguousError(ValueError):
    """A cell that has two readings. To guess would give a wrong result, so the file is refused."""

    def __init__(self, cell: str, problem: str) -> None:
        super().__init__(f"{cell!r} {problem}")
        self.cell = cell


class Cells:
    """Converts the columns of one table, chunk by chunk."""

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


# Dates

_DAY_FIRST: Final = ("%d/%m/%y", "%d/%m/%Y")
_MONTH_FIRST: Final = ("%m/%d/%y", "%m/%d/%Y")
_UNAMBIGUOUS: Final = ("%Y-%m-%d", "%d.%m.%y", "%d.%m.%Y", "%d-%b-%y", "%d-%b-%Y")
_RARE: Final = ("%Y/%m/%d", "%d %B %Y", "%B %d %Y")
_SERIAL_DAYS: Final = (32874, 54789)  # 1990 to 2050
_CLOCKS: Final = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %H:%M%#z", " %I:%M:%S %p", " %I:%M %p", "")


class Dates:
    """Reads the dates of one table, as seconds on the history's clock."""

    def __init__(self, zone: tzinfo | None) -> None:
        self._zone = zone
        self._epoch = 0
        self.assumed_utc = False
        """Whether a date without a zone has been taken for UTC."""
        self._slashed: tuple[str, ...] = ()
        """Whether the day or the month comes first, once the file has shown it."""

    def follow(self, zone: tzinfo | None, epoch: int) -> None:
        """Take the table's own calendar. The cluster's zone outranks it."""
        self._zone, self._epoch = self._zone or zone, epoch

    def parse(self, cells: pl.Series) -> pl.Series:
        """Null where a cell is no date."""
        text = cells.str.replace(r"(\d)(T|,? +)(\d\d?:)", "${1} ${3}").str.replace(", ", " ", literal=True)
        text = text.str.replace(r" ?(UTC|GMT)$", "Z").str.replace(r" ([+-]\d\d:?\d\d)$", "${1}")
        if not self._slashed and (slashed := text.str.contains(r"^\d\d?/\d\d?/")).any():
            self._settle_order(text.filter(slashed), cells.filter(slashed))
        text = text.set(~text.str.contains(r"\d[-/.]\w+[-/.]\d|[A-Za-z]{3} \d"), None)
        return self._first_that_fits(text, (*_UNAMBIGUOUS, *(self._slashed or _DAY_FIRST), *_RARE))

    def seconds(self, moments: pl.Series) -> pl.Series:
        return self._unix_seconds(moments) - self._epoch

    def _unix_seconds(self, moments: pl.Series) -> pl.Series:
        """A date without a zone is in the cluster's, or else the table's, or else in UTC."""
        moments = moments.cast(pl.Datetime) if moments.dtype == pl.Date else moments
        if getattr(moments.dtype, "time_zone", None):
            return moments.dt.epoch("s")
        if self._zone is None:
            self.assumed_utc |= moments.count() > 0
            return moments.dt.epoch("s")
        if offset := self._zone.utcoffset(None):
            return moments.dt.epoch("s") - int(offset.total_seconds())
        local = moments.dt.replace_time_zone(str(self._zone), ambiguous="earliest", non_existent="null")
        return local.dt.epoch("s")

    def _settle_order(self, text: pl.Series, cells: pl.Series) -> None:
        by_day, by_month = (self._first_that_fits(text, order) for order in (_DAY_FIRST, _MONTH_FIRST))
        if by_day.null_count() != by_month.null_count():
            self._slashed = _DAY_FIRST if by_day.null_count() < by_month.null_count() else _MONTH_FIRST
        elif len(unclear := cells.filter(by_day.ne_missing(by_month))):
            raise AmbiguousError(unclear[0], "could have the day or the month first; write it as YYYY-MM-DD")

    def _first_that_fits(self, text: pl.Series, days: tuple[str, ...]) -> pl.Series:
        found = pl.Series(dtype=pl.Int64).extend_constant(None, len(text))
        for spelling in (day + clock for day in days for clock in _CLOCKS):
            open_places = (found.is_null() & text.is_not_null()).arg_true()
            if open_places.is_empty():
                break
            moments = text.gather(open_places).str.to_datetime(spelling, strict=False, time_unit="us")
            moments = moments.set((moments.dt.year() < 1900).fill_null(False), None)  # %Y takes 01 for a year
            found.scatter(open_places, self.seconds(moments))
        return found


def refuse_serial_dates(cells: pl.Series) -> None:
    """Spreadsheets may save dates as days since 1900, which would pass for seconds."""
    numbers = cells.str.replace(",", ".").cast(pl.Float64, strict=False)
    fractional = cells.filter(numbers != numbers.floor())
    if len(fractional) and numbers.is_between(*_SERIAL_DAYS).all():
        problem = (
            "looks like a spreadsheet's count of days; save dates as YYYY-MM-DD hh:mm:ss, or as whole seconds"
        )
        raise AmbiguousError(fractional[0], problem)
