"""Moves a history's arrival times: closer together for more load, or each a little for a shake.

Jobs from before the history's opening stay as they are.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Final

import polars as pl

from slotwise.formats.history import History, in_ticks, whole_seconds, with_milliseconds
from slotwise.simulator.dice import Dice

LONGEST_SHAKE: Final = 600
SHAKE_OF_RUN: Final = 0.1
_ARRIVAL: Final = ("submit", "earliest_start")


def shake_seconds(history: History) -> int:
    """Small beside the jobs' run times, yet enough to change which of them meet."""
    mean_run: float = history.jobs.select(pl.mean("run").fill_null(0)).item()
    return min(LONGEST_SHAKE, max(1, round(SHAKE_OF_RUN * mean_run)))


def under_load(history: History, load: float) -> History:
    """The same jobs, with the time between any two arrivals divided by `load`."""
    if load == 1 or history.jobs.is_empty():
        return history
    first: int = history.jobs.select(pl.min("submit")).item()
    origin = first if history.since is None else history.since

    def squeezed(time: pl.Expr, tick: int) -> pl.Expr:
        late = time - origin * tick
        return pl.when(late > 0).then(origin * tick + (late / load).cast(pl.Int64)).otherwise(time)

    return _moved(history, squeezed, (*_ARRIVAL, "start"))  # real starts mark the end of the lead-in


def shaken(history: History, most: int, seed: int) -> History:
    """Each arrival is up to `most` seconds later. Those of one second, as of an array, move together.

    `history` must be in submit order. If jobs depend on earlier ones, none overtakes another.
    """
    submit = history.jobs["submit"]
    delay = (Dice(seed).uniform(submit.cast(pl.UInt64)) * (most + 1)).ceil().cast(pl.Int64) - 1
    if history.since is not None:
        delay *= submit >= history.since
    if "after" in history.jobs:
        # Two seconds must not become one, or their milliseconds could turn them round.
        place = submit.rle_id().cast(pl.Int64)
        delay = (submit + delay - place).cum_max() + place - submit
    return _moved(history, lambda time, tick: time + delay * tick, _ARRIVAL)


def in_submit_order(history: History) -> History:
    """Which keeps the order of jobs whose times come to be equal."""
    jobs, tick = with_milliseconds(history.jobs)
    submit = in_ticks("submit", tick)
    return (
        history if jobs[submit].is_sorted() else replace(history, jobs=jobs.sort(submit, maintain_order=True))
    )


def _moved(history: History, move: Callable[[pl.Expr, int], pl.Expr], times: tuple[str, ...]) -> History:
    jobs, tick = with_milliseconds(history.jobs)
    names = [name for name in times if name in jobs]
    columns = [in_ticks(name, tick) for name in names]
    jobs = jobs.with_columns(move(pl.col(column), tick).alias(column) for column in columns)
    if tick > 1:
        jobs = jobs.with_columns(map(whole_seconds, names))
    return in_submit_order(replace(history, jobs=jobs))
