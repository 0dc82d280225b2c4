"""Jobs that were preempted, or whose node failed. A history has a record for each attempt.

Whether that happens again is up to the replay, so it needs each as one job, with the time that it would run.
"""

from dataclasses import replace
from typing import Final

import polars as pl

from slotwise.formats.history import LATER, History, with_tally
from slotwise.inputs.recorded import eligible_time

JOINED: Final = "an earlier attempt of a job that was requeued"
SLACK: Final = 300
"""A requeued job is submitted anew as its attempt ends. An id that comes again later is another job's."""

_STATUS: Final = pl.col("status")
_IS_STOPPED: Final = _STATUS.is_in(["preempted", "node_fail", "boot_fail"]).fill_null(False)
_OF_FIRST: Final = ("submit", "earliest_start", "queued", LATER)
_USED: Final = pl.col("run") / pl.col("limit")


def with_attempts_joined(history: History) -> History:
    """A job that was requeued arrives with its first attempt, and runs as long as its last."""
    jobs = history.jobs
    if (
        not {"status", "start", "as_allocated"}.issubset(jobs.columns)
        or not jobs.select(_IS_STOPPED.any()).item()
    ):
        return history
    key = [name for name in ("job_id", "task") if name in jobs]
    rows = jobs.with_row_index("row").filter(_IS_STOPPED.any().over(key)).sort(*key, "start")
    follows = pl.all_horizontal(
        *(pl.col(name).eq_missing(pl.col(name).shift()) for name in key),
        _IS_STOPPED.shift(),
        pl.col("submit") <= (pl.col("start") + pl.col("run")).shift() + SLACK,
    )
    firsts = [name for name in _OF_FIRST if name in jobs]
    rows = rows.with_columns(job=(~follows.fill_null(False)).cum_sum())
    if "line" in rows:
        real = rows.select(
            pl.last("line").over("job"), "start", "run", "^used_hosts$", queued=eligible_time(rows)
        )
        history = replace(history, attempts=real.drop_nulls("start"))
    joined = rows.group_by("job").agg(
        pl.col(firsts).first(),
        pl.col("row").last(),
        earlier=pl.col("row").head(pl.len() - 1),
        requeues=pl.len().cast(pl.Int64) - 1,
        lost_seconds=pl.col("run").sum() - pl.col("run").last(),
    )
    joined = joined.filter(pl.col("requeues") > 0).sort("row")
    if joined.is_empty():
        return history
    blank = pl.repeat(None, len(jobs), dtype=pl.Int64, eager=True)
    jobs = jobs.with_columns(
        jobs.get_column(name, default=blank).clone().scatter(joined["row"], joined[name]).alias(name)
        for name in (*firsts, "requeues", "lost_seconds")
    )
    is_earlier = pl.repeat(False, len(jobs), eager=True).scatter(joined["earlier"].explode().sort(), True)
    skipped = with_tally(history.skipped, JOINED, jobs.filter(is_earlier))
    return replace(history, jobs=jobs.filter(~is_earlier), skipped=skipped)


def with_preempted_runs_completed(history: History) -> tuple[History, tuple[str, ...]]:
    """A job that preemption ended would have run on: for the median part of its limit among longer jobs.

    Those are its user's if there are any, and otherwise anyone's.
    """
    jobs = history.jobs
    if not {"status", "limit", "user", "as_allocated"}.issubset(jobs.columns):
        return history, ()
    is_cut = (_STATUS == "preempted") & (_USED < 1)
    cut = jobs.with_row_index("row").filter(is_cut).select("row", "user", "limit", used=_USED).sort("used")
    if cut.is_empty():
        return history, ()
    whole = jobs.filter(~_IS_STOPPED, pl.col("limit") > 0).select("user", used=_USED.clip(0, 1)).sort("used")
    middle = pl.col("used").gather((pl.int_range(pl.len()) + pl.len() - 1) // 2)
    own, anyones = whole.with_columns(own=middle.over("user")), whole.select("used", anyones=middle)
    cut = cut.join_asof(own, on="used", by="user", strategy="forward", check_sortedness=False)
    cut = cut.join_asof(anyones, on="used", strategy="forward").sort("row")
    runs = cut.select((pl.coalesce("own", "anyones", 1) * pl.col("limit")).ceil().cast(pl.Int64)).to_series()
    notice = f"Jobs that preemption ended would have run longer, and here run as others did: {len(cut):,}."
    return replace(history, jobs=jobs.with_columns(jobs["run"].clone().scatter(cut["row"], runs))), (notice,)
