"""Gives the cluster of a slurm.conf more or fewer nodes of a kind: `--set nodes.GROUP=+20`."""

from collections.abc import Iterable

from slotwise.common.hostlist import MOST_HOSTS
from slotwise.errors import InputError
from slotwise.inputs import resizing
from slotwise.inputs.relative import changed, is_relative, number
from slotwise.model.cluster import Cluster, Node
from slotwise.model.resources import MEMORY
from slotwise.slurm.conf.layout import Count


def with_counts(cluster: Cluster, counts: Iterable[Count]) -> tuple[Cluster, tuple[str, ...]]:
    """The cluster, and notices of what was done."""
    notices = []
    for count in counts:
        nodes = _in_service(cluster, count)
        alike, more = resizing.commonest(cluster, nodes), _change(count, len(nodes), len(cluster.nodes))
        if more > 0:
            notices.append(f"Nodes added: {more:,} like {_described(alike[-1], cluster)}.")
            cluster = resizing.with_copies(cluster, alike, more)
        elif more < 0:
            notices.append(f"Nodes taken away: {-more:,}, beginning with {_described(alike[-1], cluster)}.")
            cluster = resizing.without(cluster, [*reversed(alike), *reversed(nodes)], -more)
    return cluster, tuple(notices)


def _in_service(cluster: Cluster, count: Count) -> list[Node]:
    """A node's name stands for its kind."""
    nodes = [node for node in cluster.nodes if node.available and node.name in count.nodes]
    if not (nodes := resizing.nodes_called(cluster, count.group) or nodes):
        raise InputError(f"--set nodes.{count.group}: none of these nodes is in service")
    return nodes


def _change(count: Count, present: int, total: int) -> int:
    key, value = f"--set nodes.{count.group}", count.value
    wanted = changed(key, present, value) if is_relative(value, is_count=True) else number(key, value)
    if wanted % 1 or not 0 <= wanted <= MOST_HOSTS - total + present:
        limits = f"it must be a whole number from 0, and a cluster may have {MOST_HOSTS:,}"
        raise InputError(f"{key}: {value} would make {wanted:,} of {present:,} nodes; {limits}")
    return int(wanted) - present


def _described(node: Node, cluster: Cluster) -> str:
    amounts = (f"{amount:,} {'MB' if name == MEMORY else name}" for name, amount in node.resources.items())
    homes = " and ".join(each.name for each in cluster.partitions if node.name in each.nodes)
    return f"{node.name} ({', '.join(amounts)}) in {homes or 'no partition'}"
