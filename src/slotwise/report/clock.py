"""The stretch of a history that a report's charts span, and averages over its steps."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any, Final

import polars as pl

from slotwise.model.snapshot import LAST_INSTANT
from slotwise.simulator.statistics import measured

HOUR: Final = 3600
DAY: Final = 24 * HOUR
_ROUND_STEPS: Final = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, DAY // 2)
_EARLIEST_DATE: Final = 10 * 365 * DAY
"""A history that starts before 1980 counts from a beginning of its own."""


@dataclass(frozen=True)
class Clock:
    first: int
    last: int
    """Both are on the history's own clock."""
    began: datetime | None
    """None if the history has no dates."""

    @classmethod
    def spanning(cls, schedules: Iterable[pl.DataFrame], epoch: int, zone: tzinfo | None) -> "Clock":
        times = pl.concat(measured(jobs).select(pl.min("submit"), pl.max("end")) for jobs in schedules)
        first, last = times.select(pl.min("submit"), pl.max("end")).row(0)
        has_dates = epoch + first >= _EARLIEST_DATE and epoch + last <= LAST_INSTANT
        began = datetime.fromtimestamp(epoch + first, zone or UTC) if has_dates else None
        return cls(first, max(last, first + 1), began)

    @property
    def span(self) -> int:
        return self.last - self.first

    def step(self, most: int) -> int:
        """The shortest round time that cuts the span into no more steps than `most`."""
        whole_days = -(-self.span // (most * DAY)) * DAY
        return next((step for step in _ROUND_STEPS if step * most >= self.span), whole_days)

    def for_charts(self) -> dict[str, Any]:
        """A date axis knows no zones, so it keeps the offset from UTC that the first job had."""
        if self.began is None:
            return {"span": self.span, "began": None}
        zone = timezone(self.began.utcoffset() or timedelta()).tzname(None)
        wall = self.began.replace(tzinfo=UTC).timestamp()
        return {"span": self.span, "began": wall, "zone": zone}

    def averages(self, jobs: pl.DataFrame, since: str, until: str, amount: pl.Expr, step: int) -> pl.Series:
        """For each step, the mean total of an amount that each job holds between two of its times."""
        steps = -(-self.span // step)
        held = self._held_from(jobs, since, amount, step, steps) - self._held_from(
            jobs, until, amount, step, steps
        )
        return held.clip(0)

    def _held_from(self, jobs: pl.DataFrame, time: str, amount: pl.Expr, step: int, steps: int) -> pl.Series:
        """As if no job ever let go. This takes no sorting of the jobs."""
        since_first = (pl.col(time) - self.first).clip(0, self.span)
        number = since_first // step
        begin = number * step
        length = (self.span - begin).clip(1, step)
        amount = amount.cast(pl.Float64)
        changes = (
            jobs.lazy()
            .select(number=number, whole=amount, missed=amount * (since_first - begin) / length)
            .filter(pl.col("number") < steps)
            .group_by("number")
            .sum()
        )
        return (
            pl.LazyFrame({"number": pl.int_range(steps, eager=True)})
            .join(changes, "number", how="left", maintain_order="left")
            .fill_null(0)
            .select(pl.col("whole").cum_sum() - pl.col("missed"))
            .collect()
            .to_series()
        )
