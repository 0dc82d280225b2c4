"""Backfill windows: the jobs that would start now, by their width and length."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from slotwise.advice.outlook import Outlook
from slotwise.common.refusals import amount_words, holder_words, measure_words
from slotwise.engine import Hole, Holes, LimitCounter
from slotwise.model.cluster import Partition
from slotwise.model.job import Comparison, NodeFilter, Owner, Scope, Shape, TaskGroup
from slotwise.model.priority import NODES, SECONDS
from slotwise.model.resources import CPUS, FOREVER, GPUS, MEMORY
from slotwise.model.snapshot import Hidden


@dataclass(frozen=True)
class WindowQuery:
    owner: Owner | None = None
    """With its class and QOS. None is the snapshot's caller; see also `outlook.ANY_OWNER`."""
    partition: str = ""
    """Empty is each partition."""
    features: frozenset[str] = frozenset()
    comparisons: tuple[Comparison, ...] = ()
    """Of what nodes are built with, such as their memory."""
    memory_per_cpu: int = 0
    memory_per_node: int = 0
    gpus_per_cpu: int = 0
    gpus_per_node: int = 0
    min_seconds: int = 0
    min_nodes: int = 0
    min_cpus: int = 0


@dataclass(frozen=True)
class Window:
    """Room in which one job would start now."""

    partition: str
    """Its partition, which is empty on a cluster without any."""
    nodes: int
    """How many nodes it has."""
    cpus: int
    """Its cpus."""
    gpus: int
    """Its GPUs."""
    seconds: int | None
    """How long it lasts. None is no limit."""
    certain: bool
    """Whether nothing that is hidden could spoil it."""
    hidden: tuple[str, ...]
    """What the source hides in the partition. Nodes that are likely taken are not in the window."""
    limited_by: str = ""
    """The limit that makes it smaller than what is free."""
    _free: Callable[[], dict[str, int]] = field(default=dict, repr=False, compare=False)

    @cached_property
    def free(self) -> dict[str, int]:
        """The cpus on each of its nodes or slots."""
        return self._free()

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_free", "free")}


def windows(outlook: Outlook, query: WindowQuery) -> list[Window]:
    """Partition by partition, the widest and shortest first. Each includes the nodes of those after it."""
    surveys = [PartitionWindows(outlook, query, each) for each in partitions_for(outlook, query)]
    return [window for survey in surveys for window in survey.windows()]


def partitions_for(outlook: Outlook, query: WindowQuery) -> list[Partition]:
    cluster = outlook.snapshot.cluster
    every = cluster.partitions or (Partition("", frozenset(node.name for node in cluster.nodes)),)
    return [each for each in every if query.partition in ("", each.name)]


class PartitionWindows:
    """One partition's holes, cut down to what its rules and the identity's limits allow."""

    def __init__(self, outlook: Outlook, query: WindowQuery, partition: Partition) -> None:
        self._outlook, self._query, self._partition = outlook, query, partition
        self.owner = query.owner or outlook.snapshot.caller
        self._shortest = max(1, query.min_seconds)
        self._per_node = {MEMORY: query.memory_per_node, GPUS: query.gpus_per_node}
        per_cpu = {MEMORY: query.memory_per_cpu, GPUS: query.gpus_per_cpu}
        task = {name: amount for name, amount in per_cpu.items() if amount}
        if query.memory_per_node or (partition.default_memory_per_node and MEMORY not in task):
            task.setdefault(MEMORY, 0)  # memory is asked for once on each node
        on_node = {name: max(amount, per_cpu[name]) for name, amount in self._per_node.items()}
        self.task = self._shape(task)
        self.on_node = self._shape({name: amount for name, amount in on_node.items() if amount})
        longest = partition.max_time or FOREVER
        self.holes = Holes(outlook.state, self.task, self.on_node, self.owner, longest)

    def windows(self) -> list[Window]:
        most_nodes = self._most_nodes()
        found: list[tuple[Hole, str]] = []
        for hole in self.holes.cumulative():
            if hole.nodes > most_nodes:
                hole = self.holes.total(self.holes.lasting(hole.seconds, most_nodes, FOREVER), hole.seconds)
            found += self._within_limits(hole, most_nodes)
        found = [each for each in found if self._is_large_enough(each[0])]
        hidden = self._outlook.hidden_on(self._partition.nodes)
        return [
            self._window(hole, self._is_certain(hole.seconds), hidden, limit, most_nodes)
            for hole, limit in _undominated(found)
        ]

    def broken_limit(self, cpus: int, seconds: int) -> str:
        for limit, asked in self.holes.standing(cpus, seconds):
            if asked > max(limit.left, 0):
                return f"{holder_words(limit.holder)} leaves {_left(limit)}"
        return ""

    def _is_large_enough(self, hole: Hole) -> bool:
        query, has = self._query, {NODES: hole.nodes, CPUS: hole.cpus, GPUS: hole.gpus}
        least = self._outlook.state.scheduler.limits.minimums(self.owner, self._partition.name)
        return (
            hole.nodes >= max(1, query.min_nodes, self._partition.min_nodes)
            and hole.cpus >= query.min_cpus
            and all(has.get(measure, amount) >= amount for measure, (amount, _) in least.items())
        )

    def _shape(self, resources: dict[str, int]) -> Shape:
        wanted = NodeFilter(self._query.features, comparisons=self._query.comparisons)
        group = TaskGroup(1, {CPUS: 1} | resources, 0, wanted)
        return Shape([group], self._shortest, Scope(self._partition.name))

    def _most_nodes(self) -> int:
        per_node = self._per_node | {NODES: 1}
        limits = [limit for limit, _ in self.holes.standing(1, 1) if per_node.get(limit.measure)]
        bounds = [max(each.left, 0) // per_node[each.measure] for each in limits]
        return min([*bounds, FOREVER if self._partition.max_nodes is None else self._partition.max_nodes])

    def _within_limits(self, hole: Hole, most_nodes: int) -> list[tuple[Hole, str]]:
        """The hole, or else the longest and the widest job in it that the limits allow."""
        limit = self.broken_limit(hole.cpus, hole.seconds)
        if not limit:
            return [(hole, "")]
        if self.broken_limit(1, self._shortest):
            return []
        longest, widest = self._longest(1, hole), self._widest(self._shortest, hole)
        corners = [(self._widest(longest, hole), longest), (widest, self._longest(widest, hole))]
        return [(self.holes.total(self.holes.lasting(s, most_nodes, cpus), s), limit) for cpus, s in corners]

    def _longest(self, cpus: int, hole: Hole) -> int:
        return largest(self._shortest, hole.seconds, lambda seconds: not self.broken_limit(cpus, seconds))

    def _widest(self, seconds: int, hole: Hole) -> int:
        return largest(1, hole.cpus, lambda cpus: not self.broken_limit(cpus, seconds))

    def _is_certain(self, seconds: int) -> bool:
        """Whatever is hidden comes after such a window, or on nodes that do not last as long."""
        return all(self._reach[each] < seconds for each in self._outlook.hidden_within(seconds))

    @cached_property
    def _reach(self) -> dict[Hidden, int]:
        return {each: self._longest_step(each.nodes) for each in self._outlook.hidden}

    def _longest_step(self, names: frozenset[str]) -> int:
        if not names:
            return FOREVER
        steps, nodes = self.holes.steps, self._outlook.state.slots_named(list(names))
        return max([steps[node][-1].seconds for node in nodes if node in steps], default=0)

    def _window(self, hole: Hole, certain: bool, hidden: tuple[str, ...], limit: str, nodes: int) -> Window:
        def free() -> dict[str, int]:
            names = self._outlook.state.node_index.nodes
            return {names[s.node].name: s.cpus for s in self.holes.lasting(hole.seconds, nodes, hole.cpus)}

        seconds = None if hole.seconds == FOREVER else hole.seconds
        gpus = min(
            [hole.gpus] + [max(each.left, 0) for each, _ in self.holes.standing(1, 1) if each.measure == GPUS]
        )
        return Window(
            self._partition.name, hole.nodes, hole.cpus, gpus, seconds, certain, hidden, limit, free
        )


def _left(limit: LimitCounter) -> str:
    left = max(limit.left, 0)
    if limit.measure == SECONDS and limit.holder.is_slurms():
        return amount_words(left, SECONDS)
    words = measure_words(limit.measure)
    return f"{left if words == limit.measure else amount_words(left, limit.measure)} {words}"


def largest(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """The largest number in a range that passes a test which all smaller ones pass; or low - 1."""
    return low - 1 + bisect_left(range(low, high + 1), True, key=lambda number: not holds(number))


def _undominated(found: list[tuple[Hole, str]]) -> list[tuple[Hole, str]]:
    kept: list[tuple[Hole, str]] = []
    for hole, limit in sorted(found, key=lambda each: (-each[0].seconds, -each[0].cpus)):
        if not kept or (hole.cpus, hole.gpus) > (kept[-1][0].cpus, kept[-1][0].gpus):
            kept.append((hole, limit))
    return kept[::-1]
