"""Settles when a history starts: as the caller says, as its file says, or as its jobs show."""

import re
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from time import time as now
from typing import Final

import polars as pl

from slotwise.common.quantities import parse_duration
from slotwise.common.zones import local_zone
from slotwise.errors import InputError
from slotwise.formats.history import History, Purpose
from slotwise.inputs.opening import carried, find_opening, opened_at
from slotwise.model.snapshot import LAST_INSTANT

WHOLE: Final = "all"
"""As `since`: the history is whole, and begins on an empty cluster."""


def with_opening(
    history: History, since: int | str | datetime | None, purpose: Purpose, zone: tzinfo | None
) -> History:
    zone = zone or history.timezone or UTC
    if is_whole(since):
        return replace(history, since=None, may_be_cut=False)
    last: int = history.jobs.select(pl.max("submit").fill_null(0)).item()
    time = history.since if since is None else _on_clock(since, last, history.epoch, zone)
    if time is None and (time := find_opening(history.jobs)) is None:
        return replace(history, may_be_cut=False)
    is_found = since is None and history.since is None
    opened = replace(opened_at(history, time), may_be_cut=False)
    if len(history.jobs) and not (opened.jobs["submit"] >= time).any():
        raise InputError(
            f"no job was submitted since {date_words(history, time, zone)}", history.source or None
        )
    states = opened.jobs.select(carried(opened.jobs, time)).to_series()
    if not states.count():
        return replace(opened, since=None)
    notice = (
        f"The history starts at {date_words(history, time, zone)}"
        + (", since earlier jobs are there only if they lasted until then" if is_found else "")
        + f". Then {(states == 'running').sum():,} were running and {(states == 'waiting').sum():,} waiting."
        + (" They keep their places." if purpose == "replay" else "")
        + ("" if purpose == "convert" else " They count in utilization from then on, and in no other figure.")
        + (f" Give --since TIME for another start, or --since {WHOLE} for none." if is_found else "")
    )
    return replace(opened, notices=tuple(dict.fromkeys((*opened.notices, notice))))


def unix_time(
    since: int | str | datetime | None, flag: str = "--since", end: int | None = None
) -> int | None:
    """For a history yet to be fetched: dates are local, and durations count back from `end` or now."""
    if since is None or is_whole(since):
        return None
    return _on_clock(since, end or int(now()), 0, local_zone() or UTC, flag)


def is_whole(since: object) -> bool:
    return str(since).strip().lower() == WHOLE


def _on_clock(since: int | str | datetime, end: int, epoch: int, zone: tzinfo, flag: str = "--since") -> int:
    """A duration with a unit counts back from the end."""
    from slotwise.simulator.instants import on_clock

    if isinstance(since, str) and re.fullmatch(r"(?i)\s*([\d.]+\s*[a-z]+\s*)+", since):
        try:
            return max(0, end - parse_duration(since))
        except ValueError as error:
            raise InputError(f"{flag}: {error}") from None
    time = on_clock(since, epoch, zone, flag)
    if not 0 <= time + epoch <= LAST_INSTANT:
        raise InputError(f"{flag} {since} lies outside the years 1970 to 9000")
    return time


def date_words(history: History, time: int, zone: tzinfo) -> str:
    unix = time + history.epoch
    if not 10 * 365 * 86_400 < unix <= LAST_INSTANT:
        return f"second {time:,}"
    return f"{datetime.fromtimestamp(unix, zone):%Y-%m-%d %H:%M:%S %Z}"
