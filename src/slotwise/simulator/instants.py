"""A snapshot of a replay, at the time that the caller names."""

from contextlib import suppress
from datetime import UTC, datetime, tzinfo

import polars as pl

from slotwise.common.files import StrPath, check_output
from slotwise.common.quantities import parse_duration
from slotwise.common.system import caller
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.formats.maui.config_showbf import is_node_centric, qos_access
from slotwise.formats.table.dates import AmbiguousError, Dates
from slotwise.inputs.site import HistorySource, Site
from slotwise.model.snapshot import LAST_INSTANT, Snapshot
from slotwise.simulator.instant import snapshot_at


def replay_until(
    source: HistorySource | None, site: Site, at: int | str | datetime, out: StrPath | None
) -> Snapshot:
    source = site.history_source(source)
    if source is None:
        raise InputError("--at is a time in a replay, so it needs --from HISTORY")
    if out is not None:
        check_output(out, source, site.resource_trace)
    history, cluster, assumed = site.for_replay(source)
    zone = cluster.timezone or history.timezone or UTC
    time = on_clock(at, history.epoch, zone)
    if not 0 <= time + history.epoch <= LAST_INSTANT:
        raise InputError(f"--at {at} lies outside the years 1970 to 9000")
    if history.since is not None and time < history.since:
        raise InputError(f"--at {at} is before the history starts, at {history.since} on its clock")
    snapshot = snapshot_at(history, cluster, time)
    snapshot.caller = caller()
    if parameters := site.maui_parameters:
        snapshot.node_centric, snapshot.qos_access = is_node_centric(parameters), qos_access(parameters)
    snapshot.notices[:0] = [*history.notices, *assumed, *_skipped(history)]
    if not (snapshot.running or snapshot.waiting):
        snapshot.notices += _outside(history, time)
    return snapshot


def on_clock(at: int | str | datetime, epoch: int, zone: tzinfo, flag: str = "--at") -> int:
    """A number that is past the history's epoch is a Unix time, as no history lasts for decades."""
    if isinstance(at, datetime):
        return int(at.replace(tzinfo=at.tzinfo or zone).timestamp()) - epoch
    with suppress(ValueError):
        seconds = parse_duration(str(at))
        return seconds - epoch if seconds >= epoch > 10 * 365 * 86_400 else seconds
    try:
        unix: int | None = Dates(zone).parse(pl.Series([str(at).strip()])).item()
    except AmbiguousError as error:
        raise InputError(f"{flag} {error}") from None
    if unix is None:
        raise InputError(f"{flag} {at!r} is not a time; write it like 86400, 2d or '2024-01-08 09:10'")
    return unix - epoch


def _skipped(history: History) -> list[str]:
    count = sum(each.count for each in history.skipped.values())
    return [f"Records of the history that were skipped: {count:,}. A replay tells why."] if count else []


def _outside(history: History, time: int) -> list[str]:
    first, last = history.jobs.select(first=pl.min("submit"), last=pl.max("submit")).row(0)
    if first is None or first <= time <= last:
        return []
    return [f"The cluster is empty at {time}: on the history's clock, jobs arrive from {first} to {last}."]
