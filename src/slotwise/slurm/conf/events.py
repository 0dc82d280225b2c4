"""What happened to the nodes: outages and past reservations, from sacctmgr's exports."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Final, Literal

from slotwise.common.hostlist import expand_hosts
from slotwise.common.text import listed
from slotwise.model.cluster import Node, Outage
from slotwise.model.reservation import Access, Reservation
from slotwise.model.resources import CPUS, FOREVER
from slotwise.model.snapshot import LAST_INSTANT
from slotwise.slurm.conf.exports import read_rows
from slotwise.slurm.settings import ConfRecord
from slotwise.slurm.syntax import hosts, tres_amounts

_KINDS: Final[dict[str, Literal["drained", "down", "absent"]]] = {
    "DOWN|ERR": "down",
    "DRAIN|DRNG|FAIL|INVAL|BOOT|REBOOT": "drained",
    "FUTR|FUTURE": "absent",
}
"""By how a node's state begins. Other events, such as being powered down, keep no job off a node."""
_WHOEVER_NAMES_IT: Final = Access(max_time=FOREVER)


def read_outages(
    path: str | None, cluster: str, nodes: frozenset[str], notices: list[str]
) -> tuple[Outage, ...]:
    """An event of the whole cluster lists the nodes that it had, so the others were absent."""
    outages, gone = [], set[str]()
    for record in _records(path, "events", cluster):
        if name := record.text("NodeName").strip():
            state = record.text("State").strip().upper()
            kind = next((kind for pattern, kind in _KINDS.items() if re.match(pattern, state)), None)
            members = nodes.intersection(record.get("NodeName", expand_hosts, [name]))
        else:
            present = record.get("ClusterNodes", hosts, list[str]())
            kind, members = "absent", nodes.difference(present or nodes)
            gone.update(set(present) - nodes)
        if kind and members:
            outages.append(Outage(members, *_period(record), kind))
    if gone and nodes:
        notices.append(
            f"The cluster had nodes that it no longer has, and they are left out: {len(gone):,}, such as"
            f" {min(gone)}. To put them back, give --set 'NodeName=NAMES CPUs=N'."
        )
    return tuple(outages)


def read_reservations(
    path: str | None, cluster: str, nodes: tuple[Node, ...], notices: list[str]
) -> tuple[Reservation, ...]:
    """There is a row for each recurrence, and for each change. A job that names one was let into it."""
    cpus = {node.name: node.resources[CPUS] for node in nodes}
    reservations, others = [], []
    for record in _records(path, "reservations", cluster):
        name, names = record.text("Name").strip(), record.get("NodeName", hosts, list[str]())
        members = frozenset(names).intersection(cpus)
        if not members or "ANY_NODES" in record.text("Flags").upper():
            others.append(name)
            continue
        taken = tres_amounts(record.text("TRES")).get(CPUS, FOREVER)
        is_part = len(members) == len(names) and 0 < taken < sum(map(cpus.__getitem__, members))
        share = -(-taken // len(members)) if is_part else None
        start, end = _period(record)
        reservations.append(
            Reservation(name, members, start, end, None, share, _WHOEVER_NAMES_IT, by_name=True)
        )
    if others:
        notices.append(
            f"Reservations that hold no node of this cluster are left out: {listed(dict.fromkeys(others))}."
        )
    return tuple(reservations)


def _records(path: str | None, kind: str, cluster: str) -> Iterator[ConfRecord]:
    for _, record in read_rows(path, kind) if path else ():
        if not cluster or record.text("Cluster").strip().lower() in ("", cluster):
            yield record


def _period(record: ConfRecord) -> tuple[datetime | None, datetime | None]:
    return record.get("Start", _moment, None), record.get("End", _moment, None)


def _moment(text: str) -> datetime | None:
    """A Unix time, or a date as sacctmgr prints it, which is in the cluster's zone."""
    if (text := text.strip()).lower() in ("unknown", "none", "0"):
        return None
    try:
        if text.isdecimal():
            return datetime.fromtimestamp(min(int(text), LAST_INSTANT), UTC)
        return datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"expected a time such as 2025-03-01T08:00:00, not {text[:40]!r}") from None
