"""What a cluster makes of a job before it is scheduled: a partition's rules and defaults.

Two rules are restated so that the one fit test keeps them. A partition's cap on the cpus of each node
becomes a resource, and a reservation that must be named admits by an attribute that naming it gives.
"""

from dataclasses import replace
from typing import Final

from slotwise.engine.refusal import Refusal
from slotwise.engine.territory import Atlas
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import Cluster, Node, Partition
from slotwise.model.job import Owner, Scope, Shape, TaskGroup
from slotwise.model.reservation import Access
from slotwise.model.resources import CLASS_SLOTS, CPUS, FOREVER, MEMORY, SIZES, round_up

SHARE: Final = "cpus of partition "
_NAMES: Final = "names reservation "


def restated(cluster: Cluster) -> Cluster:
    capped = [each for each in cluster.partitions if each.max_cpus_per_node is not None]
    nodes = tuple([_with_shares(node, capped) for node in cluster.nodes]) if capped else cluster.nodes
    reservations = [
        replace(each, access=Access(attributes=frozenset([_NAMES + each.name]))) if each.by_name else each
        for each in cluster.reservations
    ]
    return replace(cluster, nodes=nodes, reservations=tuple(reservations))


def resources_of(cluster: Cluster) -> list[str]:
    """Those that some node has, with cpus first."""
    found = {CPUS: True}
    for node in cluster.nodes:
        for resources in [node.resources, *[slot.resources for slot in node.slots]]:
            for name, amount in resources.items():
                if amount:
                    found[name] = True
    return list(found)


def nodes_of(shape: Shape) -> int:
    """How many nodes a shape takes, or 0 if its tasks may spread."""
    counts = [-(-g.tasks // g.tasks_per_node) if g.tasks_per_node else 0 for g in shape.groups]
    return sum(counts) if all(counts) else 0


class Intake:
    def __init__(self, cluster: Cluster, atlas: Atlas, resources: list[str]) -> None:
        self._cluster: Final = cluster
        self._atlas: Final = atlas
        self._resources: Final = resources
        self._has_class_slots: Final = any(name.startswith(CLASS_SLOTS) for name in resources)
        self._threads: Final = max([node.cpus_per_core for node in cluster.nodes], default=1)
        self._scopes: Final[dict[tuple[Scope, str, bool], Scope]] = {}

    def owner(self, owner: Owner, shapes: list[Shape]) -> Owner:
        named = shapes[0].scope.reservation
        for each in self._cluster.reservations if named else ():
            if each.by_name and each.name == named and each.access.admits(owner, shapes[0].limit):
                return replace(owner, attributes=owner.attributes | {_NAMES + named})
        return owner

    def settle(self, shape: Shape, owner: Owner) -> list[Shape | Refusal]:
        """For each partition that the shape may go to, what it becomes there or why it is turned away."""
        if not self._atlas.partitions:
            return [self._settle(shape, owner, Partition("", frozenset()))]
        partitions = self._atlas.partitions_for(shape.scope.partition)
        if not partitions:
            return [Refusal("unknown partition", shape.scope.partition)]
        return [self._settle(shape, owner, each) for each in partitions]

    def _settle(self, shape: Shape, owner: Owner, partition: Partition) -> Shape | Refusal:
        if self._cluster.is_pool:
            cpus = sum([group.tasks * group.per_task[CPUS] for group in shape.groups])
            return Shape([TaskGroup(cpus, {CPUS: 1})], shape.limit)
        rule = _broken_rule(shape, owner, partition)
        if rule:
            return Refusal("partition rule", partition.name, holder=rule)
        groups = [self._group(group, owner, partition) for group in shape.groups]
        for group in groups:
            for name, amount in group.per_task.items():
                if name not in self._resources:
                    return Refusal("more than there is", name, amount * group.tasks, 0)
        takes_all = partition.default_memory_per_node == FOREVER and MEMORY not in shape.groups[0].per_task
        key = (shape.scope, partition.name, shape.scope.exclusive or partition.exclusive or takes_all)
        if key not in self._scopes:
            self._scopes[key] = replace(shape.scope, partition=key[1], exclusive=key[2])
        return Shape(groups, shape.limit, self._scopes[key])

    def _group(self, group: TaskGroup, owner: Owner, partition: Partition) -> TaskGroup:
        per_task = dict(group.per_task)
        if MEMORY not in per_task:
            per_task[MEMORY] = self._default_memory(group, partition)
        if partition.max_memory_per_cpu:
            per_task[CPUS] = max(per_task[CPUS], -(-per_task[MEMORY] // partition.max_memory_per_cpu))
        if partition.max_cpus_per_node is not None:
            per_task[SHARE + partition.name] = per_task[CPUS]
        if self._has_class_slots and owner.job_class:
            per_task.setdefault(CLASS_SLOTS + owner.job_class, 1)
        stated = {
            name: n for name, n in per_task.items() if n and (name in self._resources or name not in SIZES)
        }
        return TaskGroup(group.tasks, stated, group.tasks_per_node, group.nodes)

    def _default_memory(self, group: TaskGroup, partition: Partition) -> int:
        together = int(min(group.tasks_per_node, group.tasks)) or 1
        cpus = round_up(group.per_task[CPUS] * together, self._threads if group.tasks_per_node else 1)
        on_node = partition.default_memory_per_cpu * int(cpus) or partition.default_memory_per_node
        return -(-on_node // together) if on_node < FOREVER else 0


def _broken_rule(shape: Shape, owner: Owner, partition: Partition) -> str:
    rule = partition.closed or ("" if owner.user == ANYONE else partition.admission.obstacle(owner))
    if rule:
        return rule
    nodes = nodes_of(shape)
    if partition.max_nodes is not None and nodes > partition.max_nodes:
        return f"allows a job at most {partition.max_nodes} nodes, not {nodes}"
    if 0 < nodes < partition.min_nodes:
        return f"takes only jobs of at least {partition.min_nodes} nodes, not {nodes}"
    for group in shape.groups:
        together = min(group.tasks_per_node, group.tasks) or 1
        for name, most, unit in (
            (CPUS, partition.max_cpus_per_node, "cpus"),
            (MEMORY, partition.max_memory_per_node, "MB of memory"),
        ):
            asked = group.per_task.get(name, 0) * int(together)
            if most is not None and asked > most:
                return f"allows at most {most} {unit} on a node, not {asked}"
    return ""


def _with_shares(node: Node, capped: list[Partition]) -> Node:
    shares = {SHARE + each.name: each.max_cpus_per_node or 0 for each in capped if node.name in each.nodes}
    return replace(node, resources=node.resources | shares)
