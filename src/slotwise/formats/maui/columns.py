"""Puts a record's facts together as the columns of a history, and names what has no effect."""

from typing import Final

import polars as pl

from slotwise.formats.history import COLUMNS, RESOURCE_PREFIX, Purpose
from slotwise.formats.maui.facts import fact
from slotwise.formats.maui.shapes import positive
from slotwise.formats.maui.tokens import DEFAULT, NEVER, NONE
from slotwise.model.job import ANY_RESERVATION

_PAST: Final = {
    "status": "state",
    "queued": "system queue time",
    "allocated_cpus": "tasks allocated",
    "delivered_qos": "delivered QOS",
    "backfilled": "flag BACKFILL",
    "cpu_seconds": "processor-seconds used",
    "used_partition": "partition used",
}
_PLACEMENT: Final = {
    "nodes": "nodes requested",
    "tasks_per_node": "tasks per node",
    "exclusive": "node access",
    "task_groups": "PBS task groups",
    "alternatives": "task and limit lists",
    "hosts": "required hosts",
    "network": "network",
    "arch": "architecture",
    "os": "OS",
    "features": "features",
    "node_memory_mb": "node memory",
    "node_disk_mb": "node disk",
    "node_set": "resource set",
    "memory_mb": "memory per task",
    "disk_mb": "disk per task",
    "swap_mb": "swap per task",
    "attributes": "job attributes",
    "reservation": "reservation",
    "partition": "extension PARTITION",
    "earliest_start": "earliest start",
    "gpus": "GPUs",
}
_IDLE: Final[dict[Purpose, dict[str, str]]] = {"replay": _PAST, "stats": _PLACEMENT, "convert": {}}
"""The columns that change nothing for a purpose, each with the field that it comes from."""
_MASTER: Final = {"master_features": "extension MFEATURE", "master_memory": "extension MMEM"}

_UNREAD: Final = (
    "executable",
    "allocated hosts",
    "resource manager",
    "application simulator",
    "reserved field",
)
_EMPTY: Final = (NONE, DEFAULT, "0")


def add_columns(rows: pl.DataFrame, purpose: Purpose) -> pl.DataFrame:
    """Add the columns that are more than a single fact."""
    reservation = pl.when(fact(rows, "any_reservation", pl.Boolean)).then(pl.lit(ANY_RESERVATION))
    used = pl.col("processor-seconds used")
    rows = _heed_master_node(rows)
    return rows.with_columns(
        *_joined(rows, "features", "pbs_features", "network", "only_node_features"),
        *_joined(rows, "attributes", "preemptee"),
        *_comparison(rows, "node_memory_mb", "memory_operator"),
        *_comparison(rows, "node_disk_mb", "disk_operator"),
        job_id="job id",
        limit=fact(rows, "limit"),
        qos=_qos(rows, purpose),
        reservation=_text(rows, "reservation").fill_null(reservation.cast(pl.Categorical)),
        earliest_start=positive(pl.col("earliest start")),
        cpu_seconds=pl.when(used >= 0).then(used),
    )


def select_jobs(rows: pl.DataFrame, purpose: Purpose) -> pl.DataFrame:
    """The history's columns, without those that say nothing. A replay queues and backfills afresh."""
    cleared = ("queued", "backfilled") if purpose == "replay" else ()
    names = [n for n in rows.columns if n in COLUMNS or n == "class_slots" or n.startswith(RESOURCE_PREFIX)]
    return rows.select(name for name in names if name not in cleared and _is_filled(rows, name))


def without_effect(rows: pl.DataFrame, purpose: Purpose) -> list[str]:
    """The names of the fields that hold values, but change nothing for this purpose."""
    held = {name: pl.lit(not rows[name].unique().cast(pl.String).is_in(_EMPTY).all()) for name in _UNREAD}
    held["bypass count"] = pl.col("bypass count") > 0
    held["deadline"] = pl.col("deadline").is_between(1, NEVER - 1)
    idle = _IDLE[purpose] | _MASTER
    held |= {label: _says_something(rows, name) for name, label in idle.items() if name in rows}
    if purpose != "replay" and "delivered_qos" in rows and "requested_qos" in rows:
        lost = "requested" if purpose == "stats" else "delivered"
        held[f"{lost} QOS"] = pl.col("requested_qos") != pl.col("delivered_qos")
    if purpose == "stats" and any(name.startswith(RESOURCE_PREFIX) for name in rows.columns):
        held["extension GRES"] = pl.lit(True)
    found = rows.select(**{label: condition.any() for label, condition in held.items()})
    return [label for label in found.columns if found[label].item()]


def _heed_master_node(rows: pl.DataFrame) -> pl.DataFrame:
    """A history asks the same of all a job's nodes. So what the master needs counts where it is the only one.

    Where it does not count, it stays in its own column.
    """
    tasks = pl.col("tasks")
    is_alone = pl.coalesce(pl.col("tasks_per_node") >= tasks, pl.col("nodes") == 1, tasks == 1)
    is_alone &= fact(rows, "alternatives").is_null()
    if "master_features" in rows:
        features = pl.col("master_features")
        rows = rows.with_columns(
            pl.when(~is_alone).then(features), only_node_features=pl.when(is_alone).then(features)
        )
    if "master_memory" in rows:
        size, own = pl.col("master_memory"), fact(rows, "node_memory_mb")
        counts = is_alone & size.is_not_null() & own.is_null()
        rows = rows.with_columns(
            pl.when(~counts).then(size),
            node_memory_mb=pl.when(counts).then(size).otherwise(own),
            memory_operator=pl.when(counts)
            .then(_text(rows, "master_operator"))
            .otherwise(_text(rows, "memory_operator")),
        )
    return rows


def _says_something(rows: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name) > 0 if rows[name].dtype.is_float() else pl.col(name).is_not_null()


def _is_filled(rows: pl.DataFrame, name: str) -> bool:
    return rows[name].null_count() < rows.height


def _text(rows: pl.DataFrame, name: str) -> pl.Expr:
    return fact(rows, name, pl.Categorical)


def _qos(rows: pl.DataFrame, purpose: Purpose) -> pl.Expr:
    requested = pl.coalesce(_text(rows, "requested_qos"), _text(rows, "extension_qos"))
    delivered = _text(rows, "delivered_qos")
    if purpose == "replay":
        return requested
    return pl.coalesce(delivered, requested) if purpose == "stats" else pl.coalesce(requested, delivered)


def _joined(rows: pl.DataFrame, column: str, *others: str) -> list[pl.Expr]:
    if not any(name in rows for name in others):
        return []
    parts = [_text(rows, name).cast(pl.String) for name in (column, *others)]
    joined = pl.concat_str(parts, separator=",", ignore_nulls=True)
    return [pl.when(joined != "").then(joined).cast(pl.Categorical).alias(column)]


def _comparison(rows: pl.DataFrame, column: str, operator: str) -> list[pl.Expr]:
    if column not in rows:
        return []
    text = pl.concat_str(_text(rows, operator).cast(pl.String).fill_null(">="), column)
    return [text.cast(pl.Categorical).alias(column)]
