"""The opening of a history that was cut from a longer one: when it is, and which jobs it carries over.

An export for a period has the earlier jobs that lasted into it, but not those that they ran beside.
So their past cannot be replayed. It is taken as it was, and the replay begins with the period.
"""

from dataclasses import replace
from typing import Final

import polars as pl

from slotwise.formats.history import CARRIED, MILLISECONDS, History, Skipped

BEFORE: Final = "over before the history starts"
CHANCE: Final = 1e-3
"""A history is taken to be cut if a whole one would begin as it does less often than this."""
LONGEST_IDLE_WAIT: Final = 600
"""No scheduler lets the first job wait longer on an empty cluster."""

_END: Final = pl.col("start") + pl.col("run")


def find_opening(jobs: pl.DataFrame) -> int | None:
    """The second before the first end, if the jobs until then show that others are missing."""
    if "start" not in jobs:
        return None
    first_end: int | None = jobs.select(_END.min()).item()
    if first_end is None or not (jobs["submit"] >= first_end).any():
        return None
    return first_end - 1 if _waited_for_nothing(jobs) or _chance_of_no_end(jobs, first_end) < CHANCE else None


def lead_in_end(jobs: pl.DataFrame) -> int | None:
    """The first real start, if it came long after the first submit and before most of the others.

    A history that is cut by start time begins with the few jobs that had waited long. A replay runs those
    at once on an otherwise empty cluster, at a time that the history does not cover.
    """
    if "start" not in jobs:
        return None
    first = pl.min("start")
    is_late = (first - pl.min("submit") > LONGEST_IDLE_WAIT) & ((pl.col("submit") < first).mean() < 0.5)
    time: int | None = jobs.select(pl.when(is_late).then(first)).item()
    return time


def _waited_for_nothing(jobs: pl.DataFrame) -> bool:
    eligible = pl.max_horizontal(name for name in ("submit", "queued", "earliest_start") if name in jobs)
    started = jobs.select("start", eligible=eligible).drop_nulls()
    return bool(started.select(pl.min("start") - pl.min("eligible") > LONGEST_IDLE_WAIT).item())


def _chance_of_no_end(jobs: pl.DataFrame, first_end: int) -> float:
    """The product, over the jobs that ran until then, of the share of all jobs that run so long.

    Those that started in one minute, or for one user in one hour, count once, as they tend to be alike.
    """
    running = jobs.filter(pl.col("start") < first_end).sort("start")
    running = running.filter((pl.col("start") // 60).is_first_distinct())
    if "user" in jobs:
        running = running.filter(pl.struct("user", pl.col("start") // 3600).is_first_distinct())
    shorter = jobs["run"].sort().search_sorted(first_end - running["start"], side="left")
    shares = 1 - shorter / len(jobs)
    # The oldest job proves nothing: a whole history may well begin with its longest.
    return float(shares.slice(1).product())


def opened_at(history: History, since: int) -> History:
    """Without the jobs that were over by then, or of which nobody can tell."""
    jobs = history.jobs.drop(MILLISECONDS, strict=False)
    lasted = (_END - since > 0).fill_null(False) if "start" in jobs else pl.lit(False)
    is_kept = jobs.select((pl.col("submit") >= since) | lasted).to_series()
    if is_kept.all():
        return replace(history, jobs=jobs, since=since)
    over = jobs.filter(~is_kept)
    tally = Skipped(len(over), over["line"][0] if "line" in over else 1, f"job {over['job_id'][0]}")
    return replace(history, jobs=jobs.filter(is_kept), since=since, skipped=history.skipped | {BEFORE: tally})


def carried(jobs: pl.DataFrame, since: int) -> pl.Expr:
    """`running` or `waiting` for a job from before the opening, and null for the others."""
    is_running = pl.col("start") < since if "start" in jobs else pl.lit(False)
    state = pl.when(is_running).then(pl.lit("running")).when(pl.col("submit") < since).then(pl.lit("waiting"))
    return state.cast(pl.Enum(["running", "waiting"])).alias(CARRIED)
