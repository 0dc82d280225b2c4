"""How strongly the missed chances in a stretch of time speak for an outage.

Each counts by its *surprise*, in nats. That is less for a user whose jobs often miss one, and less for each
further job of one user or one instant, since those may share another cause.
"""

import math
from typing import Final, NamedTuple

import polars as pl

from slotwise.model.resources import FOREVER
from slotwise.simulator.learning.real_schedule import RealSchedule

MARGIN: Final = 5.0
"""A stretch needs so much more surprise than the luckiest of all that were tried would have."""
MOST_SURPRISE: Final = 3.0
FEWEST_JOBS: Final = 5
SHORTEST, SHORTEST_OF_RUN, SHORTEST_OF_DELAY = 1800, 0.5, 4
"""An outage lasts so many seconds or this part of the mean run, and so many times the scheduler's delay."""

EVIDENCE: Final = {
    "score": (pl.col("surprise") / pl.col("nth")).sum(),
    "since": pl.min("missed"),
    "jobs": pl.len(),
    "users": pl.col("user").n_unique(),
}


class Stretch(NamedTuple):
    """A time in which some room was out of use."""

    start: int
    end: int
    jobs: int
    """The disagreements that it explains."""
    cpus: int = 0
    nodes: tuple[str, ...] = ()
    """Without either, it is the whole machine."""
    is_announced: bool = False
    most: int = 0
    """The cpus that were left, where that is known."""
    starts: int = 0
    """The real starts that go against it."""


def with_surprise(real: RealSchedule, missed: pl.DataFrame) -> pl.DataFrame:
    """In the order of time, and with the `level` of cpus that would have been in use if each had started.

    A job that started when another user's ended seems to have `lacked_room`.
    """
    jobs = real.jobs
    missed = missed.join(jobs.group_by("user").agg(offers=pl.len()), "user", nulls_equal=True).sort(
        "missed", "row"
    )
    rate = (pl.len().over("user") + 2 * len(missed) / len(jobs)) / (pl.col("offers") + 2)
    ends = jobs.select("end", "user").sort("end", maintain_order=True)
    last_end = ends[(ends["end"].search_sorted(missed["start"], "right").cast(pl.Int64) - 1).clip(0)]
    is_others = last_end["user"].ne_missing(missed["user"]) | last_end["user"].is_null()
    return missed.select(
        "missed",
        "last_missed",
        "start",
        "node",
        surprise=(-rate.log()).clip(0, MOST_SURPRISE),
        level=real.used_at(missed["missed"]) + pl.col("cpus"),
        lacked_room=is_others & (missed["start"] - last_end["end"]).is_between(0, real.tolerance),
        limit=pl.col("limit").fill_null(FOREVER),
        user=pl.col("user" if jobs["user"].count() else "submit").hash(),  # or those that arrive together
        of_instant=pl.int_range(1, pl.len() + 1).over("missed") ** 2,
    )


def evidence_by(missed: pl.DataFrame, stretch: str, **more: pl.Expr) -> pl.DataFrame:
    """A row of EVIDENCE for each value of a column."""
    nth = pl.max_horizontal(pl.int_range(1, pl.len() + 1).over(stretch, "user"), "of_instant")
    return missed.with_columns(nth=nth).group_by(stretch).agg(**EVIDENCE, **more)


def shortest_outage(real: RealSchedule) -> float:
    return max(SHORTEST_OF_DELAY * real.tolerance, min(SHORTEST, SHORTEST_OF_RUN * real.mean_run))


def significant(stretches: pl.DataFrame, real: RealSchedule) -> pl.DataFrame:
    """They have EVIDENCE, and last `until` some time. One user's jobs alone may always be on hold."""
    return stretches.filter(
        pl.col("score") >= math.log(max(1, len(stretches))) + MARGIN,
        pl.col("users") > 1,
        pl.col("jobs") >= FEWEST_JOBS,
        pl.col("until") - pl.col("since") >= shortest_outage(real),
    )


def is_in(missed: pl.DataFrame, stretches: list[Stretch]) -> pl.Series:
    """Whether each job missed its chance in one of the stretches, or would have run into an announced one."""
    inside = pl.repeat(False, len(missed), eager=True)
    for is_announced in {each.is_announced for each in stretches}:
        alike = sorted(each[:2] for each in stretches if each.is_announced == is_announced)
        starts, ends = pl.DataFrame(alike, orient="row")
        until = missed["missed"] + missed["limit"].fill_null(FOREVER) * is_announced
        begun = starts.search_sorted(until, "right").cast(pl.Int64)
        inside |= (begun > 0) & (ends.cum_max().gather((begun - 1).clip(0)) > missed["missed"])
    return inside
