"""Fits records of what jobs really held to a cluster, so that they load it as they loaded their own."""

from collections.abc import Iterator
from typing import Final

import polars as pl

from slotwise.model.cluster import Cluster
from slotwise.model.priority import SECONDS
from slotwise.model.resources import CPUS, FOREVER, GPUS, MEMORY

_HELD: Final = pl.col("as_allocated").fill_null(False)
_TOTALS: Final = {"cpus": CPUS, "memory_mb": MEMORY, "gpus": GPUS}
_LIMIT, _RUN = pl.col("limit"), pl.col("run")


def as_allocated(jobs: pl.DataFrame, cluster: Cluster) -> pl.DataFrame:
    jobs = jobs.with_columns(_limit_that_covers_the_run(jobs, cluster))
    if "nodes" in jobs and not cluster.is_pool:
        jobs = _spread_freely_where_needed(jobs, cluster)
    return jobs


def _limit_that_covers_the_run(jobs: pl.DataFrame, cluster: Cluster) -> pl.Expr:
    """The engine ends a run at its limit. A longer one stops short of any rule that would refuse the job."""
    most = {each.name: each.max_time for each in cluster.partitions if each.max_time is not None}
    named = _partition(jobs, cluster).replace_strict(most, default=FOREVER, return_dtype=pl.Int64)
    bounds = (pl.when(wall >= _LIMIT).then(wall) for wall in set(_wall_times(cluster)))
    longest = pl.min_horizontal(_RUN, named, *bounds)
    return pl.when(_HELD, longest > _LIMIT).then(longest).otherwise(_LIMIT).alias("limit")


def _wall_times(cluster: Cluster) -> Iterator[int]:
    slurm = cluster.policy.slurm
    per_job = (
        [each.per_job for each in slurm.associations] + [each.per_job for each in slurm.qos] if slurm else []
    )
    for most in (*per_job, *(limit.most for limit in cluster.policy.limits)):
        if SECONDS in most:
            yield most[SECONDS]


def _spread_freely_where_needed(jobs: pl.DataFrame, cluster: Cluster) -> pl.DataFrame:
    """A job that had 16, 16 and 8 cpus may find no three nodes with 14. It then takes any number of nodes."""
    totals = [name for name, resource in _TOTALS.items() if name in jobs and cluster.total(resource)]
    asks = jobs.select("nodes", *totals, where=_partition(jobs, cluster)).with_row_index("row")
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


def _partition(jobs: pl.DataFrame, cluster: Cluster) -> pl.Expr:
    """Empty where the cluster has none to choose."""
    default = next((each.name for each in cluster.partitions if each.default), "")
    if "partition" in jobs and cluster.partitions:
        return pl.col("partition").cast(pl.String).fill_null(default)
    return pl.repeat(default, pl.len())
