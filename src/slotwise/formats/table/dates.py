"""Dates in a table's cells, as seconds on the history's clock."""

from datetime import tzinfo
from typing import Final

import polars as pl

_DAY_FIRST: Final = ("%d/%m/%y", "%d/%m/%Y")
_MONTH_FIRST: Final = ("%m/%d/%y", "%m/%d/%Y")
_UNAMBIGUOUS: Final = ("%Y-%m-%d", "%d.%m.%y", "%d.%m.%Y", "%d-%b-%y", "%d-%b-%Y")
_RARE: Final = ("%Y/%m/%d", "%d %B %Y", "%B %d %Y")
_SERIAL_DAYS: Final = (32874, 54789)  # 1990 to 2050
_CLOCKS: Final = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %H:%M%#z", " %I:%M:%S %p", " %I:%M %p", "")


class AmbiguousError(ValueError):
    """A cell that has two readings. To guess would give a wrong result, so the file is refused."""

    def __init__(self, cell: str, advice: str) -> None:
        super().__init__(f"{cell!r} {advice}")
        self.cell = cell


def refuse_serial_dates(cells: pl.Series) -> None:
    """Spreadsheets may save dates as days since 1900, which would pass for seconds."""
    numbers = cells.str.replace(",", ".").cast(pl.Float64, strict=False)
    fractional = cells.filter(numbers != numbers.floor())
    if len(fractional) and numbers.is_between(*_SERIAL_DAYS).all():
        advice = (
            "looks like a spreadsheet's count of days; save dates as YYYY-MM-DD hh:mm:ss, or as whole seconds"
        )
        raise AmbiguousError(fractional[0], advice)


class Dates:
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
