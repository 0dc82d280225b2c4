"""Admission: what a partition's rules and defaults make of a job before it is scheduled, under any policy.

Three rules are restated so that the one fit test keeps them. A partition's cap on the cpus of each node
becomes a resource, and so do the GPUs that whole and shared use compete for. A reservation that must be
named admits by an attribute that naming it gives.
"""

from dataclasses import replace
from typing import Final

from slotwise.engine.nodes import NodeIndex
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import Admission, Cluster, Node, Partition
from slotwise.model.job import ANYWHERE, Owner, Scope, Shape, TaskGroup
from slotwise.model.refusal import PartitionRule, Refusal
from slotwise.model.reservation import MAGNETIC, Access, Reservation
from slotwise.model.resources import (
    CPUS,
    FOREVER,
    GPU_PARTS,
    GPUS,
    MEMORY,
    PARTITION_CPUS,
    SHARDS,
    SIZES,
    round_up,
)
from slotwise.model.slurm import AccountTree

_NAMES: Final = "names reservation "
_ADMITS_ALL: Final = Admission()


def restated(cluster: Cluster) -> Cluster:
    capped = [each for each in cluster.partitions if each.max_cpus_per_node is not None]
    nodes = tuple([_with_caps(node, capped) for node in cluster.nodes]) if capped else cluster.nodes
    if parts := _shards_of_a_gpu(cluster):
        nodes = tuple([_with_parts(node, parts) for node in nodes])
    overriding = [each for each in cluster.reservations if each.by_name and each.flags]
    reservations = [_with_attributes(each, overriding) for each in cluster.reservations]
    return replace(cluster, nodes=nodes, reservations=tuple(reservations))


def _with_attributes(reservation: Reservation, overriding: list[Reservation]) -> Reservation:
    names = [each.name for each in overriding if each.overrides(reservation)]
    names += [reservation.name] if reservation.by_name else []
    attributes = frozenset([_NAMES + name for name in names])
    return replace(reservation, access=Access(attributes=attributes)) if names else reservation


def resources_of(cluster: Cluster) -> list[str]:
    """Those that some node has, with cpus first."""
    found = {CPUS: True}
    for node in cluster.nodes:
        for resources in [node.resources, *[slot.resources for slot in node.slots]]:
            for name, amount in resources.items():
                if amount:
                    found[name] = True
    return list(found)


class AdmissionControl:
    """Gives a job's shapes their partitions' defaults, or refuses them."""

    def __init__(self, cluster: Cluster, node_index: NodeIndex, resources: list[str]) -> None:
        self._node_index: Final = node_index
        self._resources: Final = resources
        self._is_pool: Final = cluster.is_pool
        self._has_partitions: Final = bool(cluster.partitions)
        self._has_reservations: Final = bool(cluster.reservations)
        self._gpu_parts: Final = _shards_of_a_gpu(cluster) if GPU_PARTS in resources else 0
        self._has_rules: Final = self._gpu_parts > 0 or any(
            each.has_job_rules() for each in cluster.partitions
        )
        self._by_name: Final = [each for each in cluster.reservations if each.by_name]
        self._threads: Final = max([node.cpus_per_core for node in cluster.nodes], default=1)
        self._slurm: Final = cluster.policy.slurm or cluster.policy.slurm_limits
        self._accounts: Final = AccountTree(self._slurm.associations if self._slurm else ())
        self._scopes: Final[dict[tuple[Scope, str, bool], Scope]] = {}

    def owner(self, owner: Owner, shapes: list[Shape]) -> Owner:
        """With the attribute of the reservation that the job names, if that admits it.

        Slurm's database has accounts and QOS in lower case, and takes them in any.
        """
        names = owner.account + owner.qos
        if self._slurm is not None and self._slurm.associations and names != names.lower():
            owner = replace(owner, account=owner.account.lower(), qos=owner.qos.lower())
        scope = shapes[0].scope
        for each in self._by_name:
            may_enter = each.name == scope.reservation if scope.reservation else MAGNETIC in each.flags
            if may_enter and each.access.admits(self._with_qos(owner, scope.partition), shapes[0].limit):
                owner = replace(owner, attributes=owner.attributes | {_NAMES + each.name})
        return owner

    def outside(self, owner: Owner) -> Owner:
        """Without what admits it to reservations."""
        kept = [name for name in owner.attributes if not name.startswith(_NAMES)]
        return replace(owner, attributes=frozenset(kept))

    def lifts(self, owner: Owner, partition: str, flag: str) -> bool:
        """Whether a job's QOS has a flag that lets it pass one of its partition's bounds."""
        slurm = self._slurm
        return slurm is not None and flag in slurm.qos_named(self._accounts.qos_of(owner, partition)).lifts

    def gpu_parts(self, amounts: dict[str, int]) -> int:
        return amounts.get(GPUS, 0) * self._gpu_parts + amounts.get(SHARDS, 0)

    def leaves_as_it_is(self, shape: Shape) -> bool:
        """A quick test that spares most jobs `admit`."""
        if self._has_rules or (shape.scope.partition and not self._has_partitions):
            return False
        if self._is_pool:
            return len(shape.groups) == 1 and self._is_only_cpus(shape.groups[0], shape.scope)
        for tasks in shape.groups:
            for name, amount in tasks.per_task.items():
                if not amount or name not in self._resources:
                    return False
        return True

    def admit(self, shape: Shape, owner: Owner) -> list[Shape | Refusal]:
        """For each partition that the shape may go to, what it becomes there or why it is turned away."""
        if not self._has_partitions:
            return [self._in_partition(shape, owner, Partition("", frozenset()))]
        partitions = self._node_index.partitions_for(shape.scope.partition)
        if not partitions:
            return [Refusal("unknown partition", shape.scope.partition)]
        return [self._in_partition(shape, owner, each) for each in partitions]

    def _in_partition(self, shape: Shape, owner: Owner, partition: Partition) -> Shape | Refusal:
        if self._is_pool:
            shape = self._as_cpus(shape)
        if partition.max_nodes is not None and self.lifts(owner, partition.name, "PartitionMaxNodes"):
            partition = replace(partition, max_nodes=None)
        if partition.min_nodes > 1 and self.lifts(owner, partition.name, "PartitionMinNodes"):
            partition = replace(partition, min_nodes=0)
        if partition.admission != _ADMITS_ALL:
            owner = self._with_qos(owner, partition.name)
        rule = _broken_rule(shape, owner, partition)
        if rule is not None:
            return Refusal("partition rule", partition.name, rule=rule)
        groups = [self._with_defaults(tasks, partition) for tasks in shape.groups]
        for tasks in groups:
            for name, amount in tasks.per_task.items():
                if name not in self._resources:
                    return Refusal("more than there is", name, amount * tasks.tasks, 0)
        takes_all = (
            self._needs_default_memory(shape.groups[0]) and partition.default_memory_per_node == FOREVER
        )
        key = (shape.scope, partition.name, shape.scope.exclusive or partition.exclusive or takes_all)
        if key not in self._scopes:
            self._scopes[key] = replace(shape.scope, partition=key[1], exclusive=key[2])
        return Shape(groups, shape.limit, self._scopes[key])

    def _with_qos(self, owner: Owner, partition: str) -> Owner:
        """With its default one, if it names none."""
        if owner.qos or self._slurm is None or not self._slurm.qos:
            return owner
        return replace(owner, qos=self._accounts.qos_of(owner, partition))

    def _is_only_cpus(self, tasks: TaskGroup, scope: Scope) -> bool:
        is_anywhere = not (scope.exclusive or scope.reservation) and scope.node_set is None
        return is_anywhere and tasks.tasks == 1 and len(tasks.per_task) == 1 and tasks.nodes.is_open()

    def _as_cpus(self, shape: Shape) -> Shape:
        """Of a pool only the count of cpus is known, so all else that a job asks of nodes is left out."""
        scope = shape.scope
        if not (self._has_partitions or self._has_reservations or scope.licenses):
            scope = ANYWHERE
        elif (
            scope.exclusive
            or scope.node_set is not None
            or (scope.reservation and not self._has_reservations)
        ):
            scope = Scope(
                scope.partition, scope.reservation if self._has_reservations else "", licenses=scope.licenses
            )
        return Shape([TaskGroup(shape.cpus(), {CPUS: 1})], shape.limit, scope)

    def _with_defaults(self, tasks: TaskGroup, partition: Partition) -> TaskGroup:
        """A size that the cluster does not state is left out."""
        per_task = dict(tasks.per_task)
        if self._needs_default_memory(tasks):
            per_task[MEMORY] = self._default_memory(tasks, partition)
        if partition.max_memory_per_cpu:
            per_task[CPUS] = max(per_task[CPUS], -(-per_task.get(MEMORY, 0) // partition.max_memory_per_cpu))
        if partition.max_cpus_per_node is not None:
            per_task[PARTITION_CPUS + partition.name] = per_task[CPUS]
        if self._gpu_parts:
            per_task[GPU_PARTS] = self.gpu_parts(per_task)
        stated = {
            name: n for name, n in per_task.items() if n and (name in self._resources or name not in SIZES)
        }
        return TaskGroup(tasks.tasks, stated, tasks.tasks_per_node, tasks.nodes)

    def _needs_default_memory(self, tasks: TaskGroup) -> bool:
        """Where memory is not scheduled, as for a history that tells none, no default stands in."""
        return MEMORY not in tasks.per_task and MEMORY in self._resources

    def _default_memory(self, tasks: TaskGroup, partition: Partition) -> int:
        together = tasks.together()
        cpus = round_up(tasks.per_task[CPUS] * together, self._threads if tasks.tasks_per_node else 1)
        on_node = partition.default_memory_per_cpu * int(cpus) or partition.default_memory_per_node
        return -(-on_node // together) if on_node < FOREVER else 0


def barring_rule(partition: Partition, owner: Owner) -> PartitionRule | None:
    """The rule that keeps all of an owner's jobs out of a partition, if one does."""
    if partition.closed:
        return PartitionRule("closed", partition.closed)
    rules = partition.admission
    if owner.user == ANYONE:
        return None
    for kind, allowed, held in (
        ("users", rules.users, frozenset([owner.user])),
        ("groups", rules.groups, owner.other_groups | {owner.group}),
        ("accounts", rules.accounts, frozenset([owner.account])),
        ("QOS", rules.qos, frozenset([owner.qos])),
    ):
        if allowed and allowed.isdisjoint(held):
            return PartitionRule("allows", kind, tuple(sorted(allowed)))
    if owner.account in rules.denied_accounts:
        return PartitionRule("denies", "account", (owner.account,))
    return PartitionRule("denies", "QOS", (owner.qos,)) if owner.qos in rules.denied_qos else None


def _broken_rule(shape: Shape, owner: Owner, partition: Partition) -> PartitionRule | None:
    rule, nodes = barring_rule(partition, owner), shape.nodes()
    if rule is not None:
        return rule
    if partition.max_nodes is not None and nodes > partition.max_nodes:
        return PartitionRule("max nodes", bound=partition.max_nodes, asked=nodes)
    if 0 < nodes < partition.min_nodes:
        return PartitionRule("min nodes", bound=partition.min_nodes, asked=nodes)
    for tasks in shape.groups:
        for name, most in ((CPUS, partition.max_cpus_per_node), (MEMORY, partition.max_memory_per_node)):
            asked = tasks.per_task.get(name, 0) * tasks.together()
            if most is not None and asked > most:
                return PartitionRule("max on a node", name, bound=most, asked=asked)
    return None


def _shards_of_a_gpu(cluster: Cluster) -> int:
    """The most on any node. Where a GPU has fewer, their own count binds first."""
    sharing = [
        node.resources for node in cluster.nodes if SHARDS in node.resources and node.resources.get(GPUS)
    ]
    return max([-(-each[SHARDS] // each[GPUS]) for each in sharing], default=0)


def _with_parts(node: Node, parts: int) -> Node:
    has = max(node.resources.get(GPUS, 0) * parts, node.resources.get(SHARDS, 0))
    return replace(node, resources=node.resources | {GPU_PARTS: has}) if has else node


def _with_caps(node: Node, capped: list[Partition]) -> Node:
    caps = {
        PARTITION_CPUS + each.name: each.max_cpus_per_node or 0 for each in capped if node.name in each.nodes
    }
    return replace(node, resources=node.resources | caps)
