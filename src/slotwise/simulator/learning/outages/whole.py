"""Finds the outages of a whole machine among the gaps between one real start and the next.

An outage is *announced* if the machine was drained for it: no job started whose limit would run into it.
That costs far more waiting than the outage itself, so it becomes a reservation. A few jobs may start in such
maintenance, as the staff's tests do, so it is also sought among the times in which the machine stayed empty.
"""

import math
from typing import Final

import polars as pl

from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, FOREVER
from slotwise.simulator.learning.outages.evidence import (
    MOST_SURPRISE,
    Stretch,
    evidence_by,
    is_in,
    shortest_outage,
    significant,
)
from slotwise.simulator.learning.real_schedule import RealSchedule
from slotwise.simulator.learning.usage import Usage

EMPTY: Final = 0.25
"""With no more than this part of its cpus in use, a machine has run empty."""
DRAINED: Final = 0.1
"""Jobs of no more than this part have limits that outlast an announced outage."""
RESUMED, RESUMING = 2.0, 0.1
"""The surprise of each further user whose job starts soon after a gap: within this part of its length."""
MOST_FOR_DRAIN: Final = 6.0
HELD_OFF: Final = 3
"""For each job that held off before an announced outage, so many may have been stopped without warning."""
BUSY: Final = 0.5
"""With this part of its cpus in use, a machine is busy."""

_LENGTH: Final = pl.col("until") - pl.col("since")


def whole_outages(real: RealSchedule, missed: pl.DataFrame, cluster: Cluster) -> list[Stretch]:
    """A gap is known by the start `until` which it lasts."""
    starts, size = real.levels["start"], cluster.total(CPUS)
    until = starts.gather(starts.search_sorted(missed["missed"], "right").clip(0, len(starts) - 1))
    deadline = pl.max_horizontal("end", pl.col("start") + pl.col("limit").fill_null(FOREVER))
    planned = Usage(real.jobs.select("start", "cpus", end=deadline))
    of_offers = evidence_by(missed.with_columns(until=until), "until")
    gaps = pl.concat([of_offers, _empty_gaps(real, missed, planned, size)], how="diagonal_relaxed")
    gaps = gaps.group_by("until").agg(pl.sum("score"), pl.min("since"), pl.max("jobs", "users"))
    # Before the first start, jobs waited behind others that the history lacks.
    gaps = (
        significant(gaps.filter(pl.col("until") > starts[0]), real)
        .sort("until")
        .select("since", "until", "jobs")
    )
    found = [each for gap in gaps.iter_rows() for each in _outages_in(Stretch(*gap), missed, planned, size)]
    rest = missed.remove(is_in(missed, found) & is_in(missed.with_columns(missed="last_missed"), found))
    wider = _maintenance_with_starts(real, rest, planned, size)
    return wider + [
        gap for gap in found if not any(each.start <= gap.start and gap.end <= each.end for each in wider)
    ]


def _maintenance_with_starts(
    real: RealSchedule, missed: pl.DataFrame, planned: Usage, size: int
) -> list[Stretch]:
    """From the end of a drain until the machine fills again, with the jobs of several users who had room."""
    if missed.is_empty():
        return []
    least, starts = shortest_outage(real), real.jobs["start"].sort()
    drained = planned.spans_within(DRAINED * size).join_asof(
        real.usage.spans_within(EMPTY * size, least).select(empty="since"), left_on="since", right_on="empty"
    )
    spans = drained.group_by("empty").agg(pl.min("since"), pl.max("until"), is_drained=True)
    first, past = starts.search_sorted(spans["since"], "right"), starts.search_sorted(spans["until"], "left")
    spans = spans.with_columns(starts=past.cast(pl.Int64) - first).filter(
        least <= _LENGTH, pl.col("starts") > 0
    )
    kept_out = _of_kept_out(real, spans, missed, planned, size, pl.col("last_missed") >= pl.col("since"))
    found = significant(kept_out, real).join(spans.select("until", "starts"), "until").sort("until")
    stretches = (
        Stretch(since, until, jobs, is_announced=True, starts=count)
        for since, until, jobs, count in found.select("since", "until", "jobs", "starts").iter_rows()
    )
    return [each for each in stretches if _held_work_back(real, each, size)]


def _held_work_back(real: RealSchedule, stretch: Stretch, size: int) -> bool:
    """Whether the jobs that waited could have kept the machine busy throughout, and then started together.

    A quiet machine runs empty by itself, and some jobs may be on hold just then.
    """
    kept_out = real.jobs.filter(
        pl.col("eligible") < stretch.end - real.tolerance, pl.col("start") >= stretch.end
    )
    length = stretch.end - stretch.start
    is_resumed = pl.col("start") <= stretch.end + real.tolerance + RESUMING * length
    work, resumed = kept_out.select(
        work=(pl.col("cpus").cast(pl.Float64) * pl.col("run")).sum(),
        resumed=pl.col("cpus").filter(is_resumed).sum(),
    ).row(0)
    return bool(work >= BUSY * size * length and resumed > BUSY * size)


def _empty_gaps(real: RealSchedule, missed: pl.DataFrame, planned: Usage, size: int) -> pl.DataFrame:
    """The evidence of those in which the machine ran empty. Nobody may have been able to submit then."""
    steps, starts = real.usage.steps, real.levels["start"]
    idle = steps.filter(pl.col("used") <= EMPTY * size, pl.col("time") < starts[-1])
    idle = idle.group_by(until=starts.gather(starts.search_sorted(idle["time"], "right"))).agg(
        since=pl.min("time")
    )
    idle = idle.filter(shortest_outage(real) <= _LENGTH)
    idle = idle.with_columns(is_drained=planned.at(idle["until"] - 1) <= DRAINED * size)
    return _of_kept_out(real, idle, missed, planned, size)


def _of_kept_out(
    real: RealSchedule, idle: pl.DataFrame, missed: pl.DataFrame, planned: Usage, size: int, *counts: pl.Expr
) -> pl.DataFrame:
    """The users who waited were all kept out, and perhaps let in together. And a drain is rare by itself."""
    rarity = min(MOST_FOR_DRAIN, -math.log(max(1e-9, planned.part_of_time_within(DRAINED * size))))
    usual = max(1, missed.select((pl.col("start") - pl.col("missed")).mean()).item())
    waiting = (pl.col("missed") < pl.col("until"), pl.col("start") >= pl.col("until"))
    kept_out = idle.join_where(missed.select("user", "missed", "last_missed", "start"), *waiting, *counts)
    kept_since = pl.max_horizontal("since", "missed")
    users = kept_out.group_by("until", "is_drained", "user").agg(
        since=kept_since.min(),
        waited=((pl.col("until") - kept_since.min()).first() / usual).clip(0, MOST_SURPRISE),
        resumed=(pl.col("start") - pl.col("until") <= real.tolerance + RESUMING * _LENGTH).any(),
        jobs=pl.len(),
    )
    resumed = RESUMED * (pl.sum("resumed").cast(pl.Int64) - 1).clip(0)
    score = pl.sum("waited") + resumed + (pl.first("is_drained") & (pl.len() > 2)) * (rarity + pl.len().log())
    return users.group_by("until").agg(pl.min("since"), pl.sum("jobs"), score=score, users=pl.len())


def _outages_in(gap: Stretch, missed: pl.DataFrame, planned: Usage, size: int) -> list[Stretch]:
    """An announced one, one without warning, or both."""
    outlasting = planned.at(pl.Series([gap.end - 1]))[0]
    if outlasting > DRAINED * size:
        return [gap]
    drained = planned.since_within(DRAINED * size if outlasting else 0, gap.end)
    first, past = missed["missed"].search_sorted(pl.Series(gap[:2]))
    would_end = pl.col("last_missed").clip(upper_bound=gap.start) + pl.col("limit")
    held_off = missed[:first].select(((would_end > drained) & (pl.col("start") >= gap.end)).sum()).item()
    unwarned = missed[first:past].select((pl.col("missed") + pl.col("limit") <= drained).sum()).item()
    if drained >= gap.end or (HELD_OFF * held_off <= unwarned and drained > gap.start):
        return [gap]
    return [Stretch(drained, gap.end, gap.jobs + held_off, is_announced=True), *[gap] * (unwarned > 1)]
