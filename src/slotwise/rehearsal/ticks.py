"""A history's times to the millisecond, where it has them.

The engine counts whole seconds, in a replay as in the queue. A finer clock only keeps the events
within a second in their order, and keeps short tasks short.
"""

from typing import Final

import polars as pl

from slotwise.formats.history import MS, whole_seconds
from slotwise.model.resources import LARGEST_AMOUNT

_TIMES: Final = ("submit", "run", "start", "earliest_start")


def with_milliseconds(jobs: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """The jobs with every `_ms` column filled, or with none; and the ticks in a second."""
    times = [name for name in _TIMES if name in jobs]
    is_fine = "submit_ms" in jobs and "run_ms" in jobs and "alternatives" not in jobs
    if not is_fine or jobs.select((pl.max_horizontal(times) > LARGEST_AMOUNT).any()).item():
        return jobs.drop((f"{name}_ms" for name in _TIMES), strict=False), 1
    return jobs.with_columns(_filled(jobs, name).alias(f"{name}_ms") for name in times), MS


def in_ticks(name: str, tick: int) -> str:
    """The column that has a time on the replay's clock."""
    return name if tick == 1 else f"{name}_ms"


def _filled(jobs: pl.DataFrame, name: str) -> pl.Expr:
    """Where the two disagree, someone has edited the seconds, and they count."""
    if f"{name}_ms" not in jobs:
        return pl.col(name) * MS
    return pl.when(whole_seconds(name) == pl.col(name)).then(f"{name}_ms").otherwise(pl.col(name) * MS)
