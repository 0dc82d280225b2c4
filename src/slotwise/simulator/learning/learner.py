"""The steps from a history and its cluster to what is `Learned`, and to where the real waiting went."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Final, NamedTuple

import polars as pl

from slotwise.common import units
from slotwise.inputs.learned import (
    LIFTABLE,
    Learned,
    Reading,
    Rule,
    Tally,
    states_order,
    tables_of,
    with_rules,
)
from slotwise.inputs.pipeline import Inputs, Workload
from slotwise.model.cluster import Cluster
from slotwise.simulator.learning.causes import attribute, probes_of
from slotwise.simulator.learning.closed_hours import learn_closed_hours
from slotwise.simulator.learning.holds import all_delays, by_record, certain_delays, last_probes
from slotwise.simulator.learning.limits import learn_idle_limit, learn_limits
from slotwise.simulator.learning.order import learn_order, learn_place_of_released
from slotwise.simulator.learning.outages import learn_outages
from slotwise.simulator.learning.real_cluster import as_it_was, has_starts
from slotwise.simulator.learning.real_schedule import RealSchedule
from slotwise.simulator.learning.room import behind_room, possible_limits
from slotwise.simulator.learning.walk import Found, Walk, walk_through

FEWEST_LAGS: Final = 20
BEST_DOUBT: Final = 0.5
ALL_ALONG: Final = 0.9
_OTHER_ORDER: Final = "The stated order is used, but the real starts show another. "

Learner = Callable[[RealSchedule, Walk, Cluster], Found]
_FIRST_ROUND: Final[tuple[Learner, ...]] = (learn_limits, learn_closed_hours, learn_outages)
_SECOND_ROUND: Final = (*_FIRST_ROUND, learn_idle_limit)


class Lessons(NamedTuple):
    """All that a history's real start times tell."""

    learned: Learned
    waiting: pl.DataFrame
    """The `seconds` of each `cause` and `resource`, with the job's `user`, `partition` and `eligible`.

    Where a job's lack of room may have been a limit, it `is_doubted`.
    """
    jobs: int
    is_exact: bool
    """Whether the rules give the real schedule."""
    notices: tuple[str, ...]

    def by_partition(self) -> pl.DataFrame:
        seconds, cause = pl.col("seconds"), pl.col("cause")
        is_unsure = (cause == "unexplained") | ((cause == "capacity") & pl.col("is_doubted"))
        return self.waiting.group_by("partition").agg(
            seconds.sum(), unexplained=seconds.filter(is_unsure).sum()
        )


def lessons_of(workload: Workload, inputs: Inputs) -> Lessons | None:
    """None if there is nothing to learn from, or if Slotwise's own queue made the history."""
    return learn(workload, inputs) if has_starts(inputs.history) and not inputs.history.cluster else None


def learn(workload: Workload, given: Inputs) -> Lessons:
    """The inputs were made of the workload, which must have real starts and the column RECORD."""
    inputs, notices = as_it_was(workload, given)
    stated = inputs.cluster
    real = RealSchedule(inputs.history, stated)
    probes = pl.concat([probes_of(real), last_probes(real)])
    rules, walk = _rules_against(real, stated, partial(walk_through, real, probes=probes))
    rules, delays = _with_delays(real, walk, rules, stated)
    cluster = with_rules(stated, rules, stated)
    rules += _delay(walk, cluster)

    possible, doubted = possible_limits(real) if _is_inferred(inputs) else ([], [])
    overruled = [
        rule for rule in rules if _is_overruled(rule, real, given if rule.kind == "order" else inputs)
    ]
    rules = [rule for rule in rules if rule not in overruled]
    notices += tuple(_OTHER_ORDER + rule.words for rule in overruled if rule.kind == "order")
    readings = _readings(delays, (*possible, *_doubts(rules, overruled)))
    learned = Learned(tuple(rules), by_record(delays), readings, stated)
    room, user = behind_room(real, rules), pl.col("user").cast(pl.String)
    waiting = attribute(real, walk, delays, cluster, room)
    is_doubted = room.is_not_null() | user.is_in(doubted)
    whose = real.jobs.select(user, "eligible", partition=_partition(real.jobs), is_doubted=is_doubted)
    # The bounds of anything else are a guess, even where no job disputes them.
    is_exact = walk.disputed.is_empty() and all(rule.kind in ("limits", "order") for rule in rules)
    count = real.jobs.select(real.measured.sum()).item()
    waiting = waiting.hstack(whose[waiting["row"]]).drop("row")
    return Lessons(learned, waiting, count, is_exact and not overruled, notices)


def _is_inferred(inputs: Inputs) -> bool:
    """Whether the machine is known only from where jobs ran, or from how many cpus they held."""
    config, cluster = inputs.config, inputs.cluster
    if cluster.is_pool:
        return not (config.options.procs or config.options.cluster or inputs.history.machine_cpus)
    return bool(config.defaults.tables and not (config.slurm and not config.slurm.inferred_notices))


def _doubts(rules: list[Rule], overruled: list[Rule]) -> Iterator[Rule]:
    """Rules as they are in the reading in which more nodes help least."""
    for rule in overruled:
        if rule.kind != "order":
            yield rule._replace(words=f"Stated room that no job used may have been missing. {rule.words}")
    for rule in rules:
        if rule.may_be_room:
            yield rule._replace(
                words=f"{rule.words[:-1]}, which may be a limit or just the room that there was."
            )


def _is_overruled(rule: Rule, real: RealSchedule, inputs: Inputs) -> bool:
    """Whether it replaces a stated order, or takes away stated room for all of the history."""
    if rule.kind == "order":
        return states_order(inputs.config, inputs.cluster)
    is_typed = any(key.lower().startswith("node") for key in inputs.config.options.overrides)
    is_the_historys = _is_inferred(inputs) or (inputs.cluster.is_pool and inputs.history.machine_cpus)
    if (is_the_historys and not is_typed) or "outages" not in rule.tables:
        return False
    [table] = rule.tables["outages"].values()
    span = real.jobs.select(pl.max("start") - pl.min("eligible")).item()
    lasts = real.seconds(table["end"], 0) - real.seconds(table["start"], 0)
    return bool({"cpus", "nodes"} & table.keys() and lasts >= ALL_ALONG * span)


def _with_delays(
    real: RealSchedule, walk: Walk, rules: list[Rule], stated: Cluster
) -> tuple[list[Rule], pl.DataFrame]:
    """The holds and chains that the rules leave. They also show where a job goes once it is released."""
    cluster, delays = with_rules(stated, rules, stated), certain_delays(real, walk)
    if delays.is_empty():
        return rules, all_delays(real, delays, walk, walk)
    released = real.with_releases(delays)
    if cluster.policy.order == "fifo" and not cluster.policy.slurm:
        rules = _with_order(rules, learn_place_of_released(released, cluster))
    return rules, all_delays(real, delays, walk, walk_through(released, with_rules(stated, rules, stated)))


def _readings(delays: pl.DataFrame, possible: tuple[Rule, ...]) -> tuple[Reading, ...]:
    """Without those that are the same as the best."""
    doubts = delays["doubt"]
    plain = [Reading(0.0)] if doubts.is_between(0, BEST_DOUBT, "right").any() else []
    pinned = [Reading(1.0, possible)] if possible or (doubts > BEST_DOUBT).any() else []
    return Reading(BEST_DOUBT), *plain, *pinned


def _rules_against(
    real: RealSchedule, stated: Cluster, walk_on: Callable[[Cluster], Walk]
) -> tuple[list[Rule], Walk]:
    """The rules, and a walk under them. Each uncovers what the others hid, so there are two rounds."""
    walk = walk_on(stated)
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
    fitted, held_out = map(Tally, halves["jobs"])
    return [Rule("delay", "delay", words, {"prolog_time": seconds}, fitted, held_out)]


def _partition(jobs: pl.DataFrame) -> pl.Expr:
    names = [pl.col(name).cast(pl.String) for name in ("used_partition", "partition") if name in jobs]
    return pl.coalesce(*names, pl.lit(None, pl.String))
