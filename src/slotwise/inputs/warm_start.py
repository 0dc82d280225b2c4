"""The warm start of a history that was cut from a longer one: when it is, and which jobs it carries over.

An export for a period has the earlier jobs that lasted into it, but not those that they ran beside.
So their past cannot be replayed. It is taken as it was, and the replay begins with the period.

The times that users type, such as --since and --at, are put on the history's clock here too.

## The period

A replay begins at the period's start, which a notice gives. It is the first of these:

1. `--since`, which is a date, seconds on the history's clock, or a duration before `--until`. Without that, a
   duration is before the last submit, or for a live cluster before now. With `--since all`, every job is
   replayed from an empty cluster.
2. The `since` of Slotwise's table or of an export.
3. In Slurm's and HTCondor's histories, the second before the first job ends, if the jobs show that others are
   missing. Either the first ones waited over 10 minutes with nothing running, or so many had run so long that
   a whole history would begin like this less than once in 1,000 times.

A job that was running then keeps its start, its end and its `used_hosts`, whatever the policy's limits. If
the cluster lacks those nodes it goes where it fits, or else queues for the rest of its run. A job that was
waiting is queued in its order, with its age. One that had ended, or has no start time, is skipped. In a
replay, the carried jobs count only in utilization, from the first later submit on.
"""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from time import time as now
from typing import Final

import polars as pl

from slotwise.common.quantities import DAY, HOUR, MINUTE, parse_duration
from slotwise.common.zones import local_zone
from slotwise.errors import InputError
from slotwise.formats.history import CANCELLED, MILLISECONDS, History, Purpose, with_tally
from slotwise.inputs.recorded import carried, eligible_time
from slotwise.model.snapshot import LAST_INSTANT

Since = int | str | datetime
"""When a period starts or ends: a date, seconds on its clock, a duration before its end, or "all"."""

WHOLE: Final = "all"
"""As `since`: the history is whole, and begins on an empty cluster."""
BEFORE: Final = "over before the history starts"
CHANCE: Final = 1e-3
"""A history is taken to be cut if a whole one would begin as it does less often than this."""
LONGEST_IDLE_WAIT: Final = 600
"""No scheduler lets the first job wait longer on an empty cluster."""
LONGEST_IDLE: Final = 31 * DAY
"""A longer time without jobs, at either end of a period, is one that the history does not cover."""
DECADE: Final = 10 * 365 * DAY
"""No history lasts so long, so a later time is a Unix time."""

_FATES: Final[dict[Purpose, str]] = {
    "replay": " They keep their places. They count in utilization from then on, and in no other figure.",
    "stats": " They count in usage and waste from then on, but not in the waits.",
    "convert": "",
}
_END: Final = pl.col("start") + pl.col("run")


def with_warm_start(history: History, since: int | None, purpose: Purpose, zone: tzinfo) -> History:
    """The history from its start on: as the caller says, as its file says, or as its jobs show."""
    time = history.since if since is None else since
    if time is None and history.may_be_cut:
        time = find_start(history.jobs)
    if time is None:
        return replace(history, may_be_cut=False)
    is_found = since is None and history.since is None
    cut = replace(cut_at(history, time, is_found), may_be_cut=False)
    when = date_words(history, time, zone)
    has_usage = purpose == "stats" and len(cut.jobs)
    if len(history.jobs) and not (has_usage or (cut.jobs["submit"] >= time).any()):
        end = "" if history.until is None else f" and before {date_words(history, history.until, zone)}"
        raise InputError(f"no job was submitted since {when}{end}", history.source or None)
    states = cut.jobs.select(carried(cut.jobs, time)).to_series()
    if not states.count():
        is_covered = cut.earlier is not None or (cut.jobs["submit"] <= time + LONGEST_IDLE).any()
        return cut if purpose == "stats" and is_covered else replace(cut, since=None)
    notice = _notice(when, states, purpose, is_found)
    return replace(cut, notices=tuple(dict.fromkeys((*cut.notices, notice))))


def cut_at(history: History, since: int, is_found: bool = False) -> History:
    """Without the jobs that were over by then, or of which nobody can tell."""
    jobs = history.jobs.drop(MILLISECONDS, strict=False)
    lasted = (_END - since > 0).fill_null(False) if "start" in jobs else pl.lit(False)
    is_kept = jobs.select((pl.col("submit") >= since) | lasted).to_series()
    if (cancelled := history.cancelled) is not None:
        history = replace(history, cancelled=cancelled.filter(pl.col("submit") + pl.col(CANCELLED) > since))
    if is_kept.all():
        return replace(history, jobs=jobs, since=since)
    over = jobs.filter(~is_kept)
    skipped = with_tally(history.skipped, BEFORE, over)
    known = [each for each in (history.earlier, over) if each is not None]
    earlier = None if is_found or "start" not in over else pl.concat(known, how="diagonal_relaxed")
    return replace(history, jobs=jobs.filter(is_kept), since=since, skipped=skipped, earlier=earlier)


def _notice(when: str, states: pl.Series, purpose: Purpose, is_found: bool) -> str:
    return (
        f"The history starts at {when}"
        + (", since earlier jobs are there only if they lasted until then" if is_found else "")
        + f". Then {(states == 'running').sum():,} were running and {(states == 'waiting').sum():,} waiting."
        + _FATES[purpose]
        + (f" Give --since TIME for another start, or --since {WHOLE} for none." if is_found else "")
    )


def find_start(jobs: pl.DataFrame) -> int | None:
    """The second before the first end, if the jobs until then show that others are missing."""
    if "start" not in jobs:
        return None
    first_end: int | None = jobs.select(_END.min()).item()
    if first_end is None or not (jobs["submit"] >= first_end).any():
        return None
    return first_end - 1 if _waited_for_nothing(jobs) or _chance_of_no_end(jobs, first_end) < CHANCE else None


def _waited_for_nothing(jobs: pl.DataFrame) -> bool:
    started = jobs.select("start", eligible=eligible_time(jobs)).drop_nulls()
    return bool(started.select(pl.min("start") - pl.min("eligible") > LONGEST_IDLE_WAIT).item())


def _chance_of_no_end(jobs: pl.DataFrame, first_end: int) -> float:
    """The product, over the jobs that ran until then, of the share of all jobs that run so long.

    Those that started in one minute, or for one user in one hour, count once, as they tend to be alike.
    """
    running = jobs.filter(pl.col("start") < first_end).sort("start")
    running = running.filter((pl.col("start") // MINUTE).is_first_distinct())
    if "user" in jobs:
        running = running.filter(pl.struct("user", pl.col("start") // HOUR).is_first_distinct())
    shorter = jobs["run"].sort().search_sorted(first_end - running["start"], side="left")
    shares = 1 - shorter / len(jobs)
    # The oldest job proves nothing: a whole history may well begin with its longest.
    return float(shares.slice(1).product())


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


def is_whole(since: object) -> bool:
    return str(since).strip().lower() == WHOLE


def unix_time(since: Since | None, flag: str = "--since", end: int | None = None) -> int | None:
    """For a history yet to be fetched: dates are local, and durations count back from `end` or now."""
    if since is None or (is_whole(since) and flag == "--since"):
        return None
    return counted_back(since, end or int(now()), 0, local_zone() or UTC, flag)


def counted_back(since: Since, end: int, epoch: int, zone: tzinfo, flag: str) -> int:
    """A duration with a unit counts back from the end."""
    if isinstance(since, str) and re.fullmatch(r"(?i)\s*([\d.]+\s*[a-z]+\s*)+", since):
        try:
            return max(0, end - parse_duration(since))
        except ValueError as error:
            raise InputError(f"{flag}: {error}") from None
    return checked_on_clock(since, epoch, zone, flag)


def checked_on_clock(at: int | str | datetime, epoch: int, zone: tzinfo, flag: str) -> int:
    time = on_clock(at, epoch, zone, flag)
    if not 0 <= time + epoch <= LAST_INSTANT:
        raise InputError(f"{flag} {at} lies outside the years 1970 to 9000")
    return time


def on_clock(at: int | str | datetime, epoch: int, zone: tzinfo, flag: str = "--at") -> int:
    """A date, or seconds on the history's clock. A number that is past its epoch is a Unix time."""
    if isinstance(at, datetime):
        return int(at.replace(tzinfo=at.tzinfo or zone).timestamp()) - epoch
    if month := re.fullmatch(r"\s*((?:19|20)\d\d)-(0?[1-9]|1[0-2])\s*", str(at)):  # not days and hours
        return on_clock(datetime(int(month[1]), int(month[2]), 1, tzinfo=zone), epoch, zone, flag)
    with suppress(ValueError):
        seconds = parse_duration(str(at))
        return seconds - epoch if seconds >= epoch > DECADE else seconds
    from slotwise.formats.table.cells import AmbiguousError, Dates

    try:
        unix: int | None = Dates(zone).parse(pl.Series([str(at).strip()])).item()
    except AmbiguousError as error:
        raise InputError(f"{flag} {error}") from None
    if unix is None:
        raise InputError(f"{flag} {at!r} is not a time; write it like 86400, 2d or '2024-01-08 09:10'")
    return unix - epoch


def wall_clock(unix: pl.Series, zone: tzinfo) -> pl.Series:
    """The seconds since 1970 that the zone's clocks show. Polars knows only zones that have names."""
    hours = (unix // HOUR).unique()
    offsets = (datetime.fromtimestamp(hour * HOUR, zone).utcoffset() for hour in hours)
    seconds = [int(each.total_seconds()) if each else 0 for each in offsets]
    return unix + (unix // HOUR).replace_strict(hours, seconds, return_dtype=pl.Int64)


def date_words(history: History, time: int, zone: tzinfo) -> str:
    unix = time + history.epoch
    if not DECADE < unix <= LAST_INSTANT:
        return f"second {time:,}"
    return f"{datetime.fromtimestamp(unix, zone):%Y-%m-%d %H:%M:%S %Z}"
