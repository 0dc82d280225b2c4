"""Turns a history's totals for one job into groups of tasks."""

from math import gcd
from typing import Final

from mypy_extensions import i64, mypyc_attr

from slotwise.inputs.filling import filling
from slotwise.model.cluster import Cluster, Node
from slotwise.model.job import NodeFilter, Owner, Scope, Shape, TaskGroup
from slotwise.model.priority import NODES
from slotwise.model.resources import CPUS, SIZES


class Placed:
    """So many nodes with so many tasks each, as a job spells it out."""

    def __init__(self, nodes: i64, tasks_per_node: i64, where: NodeFilter) -> None:
        self.nodes: Final = nodes
        self.tasks_per_node: Final = tasks_per_node
        self.where: Final = where


class Terms:
    """All that a job asks for apart from its numbers. Many jobs share one."""

    def __init__(self, owner: Owner, scope: Scope, where: NodeFilter) -> None:
        self.owner: Final = owner
        self.scope: Final = scope
        self.where: Final = where
        self.on_hosts = where
        """The same filter, narrowed to the job's host list."""
        self.host_cpus: i64 = 0
        self.mentions: list[Placed] = []
        """The host list read as one task for each mention."""
        self.groups: list[Placed] = []
        self.alternatives: list[tuple[int, int]] = []
        """Other task counts, each with its limit."""


@mypyc_attr(acyclic=True)
class Numbers:
    """A job's totals and layout. 0 is a layout number that it does not state."""

    def __init__(self, totals: dict[str, int], nodes: i64, tasks: i64, tasks_per_node: i64) -> None:
        self.totals: Final = totals
        self.nodes: Final = min(nodes, totals[CPUS])
        self.tasks: Final = min(tasks, totals[CPUS])
        self.tasks_per_node: Final = tasks_per_node


class Layouts:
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
        bounds = [each.most for each in cluster.policy.limits] + [
            each.cap for each in cluster.sharing.classes
        ]
        self._counts_nodes: Final = cluster.policy.node_access != "single-task" and any(
            NODES in each for each in bounds
        )
        """A limit on nodes needs to know beforehand how many a job takes."""

    def shapes(self, numbers: Numbers, limit: i64, terms: Terms) -> list[Shape]:
        shapes = [Shape(self._groups(numbers, terms), limit, terms.scope)]
        for tasks, other_limit in terms.alternatives:
            per_task = _per_task(numbers.totals, numbers.tasks or numbers.totals[CPUS])
            totals = {name: amount * tasks for name, amount in per_task.items()}
            other = Numbers(totals, 0, tasks, numbers.tasks_per_node)
            shapes.append(Shape(self._groups(other, terms), other_limit, terms.scope))
        return shapes

    def fallbacks(self, numbers: Numbers, terms: Terms) -> list[Numbers]:
        """Other layouts for a job that states none, should its equal tasks be too large for the nodes."""
        totals = numbers.totals
        if numbers.nodes or numbers.tasks_per_node or terms.groups:
            return []
        if not self._counts_nodes and (numbers.tasks or self._is_one_task(totals)):
            return []
        counts = [total for name, total in totals.items() if name not in SIZES]
        others = [Numbers(totals, 0, numbers.tasks or gcd(*counts), 0)]
        nodes = self._fewest_nodes(totals)
        while nodes <= min(self._nodes, numbers.tasks or totals[CPUS]):
            others.append(Numbers(totals, nodes, numbers.tasks, 0))
            nodes += 1 + nodes // 2
        return others

    def uneven(self, numbers: Numbers, limit: i64, terms: Terms) -> list[Shape]:
        """For a job that none of its `fallbacks` fits."""
        names = self._members.get(terms.scope.partition)
        nodes = [node for node in self._available if names is None or node.name in names]
        groups = [] if numbers.tasks else filling(numbers.totals, nodes, terms.on_hosts)
        return [Shape(groups, limit, terms.scope)] if groups else []

    def _groups(self, numbers: Numbers, terms: Terms) -> list[TaskGroup]:
        totals, nodes, tasks, per_node = numbers.totals, numbers.nodes, numbers.tasks, numbers.tasks_per_node
        if terms.groups:
            return _spelled_out(terms.groups, _per_task(totals, _tasks_in(terms.groups)))
        if tasks and terms.mentions:
            pinned = _pinned(numbers, terms)
            if pinned:
                return pinned
        if per_node:
            tasks = tasks or (nodes * per_node if nodes else i64(totals[CPUS]))
            return [TaskGroup(tasks, _per_task(totals, tasks), per_node, terms.on_hosts)]
        if self._counts_nodes and not nodes and not self._never_spreads:
            nodes = min(self._fewest_nodes(totals), tasks or totals[CPUS])
        if nodes and tasks > nodes and tasks % nodes:
            fuller, each = tasks % nodes, tasks // nodes
            uneven = [Placed(fuller, each + 1, terms.on_hosts), Placed(nodes - fuller, each, terms.on_hosts)]
            return _spelled_out(uneven, _per_task(totals, tasks))
        if nodes or self._nodes == 1 or (not tasks and self._is_one_task(totals)):
            return _divided(totals, max(nodes, 1), terms.on_hosts)
        tasks = tasks or gcd(*totals.values())
        return [TaskGroup(tasks, _per_task(totals, tasks), 0, terms.on_hosts)]

    def _is_one_task(self, totals: dict[str, int]) -> bool:
        """As in HTCondor, a job takes one slot; as in DUCC, a process takes its shares on one machine."""
        return self._never_spreads or (self._has_classes and self._fewest_nodes(totals) == 1)

    def _fewest_nodes(self, totals: dict[str, int]) -> i64:
        return max([-(-total // max(1, self._largest.get(name, 0))) for name, total in totals.items()])


def _pinned(numbers: Numbers, terms: Terms) -> list[TaskGroup]:
    """Tasks on the hosts that mention them, or nothing if the list only says which hosts may be used."""
    per_node = numbers.tasks_per_node
    mentions = terms.mentions
    if per_node:
        mentions = [Placed(each.nodes, per_node, each.where) for each in mentions]
    others = numbers.tasks - _tasks_in(mentions)
    if others < 0 or (others and terms.host_cpus >= numbers.totals[CPUS]):
        return []
    per_task = _per_task(numbers.totals, numbers.tasks)
    rest = [TaskGroup(others, per_task, per_node, terms.where)] if others else []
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


def _spelled_out(groups: list[Placed], per_task: dict[str, int]) -> list[TaskGroup]:
    return [TaskGroup(g.nodes * g.tasks_per_node, per_task, g.tasks_per_node, g.where) for g in groups]


def _tasks_in(groups: list[Placed]) -> i64:
    return sum([group.nodes * group.tasks_per_node for group in groups])


def _per_task(totals: dict[str, int], tasks: i64) -> dict[str, int]:
    """Rounded up, so that a job never holds less than it asked for."""
    return totals if tasks == 1 else {name: (total + tasks - 1) // tasks for name, total in totals.items()}
