"""Learns closed hours: times of the day or the week at which all jobs, or those of one kind, do not start."""

from collections.abc import Iterator
from datetime import tzinfo
from itertools import accumulate
from typing import Any, Final, NamedTuple

import polars as pl

from slotwise.common import units
from slotwise.common.quantities import DAY, HOUR, MINUTE
from slotwise.formats.settings.policy import DAY_NAMES
from slotwise.inputs.learned import Rule, Tally
from slotwise.inputs.warm_start import wall_clock
from slotwise.model.cluster import Cluster
from slotwise.model.snapshot import LAST_INSTANT
from slotwise.simulator.learning.real_schedule import RealSchedule
from slotwise.simulator.learning.walk import Found, Walk

SLOT: Final = 15 * MINUTE
SLOTS: Final = DAY // SLOT
CONTRADICTION: Final = 4
"""A start in closed hours outweighs so many disagreements in them."""
FEWEST_JOBS, FEWEST_USERS, FEWEST_DAYS = 8, 3, 3
"""Each half must have so much evidence. One user's habits are holds, and one day's closing is an outage."""
CUTS: Final = (0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98)
"""The quantiles of size and of time limit from which a rule is first sought."""
MOST_RULES: Final = 8
MOST_NAMES: Final = 8

_DAYS: Final = {
    "daily": range(7),
    "weekdays": range(5),
    "weekends": range(5, 7),
    **{name.title(): range(day, day + 1) for day, name in enumerate(DAY_NAMES)},
}
_COLUMNS: Final = {"min_cpus": "cpus", "min_time": "limit", "classes": "class", "partitions": "partition"}
_WEIGHT: Final = pl.when("is_start").then(-CONTRADICTION).otherwise(1)


class Window(NamedTuple):
    """Closed hours in slots of a day. They may run into the next."""

    gain: int
    days: str
    begins: int
    ends: int
    key: str = ""
    """That of `[closed_hours]` which says to which jobs they apply, if not to all."""
    value: int | str = 0

    def in_force(self) -> pl.Expr:
        slots = [
            (day * SLOTS + n) % (7 * SLOTS) for day in _DAYS[self.days] for n in range(self.begins, self.ends)
        ]
        return pl.col("slot").is_in(slots)


def learn_closed_hours(real: RealSchedule, walk: Walk, cluster: Cluster) -> Found:
    rules: list[Rule] = []
    disputed, epoch = walk.disputed, real.history.epoch
    if len(disputed) < 2 * FEWEST_JOBS or real.jobs.select(pl.max("end")).item() + epoch > LAST_INSTANT:
        return Found(rules, disputed["row"].clear())
    columns = ["row", "user", "held_out", *(name for name in _COLUMNS.values() if name in real.jobs)]
    starts = real.jobs.select(*columns, time="start", is_start=True)
    decisions = pl.concat([starts, disputed.select(*columns, time="first", is_start=False)])
    decisions = _on_wall_clock(decisions, epoch, real.zone).with_columns(
        pl.col("limit").fill_null(LAST_INSTANT)
    )
    # A user's burst is one piece of evidence.
    is_first = pl.struct("user", pl.col("time") // HOUR, "is_start", "cpus", "limit").is_first_distinct()
    evidence, explained = decisions.filter(is_first), pl.lit(False)
    kinds = list(_kinds(starts, cluster))
    while kinds and len(rules) < MOST_RULES:
        fitted = evidence.remove("held_out")
        windows = [found for kind in kinds if (found := _best_window(fitted, *kind)).gain >= FEWEST_JOBS]
        kinds = [(each.key, each.value) for each in windows]
        refined = (_refined(each, fitted) for each in sorted(windows, reverse=True))
        if not (tested := next(filter(None, (_tested(each, evidence) for each in refined)), None)):
            break
        window, tallies = tested
        rules.append(_rule(f"learned{len(cluster.closed_hours) + len(rules) + 1}", window, tallies))
        is_closed = window.in_force() & _applies(window.key, window.value)
        evidence, explained = evidence.remove(is_closed & ~pl.col("is_start")), explained | is_closed
    return Found(rules, decisions.remove("is_start").filter(explained)["row"])


def _on_wall_clock(decisions: pl.DataFrame, epoch: int, zone: tzinfo) -> pl.DataFrame:
    """With the `day` since 1970, and the `slot` of the week."""
    wall = wall_clock(decisions["time"] + epoch, zone)
    return decisions.with_columns(
        day=wall // DAY, slot=(wall // SLOT + 3 * SLOTS) % (7 * SLOTS)
    )  # a Thursday


def _kinds(starts: pl.DataFrame, cluster: Cluster) -> Iterator[tuple[str, int | str]]:
    yield "", 0
    for key, column in _COLUMNS.items():
        if column not in starts or (key == "partitions" and not cluster.partitions):
            continue
        values = starts[column].drop_nulls()
        if key.startswith("min"):
            cuts = {values.quantile(each, "higher") for each in CUTS} - {None, values.min()}
            yield from ((key, int(cut)) for cut in sorted(filter(None, cuts)))
        elif values.n_unique() > 1:
            counts = values.cast(pl.String).value_counts().sort("count", column, descending=True)
            yield from ((key, name) for name in counts[column].head(MOST_NAMES))


def _applies(key: str, value: int | str) -> pl.Expr:
    if not key:
        return pl.lit(True)
    column = pl.col(_COLUMNS[key])
    return column >= value if isinstance(value, int) else (column == value).fill_null(False)


def _best_window(decisions: pl.DataFrame, key: str, value: int | str) -> Window:
    week = [0] * (7 * SLOTS)
    weights = decisions.lazy().filter(_applies(key, value)).group_by("slot").agg(_WEIGHT.sum()).collect()
    for slot, weight in weights.iter_rows():
        week[slot] = weight
    two_days = ((week + week)[day * SLOTS : (day + 2) * SLOTS] for day in range(7))
    by_day = list(two_days)
    windows = (
        Window(
            *_best_run([sum(each) for each in zip(*(by_day[day] for day in days), strict=True)], name),
            key,
            value,
        )
        for name, days in _DAYS.items()
    )
    return max(windows, key=lambda each: each.gain)


def _best_run(weights: list[int], days: str) -> tuple[int, str, int, int]:
    """The slots with the highest sum that begin on the first day, and last a day at most."""
    sums = [0, *accumulate(weights)]
    longest = SLOTS - (days == "daily")
    best = (0, days, 0, 0)
    for begins in (slot for slot in range(SLOTS) if weights[slot] > 0 >= weights[slot - 1] or not slot):
        ends = sums[begins : begins + longest + 1]
        if (gain := max(ends) - sums[begins]) > best[0]:
            best = (gain, days, begins, begins + len(ends) - 1 - ends[::-1].index(max(ends)))
    return best


def _refined(window: Window, decisions: pl.DataFrame) -> Window:
    """With the least size or time that fits best."""
    if not window.key.startswith("min"):
        return window
    column = _COLUMNS[window.key]
    weights = decisions.filter(window.in_force()).group_by(column).agg(gain=_WEIGHT.sum())
    gains = weights.sort(column, descending=True).with_columns(pl.col("gain").cum_sum())
    return window._replace(value=gains[column][gains["gain"].arg_max() or 0])


def _tested(window: Window, decisions: pl.DataFrame) -> tuple[Window, list[Tally]] | None:
    inside, is_start = (
        decisions.filter(window.in_force(), _applies(window.key, window.value)),
        pl.col("is_start"),
    )
    halves = inside.group_by("held_out").agg(
        explained=(~is_start).sum(),
        contradicted=is_start.sum(),
        users=pl.col("user").filter(~is_start).n_unique(),
        days=pl.col("day").filter(~is_start).n_unique(),
        span=pl.col("day").filter(~is_start).max() - pl.col("day").filter(~is_start).min(),
    )
    halves = halves.filter(
        pl.col("explained") >= FEWEST_JOBS + CONTRADICTION * pl.col("contradicted"),
        pl.col("users") >= (FEWEST_USERS if decisions["user"].count() else 0),
        pl.col("days") >= FEWEST_DAYS,
        pl.col("span")
        > len(_DAYS[window.days]) * (window.ends - window.begins > SLOTS * 3 // 4),  # it recurs
    )
    tallies = [Tally(*half) for half in halves.sort("held_out").select(Tally._fields).iter_rows()]
    return (window, tallies) if len(tallies) == 2 else None


def _rule(name: str, window: Window, tallies: list[Tally]) -> Rule:
    begins, ends = (f"{n % SLOTS * SLOT // HOUR:02}:{n * SLOT % HOUR // MINUTE:02}" for n in window[2:4])
    table: dict[str, Any] = {"days": window.days, "begins": begins, "ends": ends}
    key, value = window.key, window.value
    if key:
        table[key] = value if isinstance(value, int) else [value]
    jobs = {"": "", "min_cpus": f" of {value} cpus or more"}.get(key, f" of {_COLUMNS.get(key)} {value}")
    if key == "min_time":
        jobs = f" with a limit of {units.duration(int(value))} or more"
    days = {"daily": "each day"}.get(window.days, f"on {window.days.removesuffix('s')}s")
    words = f"No job{jobs} starts from {begins} to {ends} {days}."
    fitted, held_out = tallies
    return Rule(
        f"closed_hours.{name}", "closed_hours", words, {"closed_hours": {name: table}}, fitted, held_out
    )
