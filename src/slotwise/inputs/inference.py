"""Infers from a history the cluster that it ran on, as the tables of a slotwise.toml.

Only lower bounds can be seen: what jobs of one node held there at once, and a wider job's even share.
Nothing that steers a replay depends on how names sort, so an anonymized history implies the same cluster.

## The machine

The first of these that exists is used, and with none `replay` exits with 2:

1. The nodes of `--cluster`, or `--procs`.
2. The size that the history states, such as SWF's `MaxProcs`.
3. The nodes on which its jobs ran, if 90% of them have a `start` and `used_hosts`.
4. The most cpus that were in use at once. A peak is left out if it lasted under 0.1% of the busy time, and
   under 2% as long as the level below it. Where times were saved without seconds, run times are rounded down
   to whole minutes for this.

### Inferred nodes

Inferred nodes stand in for `[nodes]` and `[partitions]`, so `--set` changes a group or adds one.
`slotwise convert HISTORY slotwise.toml` writes them. A family is the nodes whose names agree up to the first
digit.

- A node has the most that jobs of one node held there at once, or a wider job's even share if that is more.
- A node that was never full has the cpus of its family's next size. A size counts if it is the largest, or if
  two nodes and a tenth of the family reached it.
- The smallest nodes grow until all together hold the busiest moment.
- A node has the partitions and features of the jobs that ran on it.
- A group is the nodes of a family that agree in cpus, partitions, features and kinds of device. Each has the
  largest memory and the most GPUs among them. Groups are ordered by GPUs, memory and cpus.

Idle nodes are missing, so waits come out too long on a lightly used cluster. Nodes that were added or retired
count for the whole period. If the nodes have over {MOST_IDLE} times the cpus that were ever busy at once, as
with glideins, the machine is a pool instead. There may be {MOST_NODES} nodes, and jobs may have run on
{FREE_NODE_USES} in all and {NODES_A_JOB} more for each job.
"""

import re
from bisect import bisect_left
from collections import Counter
from functools import cached_property
from typing import Any, Final

import polars as pl

from slotwise.common.files import StrPath, open_output
from slotwise.common.text import and_more
from slotwise.errors import InputError
from slotwise.formats.history import RESOURCE_PREFIX, History, with_columns_or_null
from slotwise.formats.host_columns import FAMILY, fold_hosts, split_lists
from slotwise.inputs.recorded import certain_run, lasting_peaks, peak_cpus, recorded_schedule, time_grain

InferredTables = dict[str, dict[str, dict[str, Any]]]

ENOUGH: Final = 0.9
"""The share of jobs that must say where they ran."""
COMMON: Final = 0.1
"""A count of cpus is taken for a real size if this share of a family's nodes reached it."""
MOST_IDLE: Final = 4
"""With this many times the cpus that were ever busy, the nodes were not all there together."""
MOST_NODES: Final = 200_000
FREE_NODE_USES: Final = 10_000_000
NODES_A_JOB: Final = 10_000
"""Jobs may have run on so many nodes on average, beyond FREE_NODE_USES in all."""
LABELS: Final = ("partition", "features")
MOST_NAMED: Final = 6

_COLUMNS: Final = (
    r"^(submit|start|run|cpus|memory_mb|gpus|resource:.*|used_hosts|(used_)?partition|features)$"
)
_HEADING: Final = """\
# Inferred from where jobs ran. A node that ran none is missing, and one that was never full may be too small.
"""


class Inference:
    """What a history shows of its cluster. Each part is worked out once, and only if it is asked for."""

    def __init__(self, history: History) -> None:
        self._history = history

    @cached_property
    def tables(self) -> InferredTables | None:
        """`nodes` and `partitions`. None if the history says too little of where jobs ran."""
        history = self._history
        try:
            return _tables(history.jobs, history.since) if "used_hosts" in history.jobs else None
        except InputError as error:  # the host lists are too long
            raise InputError(f"{error.problem}; give --procs or --cluster", history.source or None) from None

    @cached_property
    def peak_cpus(self) -> int | None:
        """The most that were in use at once, but for blips."""
        return peak_cpus(recorded_schedule(self._history))


def inferred_notice(tables: InferredTables) -> str:
    groups = sorted(tables["nodes"].items(), key=lambda item: -item[1]["count"] * item[1]["cpus"])
    words = [f"{name} ({group['count']:,} × {group['cpus']:,} cpus)" for name, group in groups]
    others = and_more(len(words) - MOST_NAMED, "group")
    return (
        f"The nodes are inferred from where jobs ran: {', '.join(words[:MOST_NAMED])}{others}."
        f" Idle nodes and unused room cannot be seen. Change a group with --set nodes.{groups[0][0]}.count=N,"
        " or correct what `slotwise convert HISTORY slotwise.toml` writes and give it to --cluster."
    )


def write_cluster(history: History, out: StrPath) -> None:
    """Write the inferred cluster as a file to correct."""
    from slotwise.formats.settings.document import as_toml

    inference = Inference(history)
    if inference.tables is None:
        cpus = history.machine_cpus or inference.peak_cpus
        size = f"; to replay it on one pool, give --procs {cpus}" if cpus else ""
        raise InputError(f"the history does not show a steady set of nodes{size}", history.source or None)
    with open_output(out) as file:
        file.write((_HEADING + as_toml(inference.tables)).encode())


def _tables(records: pl.DataFrame, since: int | None) -> InferredTables | None:
    texts = ("used_hosts", "used_partition", *LABELS)
    records = records.select(pl.col(_COLUMNS))
    jobs = with_columns_or_null(records, {"start": pl.Int64, **dict.fromkeys(texts, pl.String)})
    jobs = jobs.with_columns(pl.col(texts).cast(pl.String)).sort("submit", maintain_order=True)
    asked = jobs.select(pl.col("partition").drop_nulls().unique(maintain_order=True)).collect().to_series()
    used = ("submit", "start", "run", "cpus", "^(memory_mb|gpus|resource:.*)$", "used_hosts", "features")
    placed = (
        jobs.select(*used, partition=pl.coalesce("partition", "used_partition"))
        .drop_nulls(["start", "used_hosts"])
        .collect()
    )
    placed = placed.with_columns(run=certain_run(pl.col("run"), time_grain(placed))).drop("submit")
    if len(placed) < max(1, ENOUGH * len(records)) or (nodes := _node_sizes(placed, since)) is None:
        return None
    groups = _groups(nodes)
    named = dict(zip(_names(groups, set(nodes["host"])), groups, strict=True))
    members = {each: [name for name, group in named.items() if each in group["partition"]] for each in asked}
    return {
        "nodes": {name: _table(group) for name, group in named.items()},
        "partitions": {name: {"nodes": groups or list(named)} for name, groups in members.items()},
    }


def _groups(nodes: pl.DataFrame) -> list[dict[str, Any]]:
    """Nodes that look alike. The plainest come first, as jobs take the first fit."""
    devices = [name for name in nodes.columns if name == "gpus" or name.startswith(RESOURCE_PREFIX)]
    number = pl.col("host").str.extract_all(r"[0-9]{1,9}").cast(pl.List(pl.Int64))
    nodes = nodes.sort(pl.col("busy").list.len() == 0, "busy", number, "host")
    kinds = [(pl.col(name) > 0).alias(f"has {name}") for name in devices]
    sizes = pl.col(*devices, "^memory_mb$").max()
    groups = nodes.group_by("family", "cpus", *LABELS, *kinds).agg(sizes, "host", pl.min("first"))
    order = [name for name in ("gpus", "memory_mb", "cpus", "first") if name in groups]
    return groups.sort(*order, pl.col("host").list.len(), pl.col("host").list.first()).to_dicts()


def _names(groups: list[dict[str, Any]], hosts: set[str]) -> list[str]:
    """The family's name, with as much after it as tells its groups apart."""
    names = [
        re.sub(r"[^A-Za-z_-]", "", group["family"].partition(".")[0]).strip("-_") or "node"
        for group in groups
    ]
    suffixes = [
        [f"{group['cpus']}c" for group in groups],
        ["gpu" if group.get("gpus") else "" for group in groups],
    ]
    for suffix in suffixes:
        kinds = Counter(name for name, _ in set(zip(names, suffix, strict=True)))
        names = [
            f"{name}_{end}" if end and kinds[name] > 1 else name
            for name, end in zip(names, suffix, strict=True)
        ]
    counts, taken = Counter(names), Counter[str]()
    for place, name in enumerate(names):
        if counts[name] > 1 or (name in hosts and groups[place]["host"] != [name]):
            taken[name] += 1
            names[place] = f"{name}_{taken[name]}"
    return names


def _table(group: dict[str, Any]) -> dict[str, Any]:
    custom = {
        n.removeprefix(RESOURCE_PREFIX): v for n, v in group.items() if n.startswith(RESOURCE_PREFIX) and v
    }
    table = {
        "count": len(group["host"]),
        "cpus": group["cpus"],
        "memory": group.get("memory_mb") and f"{group['memory_mb']}M",
        "gpus": group.get("gpus"),
        "resources": custom,
        "features": group["features"],
        "names": fold_hosts(group["host"]),
    }
    return {key: value for key, value in table.items() if value}


def _node_sizes(jobs: pl.DataFrame, since: int | None) -> pl.DataFrame | None:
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
    seen = pl.concat([_most_by_host(shares, pieces, hosts), _peaks(alone, resources, "host")], how="diagonal")
    nodes = (
        seen.group_by("host")
        .max()
        .with_columns(-pl.col("first"), pl.col("cpus").clip(1), family=pl.col("host").str.extract(FAMILY))
    )
    busiest = _peaks(jobs.with_columns(all=0), resources, "all")
    if nodes["cpus"].sum() > MOST_IDLE * busiest["cpus"][0]:
        return None
    if len(nodes) > MOST_NODES or jobs["width"].sum() > FREE_NODE_USES + NODES_A_JOB * len(jobs):
        raise InputError(
            f"the jobs ran on {len(nodes):,} nodes, {jobs['width'].sum() // len(jobs):,} each on average. At"
            f" most {MOST_NODES:,} nodes are inferred, and {NODES_A_JOB:,} for each job"
        )
    nodes = _at_common_sizes(nodes)
    nodes = nodes.with_columns(_grown_to_hold(nodes[name], busiest[name][0]) for name in resources)
    running = jobs.clear() if since is None else jobs.filter(pl.col("start") < since)
    listed = {name: jobs.select("list", pl.col(name).str.split(",")).explode(name) for name in LABELS}
    for name, rows in (listed | {"busy": running.select("list", busy="first")}).items():
        nodes = nodes.join(_all_by_host(rows, name, pieces, hosts), "host", "left").with_columns(
            pl.col(name).fill_null([])
        )
    return nodes


def _peaks(jobs: pl.DataFrame, resources: list[str], by: str) -> pl.DataFrame:
    """The most that was held at once, but for blips. Jobs that overlap by a second follow each other."""
    lasting = (
        jobs.lazy()
        .filter(pl.col("run") > 1)
        .with_columns(key=pl.col(by).cast(pl.String).cast(pl.Categorical).to_physical())
    )
    ends = lasting.select(by, "key", -pl.col(resources), time=2 * (pl.col("start") + pl.col("run") - 1))
    starts = lasting.select(by, "key", *resources, time=2 * pl.col("start") + 1)
    # Each key's changes add up to nothing, so one running sum serves all.
    held = pl.concat([ends, starts]).sort("key", "time").select(pl.col(resources).cum_sum(), "time", key=by)
    held = held.collect().lazy()
    levels = {name: lasting_peaks(held.select("key", "time", level=name)) for name in resources}
    peaks = (each.rename({"key": by, "level": name}) for name, each in levels.items())
    return (
        pl.concat([jobs.lazy().select(by, *resources), *peaks], how="diagonal").group_by(by).max().collect()
    )


def _most_by_host(rows: pl.DataFrame, pieces: pl.DataFrame, hosts: pl.DataFrame) -> pl.DataFrame:
    by_piece = rows.group_by("list").max().join(pieces, "list").drop("list").group_by("piece").max()
    return by_piece.join(hosts, "piece").drop("piece").group_by("host").max()


def _all_by_host(rows: pl.DataFrame, name: str, pieces: pl.DataFrame, hosts: pl.DataFrame) -> pl.DataFrame:
    by_piece = rows.drop_nulls().unique().join(pieces, "list").select("piece", name).unique()
    return by_piece.join(hosts, "piece").group_by("host").agg(pl.col(name).unique().sort())


def _at_common_sizes(nodes: pl.DataFrame) -> pl.DataFrame:
    """A node that was never full gets the next size that its family has."""
    cpus, peers = pl.col("cpus"), pl.len().over("family", "cpus")
    is_size = (peers >= (COMMON * pl.len().over("family")).clip(2)) | (cpus == cpus.max().over("family"))
    nodes = nodes.with_columns(size=pl.when(is_size).then(cpus)).sort("cpus")
    return nodes.with_columns(cpus=pl.col("size").backward_fill().over("family")).drop("size")


def _grown_to_hold(sizes: pl.Series, busiest: int) -> pl.Series:
    """Wide jobs may have shared nodes. So the smallest grow until all hold the busiest moment."""
    has = sizes.filter(sizes > 0) if (sizes > 0).any() else sizes
    least = bisect_left(range(busiest), busiest, key=lambda level: int(has.clip(level).sum()))
    return sizes.clip(least) if len(has) == len(sizes) else sizes.clip(least) * (sizes > 0)
