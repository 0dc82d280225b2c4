"""What real jobs held over time: all of them together, or those of each user, account or the like."""

from typing import Final

import polars as pl

from slotwise.model.resources import FOREVER

EARLY_END: Final = pl.max_horizontal(pl.col("end") - 1, pl.col("start") + 1)
"""Clocks round, so a job is taken to end a second early where an overlap would be evidence."""


class Usage:
    """The cpus that jobs hold over time, each from its `start` until its `end`."""

    def __init__(self, jobs: pl.DataFrame) -> None:
        changes = pl.concat(
            [jobs.select(time="end", used=-pl.col("cpus")), jobs.select(time="start", used="cpus")]
        )
        levels = changes.sort("time").with_columns(pl.col("used").cum_sum())
        self.steps = levels.filter(pl.col("time").ne_missing(pl.col("time").shift(-1)))
        """The cpus that are `used` from each `time` on."""

    def at(self, times: pl.Series) -> pl.Series:
        place = self.steps["time"].search_sorted(times, "right").cast(pl.Int64) - 1
        return self.steps["used"].gather(place.clip(0)) * (place >= 0)

    def since_within(self, cpus: float, before: int) -> int:
        """From when no more than so many were held, up to a time."""
        earlier = self.steps[: self.steps["time"].search_sorted(before, "left")]
        is_after = pl.col("time") > pl.col("time").filter(pl.col("used") > cpus).max().fill_null(-FOREVER)
        time: int | None = earlier.select(pl.col("time").filter(is_after).min()).item()
        return before if time is None else time

    def spans_within(self, cpus: float, brief: float = 0) -> pl.DataFrame:
        """`since` and `until` when no more than so many were held, but for `brief` seconds at a time."""
        steps = self.steps.select("used", since="time", until=pl.col("time").shift(-1)).drop_nulls()
        is_new = (pl.col("since") - pl.col("until").shift() > brief).fill_null(True)
        spans = steps.filter(pl.col("used") <= cpus).group_by(span=is_new.cum_sum(), maintain_order=True)
        return spans.agg(pl.first("since"), pl.last("until")).drop("span")

    def part_of_time_within(self, cpus: float) -> float:
        seconds = self.steps.filter(pl.col("time") < FOREVER).select(
            "used", seconds=pl.col("time").diff().shift(-1)
        )
        part: float | None = seconds.select(
            pl.col("seconds").filter(pl.col("used") <= cpus).sum() / pl.sum("seconds").clip(1)
        ).item()
        return part or 0.0


def held_by(
    jobs: pl.DataFrame, holder: pl.Expr, amounts: dict[str, pl.Expr], asked: pl.DataFrame
) -> pl.DataFrame:
    """For each `row` and `time` that is `asked`: how much the running jobs of that row's holder hold.

    A job that starts at that very time counts.
    """
    own = jobs.select("start", "end", holder.alias("holder"), **amounts)
    names = list(amounts)
    ends = own.select("holder", -pl.col(names), time=EARLY_END)
    questions = asked.select(
        holder=own["holder"].gather(asked["row"]), time="time", place=pl.int_range(pl.len())
    )
    changes = pl.concat([ends, own.select("holder", *names, time="start"), questions], how="diagonal")
    # Each holder's changes add up to nothing, so one running sum serves all.
    held = changes.sort("holder", "time", maintain_order=True).select(
        "place", pl.col(names).fill_null(0).cum_sum()
    )
    return held.drop_nulls("place").sort("place").drop("place")


def holder_of(*columns: str) -> pl.Expr:
    """A number for each combination of names. It sorts faster than they do."""
    return pl.struct(columns).hash() if columns else pl.repeat(0, pl.len())
