"""Decides which of a history's columns steer a replay on a given cluster.

What a cluster says nothing about is left out and named, rather than making every job impossible:
memory where no node states any, partitions where there are none, and nearly all on a plain pool.
"""

from typing import Final

import polars as pl

from slotwise.formats.history import RESOURCE_PREFIX
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CLASS_SLOTS, CPUS, DISK, GPUS, MEMORY, SIZES, SWAP

RESOURCE_COLUMNS: Final = {"cpus": CPUS, "memory_mb": MEMORY, "disk_mb": DISK, "swap_mb": SWAP, "gpus": GPUS}
LAYOUT: Final = ("nodes", "tasks", "tasks_per_node", "exclusive", "task_groups")
PLACE: Final = ("features", "hosts", "node_set", "node_cpus", "reservation")
ACCESS_LISTS: Final = {
    "user": "users",
    "group": "groups",
    "account": "accounts",
    "class": "classes",
    "qos": "qos",
    "attributes": "attributes",
}


def resource_of(column: str) -> str | None:
    if column.startswith(RESOURCE_PREFIX):
        return column.removeprefix(RESOURCE_PREFIX)
    return RESOURCE_COLUMNS.get(column)


def split_columns(jobs: pl.DataFrame, cluster: Cluster) -> tuple[list[str], list[str]]:
    """Of the filled columns that can steer a replay: those that do here, and those that do not."""
    steers = _steering(jobs.columns, cluster)
    filled = [name for name in steers if name in jobs and is_filled(jobs[name])]
    # Users have their table in every summary, and a pool's tasks are its cpus.
    in_use = {"user", "tasks", "asked_cpus"}
    if any(steers[name] for name in filled if name.startswith(RESOURCE_PREFIX + CLASS_SLOTS)):
        in_use.add("class")
    idle = [name for name in filled if not steers[name] and name not in in_use]
    return [name for name in filled if steers[name]], idle


def _steering(columns: list[str], cluster: Cluster) -> dict[str, bool]:
    nodes, has_nodes = cluster.nodes, not cluster.is_pool
    slurm = cluster.policy.slurm
    stated = {name for node in nodes for name, amount in node.resources.items() if amount}
    steers = dict.fromkeys(LAYOUT + PLACE, has_nodes)
    for column in columns:
        if resource := resource_of(column):
            if resource.startswith(CLASS_SLOTS):
                steers[column] = any(name.startswith(CLASS_SLOTS) for name in stated)
            else:
                steers[column] = resource in stated or (has_nodes and resource not in SIZES)
    for column, entries in ACCESS_LISTS.items():
        listed = any(getattr(each.access, entries) for each in cluster.reservations)
        steers[column] = listed or column in _credentials(cluster)
    return steers | {
        "cpus": True,
        "alternatives": True,
        "asked_cpus": slurm is not None and bool(slurm.priority.resources),
        "tasks": has_nodes or "alternatives" in columns,
        "reservation": has_nodes or bool(cluster.reservations),
        "partition": bool(cluster.partitions),
        "os": any(node.os for node in nodes),
        "arch": any(node.arch for node in nodes),
        "node_memory_mb": MEMORY in stated,
        "node_disk_mb": DISK in stated,
    }


def _credentials(cluster: Cluster) -> set[str]:
    """Those by which the policy tells jobs apart."""
    policy, priority = cluster.policy, cluster.policy.priority
    kinds: set[str] = {limit.kind for limit in policy.limits}
    if policy.order == "priority":
        kinds |= {*priority.points, *(kind for kind, weight in priority.fair_share.items() if weight)}
    for rules in (partition.admission for partition in cluster.partitions):
        tests = {"user": rules.users, "account": rules.accounts | rules.denied_accounts}
        kinds |= {kind for kind, names in (tests | {"qos": rules.qos | rules.denied_qos}).items() if names}
    if policy.slurm is not None:
        kinds |= {"user", "account", "qos"}
    if cluster.sharing.classes:
        kinds |= {"user", "class"}
    if (
        policy.order == "share"
        or policy.predict_run_times
        or cluster.sharing.allotments
        or any(limit.per_user for limit in policy.limits)
    ):
        kinds.add("user")
    return kinds


def is_filled(column: pl.Series) -> bool:
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return bool(column.max())
    return column.null_count() < len(column)
