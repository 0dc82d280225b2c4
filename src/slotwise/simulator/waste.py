"""Waste: the cpus, memory and time that jobs asked for and did not use, within a period.

Cpus and memory were held all the while, so they compare as shares of the cluster. The unused end of a time
limit holds nothing. It only keeps jobs from being backfilled, and is ranked apart.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import polars as pl

from slotwise.formats.history import with_columns_or_null
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, MEMORY
from slotwise.simulator.period_usage import Span
from slotwise.simulator.statistics import capacity, held_within, per_name

LIMIT: Final = "limit"
REQUESTS: Final = (CPUS, MEMORY, LIMIT)
"""As a scenario names them."""
LEAST_WASTE: Final = 0.05
"""Who leaves less than this part of a request unused wastes nothing worth naming."""

_UNFINISHED: Final = ("running", "suspended", "resizing", "node_fail", "boot_fail")
"""Slurm notes what a step used only when it ends in order."""
_INTERRUPTED: Final = (*_UNFINISHED, "preempted", "requeued")
_NEEDED: Final[dict[str, type[pl.DataType]]] = {
    **dict.fromkeys(("memory_mb", "used_memory"), pl.Int64),
    "used_cpu_time": pl.Float64,
    "status": pl.String,
}


class Unused(NamedTuple):
    """The waste of one request, in cpu seconds or for memory in MB seconds.

    It covers the jobs whose use is known. A use of 0 counts as not measured, except for the cpu time of a job
    whose memory was. Jobs that still run or whose node failed are left out, and for the limit so are attempts
    that were preempted or requeued. No job uses more than it asked for.
    """

    asked: float | None
    """What was asked for."""
    unused: float | None
    """What was not used of that."""
    efficiency: float | None
    """The share that was used."""
    coverage: float
    """The share of the period's cpu seconds that those jobs have."""
    cluster_share: float | None
    """`unused` as a share of all that the cluster had. None for the limit, or if the cluster states none."""


class Waster(NamedTuple):
    """The user who leaves most of a request unused. `user` is None if the jobs name none."""

    user: str | None
    request: str
    waste: Unused


@dataclass(frozen=True)
class Waste:
    """What jobs asked for and did not use."""

    cpus: Unused
    """Cpus held × run, against the cpu time. It needs the column `cpu_seconds`."""
    memory: Unused
    """Memory held × run, against its peak × run. It needs the column `used_memory_mb`."""
    limit: Unused
    """Cpus × limit, against cpus × run."""
    by_user: pl.DataFrame
    """A row for each `user`, the largest waste first, with the keys of all three, as in `memory_unused`."""
    by_account: pl.DataFrame
    """The same for each `account`."""

    @property
    def largest(self) -> Waster | None:
        """Of the cpus or the memory, whichever is the larger share of the cluster. Else of the time."""
        held = filter(None, map(self.worst, (CPUS, MEMORY)))
        return max(held, key=lambda each: each.waste.cluster_share or 0, default=None) or self.worst(LIMIT)

    def worst(self, request: str) -> Waster | None:
        rows = self.by_user.filter(pl.col(f"{request}_efficiency") < 1 - LEAST_WASTE)
        rows = rows.drop_nulls("user") if self.by_user["user"].count() else rows
        if rows.is_empty():
            return None
        row = rows.sort(f"{request}_unused", descending=True, maintain_order=True).row(0, named=True)
        return Waster(row["user"], request, _unused(row, request))


def measure_waste(held: pl.DataFrame, period: Span, cluster: Cluster | None) -> Waste:
    """A job that reaches beyond the period counts for the part of it that lies within."""
    jobs = with_columns_or_null(held, _NEEDED).collect()
    parts = jobs.lazy().select("user", "account", **_parts(jobs, period))
    figures = {"cpu_seconds": pl.sum("cpu_seconds")}
    for request in REQUESTS:
        size = capacity(cluster, request, *period) if cluster and request != LIMIT else 0
        figures |= {f"{request}_{name}": each for name, each in _figures(request, size).items()}
    ranks = [pl.max_horizontal(f"{CPUS}_cluster_share", f"{MEMORY}_cluster_share"), "^.*_unused$"]
    overall, by_user, by_account = pl.collect_all(
        [parts.select(**figures), *(per_name(parts, kind, figures) for kind in ("user", "account"))]
    )
    by_user, by_account = (
        each.sort(ranks, descending=True, nulls_last=True, maintain_order=True)
        for each in (by_user, by_account)
    )
    cpus, memory, limit = (_unused(overall.row(0, named=True), request) for request in REQUESTS)
    return Waste(cpus, memory, limit, by_user, by_account)


def _parts(jobs: pl.DataFrame, period: Span) -> dict[str, pl.Expr]:
    """Each job's work, and of each request what it asked for and the share that it used, if that is known."""
    work, run = held_within(jobs, CPUS, *period), pl.col("end") - pl.col("start") - pl.col("suspended")
    status, limit = pl.col("status").cast(pl.String).fill_null(""), pl.when(pl.col("limit") > 0).then("limit")
    requests = {
        CPUS: (work, pl.col("used_cpu_time") / pl.col("cpus") / run, _UNFINISHED),
        MEMORY: (
            held_within(jobs, MEMORY, *period),
            pl.col("used_memory") / pl.col("memory_mb"),
            _UNFINISHED,
        ),
        LIMIT: (work * (limit / run).clip(1), run / limit, _INTERRUPTED),
    }
    parts = {"cpu_seconds": work}
    for request, (asked, used, unknown) in requests.items():
        is_known = (run > 0) & (asked > 0) & used.is_not_null() & ~status.is_in(unknown)
        parts[f"{request}_asked"] = pl.when(is_known).then(asked)
        parts[f"{request}_unused"] = pl.when(is_known).then(asked * (1 - used.clip(0, 1)))
    return parts


def _figures(request: str, size: float) -> dict[str, pl.Expr]:
    known, work = pl.col(f"{request}_asked").is_not_null(), pl.col("cpu_seconds")
    asked, unused = (pl.when(known.any()).then(pl.sum(f"{request}_{name}")) for name in ("asked", "unused"))
    return {
        "asked": asked,
        "unused": unused,
        "efficiency": 1 - unused / asked,
        "coverage": ((work * known).sum() / work.sum()).fill_nan(0),
        "cluster_share": unused / pl.lit(size or None, pl.Float64),
    }


def _unused(row: dict[str, float], request: str) -> Unused:
    return Unused(*(row[f"{request}_{name}"] for name in Unused._fields))
