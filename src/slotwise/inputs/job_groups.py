"""Groups of jobs as users name them, such as `gpu` or `account.bio`, in a scenario, a goal or a ranking."""

from typing import Final, NamedTuple

import polars as pl

from slotwise.common.text import suggestion
from slotwise.errors import InputError
from slotwise.inputs.resize import commonest, nodes_called
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, MEMORY

NAMED_KINDS: Final = ("user", "account", "group", "partition", "qos", "class")
NEEDS: Final = {"gpu": "GPU jobs", "large_memory": "large-memory jobs"}
LARGE_MEMORY: Final = 2
"""Times the usual memory of a cpu."""


class JobGroup(NamedTuple):
    """All jobs, those with one of the NEEDS, or those that have a name of one of the NAMED_KINDS."""

    kind: str = "all"
    name: str = ""

    @property
    def key(self) -> str:
        """As it is typed, which for all jobs is not at all."""
        return f"{self.kind}.{self.name}" if self.name else self.kind * (self.kind != "all")

    @property
    def words(self) -> str:
        return f"jobs of {self.kind} {self.name}" if self.name else NEEDS.get(self.kind, "jobs")

    def members(self, jobs: pl.DataFrame, cluster: Cluster) -> pl.Series:
        """Whether each row of a history or a schedule is one."""
        if self.kind == "gpu" and "gpus" in jobs:
            return (jobs["gpus"] > 0).fill_null(False)
        if self.kind == "large_memory" and "memory_mb" in jobs:
            return jobs.select(_has_large_memory(jobs, cluster).fill_null(False)).to_series()
        if self.name and (names := self._names(jobs)) is not None:
            return (names == self.name).fill_null(False)
        return pl.repeat(self.kind == "all", len(jobs), eager=True)

    def required_members(self, jobs: pl.DataFrame, cluster: Cluster) -> pl.Series:
        """The same, for a group that a user named, which must have a job."""
        if (members := self.members(jobs, cluster)).any() or self.kind == "all":
            return members
        names = self._names(jobs) if self.name else None
        known = [] if names is None else names.drop_nulls().unique(maintain_order=True).to_list()
        raise InputError(
            f"the history has no {self.words}" + (f"; {suggestion(self.name, known[:1000])}" if known else "")
        )

    def _names(self, jobs: pl.DataFrame) -> pl.Series | None:
        return jobs[self.kind].cast(pl.String) if self.kind in jobs else None


def split_group(key: str) -> tuple[JobGroup, str]:
    """The two parts of `[GROUP.]WORD`, such as `p95_wait`, `gpu.p95_wait` or `user.ann.limit`."""
    group, _, word = key.strip().rpartition(".")
    typed, _, name = group.partition(".")
    kind, name = _plain(typed) or "all", name.strip("\"' ")
    if (kind in NAMED_KINDS and name) or (kind in (*NEEDS, "all") and not name):
        return JobGroup(kind, name), _plain(word)
    kinds = ", ".join((*NEEDS, *(f"{each}.NAME" for each in NAMED_KINDS)))
    raise InputError(f"{group!r} is no group of jobs; the groups are {kinds}")


def _plain(word: str) -> str:
    return word.strip().lower().replace("-", "_")


def _has_large_memory(jobs: pl.DataFrame, cluster: Cluster) -> pl.Expr:
    """It does not fit the commonest node, or it leaves most cpus there without memory."""
    memory, nodes = pl.col("memory_mb"), nodes_called(cluster, "")
    node = commonest(cluster, nodes)[0].resources if nodes else {}
    if not (node.get(MEMORY) and node.get(CPUS)):
        return memory / pl.col("cpus") > LARGE_MEMORY * (memory / pl.col("cpus")).median()
    is_too_large = memory / pl.col("nodes") > node[MEMORY] if "nodes" in jobs else pl.lit(False)
    return is_too_large.fill_null(False) | (
        memory / pl.col("cpus") > LARGE_MEMORY * node[MEMORY] / node[CPUS]
    )
