"""Tells which jobs a scenario's new hardware is for: GPU jobs, large-memory jobs, or some partitions'."""

from collections import Counter
from collections.abc import Mapping

import polars as pl

from slotwise.inputs.job_groups import GPU_JOBS, LARGE_MEMORY_JOBS, JobGroup, has_large_memory, usual_node
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, GPUS, MEMORY

MOST, NEARLY_ALL = 0.5, 0.9


def bought_for(jobs: pl.DataFrame, before: Cluster, after: Cluster) -> tuple[JobGroup, ...]:
    """A group for each kind of node that is added or enlarged, unless it serves all the baseline's `jobs`."""
    if before.is_pool or not any(after.total(each) > before.total(each) for each in (CPUS, GPUS, MEMORY)):
        return ()
    usual = usual_node(before)
    old, new = (_amounts(each, usual) for each in (before, after))
    new.subtract(old)
    gains: Counter[JobGroup | None] = Counter()
    for (need, _), amount in new.items():
        gains[need] += amount  # nodes that only move to another partition add nothing
    groups = [_served(jobs, before, need, partitions) for need, partitions in +new if gains[need] > 0]
    if not groups and usual_node(after).get(MEMORY, 0) > usual.get(MEMORY, 0) > 0:
        groups = [LARGE_MEMORY_JOBS] * LARGE_MEMORY_JOBS.members(jobs, before).any()
    return tuple(dict.fromkeys(each for each in groups if each and not each.members(jobs, before).all()))


def _amounts(cluster: Cluster, usual: Mapping[str, int]) -> Counter[tuple[JobGroup | None, str]]:
    """What the nodes have of what they are for, by the need that they serve and by their partitions."""
    amounts: Counter[tuple[JobGroup | None, str]] = Counter()
    for node in (each for each in cluster.nodes if each.available):
        partitions = ",".join(sorted(each.name for each in cluster.partitions if node.name in each.nodes))
        if gpus := node.resources.get(GPUS):
            amounts[GPU_JOBS, partitions] += gpus
        elif has_large_memory(node.resources, usual):
            amounts[LARGE_MEMORY_JOBS, partitions] += node.resources[MEMORY]
        else:
            amounts[None, partitions] += node.resources.get(CPUS, 0)
    return amounts


def _served(jobs: pl.DataFrame, cluster: Cluster, need: JobGroup | None, partitions: str) -> JobGroup | None:
    """The jobs with the need, unless the nodes go to only one of several partitions for such jobs."""
    place = JobGroup("partition", partitions) if partitions else None
    if need is None or place is None:
        return need or place
    needy = need.members(jobs, cluster)
    reached = place.members(jobs, cluster)
    if not needy.any():
        return place if reached.any() and need != GPU_JOBS else need
    both = int((needy & reached).sum())
    return place if MOST * int(reached.sum()) < both < NEARLY_ALL * int(needy.sum()) else need
