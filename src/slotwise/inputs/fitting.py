"""Says where a policy speaks of what the cluster or the history does not have."""

import re
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from slotwise.common.quantities import resource_name
from slotwise.formats.history import RESOURCE_PREFIX, History
from slotwise.model.cluster import Cluster
from slotwise.model.policy import Policy
from slotwise.model.priority import CPU_SECONDS, EQUIVALENTS, JOBS, NODES, SECONDS
from slotwise.model.resources import CPUS

NO_NODES = "A pool has no nodes"
_PSEUDONYMS = {
    "partition": r"partition_[0-9a-f]{8}",
    "reservation": r"reservation_[0-9a-f]{8}",
    "features": r"feature_[0-9a-f]{8}",
    "hosts": r"host[a-z]{5}[0-9]{7}",
}


def with_rules_of(queue: Cluster, cluster: Cluster) -> Cluster:
    """A queue's classes, partitions and reservations, where the cluster has none of its own."""
    names = frozenset(node.name for node in cluster.nodes)
    pools = (replace(each, nodes=each.nodes and names) for each in queue.sharing.pools)
    sharing = replace(queue.sharing, pools=tuple(pools))
    if not (own := cluster.sharing).classes:
        quantum = own.memory_quantum or sharing.memory_quantum
        own = replace(sharing, allotments=sharing.allotments | own.allotments, memory_quantum=quantum)
    return replace(
        cluster,
        partitions=cluster.partitions or tuple(replace(each, nodes=names) for each in queue.partitions),
        reservations=cluster.reservations or tuple(replace(each, nodes=names) for each in queue.reservations),
        timezone=cluster.timezone or queue.timezone,
        sharing=own,
    )


def without_rules_for_nodes(cluster: Cluster) -> tuple[Cluster, tuple[str, ...]]:
    """A pool is one node to the engine, on which such rules would let too little run."""
    policy = cluster.policy
    rules = [f"node access {policy.node_access}"] if policy.node_access != "shared" else []
    rules += ["limits on nodes"] if any(NODES in limit.most for limit in policy.limits) else []
    if not (cluster.is_pool and rules):
        return cluster, ()
    limits = (
        replace(limit, most={key: most for key, most in limit.most.items() if key != NODES})
        for limit in policy.limits
    )
    policy = replace(policy, node_access="shared", limits=tuple(limit for limit in limits if limit.most))
    return replace(cluster, policy=policy), (f"{NO_NODES}, so it does without {' and '.join(rules)}.",)


def without_whole_machines(cluster: Cluster, jobs: pl.DataFrame) -> tuple[Cluster, tuple[str, ...]]:
    """A RESERVE job would take all of a pool, however little it asks for."""
    sharing = cluster.sharing
    reserving = {each.name for each in sharing.classes if each.policy == "RESERVE"}
    if not (cluster.is_pool and reserving):
        return cluster, ()
    named = jobs["class"].unique() if "class" in jobs else ()
    if not (in_use := reserving & {*named, sharing.default_class()}):
        return cluster, ()
    classes = tuple(
        replace(each, policy="FIXED_SHARE", exact_size=False) if each.name in in_use else each
        for each in sharing.classes
    )
    return replace(cluster, sharing=replace(sharing, classes=classes)), (
        f"A pool has no machines to reserve, so jobs in {', '.join(sorted(in_use))} hold only their cpus.",
    )


def cpus_by_default(cluster: Cluster) -> int:
    """Those open to a job that names no partition."""
    names = {name for each in cluster.partitions if each.default for name in each.nodes}
    cpus = sum(node.resources[CPUS] for node in cluster.nodes if node.available and node.name in names)
    return cpus or cluster.total(CPUS)


def suited_to_default(cluster: Cluster, example: History) -> History:
    """Generated jobs within the default partition's MaxTime, and as far apart as keeps their load."""
    usual = next((each for each in cluster.partitions if each.default), None)
    nodes = [n for n in cluster.nodes if n.available and (usual is None or n.name in usual.nodes)]
    is_whole = usual.exclusive if usual else all(node.exclusive for node in nodes)
    grain = max((n.resources[CPUS] if is_whole else n.cpus_per_core for n in nodes), default=1)
    longest = usual.max_time if usual else None
    jobs = example.jobs.with_columns(pl.col("run", "limit").clip(1, longest))
    held = (-(-jobs["cpus"] // grain) * grain).dot(jobs["run"]) or 1
    asked = example.jobs["cpus"].dot(example.jobs["run"]) or 1
    return replace(example, jobs=jobs.with_columns((pl.col("submit") * (held / asked)).cast(pl.Int64)))


def spelt_as_in(cluster: Cluster, history: History) -> History:
    """Readers give resources lower-case names, but a Cluster object may have any."""
    if not any(column.startswith(RESOURCE_PREFIX) for column in history.jobs.columns):
        return history
    names = {name for node in cluster.nodes for name in node.resources}
    columns = {RESOURCE_PREFIX + resource_name(name): RESOURCE_PREFIX + name for name in sorted(names)}
    return replace(history, jobs=history.jobs.rename(columns, strict=False))


def without_pseudonyms(cluster: Cluster, history: History) -> tuple[History, tuple[str, ...]]:
    """The names of an anonymized history mean nothing to a real cluster, where no job could then run."""
    jobs = history.jobs
    if cluster.is_pool or not (columns := [name for name in _PSEUDONYMS if name in jobs]):
        return history, ()
    known = {each.name for each in cluster.partitions} | {each.name for each in cluster.reservations}
    known = known.union(*({node.name, *node.features} for node in cluster.nodes))
    firsts = {name: str(jobs[name].drop_nulls().first()).split(",")[0] for name in columns}
    unknown = [n for n, first in firsts.items() if first not in known and re.fullmatch(_PSEUDONYMS[n], first)]
    if not unknown:
        return history, ()
    notice = (
        f"The cluster does not know the anonymized names, so jobs run without their {', '.join(unknown)}."
    )
    return replace(history, jobs=jobs.drop(unknown)), (notice,)


def absent_resources(cluster: Cluster) -> Iterator[str]:
    limited = {name for limit in cluster.policy.limits for name in limit.most}
    for name in sorted(limited - {JOBS, NODES, SECONDS, CPU_SECONDS, EQUIVALENTS}):
        if not cluster.total(name):
            yield f"The cluster states no {name}, so limits on {name} change nothing."


def absent_credentials(policy: Policy, jobs: pl.DataFrame) -> Iterator[str]:
    kinds = {limit.kind for limit in policy.limits}
    if policy.order == "priority":
        kinds |= policy.priority.fair_share.keys() | policy.priority.points.keys()
    for kind in sorted(kinds):
        if kind not in jobs or not jobs[kind].count():
            yield f"No job names its {kind}, so priorities and limits by {kind} change nothing."
