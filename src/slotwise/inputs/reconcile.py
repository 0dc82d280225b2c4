"""Reconciles a history with the cluster that it is replayed on, where one speaks of what the other lacks.

What a cluster says nothing about is left out and named, rather than making every job impossible:
memory where no node states any, partitions where there are none, and nearly all on a plain pool.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Final

import polars as pl

from slotwise.common.card_resources import SHARDS_PER_CARD
from slotwise.common.quantities import resource_name
from slotwise.common.text import listed
from slotwise.formats.history import RESOURCE_PREFIX, History
from slotwise.formats.requests import parse_names
from slotwise.model.cluster import Cluster
from slotwise.model.job import ANY_RESERVATION
from slotwise.model.priority import CPU_SECONDS, EQUIVALENTS, IDLE_JOBS, JOBS, NODES, SECONDS
from slotwise.model.resources import (
    CLASS_SLOTS,
    CPUS,
    DISK,
    FOREVER,
    GPU_PARTS,
    GPUS,
    MEMORY,
    SHARDS,
    SIZES,
    SWAP,
)
from slotwise.model.slurm import Association, Qos

NO_NODES: Final = "A pool has no nodes"
LIMIT_MEASURES: Final = (JOBS, IDLE_JOBS, NODES, SECONDS, CPU_SECONDS, EQUIVALENTS)
"""What limits count beside resources. Every job has some of each."""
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

_PSEUDONYMS: Final = {
    "partition": r"partition_[0-9a-f]{8}",
    "reservation": r"reservation_[0-9a-f]{8}",
    "features": r"feature_[0-9a-f]{8}",
    "hosts": r"host[a-z]{5}[0-9]{7}",
}
_HELD: Final = pl.col("as_allocated").fill_null(False)
_TOTALS: Final = {"cpus": CPUS, "memory_mb": MEMORY, "gpus": GPUS}
_LIMIT, _RUN = pl.col("limit"), pl.col("run")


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


def with_resource_names(cluster: Cluster, history: History) -> History:
    """Readers give resources lower-case names, but a Cluster object may have any."""
    if not any(column.startswith(RESOURCE_PREFIX) for column in history.jobs.columns):
        return history
    names = {name for node in cluster.nodes for name in node.resources}
    columns = {RESOURCE_PREFIX + resource_name(name): RESOURCE_PREFIX + name for name in sorted(names)}
    return replace(history, jobs=history.jobs.rename(columns, strict=False))


def with_shared_gpus(cluster: Cluster, history: History) -> tuple[Cluster, History]:
    """Jobs that shared a GPU take shards, of which a node without any gets a thousand for each GPU."""
    jobs, column = history.jobs, RESOURCE_PREFIX + SHARDS
    is_plain = "gpu_share" in jobs and "gpus" in jobs and column not in jobs and not cluster.total(SHARDS)
    if not (is_plain and cluster.total(GPUS)):
        return cluster, history

    def with_shards(has: dict[str, int]) -> dict[str, int]:
        return has | dict.fromkeys((SHARDS, GPU_PARTS), has[GPUS] * SHARDS_PER_CARD) if has.get(GPUS) else has

    nodes = tuple(
        replace(
            node,
            resources=with_shards(node.resources),
            slots=tuple(replace(slot, resources=with_shards(slot.resources)) for slot in node.slots),
        )
        for node in cluster.nodes
    )
    is_sharer = (pl.col("gpus") == 1) & pl.col("gpu_share").is_between(0, 1, "right")
    shards = (pl.col("gpu_share").clip(0, 1) * SHARDS_PER_CARD).cast(pl.Int64, strict=False).clip(1)
    jobs = jobs.with_columns(
        pl.when(is_sharer).then(shards).alias(column), gpus=pl.when(is_sharer).then(0).otherwise("gpus")
    )
    return replace(cluster, nodes=nodes), replace(history, jobs=jobs)


def without_what_is_lacking(
    cluster: Cluster, history: History, has_slurm_conf: bool
) -> tuple[History, tuple[str, ...]]:
    """Jobs that really ran do without a resource, a feature or a reservation that the cluster lacks."""
    if cluster.is_pool or not (has_slurm_conf or "as_allocated" in history.jobs):
        return history, ()
    jobs, lacks = _without_resources(cluster, history.jobs)
    features = frozenset().union(*{node.features for node in cluster.nodes})
    for column, known, words in (
        ("features", features, "No node has the feature"),
        ("node_set", features, "No node has the feature"),
        ("reservation", {each.name for each in cluster.reservations}, "The cluster lacks the reservation"),
    ):
        if "as_allocated" in jobs:
            jobs, unknown = _with_known_names(jobs, column, known)
            lacks += [f"{words} {listed(unknown)}"] if unknown else []
    return replace(history, jobs=jobs), tuple(f"{lack}, so jobs do without." for lack in lacks)


def _without_resources(cluster: Cluster, jobs: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Where it is a model of GPU that no node has, the count of GPUs still holds."""
    present = {RESOURCE_PREFIX + name for node in cluster.nodes for name in node.resources}
    lost = [name for name in jobs.columns if name.startswith(RESOURCE_PREFIX) and name not in present]
    names = listed(column.removeprefix(RESOURCE_PREFIX) for column in lost)
    return jobs.drop(lost), [f"No node has {names}"] if lost else []


def _with_known_names(
    jobs: pl.DataFrame, column: str, known: Collection[str]
) -> tuple[pl.DataFrame, list[str]]:
    """Also the names that were taken out of the column's lists."""
    kept, unknown = {}, set[str]()
    for text in jobs[column].drop_nulls().unique().cast(pl.String) if column in jobs else ():
        rule = "".join(re.findall(r"^\w+:feature:", text)) if column == "node_set" else ""
        names = parse_names(text.removeprefix(rule)) if rule or column != "node_set" else []
        if missing := {name for name in names if name not in known and name != ANY_RESERVATION}:
            left = ",".join(name for name in names if name not in missing)
            kept[text], unknown = rule + left if left else None, unknown | missing
    if kept:
        jobs = jobs.with_columns(pl.col(column).cast(pl.String).replace(kept))
    return jobs, sorted(unknown)


def idle_rule_notices(cluster: Cluster, jobs: pl.DataFrame) -> Iterator[str]:
    """On the priorities and limits that go by what no job names, or by what no node has."""
    policy = cluster.policy
    kinds = {limit.kind for limit in policy.limits}
    if policy.order == "priority":
        kinds |= policy.priority.fair_share.keys() | policy.priority.points.keys()
    for kind in sorted(kinds):
        if kind not in jobs or not jobs[kind].count():
            if kind != "partition" or not cluster.partitions:  # or else each has the default one
                yield f"No job names its {kind}, so priorities and limits by {kind} change nothing."
        elif kind == "partition" and not cluster.partitions:
            yield "The cluster states no partitions, so limits by partition change nothing."
    for name in sorted({name for limit in policy.limits for name in limit.most}.difference(LIMIT_MEASURES)):
        if not cluster.total(name):
            yield f"The cluster states no {name}, so limits on {name} change nothing."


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
        "licenses": bool(cluster.licenses),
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
        tests |= {"group": rules.groups, "qos": rules.qos | rules.denied_qos}
        kinds |= {kind for kind, names in tests.items() if names}
    if policy.slurm or policy.accounting():
        kinds |= {"user", "account", "qos"}
    if cluster.sharing.classes:
        kinds |= {"user", "class"}
    if any(each.classes for each in cluster.closed_hours):
        kinds.add("class")
    if (
        policy.order == "share"
        or policy.predict_run_times
        or cluster.sharing.allotments
        or any(limit.per_user for limit in policy.limits)
    ):
        kinds.add("user")
    return kinds


def resource_of(column: str) -> str | None:
    if column.startswith(RESOURCE_PREFIX):
        return column.removeprefix(RESOURCE_PREFIX)
    return RESOURCE_COLUMNS.get(column)


def is_filled(column: pl.Series) -> bool:
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return bool(column.max())
    return column.null_count() < len(column)


def as_allocated(jobs: pl.DataFrame, cluster: Cluster) -> pl.DataFrame:
    """Records of what jobs really held, restated so that they load this cluster as they loaded their own.

    This is not admission: it refuses nothing, and only rewrites what the engine is then asked to admit.
    """
    jobs = jobs.with_columns(_limit_that_covers_the_run(jobs, cluster))
    if "nodes" in jobs and not cluster.is_pool:
        jobs = _spread_freely_where_needed(jobs, cluster)
    return jobs


def _limit_that_covers_the_run(jobs: pl.DataFrame, cluster: Cluster) -> pl.Expr:
    """The engine ends a run at its limit. A longer one stops short of any rule that would refuse the job."""
    most = {each.name: each.max_time for each in cluster.partitions if each.max_time is not None}
    named = partition_of(jobs, cluster).replace_strict(most, default=FOREVER, return_dtype=pl.Int64)
    bounds = (pl.when(wall >= _LIMIT).then(wall) for wall in set(wall_times(cluster)))
    longest = pl.min_horizontal(_RUN, named, *bounds)
    return pl.when(_HELD, longest > _LIMIT).then(longest).otherwise(_LIMIT).alias("limit")


def wall_times(cluster: Cluster) -> Iterator[int]:
    """Each bound that a limit, an association or a QOS sets on a job's time."""
    slurm = cluster.policy.slurm or cluster.policy.accounting()
    holders: list[Association | Qos] = [*slurm.associations, *slurm.qos] if slurm else []
    per_job = [each.per_job for each in holders]
    for most in (*per_job, *(limit.most for limit in cluster.policy.limits)):
        if SECONDS in most:
            yield most[SECONDS]


def _spread_freely_where_needed(jobs: pl.DataFrame, cluster: Cluster) -> pl.DataFrame:
    """A job that had 16, 16 and 8 cpus may find no three nodes with 14. It then takes any number of nodes."""
    totals = [name for name, resource in _TOTALS.items() if name in jobs and cluster.total(resource)]
    asks = jobs.select("nodes", *totals, where=partition_of(jobs, cluster)).with_row_index("row")
    asks = asks.filter(jobs.select(_HELD & (pl.col("nodes") > 1)).to_series())
    distinct = asks.group_by("where", "nodes", *totals).agg("row").with_row_index("ask")
    fits = pl.all_horizontal(
        pl.col(name).fill_null(0) <= pl.col(f"node_{name}") * pl.col("nodes") for name in totals
    )
    even = (
        distinct.drop("row")
        .join(_kinds_of_nodes(cluster), on="where")
        .filter(fits)
        .filter(pl.sum("len").over("ask") >= pl.col("nodes"))
    )
    uneven = distinct.join(even, on="ask", how="anti")["row"].explode().drop_nulls()
    return jobs.with_columns(jobs["nodes"].clone().scatter(uneven, None)) if len(uneven) else jobs


def _kinds_of_nodes(cluster: Cluster) -> pl.DataFrame:
    """How many nodes of each size there are in each partition."""
    members = {each.name: each.nodes for each in cluster.partitions} | {"": None}
    rows = [
        (where, *(node.resources.get(resource, 0) for resource in _TOTALS.values()))
        for where, names in members.items()
        for node in cluster.nodes
        if node.available and (names is None or node.name in names)
    ]
    schema = {"where": pl.String} | {f"node_{name}": pl.Int64 for name in _TOTALS}
    return pl.DataFrame(rows, schema, orient="row").group_by(*schema).len()


def partition_of(jobs: pl.DataFrame, cluster: Cluster) -> pl.Expr:
    """The name of each job's partition, or else of the default. Empty where there is none to choose."""
    default = next((each.name for each in cluster.partitions if each.default), "")
    if "partition" in jobs and cluster.partitions:
        return pl.col("partition").cast(pl.String).fill_null(default)
    return pl.repeat(default, pl.len())
