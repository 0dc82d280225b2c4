"""Adds nodes to a cluster or takes some away, whatever kind of file described it."""

import re
from collections import Counter
from dataclasses import replace
from itertools import count, islice

from slotwise.model.cluster import Cluster, Node


def nodes_called(cluster: Cluster, name: str) -> list[Node]:
    """Those in service of a partition, or with names such as NAME01, or like the node NAME. "" is all."""
    nodes = [node for node in cluster.nodes if node.available]
    partitions = {each.name: each.nodes for each in cluster.partitions}
    if name in partitions:
        return [node for node in nodes if node.name in partitions[name]]
    if named := [node for node in nodes if name in ("", _stem(node.name))]:
        return named
    kinds = {_kind(cluster, node) for node in cluster.nodes if node.name == name}
    return [node for node in nodes if _kind(cluster, node) in kinds]


def names_of_nodes(cluster: Cluster) -> list[str]:
    names = [*(each.name for each in cluster.partitions), *(_stem(node.name) for node in cluster.nodes)]
    return list(dict.fromkeys(names))


def commonest(cluster: Cluster, nodes: list[Node]) -> list[Node]:
    """Those of the kind that most of them are."""
    kinds = [_kind(cluster, node) for node in nodes]
    [(most, _)] = Counter(kinds).most_common(1)
    return [node for node, kind in zip(nodes, kinds, strict=True) if kind == most]


def with_copies(cluster: Cluster, alike: list[Node], copies: int) -> Cluster:
    """The copies join each partition, node pool and reservation that has all of `alike`."""
    model, names = alike[-1], {node.name for node in alike}
    taken = {node.name for node in cluster.nodes}
    free = (name for number in count(1) if (name := f"{_stem(model.name)}-new{number}") not in taken)
    added = list(islice(free, copies))
    place = cluster.nodes.index(model) + 1

    def grown(members: frozenset[str]) -> frozenset[str]:
        return members.union(added) if names <= members else members

    pools = (replace(each, nodes=each.nodes and grown(each.nodes)) for each in cluster.sharing.pools)
    return replace(
        cluster,
        nodes=(
            *cluster.nodes[:place],
            *(replace(model, name=name) for name in added),
            *cluster.nodes[place:],
        ),
        partitions=tuple(replace(each, nodes=grown(each.nodes)) for each in cluster.partitions),
        reservations=tuple(replace(each, nodes=grown(each.nodes)) for each in cluster.reservations),
        sharing=replace(cluster.sharing, pools=tuple(pools)),
    )


def without(cluster: Cluster, candidates: list[Node], fewer: int) -> Cluster:
    """The first candidates are taken out of service, so that whatever names them stays valid."""
    gone = set(islice(dict.fromkeys(node.name for node in candidates), fewer))
    kept = (replace(node, available=False) if node.name in gone else node for node in cluster.nodes)
    return replace(cluster, nodes=tuple(kept))


def _stem(name: str) -> str:
    return re.sub(r"[-_]?(new)?\d+$", "", name) or name


def _kind(cluster: Cluster, node: Node) -> tuple[object, ...]:
    homes = tuple(node.name in each.nodes for each in cluster.partitions)
    return frozenset(node.resources.items()), node.features, node.os, node.arch, node.speed, homes
