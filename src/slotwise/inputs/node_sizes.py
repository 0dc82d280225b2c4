"""Infers what each node has from the jobs that ran on it.

Only lower bounds can be seen: what jobs of one node held there at once, and a wider job's even share.
"""

from typing import Final

import polars as pl

from slotwise.errors import InputError
from slotwise.formats.history import RESOURCE_PREFIX
from slotwise.formats.host_columns import FAMILY, split_lists

COMMON: Final = 0.1
"""A count of cpus is taken for a real size if this share of a family's nodes reached it."""
MOST_IDLE: Final = 4
"""With this many times the cpus that were ever busy, the nodes were not all there together."""
MOST_NODES: Final = 200_000
FREE_NODE_USES: Final = 10_000_000
NODES_A_JOB: Final = 10_000
"""Jobs may have run on so many nodes on average, beyond FREE_NODE_USES in all."""
LABELS: Final = ("partition", "features")


def node_sizes(jobs: pl.DataFrame, since: int | None) -> pl.DataFrame | None:
    """A row for each `host`, with its `family`, its resources, and lists of its LABELS.

    `first` is its earliest job, and `busy` lists those that it ran at `since`. `jobs` all have hosts.
    """
    resources = [
        c for c in jobs.columns if c in ("cpus", "memory_mb", "gpus") or c.startswith(RESOURCE_PREFIX)
    ]
    lists = jobs["used_hosts"].unique()
    pieces, hosts = split_lists(lists)
    if hosts.is_empty():
        return None
    widths = pieces.join(hosts.group_by("piece").len(), "piece").group_by("list").agg(width=pl.sum("len"))
    widths = widths.with_columns(used_hosts=lists.gather(widths["list"]))
    jobs = (
        jobs.with_row_index("first").join(widths, "used_hosts").with_columns(pl.col(resources).fill_null(0))
    )
    alone = jobs.filter(width=1).join(pieces, "list").join(hosts, "piece")
    shares = jobs.select("list", pl.col(resources) // pl.col("width"), -pl.col("first").cast(pl.Int64))
    seen = pl.concat([_most(shares, pieces, hosts), peaks(alone, resources, "host")], how="diagonal")
    nodes = (
        seen.group_by("host")
        .max()
        .with_columns(-pl.col("first"), pl.col("cpus").clip(1), family=pl.col("host").str.extract(FAMILY))
    )
    busiest = peaks(jobs.with_columns(all=0), resources, "all")
    if nodes["cpus"].sum() > MOST_IDLE * busiest["cpus"][0]:
        return None
    if len(nodes) > MOST_NODES or jobs["width"].sum() > FREE_NODE_USES + NODES_A_JOB * len(jobs):
        raise InputError(
            f"the jobs ran on {len(nodes):,} nodes, {jobs['width'].sum() // len(jobs):,} each on average. At"
            f" most {MOST_NODES:,} nodes are inferred, and {NODES_A_JOB:,} for each job"
        )
    nodes = _at_common_sizes(nodes)
    nodes = nodes.with_columns(_holding(nodes[name], busiest[name][0]) for name in resources)
    running = jobs.clear() if since is None else jobs.filter(pl.col("start") < since)
    listed = {name: jobs.select("list", pl.col(name).str.split(",")).explode(name) for name in LABELS}
    for name, rows in (listed | {"busy": running.select("list", busy="first")}).items():
        nodes = nodes.join(_all(rows, name, pieces, hosts), "host", "left").with_columns(
            pl.col(name).fill_null([])
        )
    return nodes


def peaks(jobs: pl.DataFrame, resources: list[str], by: str) -> pl.DataFrame:
    """The most that was held at once. Jobs that overlap by a second are taken to follow each other."""
    lasting = (
        jobs.lazy()
        .filter(pl.col("run") > 1)
        .with_columns(key=pl.col(by).cast(pl.String).cast(pl.Categorical).to_physical())
    )
    ends = lasting.select(by, "key", -pl.col(resources), time=2 * (pl.col("start") + pl.col("run") - 1))
    starts = lasting.select(by, "key", *resources, time=2 * pl.col("start") + 1)
    # Each key's changes add up to nothing, so one running sum serves all.
    held = pl.concat([ends, starts]).sort("key", "time").select(by, pl.col(resources).cum_sum())
    return pl.concat([held, jobs.lazy().select(by, *resources)]).group_by(by).max().collect()


def _most(rows: pl.DataFrame, pieces: pl.DataFrame, hosts: pl.DataFrame) -> pl.DataFrame:
    by_piece = rows.group_by("list").max().join(pieces, "list").drop("list").group_by("piece").max()
    return by_piece.join(hosts, "piece").drop("piece").group_by("host").max()


def _all(rows: pl.DataFrame, name: str, pieces: pl.DataFrame, hosts: pl.DataFrame) -> pl.DataFrame:
    by_piece = rows.drop_nulls().unique().join(pieces, "list").select("piece", name).unique()
    return by_piece.join(hosts, "piece").group_by("host").agg(pl.col(name).unique().sort())


def _at_common_sizes(nodes: pl.DataFrame) -> pl.DataFrame:
    """A node that was never full gets the next size that its family has."""
    cpus, peers = pl.col("cpus"), pl.len().over("family", "cpus")
    is_size = (peers >= (COMMON * pl.len().over("family")).clip(2)) | (cpus == cpus.max().over("family"))
    nodes = nodes.with_columns(size=pl.when(is_size).then(cpus)).sort("cpus")
    return nodes.with_columns(cpus=pl.col("size").backward_fill().over("family")).drop("size")


def _holding(sizes: pl.Series, busiest: int) -> pl.Series:
    """Wide jobs may have shared nodes. So the smallest grow until all hold the busiest moment."""
    has = sizes.filter(sizes > 0) if (sizes > 0).any() else sizes
    low, high = 0, busiest
    while low < high:
        level = (low + high) // 2
        low, high = (low, level) if has.clip(level).sum() >= busiest else (level + 1, high)
    return sizes.clip(low) if len(has) == len(sizes) else sizes.clip(low) * (sizes > 0)
