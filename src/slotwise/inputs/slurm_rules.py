"""A partition's rules, held against the columns of a history."""

from collections.abc import Callable
from typing import Final, NamedTuple

import polars as pl

from slotwise.model.cluster import Partition
from slotwise.model.resources import FOREVER

_CPUS, _MEMORY, _NODES = map(pl.col, ("cpus", "memory_mb", "nodes"))


class Bound(NamedTuple):
    field: str
    """Of a partition."""
    amount: pl.Expr
    """What a job has of that which it bounds."""
    pick: Callable[[int, int], int] = max
    """Of two amounts, the one that is further out."""

    def extreme(self) -> pl.Expr:
        return self.amount.max() if self.pick is max else self.amount.min()

    def is_told_by(self, jobs: pl.DataFrame) -> bool:
        return set(self.amount.meta.root_names()) <= set(jobs.columns)


def _rounded_up(total: pl.Expr, parts: pl.Expr | int) -> pl.Expr:
    return -(-total // parts)


BOUNDS: Final = {
    "MaxTime": Bound("max_time", pl.col("limit")),
    "MaxNodes": Bound("max_nodes", _NODES),
    "MinNodes": Bound("min_nodes", _NODES, min),
    "MaxCPUsPerNode": Bound("max_cpus_per_node", _rounded_up(_CPUS, _NODES)),
    "MaxMemPerNode": Bound("max_memory_per_node", _rounded_up(_MEMORY, _NODES)),
    "MaxMemPerCPU": Bound("max_memory_per_cpu", _rounded_up(_MEMORY, _CPUS)),
}
_REFUSING: Final = ("MaxNodes", "MinNodes", "MaxCPUsPerNode", "MaxMemPerNode")
"""Every policy keeps MaxTime, and MaxMemPerCPU gives a job more cpus instead."""


def breaks_a_rule(partition: Partition, jobs: pl.DataFrame) -> list[pl.Expr]:
    broken = [pl.lit(True)] if partition.closed else []
    for bound in map(BOUNDS.__getitem__, _REFUSING):
        if (limit := getattr(partition, bound.field)) and bound.is_told_by(jobs):
            broken.append(bound.amount > limit if bound.pick is max else bound.amount < limit)
    return broken


def with_memory_rules(jobs: pl.DataFrame, partition: Partition, is_here: pl.Expr) -> pl.DataFrame:
    """If a history tells no memory at all, no default stands in."""
    if "memory_mb" not in jobs or not jobs["memory_mb"].max():
        return jobs
    nodes = _NODES.fill_null(1) if "nodes" in jobs else pl.lit(1)
    if partition.default_memory_per_node == FOREVER:
        asked = pl.col("exclusive").fill_null(False) if "exclusive" in jobs else False
        jobs = jobs.with_columns(exclusive=(is_here & _MEMORY.is_null()) | asked)
    elif partition.default_memory_per_cpu or partition.default_memory_per_node:
        usual = _CPUS * partition.default_memory_per_cpu + nodes * partition.default_memory_per_node
        jobs = jobs.with_columns(_MEMORY.fill_null(pl.when(is_here).then(usual)))
    if partition.max_memory_per_cpu:
        needed = pl.when(is_here).then(_rounded_up(_MEMORY, partition.max_memory_per_cpu))
        jobs = jobs.with_columns(pl.max_horizontal(_CPUS, needed))
    return jobs
