"""Gives each pool its nodes in a particular cluster."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Final

from slotwise.formats.ducc.draft import Draft, Stanza
from slotwise.formats.ducc.node_files import short_name
from slotwise.formats.ducc.patterns import matching_hosts
from slotwise.model.classes import Sharing
from slotwise.model.cluster import Node
from slotwise.model.resources import MEMORY

NAMES_SHOWN: Final = 5


def bind(sharing: Sharing, draft: Draft, nodes: Mapping[str, Node]) -> tuple[Sharing, list[str]]:
    """With notices. No nodes stands for a cluster of which only the count of cpus is known."""
    bound, notices = _on_nodes(sharing, draft, list(nodes)) if nodes else _without_pools(sharing)
    counts_memory = sharing.allotments or any(MEMORY in each.cap for each in sharing.classes)
    if counts_memory and not any(node.resources.get(MEMORY) for node in nodes.values()):
        notices.append("The cluster states no memory, so allotments and caps on memory have no effect.")
    return bound, notices


def _without_pools(sharing: Sharing) -> tuple[Sharing, list[str]]:
    """Pools cannot divide one node, and a class that was left with none would never run."""
    classes = tuple(replace(each, nodepool="") for each in sharing.classes)
    quantum = (sharing.pools[0].memory_quantum if sharing.pools else 0) or sharing.memory_quantum
    notices = ["The cluster has no nodes to divide into nodepools, so every class may use all of it."]
    return Sharing(classes, (), sharing.allotments, quantum), notices if len(sharing.pools) > 1 else []


def _on_nodes(sharing: Sharing, draft: Draft, names: Sequence[str]) -> tuple[Sharing, list[str]]:
    hosts = _Hosts(names, next((pool.values.get("domain", "") for pool in draft.pools.values()), ""))
    owners = _owners(draft, hosts.listed) | _owners(draft, hosts.matched)
    members: dict[str, list[str]] = {name: [] for name in draft.pools}
    rest = draft.pool_for_the_rest
    for name in names:
        if owner := owners.get(name, rest):
            members[owner].append(name)
    pools = tuple(replace(pool, nodes=frozenset(members[pool.name])) for pool in sharing.pools)
    bound, notices = replace(sharing, pools=pools), []
    if hosts.absent:
        notices.append(f"Node files list hosts that the cluster lacks: {_some(hosts.absent)}.")
    if stranded := _stranded(bound):
        notices.append(f"These classes have no nodes, so their jobs cannot run: {_some(stranded)}.")
    return bound, notices


Claims = Iterator[tuple[str, str]]
"""Each is a node, and the key by which a pool claims it."""


class _Hosts:
    """The cluster's nodes, which DUCC's files may name with or without their domain."""

    def __init__(self, names: Sequence[str], domain: str) -> None:
        self._names, self._domain = names, domain
        self._by_short_name: dict[str, list[str]] = {}
        for name in names:
            self._by_short_name.setdefault(short_name(name).lower(), []).append(name)
        self.absent: list[str] = []

    def listed(self, pool: Stanza) -> Claims:
        if "nodes" in pool.values:
            yield from ((name, "nodes") for name in sorted(pool.values["selected"]))
            return
        for host in pool.values.get("hosts", ()):
            namesakes = self._by_short_name.get(short_name(host).lower(), [])
            if not namesakes:
                self.absent.append(host)
            exact = [name for name in namesakes if self._in_full(name) == self._in_full(host)]
            yield from ((name, "hosts") for name in exact or namesakes)

    def matched(self, pool: Stanza) -> Claims:
        if "pattern" in pool.values and "nodes" not in pool.values:
            spellings = {name: {name, short_name(name), self._in_full(name)} for name in self._names}
            names = set().union(*spellings.values())
            found = matching_hosts(pool.values["pattern"], names, pool.places["pattern"])
            yield from ((name, "pattern") for name in self._names if spellings[name] & found)

    def _in_full(self, name: str) -> str:
        return (name if "." in name or not self._domain else f"{name}.{self._domain}").lower()


def _owners(draft: Draft, claims: Callable[[Stanza], Claims]) -> dict[str, str]:
    owners: dict[str, str] = {}
    for pool in draft.pools.values():
        for node, key in claims(pool):
            if owners.setdefault(node, pool.name) != pool.name:
                pool.places[key].refuse(f"{node} is already in nodepool {owners[node]}")
    return owners


def _stranded(sharing: Sharing) -> list[str]:
    """Only FAIR_SHARE work spills into subpools."""
    parents = {pool.name: pool.parent for pool in sharing.pools}
    with_nodes = {"", *(pool.name for pool in sharing.pools if pool.nodes)}
    above_nodes = set(with_nodes)
    for name in with_nodes - {""}:
        while (name := parents[name]) not in above_nodes:
            above_nodes.add(name)
    return [
        each.name
        for each in sharing.classes
        if each.nodepool not in (above_nodes if each.policy == "FAIR_SHARE" else with_nodes)
    ]


def _some(names: Sequence[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
