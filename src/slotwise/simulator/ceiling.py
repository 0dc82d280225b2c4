"""The largest purchase that could help, and what still holds jobs back when even that misses a goal."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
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
MOST_NODES, MOST_CPUS = 100_000, 1_000_000_000


def most_useful(inputs: Inputs, node: Node, load: float) -> int:
    """So many more nodes like this one would hold all the jobs at once, or else their peak several times."""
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
    changes = pl.concat([runs, ends]).sort("time", "packed")
    sums = changes.select(pl.col("own").clip(0).sum().ceil(), pl.col("packed").cum_sum().max().ceil())
    every, peak = (int(each or 1) for each in sums.collect().row(0))
    return min(every, MOST_CPUS if cluster.is_pool else min(max(SLACK * peak, FEW_NODES), MOST_NODES))


def without_obstacles(inputs: Inputs, baseline: Cluster, load: float) -> Iterator[tuple[str, Inputs]]:
    """The inputs with one more kind of obstacle taken away each time, and its name."""
    removals: dict[str, Callable[[Cluster], Cluster]] = {
        "other_nodes": partial(_more_of_others, inputs, baseline, load),
        "limits": _no_limits,
        "calendar": _no_calendar,
    }
    for name, remove in removals.items():
        changed = replace(inputs, cluster=remove(inputs.cluster))
        if changed.cluster != inputs.cluster:
            yield name, (inputs := changed)
    if delays := {HELD, FOLLOWS} & {*inputs.history.jobs.columns}:
        yield "holds", replace(inputs, history=replace(inputs.history, jobs=inputs.history.jobs.drop(delays)))


def _more_of_others(inputs: Inputs, baseline: Cluster, load: float, cluster: Cluster) -> Cluster:
    known = {node.name for node in baseline.nodes}
    kinds = [] if cluster.is_pool else kinds_of_nodes(cluster, nodes_called(cluster, ""))
    for alike in kinds:
        if known.issuperset(node.name for node in alike) and alike[0].resources.get(CPUS):
            bounded = max(SLACK * len(alike), SLACK * FEW_NODES // len(kinds))
            cluster, _ = with_count(cluster, alike, min(most_useful(inputs, alike[0], load), bounded))
    return cluster


def _no_limits(cluster: Cluster) -> Cluster:
    policy = cluster.policy
    if not (policy.limits or policy.accounting() or cluster.licenses):
        return cluster
    slurm = policy.slurm and replace(policy.slurm, enforces_limits=False)
    return replace(cluster, policy=replace(policy, limits=(), slurm=slurm, slurm_limits=None), licenses={})


def _no_calendar(cluster: Cluster) -> Cluster:
    """A reservation that jobs may name stays, since they could not run without it."""
    kept = tuple(each for each in cluster.reservations if each.by_name)
    return replace(cluster, reservations=kept, outages=(), closed_hours=())
