"""Each association's usage when a history starts, from the jobs that ran before, for Slurm's fair share.

It is worked out anew for each scenario, since it depends on the billing weights and the half-life.
"""

import math
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, time
from typing import Final

import polars as pl

from slotwise.engine import first_day_after
from slotwise.formats.history import History
from slotwise.inputs.reconcile import partition_of, resource_of
from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner
from slotwise.model.priority import NODES
from slotwise.model.slurm import AccountTree, Association, PartitionPolicy, SlurmPolicy

_OWNER: Final = ("user", "account", "qos")
_Key = tuple[str, str, str]


def with_starting_usage(cluster: Cluster, history: History) -> Cluster:
    """A user's RawUsage, where it is stated, takes the place of what its jobs show."""
    slurm = cluster.policy.slurm
    if slurm is None or not slurm.priority.fair_share:
        return cluster
    tree = AccountTree(slurm.associations)
    stated = {_key(each): each.usage for each in slurm.associations if each.user and each.usage}
    by_user = _used_by_jobs(history, cluster, slurm, tree) | stated
    if not by_user:
        return cluster
    usage = dict(by_user)
    for (account, _, _), used in by_user.items():
        for above in tree.lineage(account):
            usage[_key(above)] = usage.get(_key(above), 0.0) + used
    listed = {_key(each): each for each in slurm.associations}
    associations = (
        replace(listed.get(key) or Association(*key[:2]), usage=usage.get(key, 0.0)) for key in listed | usage
    )
    return replace(
        cluster, policy=replace(cluster.policy, slurm=replace(slurm, associations=tuple(associations)))
    )


def _key(association: Association) -> _Key:
    return association.account, association.user, association.partition


def _used_by_jobs(
    history: History, cluster: Cluster, slurm: SlurmPolicy, tree: AccountTree
) -> dict[_Key, float]:
    if history.earlier is None or history.since is None:
        return {}
    since, priority = history.since, slurm.priority
    jobs = pl.concat([history.earlier, history.jobs.filter(pl.col("start") < since)], how="diagonal_relaxed")
    counted_from = _last_reset(history, cluster, jobs, priority.reset_period)
    times = (pl.col("start"), pl.col("start") + pl.col("run"))
    began, ended = (each.clip(counted_from, since) - since for each in times)
    decay = math.log(2) / priority.half_life if priority.half_life else 0
    seconds = ((ended * decay).exp() - (began * decay).exp()) / decay if decay else ended - began
    resources = {name: resource for name in jobs.columns if (resource := resource_of(name))}
    resources |= {"nodes": NODES} if "nodes" in jobs else {}
    alike = jobs.group_by(
        *(name for name in _OWNER if name in jobs), *resources, partition=partition_of(jobs, cluster)
    ).agg(seconds=seconds.sum())
    used = Counter[_Key]()
    for row in alike.sort(pl.all()).iter_rows(named=True):
        partition = row["partition"]
        owner = Owner(row.get("user") or "", account=row.get("account") or "", qos=row.get("qos") or "")
        amounts = {resource: row[name] or 0 for name, resource in resources.items()}
        billed = slurm.partitions.get(partition, PartitionPolicy()).billed(
            amounts, "MAX_TRES" in priority.flags
        )
        factor = slurm.qos_named(tree.qos_of(owner, partition)).usage_factor
        used[_key(tree.of(owner, partition))] += billed * factor * row["seconds"]
    return {key: float(amount) for key, amount in used.items() if amount > 0}


def _last_reset(history: History, cluster: Cluster, jobs: pl.DataFrame, period: str) -> int:
    """When PriorityUsageResetPeriod last cleared all usage, or else when the first job started."""
    last: int = jobs.select(pl.min("start").fill_null(0)).item()
    zone = cluster.timezone or history.timezone or UTC
    while period != "none":
        day = first_day_after(datetime.fromtimestamp(last + history.epoch, zone).date(), period)
        following = int(datetime.combine(day, time(), zone).timestamp()) - history.epoch
        if following > (history.since or 0):
            break
        last = following
    return min(last, history.since or 0)
