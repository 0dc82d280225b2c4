"""What a job asks for: its tasks, their layout over nodes, and its totals of each resource."""

from typing import Final

import polars as pl

from slotwise.formats.history import RESOURCE_PREFIX, Purpose, RowFilter, SkipRule
from slotwise.formats.maui.extensions import GENERIC
from slotwise.formats.maui.facts import NOTICE, check_width, fact, prefixed
from slotwise.formats.maui.options import MauiOptions
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CLASS_SLOTS, CPUS, GPUS, LARGEST_AMOUNT

PER_TASK: Final = {"memory_mb": "memory_per_task", "disk_mb": "disk_per_task", "swap_mb": "swap_per_task"}

_TASKS, _NODES, _PER_NODE, _CPUS_EACH = map(pl.col, ("tasks", "nodes", "tasks_per_node", "cpus_per_task"))


def settle_shapes(
    rows: pl.DataFrame, cluster: Cluster | None, options: MauiOptions, row_filter: RowFilter
) -> pl.DataFrame:
    """Add the columns of layout and amounts, and drop the records that contradict themselves."""
    rows = _count_tasks(rows)
    amounts = _amounts_per_task(rows)
    rows = row_filter.drop(
        rows, _rules([*amounts.values(), fact(rows, "class_slots"), fact(rows, "gpus_per_node")])
    )
    allocated = positive(pl.col("tasks allocated") * _CPUS_EACH.cast(pl.Float64)).clip(1, LARGEST_AMOUNT)
    rows = rows.with_columns(
        **{column: positive(_TASKS * amount) for column, amount in amounts.items()},
        allocated_cpus=allocated.cast(pl.Int64),
    )
    return _lay_out(_match_nodes(_merge_tasks(rows), options), cluster)


def add_class_slots(
    jobs: pl.DataFrame, purpose: Purpose, cluster: Cluster | None, row_filter: RowFilter
) -> pl.DataFrame:
    """Turn `class_slots`, the slots that one task takes, into a resource for each class where it counts."""
    if "class_slots" not in jobs:
        return jobs
    name, slots = pl.col("class"), pl.col("class_slots")
    most = dict(jobs.group_by(name).agg(slots.max()).drop_nulls().iter_rows())
    resources = {resource for node in cluster.nodes for resource in node.resources} if cluster else set()
    served = [item.removeprefix(CLASS_SLOTS) for item in resources if item.startswith(CLASS_SLOTS)]
    if purpose == "convert":  # any of them may run short, on whichever cluster replays the new file
        counted = list(most)
    elif purpose == "replay" and cluster and served:
        jobs = row_filter.drop(jobs, [("no node serves its class", ~name.is_in(served), name)])
        counted = [item for item in served if item in most and _can_run_short(cluster, item, most[item])]
    else:
        counted = [item for item, count in most.items() if count > 1]
    check_width(len(counted))
    totals = {
        RESOURCE_PREFIX + CLASS_SLOTS + c: pl.when(name == c).then(slots * _TASKS) for c in sorted(counted)
    }
    return jobs.with_columns(**totals).drop("class_slots")


def positive(amount: pl.Expr) -> pl.Expr:
    return pl.when(amount > 0).then(amount)


def _can_run_short(cluster: Cluster, job_class: str, slots_per_task: int) -> bool:
    return any(
        node.resources.get(CLASS_SLOTS + job_class, 0) < slots_per_task * node.resources.get(CPUS, 0)
        for node in cluster.nodes
    )


def _count_tasks(rows: pl.DataFrame) -> pl.DataFrame:
    """A PBS request stands in for the fields of nodes and tasks per node."""
    is_plain = fact(rows, "is_pbs", pl.Boolean).is_null()
    per_node = pl.coalesce(fact(rows, "tasks_per_node"), pl.when(is_plain).then("tasks per node"))
    rows = rows.with_columns(
        tasks=positive(fact(rows, "tasks")),
        nodes=positive(pl.when(is_plain).then("nodes requested")),
        tasks_per_node=positive(per_node).clip(1, LARGEST_AMOUNT),
        cpus_per_task=pl.col("processors per task").clip(1),
    )
    implied = (_NODES.cast(pl.Float64) * _PER_NODE.fill_null(1)).clip(1, 2 * LARGEST_AMOUNT).cast(pl.Int64)
    return rows.with_columns(
        pl.coalesce(_TASKS, implied, 1),
        _TASKS.is_null().alias(f"{NOTICE}A request of 0 tasks became 1, or as many as its nodes imply"),
    )


def _amounts_per_task(rows: pl.DataFrame) -> dict[str, pl.Expr]:
    generic = {n if n == GPUS else RESOURCE_PREFIX + n: each for n, each in prefixed(rows, GENERIC).items()}
    sizes = {total: pl.col(each) for total, each in PER_TASK.items() if each in rows}
    return {"cpus": _CPUS_EACH, **sizes, **generic}


def _rules(amounts: list[pl.Expr]) -> list[SkipRule]:
    largest = _TASKS.cast(pl.Float64) * pl.max_horizontal(amounts)
    disagree = (_PER_NODE > 1) & (_NODES.cast(pl.Float64) * _PER_NODE != _TASKS)
    layout = pl.format("{} nodes of {} tasks are not {} tasks", _NODES, _PER_NODE, _TASKS)
    return [
        ("too large a request", largest > LARGEST_AMOUNT, f"a total is above {LARGEST_AMOUNT}"),
        ("nodes and tasks disagree", disagree, layout),
    ]


def _merge_tasks(rows: pl.DataFrame) -> pl.DataFrame:
    """The tasks that share a node's GPUs become one task, which holds them all."""
    if "tasks_to_merge" not in rows:
        return rows
    size = pl.min_horizontal(pl.col("tasks_to_merge").fill_null(1), _TASKS)
    merged = -(-_TASKS // size)
    return rows.with_columns(
        *(pl.col(name) * size for name in ("cpus_per_task", "class_slots") if name in rows),
        tasks=merged,
        gpus=pl.coalesce(merged * pl.col("gpus_per_node"), fact(rows, GPUS)),
    )


def _match_nodes(rows: pl.DataFrame, options: MauiOptions) -> pl.DataFrame:
    if options.node_match == "exactnode":
        needed = -(-_TASKS // _PER_NODE.fill_null(1))
        is_free = fact(rows, "task_groups").is_null() & fact(rows, "hosts").is_null()
        return rows.with_columns(_NODES.fill_null(pl.when(is_free).then(needed)))
    if options.node_match == "exactproc":
        cpus = pl.format("=={}", _PER_NODE.cast(pl.Int128) * _CPUS_EACH).cast(pl.Categorical)
        return rows.with_columns(pl.when(_PER_NODE <= _TASKS).then(_PER_NODE), node_cpus=cpus)
    return rows


def _lay_out(rows: pl.DataFrame, cluster: Cluster | None) -> pl.DataFrame:
    """To Maui the nodes requested are a minimum, so a count too small to hold the job says nothing."""
    nodes = _NODES.clip(upper_bound=_TASKS)
    if cluster and cluster.nodes:
        widest = max(node.resources.get(CPUS, 0) for node in cluster.nodes)
        nodes = pl.when(-(-_TASKS // nodes) * _CPUS_EACH <= widest).then(nodes)
    per_node = pl.when(fact(rows, "single_task", pl.Boolean)).then(1).otherwise(_PER_NODE)
    return rows.with_columns(nodes=nodes, tasks_per_node=per_node)
