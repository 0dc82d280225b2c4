"""The section on who used the cluster, against what they were due."""

from collections.abc import Mapping
from typing import Any, Final

import polars as pl

from slotwise.common import units
from slotwise.common.text import counted
from slotwise.report.blocks import Block, Cell, Section, Table, Text, name_of
from slotwise.report.dues import dues
from slotwise.report.load import Run
from slotwise.simulator.statistics import measured, per_name, wait_figures

MOST_NAMES: Final = 12
_KINDS: Final = ("class", "account", "group", "partition", "qos", "user")
_FIGURES: Final = ("jobs", "cpu_seconds", "mean_wait", "p95_wait")


def shares_section(run: Run) -> Section:
    jobs, cluster, by_class = run.jobs, run.cluster, run.by_class
    blocks: list[Block] = []
    kinds = [kind for kind in _KINDS if kind in jobs]
    if by_class is not None and len(by_class):
        kinds.remove("class")
        blocks.append(_table("Classes: mean share of the whole cluster", "class", by_class))
    figures = {name: wait_figures()[name] for name in _FIGURES}
    for kind in kinds:
        named = per_name(measured(jobs).lazy(), kind, figures).collect()
        if len(named) > 1:
            share = pl.col("cpu_seconds") / pl.col("cpu_seconds").sum().clip(1)
            owed = dues(cluster.policy, kind, named[kind].drop_nulls().to_list()) if cluster else {}
            due = pl.col(kind).replace_strict(owed, default=None, return_dtype=pl.Float64)
            blocks.append(
                _table(f"By {kind}: share of cpu time", kind, named.with_columns(share=share, due=due))
            )
    if any("due" in block.header for block in blocks if isinstance(block, Table)):
        remark = "The tick on a bar is the due. Those who ask for less than their due get less."
        blocks.append(Text(remark, "quiet"))
    return Section("Shares", blocks)


def _table(title: str, kind: str, named: pl.DataFrame) -> Table:
    shown, rest = named.head(MOST_NAMES), named.slice(MOST_NAMES)
    has_dues = shown["due"].count() > 0
    longest = max([*shown["share"], *shown["due"].drop_nulls()]) or 1
    rows = [_row(row[kind], row, longest, has_dues) for row in shown.to_dicts()]
    header = [kind, "share", *(["due"] if has_dues else []), "jobs", "mean wait", "95%"]
    if len(rest):
        share, count = units.percent(sum(rest["share"])), units.count(sum(rest["jobs"]))
        others = [counted(len(rest), "other"), share, *[""] * has_dues, count, "", ""]
        rows.append([Cell(text, tone="quiet") for text in others])
    return Table(title, header, rows)


def _row(name: str | None, row: Mapping[str, Any], longest: float, has_dues: bool) -> list[str | Cell]:
    share, due = row["share"], row["due"]
    return [
        name_of(name),
        Cell(units.percent(share), bar=share / longest, mark=None if due is None else due / longest),
        *([units.percent(due)] if has_dues else []),
        units.count(row["jobs"]),
        units.duration(row["mean_wait"]),
        units.duration(row["p95_wait"]),
    ]
