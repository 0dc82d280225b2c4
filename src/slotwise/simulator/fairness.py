"""Whether a schedule was fair: each name's use against its due, and how small groups were served."""

from dataclasses import dataclass
from itertools import starmap
from math import exp, log, sqrt
from statistics import pvariance
from typing import Any, Final, Literal, NamedTuple

import polars as pl

from slotwise.common import units
from slotwise.common.text import counted
from slotwise.formats.history import with_columns_or_null
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import Cluster
from slotwise.model.policy import Policy
from slotwise.simulator.dues import Basis, Demand, basis_of, pool_of, targets_of
from slotwise.simulator.statistics import RUN, WAIT, measured, power_of_two_above, wait_figures

GROUPS: Final = ("account", "group", "user")
"""The first of these kinds that has several names is what small and large groups are."""
BLOCKS: Final = 20
"""Jobs that arrive together wait together, so noise is measured by leaving out each such part in turn."""
FEWEST_LIKE_JOBS: Final = 20
LEAST_SECONDS, LEAST_PART = 60, 0.1
"""A difference in the mean wait that is under either is none."""
NAMES_IN_JSON: Final = 10_000

_VERDICTS: Final = {
    "longer": "For like jobs, small {groups} wait longer than large ones: {waits}.",
    "shorter": "For like jobs, small {groups} wait less than large ones: {waits}.",
    "same": "For like jobs, small {groups} wait about as long as large ones: {waits}.",
    "unclear": "For like jobs, the waits of small {groups} do not clearly differ from large ones': {waits}.",
    "unknown": "Small and large {groups} ran too few like jobs to compare their waits.",
}


class Side(NamedTuple):
    """The small groups together, or the large ones."""

    groups: int
    """How many groups it has."""
    jobs: int
    """Their jobs."""
    share: float
    """Their share of all use."""
    short: float
    """What those who got less than their due were short, as a part of what all of them used."""
    like_jobs_mean_wait: float | None
    """Their mean wait over like jobs, which have the same partitions and QOS, and cpus, GPUs and limits
    within a factor of two. None if there are too few.
    """


class SmallGroups(NamedTuple):
    """The lighter half of the groups, against the heaviest, which together had half of all use.

    If those ran too few like jobs, it is against all of the heavier half.
    """

    by: str
    """The kind of group: accounts, or else groups, or else users."""
    small: Side
    """The small groups."""
    large: Side
    """The large groups."""
    noise: float | None
    """The factor by which chance could move the ratio of their waits: two standard errors."""

    @property
    def verdict(self) -> Literal["longer", "shorter", "same", "unclear", "unknown"]:
        """How long small groups wait for like jobs. It is `same` within a minute or a tenth, `unclear` within
        the `noise`, and `unknown` with fewer than 20 like jobs.
        """
        small, large = self.small.like_jobs_mean_wait, self.large.like_jobs_mean_wait
        if small is None or large is None:
            return "unknown"
        if abs(small - large) <= max(LEAST_SECONDS, LEAST_PART * large):
            return "same"
        if self.noise is None or abs(_log_ratio(small, large)) <= log(self.noise):
            return "unclear"
        return "longer" if small > large else "shorter"

    def sentences(self) -> str:
        small, large = (units.duration(side.like_jobs_mean_wait) for side in (self.small, self.large))
        waits = _VERDICTS[self.verdict].format(
            groups=f"{self.by}s", waits=f"{small} against {large} on average"
        )
        small, large = (
            counted(side.groups, f"{size} {self.by}").removeprefix("1 ")
            + f" ({units.percent(side.share)} of all use)"
            for side, size in ((self.small, "smallest"), (self.large, "largest"))
        )
        return (
            f"{waits} The {small} fell short of the due by {self.small.short:.0%} of their own use,"
            f" and the {large} by {self.large.short:.0%}."
        )

    def to_dict(self) -> dict[str, Any]:
        sides = {"small": self.small._asdict(), "large": self.large._asdict()}
        return self._asdict() | sides | {"verdict": self.verdict}


@dataclass(frozen=True)
class Fairness:
    """Who got less than their due while they had work waiting."""

    by: dict[str, pl.DataFrame]
    """For each kind of name, a frame with the rows that JSON has as `by_account`, `by_group` and `by_user`.
    """
    basis: dict[str, Basis]
    """By kind of name, where the shares come from: Slurm's associations, fair-share targets, or neither."""
    small_groups: SmallGroups | None
    """None if there are not two names."""

    @property
    def answer(self) -> str:
        """Whether small groups are served fairly, in sentences."""
        if self.small_groups is None:
            return (
                "The period has no jobs of several accounts, groups or users, so there is nobody to compare."
            )
        return self.small_groups.sentences()

    def to_dict(self) -> dict[str, Any]:
        """The key `fairness` of `--json`.

        - `by_account`, `by_group`, `by_user`: Up to {NAMES_IN_JSON} rows, the most short first. Each has the
          name, its `cpu_seconds`, their `share` of all use, its own `target`, and its `jobs`, `mean_wait` and
          `p95_wait`. Of the cpus in use while it had work waiting, it has the share that it `got`, the share
          that it was `due`, and the `short_cpu_seconds` between them. Those shares are null if it never
          waited beside another name.
        """
        return {
            "answer": self.answer,
            "small_groups": self.small_groups and self.small_groups.to_dict(),
            "basis": self.basis,
            **{f"by_{kind}": names.head(NAMES_IN_JSON).to_dicts() for kind, names in self.by.items()},
        }


def fairness(
    schedule: pl.DataFrame, cluster: Cluster | None, since: int | None = None, until: int | None = None
) -> Fairness:
    """Use and dues are counted from `since` to `until`, and waits as in the summary."""
    policy, jobs = cluster.policy if cluster else Policy(), measured(schedule)
    several = [
        kind for kind in (*GROUPS, "class", "qos") if kind in schedule and schedule[kind].n_unique() > 1
    ]
    usual = ("account" if "account" in several else "group", "user")
    kinds = [kind for kind in several if kind in usual or targets_of(policy, kind)]
    if jobs.is_empty() or not kinds:
        return Fairness({}, {}, None)
    first, last = schedule.select(pl.min("eligible"), pl.max("end")).row(0)
    demand = Demand(schedule, cluster, first if since is None else since, last if until is None else until)
    by = {kind: _by_name(demand.dues(kind), jobs, kind, policy) for kind in kinds}
    kind = next((each for each in GROUPS if each in by and by[each][each].count() > 1), None)
    small = _small_groups(by[kind], jobs, kind, cluster) if kind else None
    return Fairness(by, {kind: basis_of(policy, kind) for kind in kinds}, small)


def _by_name(dues: pl.DataFrame, jobs: pl.DataFrame, kind: str, policy: Policy) -> pl.DataFrame:
    figures = {name: wait_figures()[name] for name in ("jobs", "mean_wait", "p95_wait")}
    waits = jobs.group_by(kind).agg(**figures).cast({kind: pl.String})
    targets = {name: percent / 100 for name, percent in targets_of(policy, kind).items() if name != ANYONE}
    used, got, due, everyone = pl.col("used"), pl.col("got"), pl.col("due"), pl.col("all")
    return (
        dues.select(
            kind,
            share=(used / used.sum().clip(1)).round(9),
            got=(got / everyone).fill_nan(None).round(9),
            due=(due / everyone).fill_nan(None).round(9),
            short_cpu_seconds=(due - got).round() + 0,
            cpu_seconds=used.round(),
            target=pl.col(kind).replace_strict(targets, default=None, return_dtype=pl.Float64),
        )
        .join(waits, kind, "left", nulls_equal=True)
        .with_columns(pl.col("jobs").fill_null(0))
        .sort("short_cpu_seconds", "share", kind, descending=[True, True, False])
    )


def _small_groups(names: pl.DataFrame, jobs: pl.DataFrame, kind: str, cluster: Cluster | None) -> SmallGroups:
    share, named = pl.col("share"), names.drop_nulls(kind).sort("share", kind, descending=[True, False])
    small = named.tail(len(named) // 2)
    heavier = named.head(len(named) - len(small))
    for large in (heavier.filter(share.cum_sum() - share <= share.sum() / 2), heavier):
        sides = pl.concat([small.select(kind, is_small=True), large.select(kind, is_small=False)])
        waits, noise = _like_waits(jobs.cast({kind: pl.String}).join(sides, kind), cluster)
        if waits:
            break
    short = pl.col("short_cpu_seconds").clip(0).sum() / pl.sum("cpu_seconds").clip(1)
    totals = (
        side.select(pl.len(), pl.sum("jobs"), share.sum().round(9), short).row(0) for side in (small, large)
    )
    both = (Side._make((*each, wait)) for each, wait in zip(totals, waits or (None, None), strict=True))
    return SmallGroups(kind, next(both), next(both), noise)


def _log_ratio(small: float, large: float) -> float:
    """Of two waits, either of which may be 0."""
    return log((small + LEAST_SECONDS) / (large + LEAST_SECONDS))


def _like_waits(
    jobs: pl.DataFrame, cluster: Cluster | None
) -> tuple[tuple[float, float] | None, float | None]:
    """The mean waits of the small and the large, and the noise in their ratio, by the jackknife.

    Jobs are alike if they have the same pool and QOS, and cpus, GPUs and time within a factor of two.
    """
    optional = with_columns_or_null(jobs, {"gpus": pl.Int64, "limit": pl.Int64, "qos": pl.String})
    amounts = (pl.col("cpus"), pl.col("gpus").fill_null(0) * 2, pl.coalesce("limit", RUN) // 900)
    likeness = {
        f"size{place}": power_of_two_above(each.cast(pl.Int64).clip(1)) for place, each in enumerate(amounts)
    }
    likeness |= {"pool": pool_of(jobs, cluster), "qos": pl.col("qos")}
    is_small, eligible = pl.col("is_small"), pl.col("eligible")
    cells = (
        optional.with_columns(
            **likeness, block=eligible.rank("min").cast(pl.Int64) * BLOCKS // (len(jobs) + 1)
        )
        .group_by(*likeness, "block")
        .agg(
            small=is_small.sum(),
            large=(~is_small).sum(),
            small_wait=(WAIT * is_small).sum(),
            large_wait=(WAIT * ~is_small).sum(),
        )
        .collect()
    )

    def means(cells: pl.DataFrame) -> tuple[float, float] | None:
        small, large = pl.col("small").cast(pl.Float64), pl.col("large").cast(pl.Float64)
        shared = cells.group_by(*likeness).sum().filter(small * large > 0).sort(*likeness)
        if shared.select(pl.min_horizontal(small, large).sum()).item() < FEWEST_LIKE_JOBS:
            return None
        weight = small * large / (small + large)  # a kind of job that either side seldom ran counts little
        mean = (
            (weight * pl.col(f"{side}_wait") / pl.col(side)).sum() / weight.sum()
            for side in ("small", "large")
        )
        return shared.select(next(mean).alias("small"), next(mean).alias("large")).row(0)

    without = (means(cells.remove(block=block)) for block in cells["block"].unique().sort())
    ratios = list(starmap(_log_ratio, filter(None, without)))
    noise = exp(2 * sqrt((len(ratios) - 1) * pvariance(ratios))) if len(ratios) > 2 else None
    return means(cells), noise
