"""The largest purchase that could help, and what still holds jobs back when even that misses a goal."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

import polars as pl

from slotwise.formats.history import FOLLOWS, HELD, with_columns_or_null
from slotwise.inputs.pipeline import Inputs
from slotwise.inputs.reconcile import resource_of
from slotwise.inputs.recorded import eligible_time
from slotwise.inputs.resize import kinds_of_nodes, nodes_called, with_count
from slotwise.model.cluster import Cluster, Node
from slotwise.model.resources import CPUS, SIZES

SLACK: Final = 3
"""Times the nodes that the peak would fill if its jobs packed perfectly."""
FEW_NODES: Final = 1000
"""Up to so many, every job gets nodes of its own."""
MOST_NODES: Final = 100_000


def most_useful(inputs: Inputs, node: Node, load: float) -> int:
    """So many more nodes like this one would hold the peak of all jobs, if each started when it could."""
    jobs, cluster = inputs.history.jobs, inputs.cluster
    asked = {
        name: node.resources.get(resource, 0) for name in jobs.columns if (resource := resource_of(name))
    }
    share = pl.max_horizontal(pl.col(name) / amount for name, amount in asked.items() if amount)
    # A device that the node lacks keeps a job off it, unless the machine is known only by its cpus.
    lacking = [name for name, amount in asked.items() if not amount and resource_of(name) not in SIZES]
    fits = pl.all_horizontal(
        True, *(pl.col(name).fill_null(0) == 0 for name in lacking if not cluster.is_pool)
    )
    optional = {"nodes": pl.Int64, "array_size": pl.Int64, "exclusive": pl.Boolean}
    own = share if cluster.is_pool else pl.max_horizontal(share.ceil(), "nodes")
    is_whole = (
        node.exclusive
        or cluster.policy.node_access != "shared"
        or any(each.exclusive for each in cluster.partitions if node.name in each.nodes and each.default)
    )
    packed = pl.when(pl.col("exclusive") | is_whole).then(own).otherwise(share)
    start, tasks = eligible_time(jobs) / load, pl.col("array_size").fill_null(1)
    runs = (
        with_columns_or_null(jobs, optional)
        .filter(fits)
        .select(start.alias("time"), "run", own=own * tasks, packed=packed * tasks)
    )
    ends = runs.with_columns(pl.col("time") + pl.col("run"), -pl.col("own", "packed"))
    peaks = pl.concat([runs, ends]).sort("time", "own").select(pl.col("own", "packed").cum_sum().max().ceil())
    alone, together = (int(each or 1) for each in peaks.collect().row(0))
    return alone if cluster.is_pool else min(SLACK * alone, max(SLACK * together, FEW_NODES), MOST_NODES)


def without_obstacles(inputs: Inputs, baseline: Cluster) -> Iterator[tuple[str, Inputs]]:
    """The inputs with one more kind of obstacle taken away each time, and its name."""
    for name, remove in _OBSTACLES.items():
        changed = replace(inputs, cluster=remove(inputs.cluster, baseline))
        if changed.cluster != inputs.cluster:
            yield name, (inputs := changed)
    if delays := {HELD, FOLLOWS} & {*inputs.history.jobs.columns}:
        yield "holds", replace(inputs, history=replace(inputs.history, jobs=inputs.history.jobs.drop(delays)))


def _more_of_others(cluster: Cluster, baseline: Cluster) -> Cluster:
    known = {node.name for node in baseline.nodes}
    for alike in () if cluster.is_pool else kinds_of_nodes(cluster, nodes_called(cluster, "")):
        if known.issuperset(node.name for node in alike) and alike[0].resources.get(CPUS):
            cluster, _ = with_count(cluster, alike, SLACK * len(alike) + SLACK)
    return cluster


def _no_limits(cluster: Cluster, _: Cluster) -> Cluster:
    policy = cluster.policy
    if not (policy.limits or policy.accounting() or cluster.licenses):
        return cluster
    slurm = policy.slurm and replace(policy.slurm, enforces_limits=False)
    return replace(cluster, policy=replace(policy, limits=(), slurm=slurm, slurm_limits=None), licenses={})


def _no_calendar(cluster: Cluster, _: Cluster) -> Cluster:
    """A reservation that jobs may name stays, since they could not run without it."""
    kept = tuple(each for each in cluster.reservations if each.by_name)
    return replace(cluster, reservations=kept, outages=(), closed_hours=())


_OBSTACLES: Final = {"other_nodes": _more_of_others, "limits": _no_limits, "calendar": _no_calendar}
