"""Accounts for the jobs that are still in dispute under the rules: as chains, as holds, or as unexplained.

A job that had room until it started shows what let it go. If that was the end of its user's earlier job, it
was in a *chain*. If nothing happened then, it was on *hold*. If it was another's end, it lacked something
that the history does not show. A job that lost its room meanwhile shows nothing, and is judged by the others.

One wrong guess of who was in the queue brings many other jobs into dispute. So a job that came into dispute
*late*, after it had queued, is at best LIKELY to have been delayed itself.

Each gets a *doubt*. Up to LIKELY it is taken as explained. Readings differ in the doubt that they allow.
"""

from typing import Any, Final

import polars as pl

from slotwise.formats.history import FOLLOWS, HELD, RECORD
from slotwise.inputs.example import RandomColumns
from slotwise.inputs.learned import LIKELY
from slotwise.model import waiting
from slotwise.simulator.learning.real_schedule import RealSchedule
from slotwise.simulator.learning.walk import Walk

FEWEST: Final = 5
"""Of the jobs that show a cause, before others are judged by them."""
CHAINED_PART: Final = 0.1
HELD_PARTS: Final = (0.6, 0.9)
"""From this part of the jobs that look held, some are taken to be, and from that part all."""
LEAST_QUIET: Final = 0.3
"""Where jobs end so often that less of the time is quiet, no start can be said to come by itself."""
ROOMIEST: Final = 0.3
"""The part of the arrivals, with most room, that shows whether disputes last when room does not lack."""


def last_probes(real: RealSchedule) -> pl.DataFrame:
    """For each job that waited, one just before the event that may have let it start."""
    time = pl.col("start") - real.tolerance - 1
    return real.jobs.filter(time >= pl.col("eligible")).select("row", time=time, seconds=pl.lit(0, pl.Int64))


def certain_delays(real: RealSchedule, walk: Walk) -> pl.DataFrame:
    """A row for each job that had room until it started, with when it was `released` and what it FOLLOWS.

    A job that was held may pass for the head of the queue, and bring others into dispute. So the rest are
    judged only after a walk that knows of these releases.
    """
    had_room = walk.probes.filter(seconds=0, obstacle=waiting.NOTHING)["row"]
    jobs = walk.disputed.drop_nulls("missed").filter(pl.col("row").is_in(had_room.implode()))
    jobs = _with_own_ends(real, jobs.with_columns(last="last_missed", shows=True))
    chained = jobs["own_end"].count()
    has_chains = chained >= max(FEWEST, CHAINED_PART * len(jobs)) and "after" not in real.jobs
    return _released(real, jobs, has_chains)


def _released(real: RealSchedule, jobs: pl.DataFrame, has_chains: bool) -> pl.DataFrame:
    is_chain = pl.col("own_end").is_not_null() & has_chains
    soon = (pl.col("last") + 1).clip(upper_bound="start")
    released = pl.when(is_chain).then("own_end").when("shows").then("start").otherwise(soon)
    follows = pl.when(is_chain).then("own_record").alias(FOLLOWS)
    return jobs.select("row", "user", "start", "shows", follows, released=released).sort("row")


def all_delays(real: RealSchedule, certain: pl.DataFrame, first: Walk, second: Walk) -> pl.DataFrame:
    """With the jobs that are still in dispute in the `second` walk, and with the `doubt` of each."""
    others = _least_disputed(real.with_releases(certain), second).join(certain, "row", "anti")
    late = others.remove(_at_once(real, "first"))["row"]
    others = _with_own_ends(real, others.with_columns(shows=False))
    jobs = pl.concat([certain, _released(real, others, certain[FOLLOWS].count() > 0)]).sort("row")

    is_chain = pl.col(FOLLOWS).is_not_null()
    certainty = pl.when(is_chain).then(1.0).otherwise(_part_on_hold(real, certain.remove(is_chain)))
    certainty *= _part_that_lasts(real, first)
    draw, late_draw = (pl.lit(RandomColumns(seed).uniform(jobs["row"].cast(pl.UInt64))) for seed in (0, 1))
    doubt = ((draw - certainty) / (1 - certainty).clip(1e-9)).clip(0, 1)

    surplus = (len(jobs) - _expected_delays(real, first, jobs["row"])) / max(1, len(late))
    # Chains are commonest in a burst, whose jobs seldom have room at once, so more are to be expected.
    is_surplus = late_draw < pl.when(is_chain).then(min(surplus, 0.5)).otherwise(surplus)
    of_late = pl.when(is_surplus).then(1.0).otherwise(LIKELY)
    doubt = pl.when(pl.col("row").is_in(late.implode()), doubt == 0).then(of_late).otherwise(doubt)
    return jobs.select("row", "released", FOLLOWS, doubt=doubt).hstack(
        real.jobs.select(RECORD, "eligible")[jobs["row"]]
    )


def _at_once(real: RealSchedule, offered: str) -> pl.Expr:
    """Whether the engine first got to a job as soon as it came."""
    return pl.col(offered) <= pl.col("eligible") + real.tolerance + 1


def _least_disputed(real: RealSchedule, walk: Walk) -> pl.DataFrame:
    """The jobs in dispute, each with the `last` time at which it cannot have been in the queue.

    A start that took the room which was kept for a job shows only that this job came to the queue after it.
    """
    unforeseen = real.jobs.join(walk.agreed, "row", "anti").group_by(at="start").agg(came=pl.max("eligible"))
    jobs = walk.disputed.sort("last").join_asof(
        unforeseen.sort("at"), left_on="last", right_on="at", strategy="forward"
    )
    last = pl.max_horizontal("last_missed", pl.min_horizontal("came", "last"))
    return jobs.with_columns(last=last).filter(pl.col("last") >= pl.col("eligible")).sort("row")


def _expected_delays(real: RealSchedule, walk: Walk, delayed: pl.Series) -> float:
    """A hold or a chain begins at the submit, so the jobs that had room at once show how common one is."""
    disputed = walk.disputed.filter(_at_once(real, "first"))["row"]
    offered = len(disputed) + len(walk.agreed.filter(_at_once(real, "agreed")))
    return int(disputed.is_in(delayed.implode()).sum()) / max(1, offered) * len(real.jobs)


def by_record(delays: pl.DataFrame) -> pl.DataFrame:
    """As a replay takes them. One record may stand for an array, whose tasks then all wait."""
    held = pl.when(pl.col(FOLLOWS).is_null()).then(pl.col("released") - pl.col("eligible"))
    return (
        delays.drop_nulls(RECORD)
        .select(RECORD, FOLLOWS, "doubt", held.alias(HELD))
        .unique(RECORD, keep="first", maintain_order=True)
    )


def _with_own_ends(real: RealSchedule, jobs: pl.DataFrame) -> pl.DataFrame:
    """With the `own_end` of an earlier job of its user's since its last disagreement, and its `own_record`.

    The user's previous job is the likeliest, and then the last to end for a job that `shows`, or the first.
    """
    own = real.jobs.drop_nulls("user").select("user", own_row="row", own_record=RECORD, own_end="end")
    previous = own.with_columns(row=pl.col("own_row").shift(-1).over("user")).drop("user")
    by_end = own.sort("own_end", maintain_order=True)
    shown = jobs.filter("shows").with_columns(at="start").sort("at")
    others = jobs.remove("shows").with_columns(at=pl.col("last") + 1).sort("at")
    keys: dict[str, Any] = {"left_on": "at", "right_on": "own_end", "by": "user", "check_sortedness": False}
    candidates = [
        jobs.join(previous, "row"),
        shown.join_asof(by_end, strategy="backward", **keys),
        others.join_asof(by_end, strategy="forward", **keys),
    ]
    since = pl.when("shows").then(pl.col("start") - real.lag - 1).otherwise("last")
    fitting = pl.concat(candidates, how="diagonal").filter(
        pl.col("own_end").is_between(since + 1, "start"),
        pl.col("own_row") < pl.col("row"),
        pl.col("own_record") != pl.col(RECORD),
    )
    chosen = fitting.select("row", "own_record", "own_end").unique("row", keep="first")
    return jobs.join(chosen, "row", "left", maintain_order="left")


def _part_on_hold(real: RealSchedule, shown: pl.DataFrame) -> float:
    """By those that started alone, when nothing ended. Some holds end with a job by chance.

    Unless nearly all did, something else is at work, and might look like holds too.
    """
    if len(shown) < FEWEST:
        return 0.0
    ends, shown = real.jobs["end"].sort(), shown.sort("start")
    gaps = ends.diff().drop_nulls()
    quiet = int((gaps - real.lag - 1).clip(0).sum()) / max(1, int(gaps.sum()))
    is_quiet = ends.search_sorted(shown["start"], "right") == ends.search_sorted(
        shown["start"] - real.lag, "left"
    )
    with_other = (pl.col("start").diff() <= real.lag) & pl.col("user").ne_missing(pl.col("user").shift())
    is_alone = ~(with_other.fill_null(False) | with_other.shift(-1).fill_null(False))
    part = shown.select((is_quiet & is_alone).mean()).item() / max(quiet, LEAST_QUIET)
    return float(min(1.0, max(0.0, (part - HELD_PARTS[0]) / (HELD_PARTS[1] - HELD_PARTS[0]))))


def _part_that_lasts(real: RealSchedule, walk: Walk) -> float:
    """A hold does not care how much room there is. Whatever a purchase would cure does."""
    offers = pl.concat(
        rows.filter(_at_once(real, offered)).select(
            "row", "cpus", time=pl.col("eligible") - 1, is_disputed=is_disputed
        )
        for rows, offered, is_disputed in ((walk.disputed, "first", True), (walk.agreed, "agreed", False))
    )
    jobs = offers.with_columns(level=real.used_at(offers["time"]) + pl.col("cpus")).sort("level", "row")
    roomy, usual = jobs.head(int(ROOMIEST * len(jobs)))["is_disputed"], int(jobs["is_disputed"].sum())
    if not (len(roomy) and usual):
        return 0.0
    count = int(roomy.sum())
    return float(min(1.0, (count + count**0.5) / len(roomy) / (usual / len(jobs))))
