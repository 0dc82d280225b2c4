"""What happened to the nodes: outages and past reservations, from sacctmgr's exports.

### Outages and reservations

The scheduler sees neither an outage nor its end coming. A drained node starts no job. The jobs of a node that
goes down are requeued, unless `JobRequeue=0` or the history has them end with `NODE_FAIL`.

Only jobs that name a reservation may use its nodes, and they need only start in it. It is known from the
start of the history, or from a minute after the last job really started across it. `FLEX` frees its jobs from
its nodes and time, and `OVERLAP` and `MAINT` let them into other reservations. One with `ANY_NODES` is left
out.
"""

import re
from dataclasses import replace
from datetime import UTC, datetime
from typing import Final, Literal

from slotwise.common.hostlist import expand_hosts
from slotwise.common.text import listed
from slotwise.errors import InputError
from slotwise.model.cluster import Node, Outage
from slotwise.model.reservation import MAGNETIC, Access, Reservation, reservation_flags
from slotwise.model.resources import CPUS, FOREVER
from slotwise.model.snapshot import LAST_INSTANT
from slotwise.slurm.conf.exports import COMMANDS, read_rows
from slotwise.slurm.settings import ConfRecord
from slotwise.slurm.syntax import hosts, tres_amounts

_KINDS: Final[dict[str, Literal["drained", "down", "absent"]]] = {
    "DOWN|ERR": "down",
    "DRAIN|DRNG|FAIL|INVAL|BOOT|REBOOT": "drained",
    "FUTR|FUTURE": "absent",
}
"""By how a node's state begins. Other events, such as being powered down, keep no job off a node."""
_NEEDED: Final = {"events": ("Start", "End", "State"), "reservations": ("Start", "End")}
_WHOEVER_NAMES_IT: Final = Access(max_time=FOREVER)


def read_outages(
    path: str | None, cluster: str, nodes: frozenset[str], added: frozenset[str], notices: list[str]
) -> tuple[Outage, ...]:
    """An event of the whole cluster lists the nodes that it had, so the others were absent.

    Of the nodes that a scenario has `added`, those that it never had are there throughout.
    """
    outages, seen = [], set[str]()
    for record in _records(path, "events", cluster, notices):
        if name := record.text("NodeName").strip():
            state = record.text("State").strip().upper()
            kind = next((kind for pattern, kind in _KINDS.items() if re.match(pattern, state)), None)
            members = nodes.intersection(record.get("NodeName", expand_hosts, [name]))
        else:
            present = record.get("ClusterNodes", hosts, list[str]())
            kind, members = "absent", nodes.difference(present or nodes)
            seen.update(present)
        if kind and members:
            outages.append(Outage(members, *_period(record), kind))
    if nodes and (gone := seen - nodes):
        notices.append(
            f"The cluster had nodes that it no longer has, and they are left out: {len(gone):,}, such as"
            f" {min(gone)}. To put them back, give --set 'NodeName=NAMES CPUs=N'."
        )
    new = added - seen
    kept = (replace(each, nodes=each.nodes - new) if each.kind == "absent" else each for each in outages)
    return tuple(each for each in kept if each.nodes)


def read_reservations(
    path: str | None, cluster: str, nodes: tuple[Node, ...], notices: list[str]
) -> tuple[Reservation, ...]:
    """There is a row for each recurrence, and for each change. A job that names one was let into it."""
    cpus = {node.name: node.resources[CPUS] for node in nodes}
    reservations, others = [], []
    for record in _records(path, "reservations", cluster, notices):
        name, names = record.text("Name").strip(), record.get("NodeName", hosts, list[str]())
        members = frozenset(names).intersection(cpus)
        if not members or "ANY_NODES" in record.text("Flags").upper():
            others.append(name)
            continue
        taken = tres_amounts(record.text("TRES")).get(CPUS, FOREVER)
        is_part = len(members) == len(names) and 0 < taken < sum(map(cpus.__getitem__, members))
        share = -(-taken // len(members)) if is_part else None
        start, end = _period(record)
        flags = reservation_flags(record.text("Flags")) - {MAGNETIC}  # the history tells which jobs entered
        reservations.append(
            Reservation(name, members, start, end, None, share, _WHOEVER_NAMES_IT, True, flags)
        )
    if others:
        notices.append(
            f"Reservations that hold no node of this cluster are left out: {listed(dict.fromkeys(others))}."
        )
    return _joined(reservations)


def _joined(rows: list[Reservation]) -> tuple[Reservation, ...]:
    """A change that leaves the nodes as they were ends one row and begins another."""
    by_end: dict[Reservation, Reservation] = {}
    for row in sorted(rows, key=lambda each: str(each.start)):
        earlier = by_end.pop(replace(row, start=None, end=row.start), row)
        by_end.setdefault(replace(row, start=None), replace(row, start=earlier.start))
    return tuple(by_end.values())


def _records(path: str | None, kind: str, cluster: str, notices: list[str]) -> list[ConfRecord]:
    """Those of one cluster."""
    records = [row.record for row in read_rows(path, kind)] if path else []
    of_nodes = [each for each in records if each.text("NodeName")]
    for key in _NEEDED[kind]:
        if of_nodes and not any(each.text(key) for each in of_nodes):
            raise InputError(f"no row has its {key}; export it with: {COMMANDS[kind]}", path)
    own = [each for each in records if not cluster or each.text("Cluster").strip().lower() in ("", cluster)]
    if records and not own:
        other = records[0].text("Cluster")
        notices.append(f"The {kind} are left out: they are of the cluster {other}, and this is {cluster}.")
    return own


def _period(record: ConfRecord) -> tuple[datetime | None, datetime | None]:
    return record.get("Start", _moment, None), record.get("End", _moment, None)


def _moment(text: str) -> datetime | None:
    """A Unix time, or a date as sacctmgr prints it, which is in the cluster's zone."""
    if (text := text.strip()).lower() in ("unknown", "none", "0"):
        return None
    try:
        if text.isdecimal() and int(text) <= LAST_INSTANT:
            return datetime.fromtimestamp(int(text), UTC)
        return datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"expected a time such as 2025-03-01T08:00:00, not {text[:40]!r}") from None
