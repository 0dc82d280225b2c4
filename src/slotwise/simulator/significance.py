"""Tells a scenario's differences from noise, given pairs of replays with the same arrival times.

One job that just fits changes many after it. The spread of a difference over the jittered replays measures
that noise, and Student's t gives the interval. For mean waits, each block of time adds its own evidence.

The change that is stated is that between the two replays with true arrivals, so that it agrees with their
figures. The jittered ones give only its interval and its verdict.

With a learned model the range also covers the change under each other reading. And where the model does not
reproduce what happened, the truth is like one more jittered replay of a slightly different model. So the
range is then that of a single replay, with an allowance for the model.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from statistics import fmean, stdev
from typing import Final, Literal, NamedTuple

import polars as pl

from slotwise.simulator.figures import MEAN_WAIT, Figure
from slotwise.simulator.samples import BLOCKS, EVERYONE, GROUP_FIGURES, Grouping, Sample

RISK: Final = 0.05
"""Of calling noise a difference: for each overall figure, and for all of a scenario's groups together."""
LEAST_OVERALL: Final = 0.02
LEAST_IN_GROUP: Final = 0.1
"""Smaller relative changes are not called differences, however steady."""
LEAST_OF_RUN, LEAST_SECONDS = 0.001, 10
"""Nor are changes in a wait that are below both this part of the mean run time and these seconds."""
FEWEST_IN_GROUP: Final = 10
"""What befalls fewer jobs is luck, even if no jitter undoes it."""
SINGLE_RISK: Final = 0.1
MODEL_ERROR, MODEL_ERROR_OF_CHANGE, MODEL_ERROR_OF_GAP = 0.06, 0.05, 0.5
"""The allowance is a part of the figure plus a part of the change. They were fitted on simulated sites.

The second part grows with the *gap* between the baselines of the readings, which is what no rule explains.
It is never more than the scenario's figure, or a wait that all but vanishes would seem unknown.
"""
MOST_DEGREES: Final = 100
"""More degrees of freedom would narrow an interval by hardly anything."""

Verdict = Literal["better", "worse", "same"]
"""`same` is no difference beyond noise."""


class Change(NamedTuple):
    """One figure of a scenario against the baseline's, over the jobs that run in both."""

    baseline: float
    """The baseline's figure, in the replay with the true arrival times."""
    scenario: float
    """The scenario's figure, likewise."""
    difference: float
    """The scenario less the baseline, in the figure's own unit."""
    low: float
    """The low end of the range of `difference`. That is a 95% interval, widened to contain it and to cover
    the model's error.
    """
    high: float
    """The high end."""
    relative: float | None
    """`difference` as a part of the baseline's figure. None if that is 0."""
    relative_low: float | None
    """The same for `low`."""
    relative_high: float | None
    """The same for `high`."""
    verdict: Verdict
    """It is `same` unless the range excludes 0, and the change is above 2%, or 10% for a group of at least 10
    jobs. A wait must also change by 10 s, or by 0.1% of the mean run time if that is less.
    """
    mean_relative: float | None
    """The mean difference over all pairs, as a part of the baseline's mean. It varies less by chance."""


def changes_between(
    before: list[Sample],
    after: list[Sample],
    grouping: Grouping,
    readings: Sequence[tuple[Sample, Sample]] = (),
    is_exact: bool = True,
) -> tuple[dict[str, Change], pl.DataFrame]:
    """The change in each of the grouping's figures by its key, and in each group's mean wait.

    The samples pair up by their arrivals. The first pair has the true ones, and the figures of groups, as
    does the pair of each of the other `readings`.
    """
    spreads = _mean_spreads(before, after)
    figures = {each: grouping.numbers[each.group] for each in grouping.figures}
    overall = _overall_changes(before, after, spreads, figures, readings, is_exact)
    return overall, _group_changes(before, after, spreads, grouping.names, readings, is_exact)


def mean_wait_change(
    before: list[Sample], after: list[Sample], readings: Sequence[tuple[Sample, Sample]], is_exact: bool
) -> Change | None:
    """As `changes_between` gives it, of samples that need no other figure."""
    spreads = _mean_spreads(before, after)
    return _overall_changes(before, after, spreads, {MEAN_WAIT: EVERYONE}, readings, is_exact).get(
        MEAN_WAIT.key
    )


def _overall_changes(
    before: list[Sample],
    after: list[Sample],
    spreads: pl.DataFrame,
    figures: Mapping[Figure, int],
    readings: Sequence[tuple[Sample, Sample]],
    is_exact: bool,
) -> dict[str, Change]:
    """Each of the `figures` comes with the number of its group. One whose group has no job has no change."""
    samples = [*before, *after, *(sample for pair in readings for sample in pair)]
    known = [each for each in figures if all(each.key in sample.figures for sample in samples)]
    if not (keys := [each.key for each in known]):
        return {}
    means = {each.key: figures[each] for each in known if each.name == MEAN_WAIT.name}
    rows = [
        (key, old.figures[key], new.figures[key])
        for key in keys
        for old, new in zip(before, after, strict=True)
    ]
    pairs = pl.DataFrame(rows, {"name": pl.String, "old": pl.Float64, "new": pl.Float64}, orient="row")
    by_jitter = pairs.group_by("name", maintain_order=True).agg(*_spread(), degrees=pl.len() - 1.0)
    by_block = pl.DataFrame({"name": list(means), "group": list(means.values())}).join(spreads, "group")
    spreads = by_jitter.update(by_block.select("name", "variance", "degrees"), "name")
    least = pl.max_horizontal(
        LEAST_OVERALL * pl.col("mean_baseline"), pl.col("name").str.ends_with("wait") * least_wait(before[0])
    )
    for old, new in readings:
        values = {"old": old.figures, "new": new.figures}
        sides = {side: [float(measured[name]) for name in keys] for side, measured in values.items()}
        spreads = _with_reading(spreads, pl.DataFrame({"name": keys, **sides}), "name")
    tested = _tested(spreads, len(before), RISK, least, is_exact)
    return {name: Change(*change) for name, *change in tested.select("name", *Change._fields).iter_rows()}


def _group_changes(
    before: list[Sample],
    after: list[Sample],
    spreads: pl.DataFrame,
    names: pl.DataFrame,
    readings: Sequence[tuple[Sample, Sample]],
    is_exact: bool,
) -> pl.DataFrame:
    """Each group's interval is widened for the number of groups that could be named (Bonferroni).

    A gain must also exceed the allowance for the model. A loss need not, since it is only a warning.
    """
    old, new = before[0].groups, after[0].groups
    assert old is not None and new is not None
    old = old.select("group", *(pl.col(name).alias(f"baseline_{name}") for name in GROUP_FIGURES))
    groups = names.join(new, "group").join(old, "group").join(spreads, "group")
    groups = groups.remove(pl.col("name").is_null(), by="need")
    is_large = pl.col("jobs") >= FEWEST_IN_GROUP
    risk = RISK / max(1, groups.select(is_large.sum()).item())
    least = (LEAST_IN_GROUP * pl.col("mean_baseline")).clip(least_wait(before[0]))
    groups = groups.with_columns(baseline="baseline_mean_wait", scenario="mean_wait")
    for first, second in readings:
        assert first.groups is not None and second.groups is not None
        means = first.groups.select("group", old="mean_wait").join(second.groups, "group")
        groups = _with_reading(groups, means.select("group", "old", new="mean_wait"), "group")
    groups = groups.sort("group")
    tested, is_told = _tested(groups, len(before), risk, least), is_large
    if not is_exact:
        is_sure = _tested(groups, len(before), risk, least, is_exact)["verdict"] == "better"
        is_told &= (pl.col("verdict") == "worse") | is_sure
    figures = (f"{side}{name}" for name in GROUP_FIGURES for side in ("baseline_", ""))
    verdict = pl.when(is_told).then("verdict").otherwise(pl.lit("same"))
    return tested.with_columns(verdict).select("by", "name", "jobs", *figures, *Change._fields[2:])


def _with_reading(spreads: pl.DataFrame, reading: pl.DataFrame, key: str) -> pl.DataFrame:
    """With one more reading's baseline, and its difference, which is scaled to the best one's baseline."""
    old, new = pl.col("old"), pl.col("new")
    difference = (new - old) * pl.when(old > 0, pl.col("baseline") > 0).then(
        pl.col("baseline") / old
    ).otherwise(1)
    joined = spreads.join(reading, key, "left", maintain_order="left")
    columns = {f"reading {spreads.width}": difference, f"baseline {spreads.width}": old}
    return joined.with_columns(**columns).drop("old", "new")


def _mean_spreads(before: list[Sample], after: list[Sample]) -> pl.DataFrame:
    """How the change in each group's mean wait varies over the jitters.

    If blocks are independent, their variances add up, and the sum has more degrees of freedom than the
    jitters alone (Satterthwaite). If the whole varies more, blocks move together and count for less.
    """
    cells = _stacked(before, "old").join(_stacked(after, "new"), ["cell", "jitter"]).sort("cell", "jitter")
    cells = cells.with_columns(group=(pl.col("cell") // BLOCKS).cast(pl.Int64))
    cells = cells.with_columns(pl.col("old", "new") / pl.sum("jobs").over("group", "jitter"))
    wholes = cells.group_by("group", "jitter", maintain_order=True).agg(pl.sum("old", "new"))
    blocks = cells.group_by("group", "cell", maintain_order=True).agg(
        part=(pl.col("new") - pl.col("old")).var()
    )
    parts = blocks.group_by("group").agg(parts=pl.sum("part"), squares=(pl.col("part") ** 2).sum())
    own, variance = len(before) - 1, pl.max_horizontal("variance", "parts")
    # The square of a variance that is estimated from few jitters is too large, which the 2s allow for.
    of_blocks = pl.col("parts") ** 2 / pl.col("squares") * (own + 2) - 2
    degrees = (of_blocks * pl.col("parts") / variance).fill_nan(own).clip(own, own * BLOCKS)
    spreads = wholes.group_by("group", maintain_order=True).agg(*_spread()).join(parts, "group")
    return spreads.with_columns(variance=variance, degrees=degrees)


def least_wait(sample: Sample) -> float:
    """The seconds up to which a change is negligible."""
    return min(LEAST_SECONDS, LEAST_OF_RUN * (sample.figures["mean_run"] or 0))


def _stacked(samples: list[Sample], name: str) -> pl.DataFrame:
    numbered = (each.cells.with_columns(jitter=jitter) for jitter, each in enumerate(samples))
    return pl.concat(numbered).rename({"wait": name})


def _spread() -> list[pl.Expr]:
    """Over rows that have a figure's `old` and `new` value in each jitter."""
    change = pl.col("new") - pl.col("old")
    return [
        pl.first("old").alias("baseline"),
        pl.first("new").alias("scenario"),
        pl.mean("old").alias("mean_baseline"),
        pl.col("new").var().fill_null(0).round_sig_figs(9).alias("own_variance"),
        change.mean().alias("mean"),
        change.var().fill_null(0).alias("variance"),
    ]


def _tested(
    spreads: pl.DataFrame, pairs: int, risk: float, least: pl.Expr, is_exact: bool = True
) -> pl.DataFrame:
    """A difference is beyond noise, is not negligible, and also shows with the true arrival times."""
    # Polars adds in no fixed order, and the last digits should not show it.
    spreads = spreads.with_columns(pl.col("mean_baseline", "mean", "variance", "degrees").round_sig_figs(9))
    degrees = spreads["degrees"].cast(pl.Int64)
    critical = {each: critical_t(each, risk) for each in degrees.unique()}
    t = degrees.replace_strict(critical, return_dtype=pl.Float64)
    margin, mean = (pl.col("variance") / pairs).sqrt() * t, pl.col("mean")
    baseline, difference = pl.col("baseline"), pl.col("scenario") - pl.col("baseline")
    readings = [pl.col(name) for name in spreads.columns if name.startswith("reading ")]
    centre, margins = mean, [margin] * (len(readings) + 1)
    if not is_exact:
        changes = (pl.col("variance") > 0) | (mean != 0)
        centre = (difference + mean + pl.col("mean_baseline") - baseline) / 2 * changes
        noise = pl.col("own_variance") * critical_t(max(1, pairs - 1), SINGLE_RISK) ** 2
        margins = [(noise + _allowance(each) ** 2).sqrt() * changes for each in (difference, *readings)]
    spans = list(zip((centre, *readings), margins, strict=True))
    low = pl.min_horizontal(each - margin for each, margin in spans)
    low = pl.min_horizontal(low.clip(-baseline), difference)  # no figure falls below 0
    high = pl.max_horizontal(*(each + margin for each, margin in spans), difference)
    is_real = (low * high > 0) & (mean * difference > 0) & (mean.abs() > least) & (difference.abs() > least)
    bounds = {"": difference, "_low": low, "_high": high}
    return spreads.with_columns(
        difference=difference,
        low=low,
        high=high,
        **{f"relative{end}": pl.when(baseline > 0).then(bound / baseline) for end, bound in bounds.items()},
        mean_relative=pl.when(pl.col("mean_baseline") > 0).then(mean / pl.col("mean_baseline")),
        verdict=pl.when(~is_real)
        .then(pl.lit("same"))
        .when(difference < 0)
        .then(pl.lit("better"))
        .otherwise(pl.lit("worse")),
    )


def _allowance(difference: pl.Expr) -> pl.Expr:
    """For the error of a model that gives this difference."""
    baseline, baselines = pl.col("baseline"), pl.col(r"^baseline( \d+)?$")
    gap = ((pl.max_horizontal(baselines) - pl.min_horizontal(baselines)) / baseline).fill_nan(0).clip(0, 1)
    of_change = (MODEL_ERROR_OF_CHANGE + MODEL_ERROR_OF_GAP * gap) * difference.abs()
    return MODEL_ERROR * (baseline + difference / 2) + pl.min_horizontal(of_change, baseline + difference)


def single_range(values: Sequence[float]) -> tuple[float, float]:
    """Where one more replay would likely fall, given those of several. It has the first of them."""
    margin = stdev(values) * math.sqrt(1 + 1 / len(values)) * critical_t(len(values) - 1, SINGLE_RISK)
    return min(fmean(values) - margin, values[0]), max(fmean(values) + margin, values[0])


@cache
def critical_t(degrees: int, risk: float) -> float:
    """The value that Student's |t| exceeds with the chance `risk`."""
    low, high = 0.0, math.pi / 2
    degrees = min(degrees, MOST_DEGREES)
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_within(middle, degrees) < 1 - risk else (low, middle)
    return math.sqrt(degrees) * math.tan(low)


def _t_within(angle: float, degrees: int) -> float:
    """The chance that |t| is below √degrees × tan(angle), by the finite series in powers of the cosine."""
    is_odd, cosine = degrees % 2, math.cos(angle)
    total, term = 0.0, cosine if is_odd else 1.0
    for power in range(is_odd, degrees - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if is_odd else total
