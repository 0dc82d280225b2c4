"""The last resort for a job that no equal split fits, because nodes differ: it fills the largest of them."""

from collections import Counter

from slotwise.model.cluster import Node
from slotwise.model.job import NodeFilter, TaskGroup
from slotwise.model.resources import CPUS, GPUS


def filling(totals: dict[str, int], nodes: list[Node], where: NodeFilter) -> list[TaskGroup]:
    """One task a node, each with at least one cpu. Empty if the nodes do not suffice."""
    order = [GPUS, CPUS, *totals] if GPUS in totals else [CPUS, *totals]
    largest = sorted(nodes, key=lambda node: [-node.resources.get(name, 0) for name in order])
    needed = _enough(totals, [node for node in largest if node.resources.get(CPUS, 0)])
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


def _enough(totals: dict[str, int], nodes: list[Node]) -> list[Node]:
    """The first nodes that have the totals between them, or none."""
    left = dict(totals)
    for count, node in enumerate(nodes, 1):
        for name in totals:
            left[name] -= node.resources.get(name, 0)
        if max(left.values()) <= 0:
            return nodes[:count]
    return []
