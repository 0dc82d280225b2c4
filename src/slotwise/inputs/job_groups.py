"""Groups of jobs as users name them, such as `gpu` or `account.bio`, in a scenario, a goal or a ranking.

## Groups of jobs

- `user.NAME`, `account.NAME`, `group.NAME`, `qos.NAME` and `class.NAME` are the jobs that have the name.
- `partition.NAME` or `partition.A,B` is those that name one of these, or that name none if one is the
  default.
- `gpu` is those that ask for a GPU or a shard of one.
- `large_memory` is those that ask for no GPU, and pass one of the tests below.
- `not.GROUP` is all the others.

The usual node is the commonest kind without a GPU, and a large-memory node has at least twice its memory, in
all and for each cpu. A large-memory job passes one of these tests:

1. It needs more memory on one node than the usual node has.
2. It does not get whole nodes, and asks for over twice the usual memory for each cpu, and on each node for at
   least the memory of 8 cpus or of half the usual node.
3. Its partitions have only large-memory nodes.

If the cluster states no memory or has only GPU nodes, only the second applies, with the median that jobs ask
for as the usual memory. A job stays in its group when a scenario changes what it asks for.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Final, NamedTuple

import polars as pl

from slotwise.common.text import suggestion
from slotwise.errors import InputError
from slotwise.formats.history import RESOURCE_PREFIX, with_columns_or_null
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, GPUS, MEMORY, SHARDS

NAMED_KINDS: Final = ("user", "account", "group", "partition", "qos", "class")
NEEDS: Final = {"gpu": "GPU jobs", "large_memory": "large-memory jobs"}
NOT: Final = "not."
LARGE_MEMORY: Final = 2
"""Times the usual memory of a cpu."""
LEAST_LARGE_MEMORY: Final = 8
"""A job with less than the memory of so many cpus on a node is small, whatever its own cpus."""

_READ: Final[dict[str, type[pl.DataType]]] = {
    "memory_mb": pl.Int64,
    "nodes": pl.Int64,
    "exclusive": pl.Boolean,
    "partition": pl.String,
}


class JobGroup(NamedTuple):
    """All jobs, those with one of the NEEDS, or those that have a name of one of the NAMED_KINDS."""

    kind: str = "all"
    name: str = ""
    """Those of several partitions are joined by commas."""
    is_inverted: bool = False
    """It has all the other jobs."""

    @property
    def key(self) -> str:
        """As it is typed, which for all jobs is not at all."""
        own = f"{self.kind}.{self.name}" if self.name else self.kind * (self.kind != "all")
        return NOT * self.is_inverted + own

    @property
    def words(self) -> str:
        if self.is_inverted:
            return f"all but the {self._replace(is_inverted=False).words}"
        if self.kind == "partition" and "," in self.name:
            return f"jobs of partitions {' and '.join(self.name.replace(',', ', ').rsplit(', ', 1))}"
        return f"jobs of {self.kind} {self.name}" if self.name else NEEDS.get(self.kind, "jobs")

    def members(self, jobs: pl.DataFrame, cluster: Cluster) -> pl.Series:
        """Whether each row of a history or a schedule is one."""
        if self.is_inverted:
            return ~self._replace(is_inverted=False).members(jobs, cluster)
        if self.kind in (*NEEDS, "partition"):
            known = with_columns_or_null(jobs, _READ)
            return known.with_columns(member=self._rule(jobs, cluster).fill_null(False)).collect()["member"]
        if self.name and (names := self._names(jobs)) is not None:
            return (names == self.name).fill_null(False)
        return pl.repeat(self.kind == "all", len(jobs), eager=True)

    def required_members(self, jobs: pl.DataFrame, cluster: Cluster) -> pl.Series:
        """The same, for a group that a user named, which must have a job."""
        if self.is_inverted:
            self._replace(is_inverted=False).required_members(jobs, cluster)
        if (members := self.members(jobs, cluster)).any() or self.kind == "all":
            return members
        names = self._names(jobs) if self.name else None
        known = [] if names is None else names.drop_nulls().unique(maintain_order=True).to_list()
        raise InputError(
            f"the history has no {self.words}" + (f"; {suggestion(self.name, known[:1000])}" if known else "")
        )

    def _rule(self, jobs: pl.DataFrame, cluster: Cluster) -> pl.Expr:
        """GPU jobs get the memory of GPU nodes, so they are never large-memory jobs."""
        if self.kind == "partition":
            return _in_partitions(self.name.split(","), cluster)
        if self.kind == "gpu":
            return _uses_gpus(jobs)
        return _needs_large_memory(jobs, cluster) & ~_uses_gpus(jobs)

    def _names(self, jobs: pl.DataFrame) -> pl.Series | None:
        return jobs[self.kind].cast(pl.String) if self.kind in jobs else None


ALL_JOBS: Final = JobGroup()
GPU_JOBS: Final = JobGroup("gpu")
LARGE_MEMORY_JOBS: Final = JobGroup("large_memory")


def split_group(key: str) -> tuple[JobGroup, str]:
    """The two parts of `[GROUP.]WORD`, such as `p95_wait`, `gpu.p95_wait` or `user.ann.limit`."""
    group, _, word = key.strip().rpartition(".")
    is_inverted = group.lower().startswith(NOT)
    typed, _, name = group[len(NOT) * is_inverted :].partition(".")
    kind, name = _plain(typed) or "all", name.strip("\"' ")
    if (kind in NAMED_KINDS and name) or (
        not name and (kind in NEEDS or (kind == "all" and not is_inverted))
    ):
        return JobGroup(kind, name, is_inverted), _plain(word)
    kinds = ", ".join((*NEEDS, *(f"{each}.NAME" for each in NAMED_KINDS)))
    raise InputError(f"{group!r} is no group of jobs; the groups are {kinds}")


def _plain(word: str) -> str:
    return word.strip().lower().replace("-", "_")


def usual_node(cluster: Cluster) -> Mapping[str, int]:
    """The resources of the commonest kind of node that has no GPU. Empty if there is none."""
    kinds = Counter(
        (node.resources.get(CPUS, 0), node.resources.get(MEMORY, 0))
        for node in cluster.nodes
        if node.available and not node.resources.get(GPUS)
    )
    return dict(zip((CPUS, MEMORY), max(kinds, key=kinds.__getitem__), strict=True)) if kinds else {}


def has_large_memory(node: Mapping[str, int], usual: Mapping[str, int]) -> bool:
    """Whether a node has far more than the usual one, both in all and for each cpu."""
    if not (usual.get(MEMORY) and usual.get(CPUS)):
        return False
    times = node.get(MEMORY, 0) / usual[MEMORY]
    return times >= LARGE_MEMORY * max(1, node.get(CPUS, 0) / usual[CPUS])


def _uses_gpus(jobs: pl.DataFrame) -> pl.Expr:
    columns = [name for name in ("gpus", RESOURCE_PREFIX + SHARDS) if name in jobs]
    return pl.any_horizontal(False, *(pl.col(name).fill_null(0) > 0 for name in columns))


def _needs_large_memory(jobs: pl.DataFrame, cluster: Cluster) -> pl.Expr:
    """It does not fit the usual node, leaves many cpus there without memory, or asks for large nodes."""
    usual = usual_node(cluster)
    of_node = pl.col("memory_mb") / pl.col("nodes").fill_null(1)
    of_cpu = pl.col("memory_mb") / pl.col("cpus")
    if not (usual.get(MEMORY) and usual.get(CPUS)):
        typical = of_cpu.filter(~_uses_gpus(jobs) & (of_cpu > 0)).median()
        return (of_cpu > LARGE_MEMORY * typical) & (of_node >= LEAST_LARGE_MEMORY * typical)
    share = usual[MEMORY] / usual[CPUS]
    is_whole = pl.col("exclusive").fill_null(False) | _in_partitions(
        [each.name for each in cluster.partitions if each.exclusive], cluster
    )
    least = min(LEAST_LARGE_MEMORY * share, usual[MEMORY] / 2)
    large = {node.name for node in cluster.nodes if has_large_memory(node.resources, usual)}
    of_large = [each.name for each in cluster.partitions if each.nodes and each.nodes <= large]
    return (
        ((of_node > usual[MEMORY]) & (pl.col("nodes").is_not_null() | (pl.col("cpus") <= usual[CPUS])))
        | ((of_cpu > LARGE_MEMORY * share) & (of_node >= least) & ~is_whole)
        | _in_partitions(of_large, cluster, only=True)
    )


def _in_partitions(names: list[str], cluster: Cluster, *, only: bool = False) -> pl.Expr:
    """Whether a job names any of them, or `only` them. One that names none is in the default partition."""
    if not names:
        return pl.lit(False)
    one = f"({'|'.join(map(pl.escape_regex, names))})"
    listing = f"^{one}(,{one})*$" if only else f"(^|,){one}(,|$)"
    has_default = any(each.default and each.name in names for each in cluster.partitions)
    return pl.col("partition").cast(pl.String).str.contains(listing).fill_null(has_default)
