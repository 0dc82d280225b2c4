"""The period of a history that is measured, from --since to --until.

Jobs that arrived after it are in no figure. But they may overtake its last jobs, so a replay runs them too.

### Its end

`--until` is a date, seconds on the history's clock, or a duration before the last submit, or for a live
cluster before now. The period excludes it, so March is `--since 2025-03 --until 2025-04`. An export has its
own end, and so has a table that `convert --until` wrote.

Later jobs are skipped, and are in no figure. But they could overtake the period's last jobs, so a replay runs
those of the next week, or of twice as long as the period's jobs really went on waiting. Without start times
it runs them all. `convert` and `tune` leave them out. The period's jobs count with their whole wait.
"""

from dataclasses import replace
from datetime import UTC, tzinfo
from time import time as now
from typing import Final

import polars as pl

from slotwise.common.quantities import WEEK
from slotwise.common.zones import local_zone
from slotwise.errors import InputError
from slotwise.formats.history import LATER, History, Purpose, in_period, with_tally
from slotwise.inputs.warm_start import (
    LONGEST_IDLE,
    Since,
    counted_back,
    date_words,
    is_whole,
    with_warm_start,
)

AFTER: Final = "submitted after the period"
LEAST_OVERRUN: Final = WEEK
"""A replay takes the jobs that arrived for at least so long after the period."""

_SUBMIT: Final = pl.col("submit")


def with_period(
    history: History, since: Since | None, until: Since | None, purpose: Purpose, zone: tzinfo | None
) -> History:
    """The history from the period's start on. The jobs after its end are set apart, in `later`."""
    history, zone = with_later_joined(history), site_zone(history, zone)
    history = replace(history, jobs=history.jobs.drop(LATER, strict=False))
    stated = history.until
    submits = _SUBMIT if stated is None else _SUBMIT.filter(stated > _SUBMIT)
    last: int = history.jobs.select(submits.max().fill_null(0)).item()
    end = stated
    if until is not None:
        last = counted_back(until, last, history.epoch, zone, "--until")
        end = _within_history(history, last)
    start = None
    if is_whole(since):
        history = replace(history, since=None, may_be_cut=False)
    elif since is not None:
        start = counted_back(since, last, history.epoch, zone, "--since")
    if end is None:
        return with_warm_start(history, start, purpose, zone)

    ending, first = date_words(history, end, zone), history.since if start is None else start
    if first is not None and first >= end:
        beginning = date_words(history, first, zone)
        raise InputError(f"the period would start at {beginning}, which is not before its end, {ending}")
    cut = _until(history, end, purpose)
    if cut.jobs.is_empty() and len(history.jobs):
        raise InputError(f"no job was submitted before {ending}", history.source or None)
    if until is not None and end < last:
        cut = replace(cut, notices=(*cut.notices, f"The history ends at {ending}, so the period does too."))
    return with_warm_start(cut, start, purpose, zone)


def site_zone(history: History, stated: tzinfo | None) -> tzinfo:
    """That of dates and months. A scheduler's Unix times are shown in this machine's, as by its own tools."""
    return stated or history.timezone or (local_zone() if history.has_unix_times else None) or UTC


def _within_history(history: History, until: int) -> int:
    """It knows nothing of the time after it was exported, which running jobs or a long silence show."""
    jobs, ends = history.jobs, [until, history.until]
    if jobs.is_empty():
        return until
    begun = pl.coalesce("^start$", "submit")
    last: int = jobs.select((begun + pl.col("run")).max()).item()
    if until - last > LONGEST_IDLE or ("status" in jobs and (jobs["status"] == "running").any()):
        ends.append(last)
    if history.has_unix_times:
        ends.append(max(int(now()), jobs.select(_SUBMIT.max()).item()) + 1)
    return min(end for end in ends if end is not None)


def _until(history: History, until: int, purpose: Purpose) -> History:
    is_later = history.jobs["submit"] >= until
    if not is_later.any():
        return replace(history, until=until)
    jobs, later = history.jobs.filter(~is_later), history.jobs.filter(is_later)
    cancelled = history.cancelled
    if (horizon := _horizon(jobs, until)) is not None:
        cancelled = None if cancelled is None else cancelled.filter(horizon > _SUBMIT)
    return replace(
        history,
        jobs=jobs,
        until=until,
        later=None if purpose == "convert" else _as_known_at(later, horizon),
        cancelled=cancelled,
        skipped=history.skipped if history.later is not None else with_tally(history.skipped, AFTER, later),
    )


def _horizon(jobs: pl.DataFrame, until: int) -> int | None:
    """Until when arrivals matter: twice as long as the period's jobs went on waiting. None if not known."""
    last_start: int | None = jobs.select(pl.max("start")).item() if "start" in jobs else None
    return None if last_start is None else until + max(2 * (last_start - until), LEAST_OVERRUN)


def _as_known_at(jobs: pl.DataFrame, horizon: int | None) -> pl.DataFrame:
    """A start after it is left out, since the jobs that caused that wait are."""
    if horizon is None:
        return jobs
    starts = pl.col("^start(_ms)?$")
    return jobs.filter(horizon > _SUBMIT).with_columns(
        pl.when(pl.col("start") < horizon).then(starts).name.keep()
    )


def with_fewer_later(history: History, most: int) -> History:
    """For a replay that must be quick."""
    if history.later is None or len(history.later) <= most:
        return history
    horizon, cancelled = history.later["submit"].sort()[most], history.cancelled
    cancelled = None if cancelled is None else cancelled.filter(horizon > _SUBMIT)
    return replace(history, later=_as_known_at(history.later, horizon), cancelled=cancelled)


def with_later_joined(history: History) -> History:
    """With the jobs of `later` among the others, where the column LATER marks them for a replay."""
    if history.later is None or history.later.is_empty() or LATER in history.jobs:
        return history
    both = (history.jobs.with_columns(pl.lit(False).alias(LATER)), history.later)
    jobs = pl.concat(both, how="diagonal_relaxed").with_columns(pl.col(LATER).fill_null(True))
    return replace(history, jobs=jobs)


def without_later(history: History) -> History:
    """The reverse, for a caller that looks at the jobs."""
    return replace(history, jobs=in_period(history.jobs))
