"""Learns the order of the queue and the kind of backfill, by walks through a few stretches of the history.

A policy is judged by the jobs on which it disagrees with what happened, and by the starts that it did not
foresee. The search changes one thing at a time on some stretches, and its result is tested on the others.
"""

import math
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import polars as pl

from slotwise.common.text import listed
from slotwise.inputs.learned import Rule, Tally, tables_of, with_rules
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS
from slotwise.simulator.learning.real_schedule import WAIT, RealSchedule

STRETCHES: Final = 4
JOBS_A_STRETCH: Final = 1500
LEAST_GAIN: Final = 0.05
LEAST_SIGMAS: Final = 2
"""A policy must make this part fewer errors, and by so many standard deviations of their count."""
COMMON: Final = 0.01
"""A class gets points only if it has this part of the jobs."""
POINTS_A_RANK: Final = (240, 5760)
"""In minutes of waiting."""


class Choice(NamedTuple):
    """One value of one part of a policy."""

    words: str
    tables: dict[str, Any]


_AS_IT_IS: Final = Choice("", {})
_BACKFILL: Final = (
    Choice("No job passes another.", {"policy": {"backfill": "none"}}),
    Choice("A job that does not fit keeps no room for itself.", {"policy": {"reservation_depth": 0}}),
    Choice("Room is kept for the first 8 jobs that do not fit.", {"policy": {"reservation_depth": 8}}),
)


def learn_order(real: RealSchedule, cluster: Cluster) -> list[Rule]:
    """`cluster` has the other rules."""
    count = len(real.jobs)
    length = min(JOBS_A_STRETCH, count // STRETCHES)
    firsts = (part * count // STRETCHES + (count // STRETCHES - length) // 2 for part in range(STRETCHES))
    stretches = [real.between(first, first + length - 1) for first in firsts] if length else []

    def errors(choices: list[Choice], among: list[pl.DataFrame]) -> int:
        tried = with_rules(cluster, _rules(choices, 0, 0), cluster)
        walks = ((each, real.walk(tried, jobs=each)) for each in among)
        return sum(len(jobs) - len(walk.agreed) for jobs, walk in walks)

    fitted, held_out = stretches[::2], stretches[1::2]
    parts = [list(_orders(real.jobs, cluster)), list(_BACKFILL), list(_points(real.jobs))]
    chosen = [_AS_IT_IS] * len(parts)
    fewest = at_first = errors(chosen, fitted)
    for place, choices in enumerate(parts):
        if not _is_clearly_fewer(0, fewest):
            break
        tried = [
            [*chosen[:place], each, *chosen[place + 1 :]] for each in choices if _goes_with(each, chosen[0])
        ]
        count, best = min(((errors(each, fitted), n) for n, each in enumerate(tried)), default=(fewest, 0))
        if _is_clearly_fewer(count, fewest):
            fewest, chosen = count, tried[best]
    if fewest == at_first:
        return []
    before, after = errors([], held_out), errors(chosen, held_out)
    return _rules(chosen, at_first - fewest, before - after) if _is_clearly_fewer(after, before) else []


def _is_clearly_fewer(errors: int, before: int) -> bool:
    return before - errors > max(LEAST_GAIN * before, LEAST_SIGMAS * math.sqrt(before), LEAST_SIGMAS**2)


def _orders(jobs: pl.DataFrame, cluster: Cluster) -> Iterator[Choice]:
    def by_size(minutes: int) -> dict[str, Any]:
        """The whole machine counts as so much waiting."""
        return {"priority": {"size": {CPUS: float(f"{minutes / cluster.total(CPUS):.2g}")}}}

    yield Choice("Jobs go by when they became eligible.", {"priority": {"age": 1}})
    yield Choice("Jobs with shorter limits go first.", {"policy": {"order": "shortest"}})
    yield Choice("Jobs go by their expansion factor.", {"policy": {"order": "expansion"}})
    yield Choice("Narrower jobs go first.", {"policy": {"order": "smallest"}})
    yield Choice("Wider jobs go first.", by_size(10**9))
    yield Choice("Jobs go by their size and their age.", by_size(10_000))
    yield Choice("Jobs go by their age, and a little by their size.", by_size(1_000))
    for kind in ("user", "account"):
        if kind in jobs and jobs[kind].n_unique() > 1:
            yield Choice(f"Jobs go by their {kind}'s fair share.", {"priority": {"fair_share": {kind: 1e6}}})
            yield Choice(
                f"Jobs go by their {kind}'s fair share and their age.",
                {"priority": {"fair_share": {kind: 300}}},
            )


def _points(jobs: pl.DataFrame) -> Iterator[Choice]:
    """Classes rank by how their jobs' waits compare with those of other jobs of the same size."""
    for kind in ("class", "qos"):
        if kind not in jobs:
            continue
        slowness = WAIT.rank() / pl.len()
        named = jobs.select(
            pl.col(kind).cast(pl.String), slowness=slowness.over(pl.col("cpus").log(2).ceil())
        )
        means = named.drop_nulls().group_by(kind).agg(pl.mean("slowness"), pl.len())
        ranked = means.filter(pl.col("len") >= COMMON * len(jobs)).sort("slowness", kind)[kind].to_list()
        for step in POINTS_A_RANK if len(ranked) > 1 else ():
            points = {name: step * (len(ranked) // 2 - place) for place, name in enumerate(ranked)}
            yield Choice(
                f"By {kind}, {listed(ranked)} go in that order.", {"priority": {"points": {kind: points}}}
            )


def _goes_with(choice: Choice, order: Choice) -> bool:
    """Points add to a priority, which a named order is not."""
    return not ("points" in choice.tables.get("priority", {}) and "policy" in order.tables)


def _rules(choices: list[Choice], fitted: int, held_out: int) -> list[Rule]:
    parts = [Rule("order", "order", *each, Tally(fitted), Tally(held_out)) for each in choices if each.tables]
    words = " ".join(each.words for each in parts)
    return [parts[0]._replace(words=words, tables=tables_of(parts))] if parts else []
