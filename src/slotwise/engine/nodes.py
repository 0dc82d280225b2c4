"""Which nodes a job may use, whatever is running: partitions, features, comparisons, hosts and sets.

Sets of nodes are worked out here as long integers, once for each distinct filter and scope.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Final

from librt.vecs import append, extend, vec
from mypy_extensions import i64

from slotwise.model.cluster import Cluster, Node, Partition
from slotwise.model.job import NodeFilter, NodeSetRule
from slotwise.model.resources import CPUS, MEMORY

BITS: Final = 60
"""Nodes in a word. With fewer than 64, compiled and interpreted arithmetic agree."""


_REMAINDERS: Final = {(1 << place) % 67: place for place in range(BITS)}
_PLACES: Final = vec[i64]([_REMAINDERS.get(remainder, 0) for remainder in range(67)])
"""Powers of two all differ modulo 67."""


def words_for(nodes: i64) -> i64:
    return (nodes + BITS - 1) // BITS


def to_words(members: int, nodes: i64) -> vec[i64]:
    """Split a set that is one long integer, with bit n for node n."""
    return vec[i64]([members >> (BITS * int(word)) & ((1 << BITS) - 1) for word in range(words_for(nodes))])


def has(words: vec[i64], node: i64) -> bool:
    return words[node // BITS] >> (node % BITS) & 1 != 0


def add_node(words: vec[i64], node: i64) -> None:
    words[node // BITS] |= 1 << (node % BITS)


def lowest(word: i64) -> i64:
    """The place of the lowest bit that is set."""
    return _PLACES[(word & -word) % 67]


def members(words: vec[i64]) -> vec[i64]:
    found = vec[i64](capacity=BITS)
    for word in range(len(words)):
        bits = words[word]
        while bits:
            found = append(found, word * BITS + lowest(bits))
            bits &= bits - 1
    return found


OPERATORS: Final[dict[str, Callable[[int, int], bool]]] = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}

CACHED: Final = 20_000
"""Host lists can all differ, so caches are emptied at this size."""


class NodeSet:
    """A set of nodes, in the forms that placement needs."""

    def __init__(self, members: int, nodes: list[Node], kinds: vec[i64]) -> None:
        self.members: Final = members
        self.words: Final = to_words(members, len(nodes))
        self.nodes: Final = vec[i64](_indices(members))
        self.fewest_cpus: Final[i64] = min([nodes[n].resources.get(CPUS, 0) for n in self.nodes], default=0)
        self.only_allocation: Final = vec[i64]([self.nodes[0], 1, 0]) if len(self.nodes) == 1 else vec[i64]()
        """With one node, as in a pool, the nodes of every job that has one unit."""
        self.builds: list[tuple[dict[str, int], int]] = []
        self.kinds: i64 = 0
        """The kinds of its nodes, as bits: a quick test of whether a node can be among them."""
        for node in self.nodes:
            self.kinds |= kinds[node]

    def has(self, node: i64) -> bool:
        return has(self.words, node)


class NodeIndex:
    """The slots of the cluster's available nodes, numbered in their order, and the sets that jobs name."""

    def __init__(self, cluster: Cluster) -> None:
        carved = [
            (node, _slots(node, cluster, quantum)) for node, quantum in _quanta(cluster) if node.available
        ]
        self.nodes: Final = [slot for _, slots in carved for slot in slots]
        self.is_carved: Final = any(node.slots for node, _ in carved)
        self.machines: Final = [node.resources for node, slots in carved for _ in slots]
        self.first_slot = vec[i64]()
        self.slots = vec[i64]()
        """For a machine's first slot, how many it has; for the others, 1."""
        self._numbers: Final = {node.name: (number, 1) for number, node in enumerate(self.nodes)}
        for node, slots in carved:
            first = len(self.slots)
            self._numbers[node.name] = (first, len(slots))
            self.first_slot = extend(self.first_slot, [first] * len(slots))
            self.slots = extend(self.slots, [1 if place else len(slots) for place in range(len(slots))])
        self.everywhere: Final = (1 << len(self.nodes)) - 1
        self.first_slots: Final = members_of([self.first_slot[n] == n for n in range(len(self.nodes))])
        self.partitions: Final = {partition.name: partition for partition in cluster.partitions}
        self._partitioned: Final = {name: self.named(each.nodes) for name, each in self.partitions.items()}
        self._defaults: Final = [each for each in cluster.partitions if each.default] or [*cluster.partitions]
        pools = [self.named(pool.nodes) for pool in cluster.sharing.pools]
        self.kinds: Final = self._sort_into_kinds([*self._partitioned.values(), *pools])
        self._matches: Final[dict[object, int]] = {}
        self._alike: Final[dict[NodeSetRule, list[int]]] = {}
        self._node_sets: Final[dict[int, NodeSet]] = {}

    def node_set(self, members: int) -> NodeSet:
        found = self._node_sets.get(members)
        if found is None:
            if len(self._node_sets) >= CACHED:
                self._node_sets.clear()
            found = self._node_sets[members] = NodeSet(members, self.nodes, self.kinds)
        return found

    def builds(self, members: int) -> list[tuple[dict[str, int], int]]:
        """The distinct sets of resources among some nodes, each with how many nodes have it."""
        usable = self.node_set(members)
        if not usable.builds:
            counts = Counter([tuple(self.nodes[node].resources.items()) for node in usable.nodes])
            usable.builds = [(dict(resources), count) for resources, count in counts.items()]
        return usable.builds

    def span(self, name: str) -> tuple[int, int]:
        """The first slot that a name stands for, and how many. A node out of service has none."""
        return self._numbers.get(name, (0, 0))

    def named(self, names: Iterable[str]) -> int:
        members = 0
        for name in names:
            first, count = self.span(name)
            members |= ((1 << count) - 1) << first
        return members

    def in_partition(self, partition: Partition) -> int:
        return self._partitioned[partition.name]

    def partitions_for(self, name: str) -> list[Partition]:
        """Those that a job may run in, given the one that it names, if any."""
        if not name:
            return self._defaults
        return [self.partitions[name]] if name in self.partitions else []

    def matching(self, wanted: NodeFilter) -> int:
        key = (wanted.features, wanted.os, wanted.arch, wanted.comparisons)
        members = self._matches.get(key)
        if members is None:
            members = self._matches[key] = members_of([_matches(node, wanted) for node in self.nodes])
        return members & self.named(wanted.hosts) if wanted.hosts else members

    def alike(self, node_set: NodeSetRule | None) -> list[int]:
        """The sets of nodes among which a job with this node set chooses one."""
        if node_set is None:
            return [self.everywhere]
        if node_set not in self._alike:
            values = [_values(node, node_set.attribute) for node in self.nodes]
            wanted = list(node_set.values) or sorted({value for each in values for value in each})
            if node_set.selection == "anyof":
                self._alike[node_set] = [members_of([not each.isdisjoint(wanted) for each in values])]
            else:
                self._alike[node_set] = [members_of([value in each for each in values]) for value in wanted]
        return self._alike[node_set]

    def _sort_into_kinds(self, sets: list[int]) -> vec[i64]:
        """A bit for each node, shared by the nodes that most filters cannot tell apart."""
        numbers: dict[object, int] = {}
        kinds: list[int] = []
        flags = [bin(members)[:1:-1].ljust(len(self.nodes), "0") for members in sets]
        for place, node in enumerate(self.nodes):
            inside = "".join([each[place] for each in flags])
            number = numbers.setdefault((node.features, node.os, node.arch, inside), len(numbers))
            kinds.append(1 << number % BITS)
        return vec[i64](kinds)


def _quanta(cluster: Cluster) -> list[tuple[Node, int]]:
    sharing = cluster.sharing
    pooled = {name: sharing.quantum_of(pool.name) for pool in sharing.pools for name in pool.nodes}
    return [(node, pooled.get(node.name, sharing.memory_quantum)) for node in cluster.nodes]


def _slots(node: Node, cluster: Cluster, quantum: int) -> list[Node]:
    """A node's slots as nodes of their own. A slot without a cpu can take no job."""
    alone = node.exclusive or cluster.policy.node_access != "shared"
    if not node.slots:
        plain = not quantum and alone == node.exclusive
        return [
            node if plain else replace(node, resources=_in_quanta(node.resources, quantum), exclusive=alone)
        ]
    return [
        Node(
            f"{slot.name}@{node.name}",
            _in_quanta(slot.resources, quantum),
            node.features,
            node.os,
            node.arch,
            node.speed,
            alone or not slot.partitionable,
        )
        for slot in node.slots
        if slot.resources.get(CPUS)
    ]


def _in_quanta(resources: dict[str, int], quantum: int) -> dict[str, int]:
    return resources | {MEMORY: resources.get(MEMORY, 0) // quantum * quantum} if quantum else resources


def _matches(node: Node, wanted: NodeFilter) -> bool:
    return (
        wanted.features <= node.features
        and wanted.os in ("", node.os)
        and wanted.arch in ("", node.arch)
        and all(
            OPERATORS[c.operator](node.resources.get(c.resource, 0), c.amount) for c in wanted.comparisons
        )
    )


def _values(node: Node, attribute: str) -> frozenset[str]:
    if attribute == "feature":
        return node.features
    return frozenset([str(node.resources.get(MEMORY, 0) if attribute == "memory" else round(node.speed))])


def members_of(flags: list[bool]) -> int:
    return int("0" + "".join(["1" if flag else "0" for flag in reversed(flags)]), 2)


def _indices(members: int) -> list[int]:
    digits = bin(members)[::-1]
    found = []
    at = digits.find("1")
    while at >= 0:
        found.append(at)
        at = digits.find("1", at + 1)
    return found
