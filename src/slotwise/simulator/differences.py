"""Tells a scenario's differences from noise, given pairs of replays with the same arrival times.

A schedule is chaotic: one job that just fits changes many after it. The spread of a difference over
the shakes measures that. For mean waits, each block of time adds its own evidence on the spread.

The change that is stated is that between the two replays with the true arrival times, so that it agrees
with their figures. The shakes give its interval and its verdict.
"""

from typing import Final, Literal, NamedTuple

import polars as pl

from slotwise.simulator.groups import BLOCKS, EVERYONE
from slotwise.simulator.student import critical_t
from slotwise.simulator.trials import FIGURES, OF_GROUPS, Reading

Verdict = Literal["better", "worse", "same"]
"""`same` is no difference beyond noise."""

RISK: Final = 0.05
"""Of calling noise a difference: for each overall figure, and for all of a scenario's groups together."""
LEAST_OVERALL: Final = 0.02
LEAST_IN_GROUP: Final = 0.1
"""Smaller relative changes are not called differences, however steady."""
LEAST_OF_RUN, LEAST_SECONDS = 0.001, 10
"""Nor are changes in a wait that are below both this part of the mean run time and these seconds."""
FEWEST_IN_GROUP: Final = 10
"""What befalls fewer jobs is luck, even if no shake undoes it."""


class Change(NamedTuple):
    """One figure of a scenario against the baseline's, over the jobs that run in both."""

    baseline: float
    scenario: float
    """These two are of the replays with the true arrival times."""
    difference: float
    """The scenario less the baseline, in the figure's own unit."""
    low: float
    high: float
    """The 95% interval of the mean difference over all pairs of replays, widened to contain `difference`."""
    relative: float | None
    relative_low: float | None
    relative_high: float | None
    """The same three as parts of the baseline's figure. None if that is 0."""
    verdict: Verdict
    mean_relative: float | None
    """The mean difference over all pairs, as a part of the baseline's mean. It varies less by chance."""


def overall_changes(before: list[Reading], after: list[Reading], spreads: pl.DataFrame) -> dict[str, Change]:
    """The readings are in the order of the shakes. There is no change to tell of if there is no job."""
    if before[0].cells.is_empty():
        return {}
    rows = [
        (name, old.figures[name], new.figures[name])
        for name in FIGURES[1:]
        for old, new in zip(before, after, strict=True)
    ]
    pairs = pl.DataFrame(rows, {"name": pl.String, "old": pl.Float64, "new": pl.Float64}, orient="row")
    others = pairs.group_by("name", maintain_order=True).agg(*_spread(), degrees=pl.len() - 1.0)
    mean = spreads.filter(group=EVERYONE).with_columns(
        name=pl.lit(FIGURES[0]),
        baseline=before[0].figures[FIGURES[0]],
        scenario=after[0].figures[FIGURES[0]],
    )
    least = pl.max_horizontal(
        LEAST_OVERALL * pl.col("usual"), pl.col("name").str.ends_with("wait") * _least_wait(before[0])
    )
    judged = _judged(mean.select(others.columns).vstack(others), len(before), RISK, least)
    return {name: Change(*change) for name, *change in judged.select("name", *Change._fields).iter_rows()}


def group_changes(
    before: list[Reading], after: list[Reading], spreads: pl.DataFrame, names: pl.DataFrame
) -> pl.DataFrame:
    """Each group's interval is widened for the number of groups that could be named (Bonferroni)."""
    old, new = before[0].groups, after[0].groups
    assert old is not None and new is not None
    old = old.select("group", *(pl.col(name).alias(f"baseline_{name}") for name in OF_GROUPS))
    groups = names.join(new, "group").join(old, "group").join(spreads, "group").remove(group=EVERYONE)
    is_large = pl.col("jobs") >= FEWEST_IN_GROUP
    risk = RISK / max(1, groups.select(is_large.sum()).item())
    least = (LEAST_IN_GROUP * pl.col("usual")).clip(_least_wait(before[0]))
    groups = groups.with_columns(baseline="baseline_mean_wait", scenario="mean_wait")
    judged = _judged(groups.sort("group"), len(before), risk, least)
    figures = (f"{side}{name}" for name in OF_GROUPS for side in ("baseline_", ""))
    verdict = pl.when(is_large).then("verdict").otherwise(pl.lit("same"))
    return judged.with_columns(verdict).select("by", "name", "jobs", *figures, *Change._fields[2:])


def mean_spreads(before: list[Reading], after: list[Reading]) -> pl.DataFrame:
    """How the change in each group's mean wait varies over the shakes.

    If blocks are independent, their variances add up, and the sum has more degrees of freedom than the
    shakes alone (Satterthwaite). If the whole varies more, blocks move together and count for less.
    """
    cells = _stacked(before, "old").join(_stacked(after, "new"), ["cell", "shake"]).sort("cell", "shake")
    cells = cells.with_columns(group=(pl.col("cell") // BLOCKS).cast(pl.Int64))
    cells = cells.with_columns(pl.col("old", "new") / pl.sum("jobs").over("group", "shake"))
    wholes = cells.group_by("group", "shake", maintain_order=True).agg(pl.sum("old", "new"))
    blocks = cells.group_by("group", "cell", maintain_order=True).agg(
        part=(pl.col("new") - pl.col("old")).var()
    )
    parts = blocks.group_by("group").agg(parts=pl.sum("part"), squares=(pl.col("part") ** 2).sum())
    own, variance = len(before) - 1, pl.max_horizontal("variance", "parts")
    # The square of a variance that is estimated from few shakes is too large, which the 2s allow for.
    of_blocks = pl.col("parts") ** 2 / pl.col("squares") * (own + 2) - 2
    degrees = (of_blocks * pl.col("parts") / variance).fill_nan(own).clip(own, own * BLOCKS)
    spreads = wholes.group_by("group", maintain_order=True).agg(*_spread()).join(parts, "group")
    return spreads.with_columns(variance=variance, degrees=degrees)


def _least_wait(reading: Reading) -> float:
    return min(LEAST_SECONDS, LEAST_OF_RUN * (reading.figures["mean_run"] or 0))


def _stacked(readings: list[Reading], name: str) -> pl.DataFrame:
    shakes = (each.cells.with_columns(shake=shake) for shake, each in enumerate(readings))
    return pl.concat(shakes).rename({"wait": name})


def _spread() -> list[pl.Expr]:
    """Over rows that have a figure's `old` and `new` value in each shake."""
    change = pl.col("new") - pl.col("old")
    return [
        pl.first("old").alias("baseline"),
        pl.first("new").alias("scenario"),
        pl.mean("old").alias("usual"),
        change.mean().alias("mean"),
        change.var().fill_null(0).alias("variance"),
    ]


def _judged(spreads: pl.DataFrame, pairs: int, risk: float, least: pl.Expr) -> pl.DataFrame:
    """A difference is beyond noise, is not negligible, and also shows with the true arrival times."""
    # Polars adds in no fixed order, and the last digits should not show it.
    spreads = spreads.with_columns(pl.col("usual", "mean", "variance", "degrees").round_sig_figs(9))
    degrees = spreads["degrees"].cast(pl.Int64)
    critical = {each: critical_t(each, risk) for each in degrees.unique()}
    t = degrees.replace_strict(critical, return_dtype=pl.Float64)
    margin, mean = (pl.col("variance") / pairs).sqrt() * t, pl.col("mean")
    baseline, difference = pl.col("baseline"), pl.col("scenario") - pl.col("baseline")
    low = pl.min_horizontal((mean - margin).clip(-baseline), difference)  # no figure falls below 0
    high = pl.max_horizontal(mean + margin, difference)
    is_real = (low * high > 0) & (mean * difference > 0) & (mean.abs() > least) & (difference.abs() > least)
    bounds = {"": difference, "_low": low, "_high": high}
    return spreads.with_columns(
        difference=difference,
        low=low,
        high=high,
        **{f"relative{end}": pl.when(baseline > 0).then(bound / baseline) for end, bound in bounds.items()},
        mean_relative=pl.when(pl.col("usual") > 0).then(mean / pl.col("usual")),
        verdict=pl.when(~is_real)
        .then(pl.lit("same"))
        .when(difference < 0)
        .then(pl.lit("better"))
        .otherwise(pl.lit("worse")),
    )
