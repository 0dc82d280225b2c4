"""The classes in the engine's terms: their tiers, and the nodes that each may use."""

from typing import Final

from mypy_extensions import i64

from slotwise.engine.nodes import NodeIndex, members_of
from slotwise.model.classes import JobClass, NodePool, Sharing
from slotwise.model.job import Owner
from slotwise.model.resources import CPUS, MEMORY

GB: Final = 1024
SERVED_FIRST: Final = {"RESERVE": 0, "FIXED_SHARE": 1, "FAIR_SHARE": 2}
"""The order of policies that have the same priority."""


class ClassNodes:
    """Nodes that a class's jobs try before those of its next area."""

    def __init__(self, members: int, is_preference: bool, memory: i64) -> None:
        self.members: Final = members
        self.is_preference: Final = is_preference
        """A later area includes it."""
        self.memory: Final = memory
        """Unless 0, only a job that asks for this much may use it."""


class ClassRules:
    def __init__(self, given: JobClass, number: int, tier: i64) -> None:
        self.given: Final = given
        self.name: Final = given.name
        self.weight: Final = given.weight
        self.is_shared: Final = given.policy == "FAIR_SHARE"
        self.takes_machines: Final = given.policy == "RESERVE"
        self.is_unlimited: Final = self.is_shared and not (
            given.cap or given.cap_share or given.max_processes
        )
        self.number: Final = number
        self.tier: Final = tier
        self.pools: list[int] = []
        self.node_choices: list[ClassNodes] = []
        self.quantum: i64 = 0

    def size_of(self, memory: i64) -> i64:
        """What a request must round to, to match a machine's size."""
        step = self.quantum or GB
        return (memory + step - 1) // step * step


class Classes:
    """The rules of every class, found by a job's owner."""

    def __init__(self, sharing: Sharing, node_index: NodeIndex, by_share: bool) -> None:
        """Without classes there is one for all jobs, whose users share if `by_share` is set."""
        self._node_index: Final = node_index
        self._sharing: Final = sharing
        self._pools: Final = {pool.name: pool for pool in sharing.pools}
        self._pool_names: Final = ["", *self._pools]
        given = sharing.classes or (JobClass("", "FAIR_SHARE" if by_share else "FIXED_SHARE"),)
        self._tiers: Final = sorted({_tier_key(each) for each in given})
        self.in_order: Final = [self._rules(each, n) for n, each in enumerate(sorted(given, key=_tier_key))]
        self.named: Final = {each.name: each for each in self.in_order}
        self._default: Final = self.named[sharing.default_class()]

    def for_owner(self, owner: Owner) -> ClassRules:
        return self.named.get(owner.job_class, self._default) if len(self.in_order) > 1 else self._default

    def pool_capacities(self, resources: list[str]) -> list[list[int]]:
        builds = [self._node_index.builds(self._spilling(name)[-1]) for name in self._pool_names]
        return [[sum([n * has.get(name, 0) for has, n in each]) for name in resources] for each in builds]

    def _rules(self, given: JobClass, number: int) -> ClassRules:
        rules = ClassRules(given, number, self._tiers.index(_tier_key(given)))
        rules.quantum = self._sharing.quantum_of(given.nodepool)
        name = given.nodepool
        while name:
            rules.pools.append(self._pool_names.index(name))
            name = self._pools[name].parent
        rules.pools.append(0)
        growing = self._spilling(given.nodepool)
        if rules.takes_machines:
            rules.node_choices = self._by_size(growing[0], rules)
        else:
            rules.node_choices = _nested(growing if rules.is_shared else growing[:1])
        return rules

    def _spilling(self, name: str) -> list[int]:
        """A pool's own nodes, then those with each further subpool."""
        if not name:
            return [self._node_index.everywhere]
        growing = [self._node_index.named(self._pools[name].nodes)]
        for pool in self._descendants(name):
            growing.append(growing[-1] | self._node_index.named(pool.nodes))
        return growing

    def _descendants(self, name: str) -> list[NodePool]:
        children = [pool for pool in self._pools.values() if pool.parent == name]
        children.sort(key=lambda pool: pool.search_order)
        return [pool for child in children for pool in [child, *self._descendants(child.name)]]

    def _by_size(self, members: int, rules: ClassRules) -> list[ClassNodes]:
        """Machines from the smallest up, or each size alone."""
        machines = self._node_index.machines
        step = rules.quantum or GB
        if rules.given.exact_size:
            memories = [each.get(MEMORY, 0) // step * step for each in machines]
            sets = {size: members_of([each == size for each in memories]) for size in sorted(set(memories))}
            return [ClassNodes(members & alike, False, size) for size, alike in sets.items()]
        sizes = [(each.get(MEMORY, 0) // GB, each.get(CPUS, 0)) for each in machines]
        return _nested(
            [members & members_of([each <= size for each in sizes]) for size in sorted(set(sizes))]
        )


def _tier_key(given: JobClass) -> tuple[int, int]:
    return given.priority, SERVED_FIRST[given.policy]


def _nested(growing: list[int]) -> list[ClassNodes]:
    distinct = list(dict.fromkeys(growing))
    return [ClassNodes(members, members != distinct[-1], 0) for members in distinct]
