"""Sorts a history's jobs into the groups that a comparison looks at, and into blocks of time.

A cell is one group in one block. Every side of a comparison uses the baseline's groups.
"""

from typing import Final, NamedTuple

import polars as pl

from slotwise.formats.history import History
from slotwise.simulator.statistics import power_of_two_above

RECORD: Final = "_record"
"""A column that numbers the history's records, since ids may repeat."""
BLOCKS: Final = 16
EVERYONE: Final = 0
"""The number of the group that has all jobs."""

_MOST: Final = power_of_two_above(pl.col("cpus"))
_SIZE: Final = (
    pl.when(_MOST > 2).then(pl.format("{}-{}", _MOST // 2 + 1, _MOST)).otherwise(_MOST.cast(pl.String))
)


class Groups(NamedTuple):
    names: pl.DataFrame
    """The `group` number, `by` and `name` of each. Sizes ascend, and others go by their count of jobs."""
    cells: pl.DataFrame
    """A row for each record, with a column for each way to group: its group × BLOCKS + its block."""


def find_groups(history: History, records: int) -> Groups:
    jobs = history.jobs.sort("submit", maintain_order=True)
    block = pl.int_range(len(jobs), eager=True) * BLOCKS // max(1, len(jobs))
    names = pl.DataFrame({"group": [EVERYONE], "by": ["all"], "name": ["all"]})
    cells = {"all": block}
    for kind in (*_kinds(jobs), "size"):
        name = (_SIZE if kind == "size" else pl.col(kind).cast(pl.String)).alias("name")
        place = pl.min("cpus") if kind == "size" else -pl.len().cast(pl.Int64)
        named = jobs.select(name, "cpus")
        found = named.group_by("name").agg(place=place).sort("place", "name")
        found = found.select(group=pl.int_range(pl.len()) + len(names), by=pl.lit(kind), name="name")
        numbered = named.join(found, "name", "left", nulls_equal=True, maintain_order="left")
        names, cells[kind] = names.vstack(found), numbered["group"] * BLOCKS + block
    blank = pl.repeat(None, records, dtype=pl.Int64, eager=True)
    by_record = {kind: blank.clone().scatter(jobs[RECORD], cell) for kind, cell in cells.items()}
    return Groups(names, pl.DataFrame(by_record).cast(pl.UInt32))


def _kinds(jobs: pl.DataFrame) -> list[str]:
    """Users and classes stand in where accounts and partitions do not tell jobs apart."""
    told = {name for name in ("account", "user", "partition", "class") if name in jobs and jobs[name].count()}
    varied = {name for name in told if jobs[name].n_unique() > 1}
    kinds = ["account"] if "account" in varied else ["account", "user"]
    kinds += ["partition"] if {"account", "partition"} <= varied else ["partition", "class"]
    return [kind for kind in kinds if kind in told]
