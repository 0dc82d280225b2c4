"""A snapshot of a replay, at the time that the caller names."""

from datetime import UTC, datetime
from functools import partial

import polars as pl

from slotwise.common.files import StrPath, check_output
from slotwise.common.system import caller
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.formats.maui.config import is_node_centric, qos_access
from slotwise.inputs.config import ReplayOptions
from slotwise.inputs.histories import HistorySource
from slotwise.inputs.pipeline import prepare
from slotwise.inputs.warm_start import checked_on_clock
from slotwise.model.snapshot import Snapshot
from slotwise.simulator.instant import snapshot_at


def replay_until(
    source: HistorySource | None, options: ReplayOptions, at: int | str | datetime, out: StrPath | None
) -> Snapshot:
    """`out` is where the caller will save it."""
    inputs = prepare(source, options, partial(_check, out))
    history, cluster = inputs.history, inputs.cluster
    time = checked_on_clock(at, history.epoch, cluster.timezone or history.timezone or UTC, "--at")
    if history.since is not None and time < history.since:
        raise InputError(f"--at {at} is before the history starts, at {history.since} on its clock")
    snapshot = snapshot_at(history, cluster, time)
    snapshot.caller = caller()
    if maui := inputs.config.maui:
        snapshot.node_centric, snapshot.qos_access = (
            is_node_centric(maui.parameters),
            qos_access(maui.parameters),
        )
    snapshot.notices[:0] = [*history.notices, *inputs.assumed, *_skipped(history)]
    if not (snapshot.running or snapshot.waiting):
        snapshot.notices += _outside(history, time)
    return snapshot


def _check(out: StrPath | None, source: HistorySource | None, *other_inputs: object) -> None:
    if source is None:
        raise InputError("--at is a time in a replay, so it needs --from HISTORY")
    if out is not None:
        check_output(out, source, *other_inputs)


def _skipped(history: History) -> list[str]:
    count = sum(each.count for each in history.skipped.values())
    return [f"Records of the history that were skipped: {count:,}. A replay tells why."] if count else []


def _outside(history: History, time: int) -> list[str]:
    first, last = history.jobs.select(first=pl.min("submit"), last=pl.max("submit")).row(0)
    if first is None or first <= time <= last:
        return []
    return [f"The cluster is empty at {time}: on the history's clock, jobs arrive from {first} to {last}."]


from slotwise.inputs.warm_start import on_clock as on_clock  # noqa  # isort: skip  # fmt: skip  # MOVED
