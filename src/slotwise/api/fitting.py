"""Says where a policy speaks of what the cluster or the history does not have."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from slotwise.model.cluster import Cluster
from slotwise.model.policy import Policy
from slotwise.model.priority import NODES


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
    return replace(cluster, policy=policy), (
        f"A pool has no nodes, so it does without {' and '.join(rules)}.",
    )


def absent_credentials(policy: Policy, jobs: pl.DataFrame) -> Iterator[str]:
    kinds = {limit.kind for limit in policy.limits}
    if policy.order == "priority":
        kinds |= policy.priority.fair_share.keys() | policy.priority.points.keys()
    for kind in sorted(kinds):
        if kind not in jobs or not jobs[kind].count():
            yield f"No job names its {kind}, so priorities and limits by {kind} change nothing."
