"""The times of a job: which records can be used, and how contradictory ones are repaired."""

from typing import Final

import polars as pl

from slotwise.formats.history import Purpose, RowFilter, SkipRule
from slotwise.formats.maui.facts import NOTICE, fact
from slotwise.formats.maui.tokens import NEVER
from slotwise.model.resources import LATEST_TIME

LONGEST_BARE_RUN: Final = 10**8
"""Made-up traces state a run time as a completion after start 0. From three years up, it is a date."""

_SUBMIT, _START, _END, _QUEUED = map(pl.col, ("submit", "start", "completion time", "queued"))
_TIMES: Final = pl.format("submitted {}, started {}, completed {}", _SUBMIT, _START, _END)


def settle_times(rows: pl.DataFrame, purpose: Purpose, repair: bool, row_filter: RowFilter) -> pl.DataFrame:
    """Add `submit`, `start`, `run` and `queued`, and drop the records that have no sound ones."""
    rows = rows.with_columns(
        submit="submit time",
        start=pl.max_horizontal("dispatch time", "start time"),
        queued="system queue time",
        status=fact(rows, "status", pl.Categorical),
    ).with_columns(lacks_start=(_START <= 0) & (_SUBMIT > _START), run=(_END - _START).clip(1))
    rows = row_filter.drop(rows, _rules(purpose, repair)).with_columns(
        pl.when(~pl.col("lacks_start")).then(_START)
    )
    if purpose == "replay":
        rows = rows.with_columns(pl.when(_START >= _SUBMIT).then(_START))
    elif repair:
        rows = _repair(rows)
    return rows.with_columns(pl.when(_QUEUED != _SUBMIT).then(_QUEUED))


def scale_run_times(rows: pl.DataFrame, reference_speed: float) -> pl.DataFrame:
    """Turn run times measured at a job's own speed into those at the reference speed."""
    if "speed" not in rows:
        return rows
    if not reference_speed:
        words = "Run times were not scaled, as neither a node nor maui.reference_speed gives a speed"
        return rows.with_columns(pl.col("speed").is_not_null().alias(NOTICE + words))
    scaled = (pl.col("run") * (pl.col("speed") / reference_speed)).round().clip(1, LATEST_TIME)
    return rows.with_columns(run=pl.coalesce(scaled.cast(pl.Int64), "run"))


def _rules(purpose: Purpose, repair: bool) -> list[SkipRule]:
    status, lacks_start = pl.col("status"), pl.col("lacks_start")
    is_bare_run = status.eq_missing("completed") & (_START == 0) & _END.is_between(1, LONGEST_BARE_RUN)
    rules: list[SkipRule] = [
        ("never ran", status == "notrun", "its state is NotRun"),
        ("never started", lacks_start & ~is_bare_run, _TIMES),
        ("never finished", _END == NEVER, _TIMES),
        ("negative submit time", _SUBMIT < 0, _TIMES),
        ("completed before it started", _END < _START, _TIMES),
    ]
    if purpose == "stats":
        rules.append(("no start time", lacks_start, _TIMES))
    if purpose == "stats" and not repair:
        rules.append(("started before it was submitted", _START < _SUBMIT, _TIMES))
    return rules


def _repair(rows: pl.DataFrame) -> pl.DataFrame:
    is_late = _SUBMIT > _START
    mended = pl.min_horizontal(_START, pl.when(_QUEUED > 0).then(_QUEUED))
    rows = rows.with_columns(
        pl.when(is_late).then(mended).otherwise(_SUBMIT).alias("submit"),
        is_late.alias(f"{NOTICE}A submit time after the start was repaired"),
    )
    queued = pl.max_horizontal(pl.min_horizontal(_QUEUED, _START), _SUBMIT)
    words = "A system queue time outside the wait was repaired"
    return rows.with_columns(queued.alias("queued"), (queued != _QUEUED).alias(NOTICE + words))
