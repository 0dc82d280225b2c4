"""The steps from a history and its cluster to what is `Learned`, and to where the real waiting went."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Final, NamedTuple

import polars as pl

from slotwise.common import units
from slotwise.formats.history import History
from slotwise.inputs.learned import LIFTABLE, Learned, Reading, Rule, Tally, tables_of, with_rules
from slotwise.inputs.pipeline import Inputs
from slotwise.model.cluster import Cluster, pool
from slotwise.model.resources import CPUS
from slotwise.simulator.learning.causes import attribute, probes_of
from slotwise.simulator.learning.closed_hours import learn_closed_hours
from slotwise.simulator.learning.holds import all_delays, by_record, certain_delays, last_probes
from slotwise.simulator.learning.limits import learn_idle_limit, learn_limits, possible_limits
from slotwise.simulator.learning.order import learn_order, learn_place_of_released
from slotwise.simulator.learning.outages import learn_outages
from slotwise.simulator.learning.real_schedule import Found, RealSchedule, Walk

FEWEST_LAGS: Final = 20
BEST_DOUBT: Final = 0.5

Learner = Callable[[RealSchedule, Walk, Cluster], Found]
_FIRST_ROUND: Final[tuple[Learner, ...]] = (learn_limits, learn_closed_hours, learn_outages)
_SECOND_ROUND: Final = (*_FIRST_ROUND, learn_idle_limit)


class Lessons(NamedTuple):
    """All that a history's real start times tell."""

    learned: Learned
    waiting: pl.DataFrame
    """The `seconds` of each `cause` and `resource`, with the job's `user`, `partition` and `eligible`."""
    jobs: int
    disputed: tuple[int, int]
    """The jobs on which the engine disagrees with what happened, without the rules and with them."""

    def by_partition(self) -> pl.DataFrame:
        seconds = pl.col("seconds")
        unexplained = seconds.filter(pl.col("cause") == "unexplained").sum()
        return self.waiting.group_by("partition").agg(seconds.sum(), unexplained=unexplained)

    @property
    def is_exact(self) -> bool:
        """Whether the rules give the real schedule. The bounds of an outage are always a guess."""
        return not self.disputed[1] and all(rule.kind in ("limits", "order") for rule in self.learned.rules)


def has_starts(history: History) -> bool:
    return "start" in history.jobs and history.jobs["start"].count() > 0


def lessons_of(inputs: Inputs) -> Lessons | None:
    """None if there is nothing to learn from, or if Slotwise's own queue made the history."""
    return learn(inputs) if has_starts(inputs.history) and not inputs.history.cluster else None


def learn(inputs: Inputs) -> Lessons:
    """The history must have real starts, and the column RECORD."""
    stated = _as_it_was(inputs)
    real = RealSchedule(inputs.history, stated)
    probes = pl.concat([probes_of(real), last_probes(real)])
    first = real.walk(stated, probes)
    rules, walk = _rules_against(first, real, stated, lambda cluster: real.walk(cluster, probes))
    cluster = with_rules(stated, rules, stated)
    delays = certain_delays(real, walk)
    released = real.with_releases(delays)
    if len(delays) and cluster.policy.order == "fifo" and not cluster.policy.slurm:
        rules = _with_order(rules, learn_place_of_released(released, cluster))
        cluster = with_rules(stated, rules, stated)
    delays = all_delays(real, delays, walk, released.walk(cluster) if len(delays) else walk)
    possible = tuple(possible_limits(real)) if inputs.config.assumed else ()
    doubts = delays["doubt"]
    readings = (
        Reading(BEST_DOUBT),
        *[Reading(0.0)] * doubts.is_between(0, BEST_DOUBT, "right").any(),
        *[Reading(1.0, possible)] * (bool(possible) or (doubts > BEST_DOUBT).any()),
    )
    learned = Learned((*rules, *_delay(walk, cluster)), by_record(delays), readings, stated)
    waiting = attribute(real, walk, delays, cluster)
    whose = real.jobs.select(pl.col("user").cast(pl.String), "eligible", partition=_partition(real.jobs))
    counts = (len(first.disputed), len(walk.disputed))
    return Lessons(
        learned,
        waiting.hstack(whose[waiting["row"]]).drop("row"),
        len(real.jobs.filter(real.measured)),
        counts,
    )


def _as_it_was(inputs: Inputs) -> Cluster:
    """Where a history states its machine's size, --procs asks about another machine."""
    cluster, cpus = inputs.cluster, inputs.history.machine_cpus
    if cluster.is_pool and cpus and cpus != cluster.total(CPUS):
        return replace(cluster, nodes=pool(cpus).nodes)
    return cluster


def _rules_against(
    walk: Walk, real: RealSchedule, stated: Cluster, walk_on: Callable[[Cluster], Walk]
) -> tuple[list[Rule], Walk]:
    """The rules, and a walk under them. Each uncovers what the others hid, so there are two rounds."""
    if walk.disputed.is_empty():
        return [], walk
    rules = _round(_FIRST_ROUND, real, walk, stated)
    order = [] if stated.policy.slurm else learn_order(real, with_rules(stated, rules, stated))
    if order:  # a wrong order passes for other rules, so those are sought anew
        walk = walk_on(with_rules(stated, order, stated))
        rules = _round(_FIRST_ROUND, real, walk, stated)
    cluster = with_rules(stated, [*rules, *order], stated)
    walk = walk_on(cluster) if rules else walk
    if more := _round(_SECOND_ROUND if rules else _SECOND_ROUND[len(_FIRST_ROUND) :], real, walk, cluster):
        walk = walk_on(with_rules(stated, [*rules, *more, *order], stated))
    return sorted([*rules, *more, *order], key=lambda rule: LIFTABLE.index(rule.kind)), walk


def _with_order(rules: list[Rule], added: list[Rule]) -> list[Rule]:
    """One rule has all that is learned of the order."""
    orders = [rule for rule in (*rules, *added) if rule.kind == "order"]
    words = " ".join(rule.words for rule in orders)
    order = [orders[0]._replace(words=words, tables=tables_of(orders))] if orders else []
    return [*(rule for rule in rules if rule.kind != "order"), *order]


def _round(learners: Iterable[Learner], real: RealSchedule, walk: Walk, cluster: Cluster) -> list[Rule]:
    """Each sees only the disagreements that those before it leave."""
    rules: list[Rule] = []
    for learner in learners:
        if len(walk.disputed):
            found = learner(real, walk, cluster)
            rules, walk = rules + found.rules, walk.without(found.explained)
    return rules


def _delay(walk: Walk, cluster: Cluster) -> list[Rule]:
    """The time from the engine's start to the real one, in which the job's room stays idle."""
    slurm = cluster.policy.slurm
    if cluster.prolog_time or cluster.epilog_time or cluster.policy.cycle or (slurm and slurm.power_saving):
        return []
    least = slurm.passes.batch_sched_delay + 2 if slurm else 1  # its timers are in the replay already
    lag = pl.col("start") - pl.col("agreed")
    halves = walk.agreed.group_by("held_out").agg(jobs=(lag > 0).sum(), usual=lag.median())
    halves = halves.filter(pl.col("jobs") >= FEWEST_LAGS, pl.col("usual") >= least).sort("held_out")
    if len(halves) < 2:
        return []
    seconds = max(1, round(walk.agreed.select(lag.mean()).item()))
    words = f"The scheduler takes {units.duration(seconds)} on average to start a job that can start."
    return [Rule("delay", "delay", words, {"prolog_time": seconds}, *map(Tally, halves["jobs"]))]


def _partition(jobs: pl.DataFrame) -> pl.Expr:
    names = [pl.col(name).cast(pl.String) for name in ("used_partition", "partition") if name in jobs]
    return pl.coalesce(*names, pl.lit(None, pl.String))
