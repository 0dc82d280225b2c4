"""Learns limits: on what a user, an account or the like may run at once, and on a user's idle jobs.

A job's *level* is what its holder would hold if the job started. A limit explains the disagreements above
it, and real starts above it contradict it. It must also predict starts: jobs that it held back must have
started just when it let them.
"""

from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import polars as pl

from slotwise.common.text import counted
from slotwise.formats.settings.policy import LimitTable
from slotwise.inputs.learned import Rule, Tally
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import Cluster
from slotwise.model.priority import IDLE_JOBS, JOBS
from slotwise.model.resources import CPUS, GPUS
from slotwise.simulator.learning.real_schedule import RealSchedule
from slotwise.simulator.learning.room import FEWEST_RELEASES, may_be_room
from slotwise.simulator.learning.usage import held_by, holder_of
from slotwise.simulator.learning.walk import Found, Walk

CONTRADICTION: Final = 10
"""A start that goes against a limit outweighs so many disagreements that it explains."""
RELEASED_PART: Final = 0.15
"""In each half, a limit must predict this part of its jobs' starts."""
PRICE: Final = 4
"""Of one more limit, in disagreements."""
BEGUN_ABOVE: Final = 0.6
"""The part of the jobs that a limit on idle jobs explains, whose run of disputes must begin above it."""
MOST_ROUNDS: Final = 5

_PEOPLE: Final = ("user", "account", "group")
_QUEUES: Final = ("class", "qos", "partition")
_NOUNS: Final = {JOBS: "job", CPUS: "cpu", GPUS: "GPU", IDLE_JOBS: "idle job"}
_ABOVE: Final = pl.col("level") > pl.col("most")


class Family(NamedTuple):
    """The limits of one shape."""

    kind: str
    per_user: bool
    is_named: bool
    """Each name has a limit of its own, or none."""
    measure: str
    starts: pl.DataFrame
    """The `count` of real starts at each `name` and `level`, and whether they are `held_out`."""
    disputed: pl.DataFrame
    """For each job, its `level` at its first disagreement, and the level `before` its start."""
    largest: pl.DataFrame
    """For each `holder`, the most that one job `needs`, and its `peak` level."""


def learn_limits(real: RealSchedule, walk: Walk, cluster: Cluster) -> Found:
    """Those on running jobs. Only a job whose room stayed idle is evidence."""
    missed = walk.disputed.drop_nulls("missed")
    return _best_rules(list(_families(real, missed, cluster)), real, cluster)


def learn_idle_limit(real: RealSchedule, walk: Walk, cluster: Cluster) -> Found:
    """Whatever stops a user's jobs leaves many of them idle. But this limit never stops the first ones."""
    jobs, disputed = real.jobs, walk.disputed.drop_nulls("missed")
    if not jobs["user"].count() or _is_stated(cluster, "user", False, IDLE_JOBS):
        return Found([], disputed["row"].clear())
    asked = _asked(real, disputed)
    level = _idle_levels(jobs, asked).alias(IDLE_JOBS)
    [family] = _families_of(jobs, disputed, "user", False, level, pl.ones(len(asked), pl.Int64, eager=True))
    found = _best_rules([family], real, cluster)
    # The jobs of a user that are in dispute one after another must mostly begin above the limit.
    previous = jobs.select(pl.col("row").shift().over("user")).to_series().gather(family.disputed["row"])
    follows = previous.is_in(disputed["row"].implode()).fill_null(False)
    rows = family.disputed.with_columns(
        follows=follows, is_explained=pl.col("row").is_in(found.explained.implode())
    )
    runs = rows.group_by("holder", run=(~pl.col("follows")).cum_sum().over("holder")).agg(
        begins_above=pl.first("is_explained"), explained=pl.sum("is_explained")
    )
    is_cause = runs.filter("begins_above")["explained"].sum() > BEGUN_ABOVE * len(found.explained)
    return found if is_cause else Found([], found.explained.clear())


def _best_rules(families: list[Family], real: RealSchedule, cluster: Cluster) -> Found:
    """The family that explains most comes first, and the others are fitted to what it leaves."""
    rules: list[Rule] = []
    explained = pl.Series("row", [], pl.Int64)
    for _ in range(MOST_ROUNDS):
        found = [(family, limits) for family in families if len(limits := _limits_of(family, explained))]
        if not found:
            break
        family, limits = max(found, key=lambda each: each[1]["gain"].sum())
        rules += [_rule(family, limit, real, cluster) for limit in limits.sort("name").to_dicts()]
        explained = pl.concat([explained, family.disputed.join(limits, "name").filter(_ABOVE)["row"]])
        families = [each for each, _ in found if each is not family]
    return Found(rules, explained)


def _is_stated(cluster: Cluster, kind: str, per_user: bool, measure: str) -> bool:
    return any(
        (each.kind, each.per_user) == (kind, per_user) and measure in each.most
        for each in cluster.policy.limits
    )


def _asked(real: RealSchedule, disputed: pl.DataFrame) -> pl.DataFrame:
    """Each job at its start; then each in dispute when it `missed`; then those just before their starts."""
    before = (pl.col("start") - real.tolerance - 2).clip("missed")
    waiting = (disputed.select("row", time=time, is_start=False) for time in (pl.col("missed"), before))
    return pl.concat([real.jobs.select("row", time="start", is_start=True), *waiting])


def _families(real: RealSchedule, missed: pl.DataFrame, cluster: Cluster) -> Iterator[Family]:
    jobs, asked = real.jobs, _asked(real, missed)
    amounts = {JOBS: pl.repeat(1, pl.len(), dtype=pl.Int64), CPUS: pl.col("cpus")}
    if "gpus" in jobs and cluster.total(GPUS):
        amounts[GPUS] = pl.col("gpus").fill_null(0)
    needs = jobs.select(**amounts)[asked["row"]]
    for kind, per_user in _holders(jobs) if len(missed) >= 2 * FEWEST_RELEASES else ():
        held = held_by(jobs, holder_of(kind, *["user"] * per_user), amounts, asked)
        for name in amounts:
            if not _is_stated(cluster, kind, per_user, name):
                level = held[name] + needs[name] * ~asked["is_start"]
                yield from _families_of(jobs, missed, kind, per_user, level, needs[name])


def _holders(jobs: pl.DataFrame) -> Iterator[tuple[str, bool]]:
    """Each kind that tells jobs apart in a way of its own, and whether each user counts alone within it."""
    has_users = jobs["user"].count() > 0
    users = jobs["user"].n_unique()
    if has_users:
        yield "user", False
    for kind in (*_PEOPLE[1:], *_QUEUES):
        if kind not in jobs or (names := jobs[kind].n_unique()) < 2:
            continue
        if kind == "partition" and (
            jobs[kind].null_count() or jobs[kind].cast(pl.String).str.contains(",").any()
        ):
            continue
        if not (names == users == jobs.select(holder_of(kind, "user").n_unique()).item()):
            yield kind, False
        if kind in _QUEUES and has_users:
            yield kind, True


def _idle_levels(jobs: pl.DataFrame, asked: pl.DataFrame) -> pl.Series:
    """A job's place among its user's waiting jobs. It is exact as long as no later one has passed it."""
    forever = jobs.with_columns(end=pl.max("end") + 2)
    started = held_by(forever, holder_of("user"), {"started": pl.repeat(1, pl.len(), dtype=pl.Int64)}, asked)
    place = jobs.select(pl.col("eligible").rank("ordinal").over("user").cast(pl.Int64)).to_series()
    return (place.gather(asked["row"]) - started["started"] + asked["is_start"]).clip(1)


def _families_of(
    jobs: pl.DataFrame, missed: pl.DataFrame, kind: str, per_user: bool, level: pl.Series, need: pl.Series
) -> Iterator[Family]:
    """`level` and `need` are for each row of `_asked`."""
    count, holder = len(jobs), pl.col(kind).cast(pl.String).alias("holder")
    past = count + len(missed)
    starts = jobs.select(holder, "held_out", level=level[:count], needs=need[:count])
    starts = starts.filter(pl.col("needs") > 0, pl.col("holder").is_not_null())
    largest = starts.group_by("holder").agg(pl.max("needs"), peak=pl.max("level"))
    starts = starts.group_by("holder", "level", "held_out").agg(count=pl.len().cast(pl.Int64))
    disputed = missed.select("row", holder, "held_out", "start", level=level[count:past], before=level[past:])
    disputed = disputed.filter(need[count:past] > 0).drop_nulls("holder")
    for is_named in (False, True) if kind in _PEOPLE and level.name != IDLE_JOBS else (kind in _QUEUES,):
        name = pl.col("holder") if is_named else pl.lit(ANYONE)
        counts = starts.group_by("level", "held_out", name=name).agg(pl.sum("count"))
        yield Family(kind, per_user, is_named, level.name, counts, disputed.with_columns(name=name), largest)


def _limits_of(family: Family, explained: pl.Series) -> pl.DataFrame:
    """A row for each `name` that has a limit, with its `most`, its `gain` and its evidence."""
    starts, disputed = family.starts, family.disputed.remove(pl.col("row").is_in(explained.implode()))
    if family.is_named:  # a cluster file has other meanings for these
        disputed = disputed.remove(pl.col("name").is_in([ANYONE, *LimitTable.__struct_fields__]))
    fitted = _best_levels(starts.remove("held_out"), disputed.remove("held_out"))
    above = disputed.join(fitted, "name").filter(_ABOVE)
    released = pl.col("start").filter(pl.col("before") > pl.col("most"))
    halves = above.group_by("name", "held_out").agg(
        explained=pl.len().cast(pl.Int64), released=released.len(), releases=released.n_unique()
    )
    against = starts.join(fitted, "name").filter(_ABOVE).group_by("name", "held_out").agg(pl.sum("count"))
    halves = halves.join(against, ["name", "held_out"], "left").with_columns(pl.col("count").fill_null(0))
    holds = halves.filter(
        pl.col("releases") >= FEWEST_RELEASES,
        pl.col("released") >= RELEASED_PART * pl.col("explained"),
        pl.col("explained") > CONTRADICTION / 2 * pl.col("count"),
    )
    evidence = holds.sort("held_out").group_by("name").agg("explained", contradicted="count")
    return _best_levels(starts, disputed).join(evidence.filter(pl.col("explained").list.len() == 2), "name")


def _best_levels(starts: pl.DataFrame, disputed: pl.DataFrame) -> pl.DataFrame:
    """For each name, the level of a real start above which a limit gains most."""
    weights = pl.concat(
        [
            starts.select("name", "level", weight=-CONTRADICTION * pl.col("count")),
            disputed.select("name", "level", weight=pl.lit(1, pl.Int64)),
        ]
    )
    levels = weights.group_by("name", "level").agg(pl.sum("weight"), is_reached=pl.min("weight") < 0)
    gain = (pl.col("weight").cum_sum() - pl.col("weight")).over("name") - PRICE
    levels = (
        levels.sort("level", descending=True).with_columns(gain=gain).filter("is_reached", pl.col("gain") > 0)
    )
    best = levels.sort("gain", descending=True, maintain_order=True).unique("name", keep="first")
    return best.select("name", "gain", most="level")


def _rule(family: Family, limit: dict[str, Any], real: RealSchedule, cluster: Cluster) -> Rule:
    """Whoever ran a single job that is over the limit has a higher one, so that all jobs can still run."""
    kind, name, measure = family.kind, limit["name"], family.measure
    holders = family.largest.filter(holder=name) if family.is_named else family.largest
    over = holders.filter(pl.col("needs") > limit["most"]).sort("holder")
    most = max([limit["most"], *over["needs"]]) if family.is_named else limit["most"]
    table: dict[str, Any] = {"per_user": {measure: most}} if family.per_user else {measure: most}
    tables: dict[str, Any] = {"limits": {kind: {name: table} if family.is_named else table}}
    if not family.is_named:
        table |= {holder: {measure: peak} for holder, peak in over.select("holder", "peak").iter_rows()}
    if kind == "partition" and not cluster.partitions:
        tables["partitions"] = {each: {} for each in real.jobs["partition"].unique().cast(pl.String).sort()}
    key = ["limits", kind, *[name] * family.is_named, *["per_user"] * family.per_user, measure]
    fitted, held_out = map(Tally, limit["explained"], limit["contradicted"])
    rule = Rule(".".join(key), "limits", _words(family, name, most), tables, fitted, held_out)
    if (
        measure in (CPUS, GPUS)
        and not family.per_user
        and may_be_room(real, cluster, kind, name, measure, most)
    ):
        return rule._replace(may_be_room=(kind, name, measure))
    return rule


def _words(family: Family, name: str, most: int) -> str:
    holder = f"{family.kind} {name}" if family.is_named else f"each {family.kind}"
    holder = f"each user in {holder}" if family.per_user else holder
    verb = "runs" if family.measure == JOBS else "has" if family.measure == IDLE_JOBS else "holds"
    return f"{holder[0].upper()}{holder[1:]} {verb} at most {counted(most, _NOUNS[family.measure])}."
