"""Turns what a history says of a job into its shapes: so many tasks, of such a size, so many to a node.

A history mostly has only a job's totals. The layout that it states is kept. Without one, the job gets equal
tasks, or if those fit no node, a share of ever more nodes, or at last uneven shares of the largest.
"""

# Compiled by mypyc.

from collections import Counter
from math import gcd
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from slotwise.engine import Engine, JobGroup
from slotwise.model.cluster import Cluster, Node
from slotwise.model.job import NodeFilter, Owner, Scope, Shape, TaskGroup
from slotwise.model.priority import NODES
from slotwise.model.resources import CPUS, GPUS, SIZES

LAYOUT_CELLS: Final = ("limit", "nodes", "tasks", "tasks_per_node")
"""The numbers of a request, before its totals."""


class NodeSpec:
    """So many nodes with so many tasks each, as a job spells it out."""

    def __init__(self, nodes: i64, tasks_per_node: i64, where: NodeFilter) -> None:
        self.nodes: Final = nodes
        self.tasks_per_node: Final = tasks_per_node
        self.where: Final = where


class Constraints:
    """Whose a job is and where it may run: all of its request but the amounts. Many jobs share one."""

    def __init__(self, owner: Owner, scope: Scope, where: NodeFilter) -> None:
        self.owner: Final = owner
        self.scope: Final = scope
        self.where: Final = where
        self.on_hosts = where
        """The same filter, narrowed to the job's host list."""
        self.host_cpus: i64 = 0
        self.mentions: list[NodeSpec] = []
        """The host list read as one task for each mention."""
        self.groups: list[NodeSpec] = []
        self.alternatives: list[tuple[int, int]] = []
        """Other task counts, each with its limit."""


@mypyc_attr(acyclic=True)
class Amounts:
    """A job's totals and layout. 0 is a layout number that it does not state."""

    def __init__(self, totals: dict[str, int], nodes: i64, tasks: i64, tasks_per_node: i64) -> None:
        self.totals: Final = totals
        self.nodes: Final = min(nodes, totals[CPUS])
        self.tasks: Final = min(tasks, totals[CPUS])
        self.tasks_per_node: Final = tasks_per_node


class ShapeBuilder:
    """Lays jobs out for one cluster."""

    def __init__(self, cluster: Cluster, nodes: list[Node]) -> None:
        """`nodes` are the engine's: the slots of the cluster's nodes."""
        self._nodes: Final[i64] = len(nodes)
        self._available: Final = [node for node in nodes if node.available]
        self._members: Final = {each.name: each.nodes for each in cluster.partitions}
        self._largest: Final[dict[str, int]] = {}
        for node in nodes:
            for name, amount in node.resources.items():
                self._largest[name] = max(amount, self._largest.get(name, 0))
        self._never_spreads: Final = len(nodes) == 1 or any(node.slots for node in cluster.nodes)
        self._has_classes: Final = bool(cluster.sharing.classes)
        bounds = [each.most for each in cluster.policy.limits]
        bounds += [each.cap for each in cluster.sharing.classes]
        self._counts_nodes: Final = cluster.policy.node_access != "single-task" and any(
            NODES in each for each in bounds
        )
        """A limit on nodes needs to know beforehand how many a job takes."""

    def shapes(self, amounts: Amounts, limit: i64, constraints: Constraints) -> list[Shape]:
        shapes = [Shape(self._groups(amounts, constraints), limit, constraints.scope)]
        for tasks, other_limit in constraints.alternatives:
            per_task = _per_task(amounts.totals, amounts.tasks or amounts.totals[CPUS])
            totals = {name: amount * tasks for name, amount in per_task.items()}
            other = Amounts(totals, nodes=0, tasks=tasks, tasks_per_node=amounts.tasks_per_node)
            shapes.append(Shape(self._groups(other, constraints), other_limit, constraints.scope))
        return shapes

    def fallbacks(self, amounts: Amounts, constraints: Constraints) -> list[Amounts]:
        """Other layouts for a job that states none, should its equal tasks be too large for the nodes."""
        totals = amounts.totals
        if amounts.nodes or amounts.tasks_per_node or constraints.groups:
            return []
        if not self._counts_nodes and (amounts.tasks or self._is_one_task(totals)):
            return []
        counts = [total for name, total in totals.items() if name not in SIZES]
        others = [Amounts(totals, nodes=0, tasks=amounts.tasks or gcd(*counts), tasks_per_node=0)]
        nodes = self._fewest_nodes(totals)
        while nodes <= min(self._nodes, amounts.tasks or totals[CPUS]):
            others.append(Amounts(totals, nodes, amounts.tasks, tasks_per_node=0))
            nodes += 1 + nodes // 2
        return others

    def uneven(self, amounts: Amounts, limit: i64, constraints: Constraints) -> list[Shape]:
        """The last resort, for a job that none of its `fallbacks` fits because nodes differ."""
        names = self._members.get(constraints.scope.partition)
        nodes = [node for node in self._available if names is None or node.name in names]
        groups = [] if amounts.tasks else _fill_largest(amounts.totals, nodes, constraints.on_hosts)
        return [Shape(groups, limit, constraints.scope)] if groups else []

    def _groups(self, amounts: Amounts, constraints: Constraints) -> list[TaskGroup]:
        totals, nodes, tasks, per_node = amounts.totals, amounts.nodes, amounts.tasks, amounts.tasks_per_node
        where = constraints.on_hosts
        if constraints.groups:
            return _spelled_out(constraints.groups, _per_task(totals, _tasks_in(constraints.groups)))
        if tasks and constraints.mentions:
            pinned = _pinned(amounts, constraints)
            if pinned:
                return pinned
        if per_node:
            tasks = tasks or (nodes * per_node if nodes else i64(totals[CPUS]))
            return [TaskGroup(tasks, _per_task(totals, tasks), per_node, where)]
        if self._counts_nodes and not nodes and not self._never_spreads:
            nodes = min(self._fewest_nodes(totals), tasks or totals[CPUS])
        if nodes and tasks > nodes and tasks % nodes:
            fuller, each = tasks % nodes, tasks // nodes
            uneven = [
                NodeSpec(fuller, each + 1, where),
                NodeSpec(nodes - fuller, each, where),
            ]
            return _spelled_out(uneven, _per_task(totals, tasks))
        if nodes or self._nodes == 1 or (not tasks and self._is_one_task(totals)):
            return _divided(totals, max(nodes, 1), where)
        tasks = tasks or gcd(*totals.values())
        return [TaskGroup(tasks, _per_task(totals, tasks), 0, where)]

    def _is_one_task(self, totals: dict[str, int]) -> bool:
        """As in HTCondor, a job takes one slot; as in DUCC, a process takes its shares on one machine."""
        return self._never_spreads or (self._has_classes and self._fewest_nodes(totals) == 1)

    def _fewest_nodes(self, totals: dict[str, int]) -> i64:
        return max([-(-total // max(1, self._largest.get(name, 0))) for name, total in totals.items()])


class DistinctRequests:
    """What a batch of jobs asks for. Each request is a job group of the engine while jobs need it."""

    def __init__(
        self, constraints: list[Constraints], cells: vec[i64], resources: list[str], builder: ShapeBuilder
    ) -> None:
        """A request's row of `cells` is its count of jobs, its constraints, LAYOUT_CELLS and its totals."""
        self._constraints: Final = constraints
        self._cells: Final = cells
        self._resources: Final = resources
        self._builder: Final = builder
        self._width: Final[i64] = 2 + len(LAYOUT_CELLS) + len(resources)
        self._groups: Final[list[JobGroup | None]] = [None] * (len(cells) // self._width)

    def take(self, request: i64, engine: Engine) -> JobGroup:
        """The group for one of a request's jobs. It is forgotten after the last, to bound memory."""
        row = request * self._width
        group = self._groups[request]
        if group is None:
            group = self._groups[request] = self._group(row, engine)
        self._cells[row] -= 1
        if not self._cells[row]:
            self._groups[request] = None
        return group

    def _group(self, row: i64, engine: Engine) -> JobGroup:
        """In the first layout that can run. If none can, in the one whose refusal says most."""
        cells, builder = self._cells, self._builder
        constraints, limit = self._constraints[cells[row + 1]], cells[row + 2]
        totals: dict[str, int] = {}
        cell = row + 2 + len(LAYOUT_CELLS)
        for name in self._resources:
            if cells[cell]:
                totals[name] = cells[cell]
            cell += 1
        amounts = Amounts(totals, nodes=cells[row + 3], tasks=cells[row + 4], tasks_per_node=cells[row + 5])
        group = engine.group(builder.shapes(amounts, limit, constraints), constraints.owner)
        if group.requests:
            return group
        others = [
            engine.group(builder.shapes(each, limit, constraints), constraints.owner)
            for each in builder.fallbacks(amounts, constraints)
        ]
        usable = [other for other in others if other.requests]
        if others and not usable and (shapes := builder.uneven(amounts, limit, constraints)):
            uneven = engine.group(shapes, constraints.owner)
            if uneven.requests:
                return uneven
        return (usable or others or [group])[0]


def _pinned(amounts: Amounts, constraints: Constraints) -> list[TaskGroup]:
    """Tasks on the hosts that mention them, or nothing if the list only says which hosts may be used."""
    per_node = amounts.tasks_per_node
    mentions = constraints.mentions
    if per_node:
        mentions = [NodeSpec(each.nodes, per_node, each.where) for each in mentions]
    others = amounts.tasks - _tasks_in(mentions)
    if others < 0 or (others and constraints.host_cpus >= amounts.totals[CPUS]):
        return []
    per_task = _per_task(amounts.totals, amounts.tasks)
    rest = [TaskGroup(others, per_task, per_node, constraints.where)] if others else []
    return _spelled_out(mentions, per_task) + rest


def _divided(totals: dict[str, int], nodes: i64, where: NodeFilter) -> list[TaskGroup]:
    """One task a node. Where a count does not divide evenly, the first nodes take one more."""
    if nodes == 1:
        return [TaskGroup(1, totals, 1, where)]
    most = _per_task(totals, nodes)
    fuller = {name: total % nodes for name, total in totals.items() if name not in SIZES and total % nodes}
    groups = []
    done = 0
    for upto in [*sorted(set(fuller.values())), int(nodes)]:
        each = {name: amount - (fuller.get(name, upto) < upto) for name, amount in most.items()}
        groups.append(TaskGroup(upto - done, each, 1, where))
        done = upto
    return groups


def _fill_largest(totals: dict[str, int], nodes: list[Node], where: NodeFilter) -> list[TaskGroup]:
    """One task on each of the largest nodes, with at least one cpu. Empty if the nodes do not suffice."""
    order = [GPUS, CPUS, *totals] if GPUS in totals else [CPUS, *totals]
    largest = sorted(nodes, key=lambda node: [-node.resources.get(name, 0) for name in order])
    needed = _first_enough(totals, [node for node in largest if node.resources.get(CPUS, 0)])
    if len(needed) > totals[CPUS]:
        return []
    left = dict(totals)
    shares: Counter[tuple[tuple[str, int], ...]] = Counter()
    for done, node in enumerate(needed, 1):
        share = {name: min(amount, node.resources.get(name, 0)) for name, amount in left.items()}
        share[CPUS] = min(share[CPUS], left[CPUS] - (len(needed) - done))
        left = {name: amount - share[name] for name, amount in left.items()}
        shares[tuple([(name, amount) for name, amount in share.items() if amount])] += 1
    return [TaskGroup(count, dict(each), 1, where) for each, count in shares.items()]


def _first_enough(totals: dict[str, int], nodes: list[Node]) -> list[Node]:
    """The first nodes that have the totals between them, or none."""
    left = dict(totals)
    for count, node in enumerate(nodes, 1):
        for name in totals:
            left[name] -= node.resources.get(name, 0)
        if max(left.values()) <= 0:
            return nodes[:count]
    return []


def _spelled_out(groups: list[NodeSpec], per_task: dict[str, int]) -> list[TaskGroup]:
    return [TaskGroup(g.nodes * g.tasks_per_node, per_task, g.tasks_per_node, g.where) for g in groups]


def _tasks_in(groups: list[NodeSpec]) -> i64:
    return sum([group.nodes * group.tasks_per_node for group in groups])


def _per_task(totals: dict[str, int], tasks: i64) -> dict[str, int]:
    """Rounded up, so that a job never holds less than it asked for."""
    return totals if tasks == 1 else {name: (total + tasks - 1) // tasks for name, total in totals.items()}
