"""The cluster that a history implies, as the tables of a slotwise.toml.

Nothing that steers a replay depends on how names sort, so an anonymized history implies the same cluster.
"""

import re
from collections import Counter
from typing import Any, Final

import polars as pl

from slotwise.errors import InputError
from slotwise.formats.history import RESOURCE_PREFIX, History, with_columns_or_null
from slotwise.formats.host_columns import fold_hosts
from slotwise.inputs.node_sizes import LABELS, node_sizes

Tables = dict[str, dict[str, dict[str, Any]]]

ENOUGH: Final = 0.9
"""The share of jobs that must say where they ran."""

_TELLING: Final = (
    r"^(submit|start|run|cpus|memory_mb|gpus|resource:.*|used_hosts|(used_)?partition|features)$"
)
_latest: list[tuple[pl.DataFrame, int | None, Tables | None]] = []


def infer_cluster(history: History) -> Tables | None:
    """None if the history says too little. The latest answer is kept, since each scenario asks again."""
    jobs, since = history.jobs.select(pl.col(_TELLING)), history.since
    if not (_latest and _latest[0][1] == since and _latest[0][0].equals(jobs)):
        try:
            _latest[:] = [(jobs, since, _infer(jobs, since))]
        except InputError as error:  # the host lists are too long
            raise InputError(f"{error.problem}; give --procs or --cluster", history.source or None) from None
    return _latest[0][2]


def _infer(records: pl.DataFrame, since: int | None) -> Tables | None:
    texts = ("used_hosts", "used_partition", *LABELS)
    jobs = with_columns_or_null(records, {"start": pl.Int64, **dict.fromkeys(texts, pl.String)})
    jobs = jobs.with_columns(pl.col(texts).cast(pl.String)).sort("submit", maintain_order=True)
    asked = jobs.select(pl.col("partition").drop_nulls().unique(maintain_order=True)).collect().to_series()
    used = ("start", "run", "cpus", "^(memory_mb|gpus|resource:.*)$", "used_hosts", "features")
    placed = (
        jobs.select(*used, partition=pl.coalesce("partition", "used_partition"))
        .drop_nulls(["start", "used_hosts"])
        .collect()
    )
    if len(placed) < max(1, ENOUGH * len(records)) or (nodes := node_sizes(placed, since)) is None:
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
