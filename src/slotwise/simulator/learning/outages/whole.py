"""Finds the outages of a whole machine among the gaps between one real start and the next.

An outage is *announced* if the machine was drained for it: no job started whose limit would run into it.
That costs far more waiting than the outage itself, so it becomes a reservation.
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
    return [each for gap in gaps.iter_rows() for each in _outages_in(Stretch(*gap), missed, planned, size)]


def _empty_gaps(real: RealSchedule, missed: pl.DataFrame, planned: Usage, size: int) -> pl.DataFrame:
    """The evidence of those in which the machine ran empty. Nobody may have been able to submit then.

    The users who waited were all kept out, and perhaps let in together. And a drain is rare by itself.
    """
    steps, starts = real.usage.steps, real.levels["start"]
    idle = steps.filter(pl.col("used") <= EMPTY * size, pl.col("time") < starts[-1])
    idle = idle.group_by(until=starts.gather(starts.search_sorted(idle["time"], "right"))).agg(
        since=pl.min("time")
    )
    length = pl.col("until") - pl.col("since")
    idle = idle.filter(length >= shortest_outage(real))
    idle = idle.with_columns(is_drained=planned.at(idle["until"] - 1) <= DRAINED * size)
    rarity = min(MOST_FOR_DRAIN, -math.log(max(1e-9, planned.part_of_time_within(DRAINED * size))))

    usual = max(1, missed.select((pl.col("start") - pl.col("missed")).mean()).item())
    waiting = (pl.col("missed") < pl.col("until"), pl.col("start") >= pl.col("until"))
    kept_out = idle.join_where(missed.select("user", "missed", "start"), *waiting)
    kept_since = pl.max_horizontal("since", "missed")
    users = kept_out.group_by("until", "is_drained", "user").agg(
        since=kept_since.min(),
        waited=((pl.col("until") - kept_since.min()).first() / usual).clip(0, MOST_SURPRISE),
        resumed=(pl.col("start") - pl.col("until") <= real.tolerance + RESUMING * length).any(),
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
