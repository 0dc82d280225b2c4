"""Reduces a replay to what is compared of it: its figures, and its waiting by group and by block of time."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import polars as pl

from slotwise.formats.history import RECORD
from slotwise.inputs.job_groups import ALL_JOBS, NEEDS, JobGroup
from slotwise.model.cluster import Cluster
from slotwise.simulator.figures import USUAL_FIGURES, Figure
from slotwise.simulator.statistics import RUN, WAIT, power_of_two_above, wait_figures

GROUP_FIGURES: Final = ("mean_wait", "median_wait", "p95_wait")
BLOCKS: Final = 16
EVERYONE: Final = 0
"""The number of the group that has all jobs."""

_MAX_CPUS: Final = power_of_two_above(pl.col("cpus"))
_SIZE: Final = (
    pl.when(_MAX_CPUS > 2)
    .then(pl.format("{}-{}", _MAX_CPUS // 2 + 1, _MAX_CPUS))
    .otherwise(_MAX_CPUS.cast(pl.String))
)
_SUMS: Final = {"jobs": pl.len(), "wait": WAIT.cast(pl.Float64).sum()}
_USER_CELL: Final = "user's cell"


class Sample(NamedTuple):
    """What is compared of one replay."""

    figures: dict[str, float]
    """By key. Those of a group that has no job here are left out."""
    cells: pl.DataFrame
    """The `jobs` and their total `wait` in each `cell`."""
    groups: pl.DataFrame | None
    """The figures of each `group`, if they were asked for."""
    users: dict[JobGroup, pl.DataFrame]
    """For each group that has a figure, its cells with the numbers of users in place of those of groups."""


class Grouping:
    """Sorts the baseline's jobs into groups, such as accounts and sizes, and into blocks of time.

    A cell is one group in one block, and its number is the group's × BLOCKS + the block's.
    """

    def __init__(
        self, jobs: pl.DataFrame, records: int, cluster: Cluster, figures: Sequence[Figure] = ()
    ) -> None:
        """`records` is how many values RECORD has. Samples have the `figures` besides the usual ones."""
        self.figures = tuple(dict.fromkeys((*USUAL_FIGURES, *figures)))
        jobs = jobs.sort("submit", maintain_order=True)
        jobs = jobs.with_columns(need=_needs(jobs, cluster), size=_SIZE)
        block = pl.int_range(len(jobs), eager=True) * BLOCKS // max(1, len(jobs))
        self.kinds = (*(["need"] if jobs["need"].n_unique() > 1 else []), *_credentials(jobs), "size")
        self.names = pl.DataFrame({"group": [EVERYONE], "by": ["all"], "name": ["all"]})
        """Those of the groups that are reported. Sizes ascend, and the others go by their count of jobs."""
        cells = {"all": block}
        for kind in self.kinds:
            names, places = _numbered(jobs, kind)
            numbers = pl.int_range(pl.len()) + len(self.names)
            cells[kind] = (places + len(self.names)) * BLOCKS + block
            self.names = self.names.vstack(
                names.to_frame().select(group=numbers, by=pl.lit(kind), name="name")
            )
        self.users: list[str | None] = []
        """By their numbers, if there are several."""
        if "user" in jobs and jobs["user"].n_unique() > 1:
            names, places = _numbered(jobs, "user")
            self.users, cells[_USER_CELL] = names.to_list(), places * BLOCKS + block
        blank = pl.repeat(None, records, dtype=pl.Int64, eager=True)
        by_record = {kind: blank.clone().scatter(jobs[RECORD], cell) for kind, cell in cells.items()}
        self._cells = pl.DataFrame(by_record).cast(pl.UInt32)
        """A row for each record, with its cell for each kind of group."""

        others = dict.fromkeys(each.group for each in self.figures if each.group != ALL_JOBS)
        self.numbers = {ALL_JOBS: EVERYONE} | {each: n for n, each in enumerate(others, len(self.names))}
        """Those of the groups that have a figure."""
        nobody = pl.repeat(False, records, eager=True)
        self._members = {
            group: nobody.clone().scatter(jobs[RECORD], group.members(jobs, cluster)) for group in others
        }

    def sample(self, jobs: pl.DataFrame, *, with_groups: bool) -> Sample:
        """Of a schedule that has the column RECORD."""
        placed = jobs.hstack(self._cells[jobs[RECORD]])
        figures, users = {"mean_run": jobs.select(RUN.mean()).item()}, {}
        cells = [placed.group_by(cell=kind).agg(**_SUMS) for kind in self.kinds]
        for group, number in self.numbers.items():
            members = self.members(group, placed)
            if self.users:
                users[group] = members.group_by(cell=_USER_CELL).agg(**_SUMS)
                cells.append(by_block(users[group], number))
            else:
                cells.append(by_block(members.group_by(cell="all").agg(**_SUMS), number))
            if len(members):
                measures = {each.key: each.measure for each in self.figures if each.group == group}
                figures |= members.select(**measures).row(0, named=True)
        return Sample(figures, pl.concat(cells), self._groups(placed) if with_groups else None, users)

    def members(self, group: JobGroup, jobs: pl.DataFrame) -> pl.DataFrame:
        """Those rows of a schedule that are in a group which has a figure."""
        return jobs if group == ALL_JOBS else jobs.filter(self._members[group][jobs[RECORD]])

    def _groups(self, placed: pl.DataFrame) -> pl.DataFrame:
        known = wait_figures()
        figures = {name: known[name] for name in ("jobs", *GROUP_FIGURES)}
        return pl.concat(placed.group_by(group=pl.col(kind) // BLOCKS).agg(**figures) for kind in self.kinds)


def by_block(cells: pl.DataFrame, group: int) -> pl.DataFrame:
    """Adds cells up to those of one group, which gets this number."""
    return cells.group_by(pl.col("cell") % BLOCKS + group * BLOCKS).agg(pl.sum("jobs", "wait"))


def _numbered(jobs: pl.DataFrame, kind: str) -> tuple[pl.Series, pl.Series]:
    """The names in a column, and the place of each job's among them."""
    named = jobs.select(pl.col(kind).cast(pl.String).alias("name"), "cpus")
    order = pl.min("cpus") if kind == "size" else -pl.len().cast(pl.Int64)
    found = named.group_by("name").agg(order=order).sort("order", "name").with_row_index("place")
    places = named.join(found, "name", "left", nulls_equal=True, maintain_order="left")["place"]
    return found["name"], places.cast(pl.Int64)


def _needs(jobs: pl.DataFrame, cluster: Cluster) -> pl.Expr:
    """Which of the NEEDS each job has, if any."""
    return pl.coalesce(pl.when(JobGroup(need).members(jobs, cluster)).then(pl.lit(need)) for need in NEEDS)


def _credentials(jobs: pl.DataFrame) -> list[str]:
    """Those to group by. Users and classes stand in where accounts and partitions do not tell jobs apart."""
    given = {
        name for name in ("account", "user", "partition", "class") if name in jobs and jobs[name].count()
    }
    varied = {name for name in given if jobs[name].n_unique() > 1}
    kinds = ["account"] if "account" in varied else ["account", "user"]
    kinds += ["partition"] if {"account", "partition"} <= varied else ["partition", "class"]
    return [kind for kind in kinds if kind in given]
