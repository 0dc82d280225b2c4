"""Turns what the compiled loop noted into tables."""

from bisect import bisect_right

import polars as pl

from slotwise.engine import ShareUsage
from slotwise.formats.history import unpack
from slotwise.model.classes import Sharing
from slotwise.model.resources import FOREVER
from slotwise.simulator import refusals
from slotwise.simulator.job_columns import numbers_by_row, to_frame, to_series
from slotwise.simulator.loop import NEVER, Loop
from slotwise.simulator.statistics import AMOUNTS

SHARES = {
    "class": pl.String,
    "policy": pl.String,
    "priority": pl.Int64,
    "weight": pl.Int64,
    "jobs": pl.Int64,
    "share": pl.Float64,
    "due": pl.Float64,
}


def with_times(rows: pl.DataFrame, jobs: pl.DataFrame, loop: Loop) -> pl.DataFrame:
    start, run = to_series(loop.starts), to_series(loop.runs)
    end = start + run
    if loop.tick > 1:
        rows = rows.with_columns(start_ms=start, run_ms=run)
        start, end = start // loop.tick, end // loop.tick
    eligible = pl.max_horizontal("submit", "earliest_start") if "earliest_start" in rows else pl.col("submit")
    if loop.gate is not None and len(loop.gate.opened):
        number, second = to_frame(loop.gate.opened, "number", "second")
        eligible = pl.max_horizontal(eligible, numbers_by_row(jobs).replace_strict(number, second, default=0))
    backfilled = unpack(bytes(loop.backfilled), pl.UInt8, 1).cast(pl.Boolean)
    rows = rows.with_columns(eligible=eligible, start=start, end=end, backfilled=backfilled)
    if not loop.reshaped:
        return rows
    index, cpus, limit = pl.DataFrame(loop.reshaped, orient="row").sort("column_0")
    return rows.with_columns(
        rows["cpus"].clone().scatter(index, cpus),
        rows["limit"].clone().scatter(index, limit.replace(FOREVER, None)),
    )


def with_hosts(rows: pl.DataFrame, loop: Loop) -> pl.DataFrame:
    """Replaces the hosts that jobs asked for with those that they ran on."""
    rows = rows.drop("hosts", strict=False)
    return (
        rows.with_columns(hosts=pl.Series(loop.places).gather(to_series(loop.place_of)))
        if len(loop.place_of)
        else rows
    )


def never_run(rows: pl.DataFrame, loop: Loop) -> pl.DataFrame:
    refused = to_frame(loop.refused, "number", "refusal").sort("number")
    missing = (rows["start"] == NEVER).arg_true()
    job = refused["number"].search_sorted(missing.cast(pl.Int64), side="right").head(len(missing)) - 1
    words = refusals.worded(loop.refusals)[refused["refusal"].gather(job)]
    return rows.select("job_id", "line")[missing].hstack(words)


def preemptions(rows: pl.DataFrame, loop: Loop) -> tuple[pl.DataFrame, pl.Series]:
    """The attempts that were preempted, and how many each row had."""
    attempts = to_frame(loop.preempted, "row", "start", "end")
    whose = rows.select(name for name in ("job_id", "task", "user", "class") if name in rows)[attempts["row"]]
    held = rows.select(name for name in AMOUNTS.values() if name in rows)[attempts["row"]]
    table = whose.hstack(attempts.drop("row")).hstack(held)
    row, count = attempts["row"].value_counts()
    return table, pl.zeros(len(rows), pl.UInt32, eager=True).scatter(row, count).alias("preemptions")


def shares(
    finished: pl.DataFrame, sharing: Sharing, ledger: ShareUsage, loop: Loop, period: tuple[int, int]
) -> pl.DataFrame:
    readings, width = list(loop.readings), 1 + 3 * len(ledger.classes)
    before, after = (_reading_at(time, readings, width) for time in period)
    means = [(last - first) / (period[1] - period[0]) for first, last in zip(before, after, strict=True)]
    jobs = dict(finished["class"].value_counts().iter_rows())
    given = {each.name: each for each in sharing.classes}
    rows = []
    for each, share, used, due in zip(ledger.classes, means[1::3], means[2::3], means[3::3], strict=True):
        if each.name in jobs:
            # A due is on the scale of `used`. A class that held nothing in the period shows that scale later.
            scale = share / used if used else ledger.dominant_seconds(each) / (each.used_seconds or 1)
            rules, owed = given[each.name], due * scale if each.preemptible else None
            rows.append((each.name, rules.policy, rules.priority, rules.weight, jobs[each.name], share, owed))
    return pl.DataFrame(rows, SHARES, orient="row")


def _reading_at(time: int, readings: list[float], width: int) -> list[float]:
    """Between the rows before and after it."""
    row = max(bisect_right(readings[::width], time) - 1, 0) * width
    before, after = readings[row : row + width], readings[row + width : row + 2 * width]
    if not after:
        return before
    part = max(time - before[0], 0) / (after[0] - before[0])
    return [first + part * (last - first) for first, last in zip(before, after, strict=True)]
