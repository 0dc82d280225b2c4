"""Learns the order of the queue and the kind of backfill, by walks through a few stretches of the history.

A policy is judged by the jobs on which it disagrees with what happened, and by the starts that it did not
foresee. The search changes one thing at a time on some stretches, and its result is tested on the others.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Final, NamedTuple

import polars as pl

from slotwise.common.quantities import DAY, MINUTE
from slotwise.common.text import listed
from slotwise.inputs.learned import Rule, Tally, tables_of, with_rules
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS
from slotwise.model.slurm import Passes
from slotwise.simulator.learning.real_schedule import WAIT, RealSchedule
from slotwise.simulator.learning.walk import walk_through

STRETCHES: Final = 4
JOBS_A_STRETCH: Final = 1500
LEAST_GAIN: Final = 0.05
LEAST_SIGMAS: Final = 2
"""A policy must make this part fewer errors, and by so many standard deviations of their count."""
COMMON: Final = 0.01
"""A class gets points only if it has this part of the jobs."""
FEWEST_PASSES, LONGEST_BF_INTERVAL, LONGEST_BF_WINDOW = 5, 120, 30 * DAY
POINTS_A_RANK: Final = (240, 5760)
"""In minutes of waiting."""


class Choice(NamedTuple):
    """One value of one part of a policy."""

    words: str
    tables: dict[str, Any]


_BACKFILL: Final = (
    Choice("No job passes another.", {"policy": {"backfill": "none"}}),
    Choice("A job that does not fit keeps no room for itself.", {"policy": {"reservation_depth": 0}}),
    Choice("Room is kept for the first 8 jobs that do not fit.", {"policy": {"reservation_depth": 8}}),
)


_LATE_AT_THE_BACK: Final = Choice("Jobs go by when they became eligible.", {"priority": {"age": 1}})
_UNTESTED: Final = Tally(0)

Policy = tuple[Choice, ...]


class Trials:
    """Walks through a few stretches of a history under one policy after another."""

    def __init__(self, real: RealSchedule, cluster: Cluster) -> None:
        count = len(real.jobs)
        length = min(JOBS_A_STRETCH, count // STRETCHES)
        firsts = (part * count // STRETCHES + (count // STRETCHES - length) // 2 for part in range(STRETCHES))
        self._stretches = [real.between(first, first + length - 1) for first in firsts] if length else []
        self._real, self._cluster = real, cluster
        self._known: dict[tuple[str, bool], tuple[int, int]] = {}

    def errors(self, policy: Policy, is_held_out: bool = False, only_disputes: bool = False) -> int:
        key = (repr(policy), is_held_out)
        if key not in self._known:
            tried, among = (
                with_rules(self._cluster, _rules(policy), self._cluster),
                self._stretches[is_held_out::2],
            )
            walks = [walk_through(self._real, tried, jobs=each) for each in among]
            agreed = sum(len(each.agreed) for each in walks)
            self._known[key] = (sum(map(len, among)) - agreed, sum(len(each.disputed) for each in walks))
        return self._known[key][only_disputes]

    def best(self, present: Policy, others: Sequence[Policy], only_disputes: bool = False) -> Policy:
        """The one that fits best, if it is clearly better than the present one on both sets of stretches."""
        errors = partial(self.errors, only_disputes=only_disputes)
        if not (others and _is_clearly_fewer(0, errors(present))):
            return present
        best = min(others, key=errors)
        is_better = all(
            _is_clearly_fewer(errors(best, half), errors(present, half)) for half in (False, True)
        )
        return best if is_better else present

    def rules(self, policy: Policy, only_disputes: bool = False) -> list[Rule]:
        errors = partial(self.errors, only_disputes=only_disputes)
        gains = (Tally(errors((), half) - errors(policy, half)) for half in (False, True))
        return _rules(policy, *gains) if policy else []


def learn_order(real: RealSchedule, cluster: Cluster) -> list[Rule]:
    """`cluster` has the other rules."""
    trials = Trials(real, cluster)
    policy: Policy = ()
    for choices in (_orders(real.jobs, cluster), _BACKFILL, _points(real.jobs)):
        policy = trials.best(policy, [(*policy, each) for each in choices if _goes_with(each, policy)])
    if "as_allocated" in real.jobs and not cluster.is_pool:
        # Its timers keep Slurm's policy from foreseeing many starts, so it is judged by disputes alone.
        usual, *others = ((each,) for each in _slurm_policies(real))
        slurm = trials.best(usual, others)
        rival = () if _BACKFILL[0] in policy else policy  # without backfill, few jobs are ever in dispute
        if trials.best(rival, [slurm], only_disputes=True) == slurm:
            return trials.rules(slurm, only_disputes=True)
    return trials.rules(policy)


def learn_place_of_released(real: RealSchedule, cluster: Cluster) -> list[Rule]:
    """Under first come, first served: whether a job that was held goes to the back. It needs the releases."""
    trials = Trials(real, cluster)
    [rule] = trials.rules((_LATE_AT_THE_BACK,))
    # Either is as likely beforehand, so the better need not be clearly so.
    return [rule] if rule.fitted.explained + rule.held_out.explained > LEAST_SIGMAS**2 else []


def _slurm_policies(real: RealSchedule) -> Iterator[Choice]:
    """With a window that covers the longest limit. The most usual comes first."""
    interval = _backfill_interval(real.jobs)
    window = min(max(real.jobs.select(pl.max("limit")).item() or 0, DAY), LONGEST_BF_WINDOW) // MINUTE
    parameters = f"bf_interval={interval},bf_window={window},bf_resolution={min(2 * interval, MINUTE)}"
    orders = {
        "by their age": {},
        "by fair share and age": {"PriorityWeightFairshare": "10000"},
        "mostly by fair share": {"PriorityWeightFairshare": "1000000"},
        "by their size and age": {"PriorityWeightJobSize": "100000"},
    }
    for words, weights in orders.items():
        settings = {
            "SchedulerParameters": parameters,
            "PriorityWeightAge": "1000000" if not weights else "10000",
            **weights,
        }
        yield Choice(f"Slurm takes jobs {words}, and backfills every {interval}s.", {"slurm": settings})


def _backfill_interval(jobs: pl.DataFrame) -> int:
    if "backfilled" not in jobs:
        return Passes().bf_interval
    gap = pl.col("start").filter("backfilled").unique().sort().diff()
    gaps = gap.filter(gap > 2)  # one pass may go on into the next seconds
    count, short = jobs.select(count=gaps.len(), short=gaps.quantile(0.2, "lower")).row(0)
    return int(short) if count >= FEWEST_PASSES and short <= LONGEST_BF_INTERVAL else Passes().bf_interval


def _is_clearly_fewer(errors: int, before: int) -> bool:
    return before - errors > max(LEAST_GAIN * before, LEAST_SIGMAS * math.sqrt(before), LEAST_SIGMAS**2)


def _orders(jobs: pl.DataFrame, cluster: Cluster) -> Iterator[Choice]:
    def by_size(minutes: int) -> dict[str, Any]:
        """The whole machine counts as so much waiting."""
        return {"priority": {"size": {CPUS: float(f"{minutes / cluster.total(CPUS):.2g}")}}}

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


def _goes_with(choice: Choice, policy: Policy) -> bool:
    """Points add to a priority, which a named order is not."""
    is_named = any("order" in each.tables.get("policy", {}) for each in policy)
    return not (is_named and "priority" in choice.tables)


def _rules(policy: Policy, fitted: Tally = _UNTESTED, held_out: Tally = _UNTESTED) -> list[Rule]:
    parts = [Rule("order", "order", *each, fitted, held_out) for each in policy]
    words = " ".join(each.words for each in parts)
    return [parts[0]._replace(words=words, tables=tables_of(parts))] if parts else []
