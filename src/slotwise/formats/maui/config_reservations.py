"""Turns SRCFG into standing reservations: when and for whom as a table, and where once nodes are known."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Final

from slotwise.common.hostlist import count_listed, expand_hosts
from slotwise.common.quantities import DAY, HOUR, MINUTE, WEEK
from slotwise.formats.maui.config_text import Section, seconds, words
from slotwise.formats.maui.tokens import parse_count
from slotwise.formats.settings.policy import span_of_days
from slotwise.model.cluster import Cluster, Node
from slotwise.model.reservation import Reservation
from slotwise.model.resources import CPUS

MOST_LISTED: Final = 3_000_000
"""The names that all HOSTLISTs together may stand for."""

_PERIODS: Final = {"DAY": DAY, "DAILY": DAY, "WEEK": WEEK, "WEEKLY": WEEK, "INFINITY": 0, "INFINITE": 0}
_WEEK: Final = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
"""As Maui counts its days."""
_LISTS: Final = {
    "USERLIST": "users",
    "GROUPLIST": "groups",
    "ACCOUNTLIST": "accounts",
    "CLASSLIST": "classes",
    "QOSLIST": "qos",
    "JOBATTRLIST": "attributes",
}


def standing_reservations(sections: Mapping[str, Section]) -> dict[str, "StandingReservation"]:
    listed = 0
    for section in sections.values():
        for item in section.get("HOSTLIST", _items) or ():
            with suppress(ValueError):
                listed += count_listed(item.strip("^$"))
        if listed > MOST_LISTED:
            raise section.error("HOSTLIST", f"the lists may have {MOST_LISTED:,} hosts in all")
    return {name: StandingReservation(section) for name, section in sections.items()}


class StandingReservation:
    def __init__(self, section: Section) -> None:
        self._section = section
        self.table = _when(section) | _who(section)
        self._hosts = section.get("HOSTLIST", str)
        self._features = frozenset(section.get("NODEFEATURES", words) or ())
        self._partition = section.get("PARTITION", lambda text: text.strip("[]")) or "ALL"
        self._tasks = section.get("TASKCOUNT", parse_count)
        self._task_cpus = _task_cpus(section)
        self._shares = section.choice("ACCESS", {"DEDICATED": False, "SHARED": True})
        section.ignore("DEPTH", "every recurrence is known in advance")

    def place(self, reservation: Reservation, cluster: Cluster, taken: set[str]) -> list[Reservation]:
        """One for each count of cpus that it has on a node. `taken` gains the nodes that it chose."""
        nodes = [] if cluster.is_pool and not self._is_count_of_cpus() else self._candidates(cluster)
        if not self._shares:
            nodes.sort(key=lambda node: node.name in taken)
        by_cpus = defaultdict(set)
        for name, cpus in self._spread(nodes).items():
            by_cpus[reservation.cpus or cpus].add(name)
            taken.add(name)
        for attribute in () if by_cpus else self._section.entries:
            self._section.ignore(attribute, "the cluster has none of the reservation's nodes")
        return [
            replace(
                reservation, name=reservation.name + (f".{n}" if n else ""), nodes=frozenset(names), cpus=cpus
            )
            for n, (cpus, names) in enumerate(by_cpus.items())
        ]

    def _is_count_of_cpus(self) -> bool:
        return bool(self._task_cpus) or not self._tasks

    def _candidates(self, cluster: Cluster) -> list[Node]:
        """The last first, since jobs fill the cluster from its start."""
        names = {node.name for node in cluster.nodes}
        if self._hosts:
            names = self._section.get("HOSTLIST", partial(_matching, names=names)) or set()
        if self._partition != "ALL":
            inside = (each.nodes for each in cluster.partitions if each.name == self._partition)
            names = names.intersection(next(inside, ()))
        return [n for n in cluster.nodes[::-1] if n.name in names and self._features <= n.features]

    def _spread(self, nodes: list[Node]) -> Mapping[str, int | None]:
        """The cpus that it takes of each node. None is the whole node."""
        if not self._tasks:
            return {node.name: self._task_cpus for node in nodes}
        nodes = [node for node in nodes if node.available]
        if not self._task_cpus:
            return dict.fromkeys(node.name for node in nodes[: self._tasks])
        spread, left = {}, self._tasks
        for node in nodes:
            if tasks := min(left, node.resources[CPUS] // self._task_cpus):
                spread[node.name] = tasks * self._task_cpus
                left -= tasks
        return spread


def _when(section: Section) -> dict[str, Any]:
    period = section.choice("PERIOD", _PERIODS)
    if period == 0:
        return {}
    period = period or DAY
    prefix = "W" if period == WEEK and ("WSTARTTIME" in section or "WENDTIME" in section) else ""
    opens = (section.get(f"{prefix}STARTTIME", seconds) or 0) % period
    length = ((section.get(f"{prefix}ENDTIME", seconds) or 0) - opens) % period or period
    days = [_WEEK[opens // DAY]] if period == WEEK else section.get("DAYS", _days) or ["all"]
    clock = f"{opens % DAY // HOUR}:{opens % HOUR // MINUTE:02}:{opens % MINUTE:02}"
    return {"days": days, "opens": clock, "duration": length}


def _days(text: str) -> list[str]:
    return [day for day in words(text) if span_of_days(day)]


def _who(section: Section) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for attribute, key in _LISTS.items():
        names = section.get(attribute, words) or []
        plain = [name.rstrip("+-=*") for name in names if not name.startswith(("!", "~"))]
        if len(plain) < len(names) or any(name.endswith("*") for name in names):
            section.ignore(attribute, "its names admit jobs, but the marks ! ~ * bar none")
        if plain:
            table[key] = plain
    for attribute in ("MAXTIME", "TIMELIMIT"):
        if longest := section.get(
            attribute, lambda text: 0 if text == "-1" else seconds(text.rstrip("+-=*"))
        ):
            table["max_time"] = longest
    return table


def _task_cpus(section: Section) -> int | None:
    """None is a whole node."""
    written = section.get("RESOURCES", str.upper) or ""
    if re.search("MEM|DISK|SWAP", written):
        section.ignore("RESOURCES", "only its PROCS are set aside")
    found = re.search(r"PROCS[:=](\d{1,9})", written)
    return int(found[1]) or None if found else None


def _matching(expressions: str, names: set[str]) -> set[str]:
    """Each item is a name, a host list such as n[01-16], or else a regular expression."""
    if expressions.strip("[]").upper() == "ALL":
        return names
    return {name for item in _items(expressions) for name in _matching_item(item, names)}


def _items(expressions: str) -> list[str]:
    return re.findall(r"(?:[^,:|\[(]|\[[^\]]*\]?|\([^)]*\)?)+", expressions)


def _matching_item(item: str, names: set[str]) -> Iterable[str]:
    with suppress(ValueError):
        if listed := names.intersection(expand_hosts(item.strip("^$"))):
            return listed
    import polars as pl  # its expressions take linear time, whatever the file holds

    hosts = pl.Series(list(names), dtype=pl.String)
    try:
        return hosts.filter(hosts.str.contains(item)).to_list()
    except pl.exceptions.ComputeError:
        if re.fullmatch(r"[\w.-]*\[[\d,-]+\][\w.-]*", item):
            return ()  # a host list, of which the cluster has none
        raise ValueError(f"{item!r} is neither a host list nor a regular expression") from None
