"""What jobs held within a period: in all, by month, and by account and user. It is what `sreport` adds up.

Every attempt counts for the part of it that lies in the period. A suspended job holds all but its cpus.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from itertools import count, pairwise, takewhile
from typing import Any, Final, NamedTuple

import polars as pl

from slotwise.common.quantities import DAY
from slotwise.formats.history import History, with_columns_or_null
from slotwise.inputs.warm_start import DECADE
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.model.snapshot import LAST_INSTANT
from slotwise.simulator.statistics import (
    Profile,
    Summary,
    held_within,
    mean_shares,
    per_name,
    per_size,
    wait_figures,
)

KINDS: Final = ("account", "user", "group", "partition")
MOST_MONTHS: Final = 600
PLAIN_MONTH: Final = 30 * DAY
"""That of a history without dates."""

_BY_MONTH: Final = {
    "month": pl.String,
    **dict.fromkeys(("start", "end", "jobs"), pl.Int64),
    "is_whole": pl.Boolean,
    **dict.fromkeys(
        ("cpu_seconds", "gpu_seconds", "utilization", "gpu_utilization", "mean_wait"), pl.Float64
    ),
    "p95_wait": pl.Int64,
}


class Span(NamedTuple):
    """A stretch of a history's clock."""

    start: int
    end: int

    def within(self, other: "Span") -> "Span":
        return Span(max(self.start, other.start), min(self.end, other.end))


@dataclass(frozen=True)
class PeriodUsage:
    """What was used within a period."""

    start: int
    """The period's start. Where it is not stated, the period has all of every job."""
    end: int
    """The period's end."""
    cpu_seconds: float
    """The cpu time that jobs held, which is `Allocated` in `sreport cluster Utilization`."""
    gpu_seconds: float
    """The same for GPUs."""
    by_month: pl.DataFrame
    """A row for each `month`, such as `2025-03`, or without dates for each 30 days. It has `start`, `end`,
    `is_whole`, `jobs`, `cpu_seconds`, `gpu_seconds`, `utilization`, `gpu_utilization`, `mean_wait` and
    `p95_wait`. A wait counts in the month of its submission.
    """
    by_account_and_user: pl.DataFrame
    """As in `AccountUtilizationByUser`, a row for each `account` and `user`, the heaviest first, with `jobs`,
    `cpu_seconds`, `gpu_seconds`, and the `share` of the cpu seconds.
    """
    by_account: pl.DataFrame
    """The same for each `account`."""
    by_user: pl.DataFrame
    """The same for each `user`."""
    by_group: pl.DataFrame
    """The same for each `group`."""
    by_partition: pl.DataFrame
    """The same for each `partition`."""


def as_held(jobs: pl.DataFrame) -> pl.DataFrame:
    """A recorded schedule with each job's real `end`, and for how long it was `suspended`."""
    absent = {"span_seconds": pl.Int64, "gpus": pl.Int64} | dict.fromkeys(KINDS, pl.String)
    span, run = pl.col("span_seconds"), pl.col("end") - pl.col("start")
    rows = with_columns_or_null(jobs, absent).with_columns(
        end=pl.col("start") + pl.coalesce(span, run), suspended=(span - run).clip(0).fill_null(0)
    )
    return rows.collect()


def period_of(held: pl.DataFrame, history: History) -> Span:
    first, last = held.select(pl.min("submit"), pl.max("end")).fill_null(0).row(0)
    start = first if history.since is None else history.since
    return Span(start, max(last if history.until is None else history.until, start + 1))


def with_utilization(
    summary: Summary, held: pl.DataFrame, history: History, cluster: Cluster | None
) -> Summary:
    """Over the stated period. An end that is not stated leaves out the lead-in or the draining tail."""
    if held.is_empty():
        return summary
    whole = period_of(held, history)
    start = summary.utilization_start if history.since is None else whole.start
    end = summary.utilization_end if history.until is None else whole.end
    start, end = whole.start if start is None else start, whole.end if end is None else end
    shares = mean_shares(held, cluster, start, end)
    return replace(
        summary,
        utilization=shares.get(CPUS),
        memory_utilization=shares.get(MEMORY),
        gpu_utilization=shares.get(GPUS),
        lost_utilization=0.0 if CPUS in shares else None,
        utilization_start=start,
        utilization_end=end,
    )


def measure_usage(
    held: pl.DataFrame, period: Span, summary: Summary, cluster: Cluster | None, epoch: int, zone: tzinfo
) -> PeriodUsage:
    jobs = held.lazy().with_columns(**_held(held, period), is_own=pl.col("submit") >= period.start)
    sums = {name: pl.sum(name) for name in ("cpu_seconds", "gpu_seconds")}
    figures = {"jobs": pl.sum("is_own"), **sums}
    share = (pl.col("cpu_seconds") / pl.sum("cpu_seconds")).fill_nan(0).alias("share")
    pairs = jobs.group_by("account", "user").agg(**figures).cast({"account": pl.String, "user": pl.String})
    totals, by_pair, *by_kind = pl.collect_all(
        [
            jobs.select(**sums),
            pairs.sort("cpu_seconds", "account", "user", descending=[True, False, False]).with_columns(share),
            *(per_name(jobs, kind, figures).with_columns(share) for kind in KINDS),
        ]
    )
    busy = Span(summary.utilization_start or 0, summary.utilization_end or 0)
    months = list(_months(period, epoch, zone)) if len(held) else []
    rows = [_month(held, name, month, period, busy, cluster) for name, month in months]
    cpu_seconds, gpu_seconds = totals.row(0)
    return PeriodUsage(*period, cpu_seconds, gpu_seconds, pl.DataFrame(rows, _BY_MONTH), by_pair, *by_kind)


def _held(held: pl.DataFrame, span: Span) -> dict[str, pl.Expr]:
    return {
        "cpu_seconds": held_within(held, CPUS, *span),
        "gpu_seconds": held_within(held, GPUS, *span).fill_null(0),
    }


def _months(period: Span, epoch: int, zone: tzinfo) -> Iterator[tuple[str, Span]]:
    """Those that the period touches, named like 2024-03 or, without dates, `month 01`."""
    if period.end - period.start > MOST_MONTHS * PLAIN_MONTH:
        return
    firsts = ((f"month {n + 1:02}", period.start + n * PLAIN_MONTH) for n in count())
    if period.start + epoch > DECADE and period.end + epoch <= LAST_INSTANT:
        began = datetime.fromtimestamp(period.start + epoch, zone)
        numbers = (divmod(n, 12) for n in count(12 * began.year + began.month - 1))
        dates = (datetime(year, month + 1, 1, tzinfo=zone) for year, month in numbers)
        firsts = ((f"{date:%Y-%m}", int(date.timestamp()) - epoch) for date in dates)
    for (name, start), (_, end) in takewhile(lambda pair: pair[0][1] < period.end, pairwise(firsts)):
        yield name, Span(start, end)


def _month(
    held: pl.DataFrame, name: str, month: Span, period: Span, busy: Span, cluster: Cluster | None
) -> dict[str, Any]:
    """A job's wait counts in the month of its submission. Utilization covers the part that is in `busy`."""
    span, busy = month.within(period), month.within(busy)
    columns = held.select("submit", "eligible", "start", "end", "cpus", "gpus", "^gpu_share$", "suspended")
    jobs = columns.filter(pl.col("submit") < span.end, pl.col("end") >= span.start)
    waits = (wait_figures()[figure].alias(figure) for figure in ("jobs", "mean_wait", "p95_wait"))
    shares: dict[str, float] = {}
    if busy.start < busy.end:
        shares = mean_shares(jobs.with_columns(pl.col("gpus").fill_null(0)), cluster, *busy)
    return {
        "month": name,
        **span._asdict(),
        "is_whole": span == month,
        **jobs.filter(pl.col("submit") >= span.start).select(waits).row(0, named=True),
        **jobs.select(**_held(jobs, span)).sum().row(0, named=True),
        "utilization": shares.get(CPUS, 0.0 if cluster and busy.start < busy.end else None),
        "gpu_utilization": shares.get(GPUS) if held["gpus"].count() else None,
    }


def summary_with_usage(summary: Summary, usage: PeriodUsage, held: pl.DataFrame) -> Summary:
    """Its `cpu_seconds` are then those within the period, whenever their jobs were submitted."""
    work = {"cpu_seconds": held_within(held, CPUS, usage.start, usage.end).sum()}
    by_size = _with_work(summary.by_size, per_size(held.lazy(), work).collect(), ["min_cpus", "max_cpus"])
    return replace(
        summary,
        cpu_seconds=usage.cpu_seconds,
        by_size=by_size.sort("max_cpus"),
        by_user=_with_work(summary.by_user, usage.by_user, ["user"]),
    )


def profile_with_usage(profile: Profile, usage: PeriodUsage) -> Profile:
    """Likewise, but for its grids."""
    return replace(
        profile,
        cpu_seconds=usage.cpu_seconds,
        by_user=_with_work(profile.by_user, usage.by_user, ["user"]),
        by_group=_with_work(profile.by_group, usage.by_group, ["group"]),
        by_account=_with_work(profile.by_account, usage.by_account, ["account"]),
    )


def _with_work(figures: pl.DataFrame, work: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """In the order of `work`, which may have rows that no job of the period's own has."""
    rows = work.select(*key, "cpu_seconds").join(
        figures.drop("cpu_seconds"), key, "left", nulls_equal=True, maintain_order="left"
    )
    return rows.with_columns(pl.col("jobs").fill_null(0)).select(figures.columns)
