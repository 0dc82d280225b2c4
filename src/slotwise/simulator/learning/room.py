"""Finds where a limit and a full machine look alike, which the history cannot settle.

More nodes cure the one and not the other, so each is a *doubt* that a what-if's range must cover.
"""

from typing import Final

import polars as pl

from slotwise.common.text import counted
from slotwise.inputs.learned import Rule, Tally
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS
from slotwise.simulator.learning.real_schedule import WAIT, RealSchedule
from slotwise.simulator.learning.usage import Usage, held_by, holder_of

FILLED: Final = 0.9
POSSIBLE_PART: Final = 0.25
"""Of a partition's waiting. Less is not worth a doubt."""
FEWEST_RELEASES: Final = 3
"""The instants of starts that a limit must predict."""


def may_be_room(real: RealSchedule, cluster: Cluster, kind: str, name: str, measure: str, most: int) -> bool:
    """Whether a limit on cpus or GPUs is about all that its holders had: the machine, or their part of it."""
    jobs = real.jobs.with_columns(cpus=pl.col(measure).fill_null(0), holder=pl.col(kind).cast(pl.String))
    peak = Usage(jobs).steps.select(pl.max("used")).item()
    if most >= FILLED * peak:
        return True
    if real.hosts:
        sizes = {node.name: node.resources.get(measure, 0) for node in cluster.nodes}
        own = jobs.filter(pl.col("cpus") > 0, (pl.col("holder") == name) | (name == ANYONE))
        lists = own.group_by("holder").agg(pl.col("used_hosts").cast(pl.String).unique())["used_hosts"]
        used = ({host for hosts in each for host in real.hosts.get(hosts, ())} for each in lists)
        return any(0 < FILLED * sum(sizes[host] for host in hosts) <= most for hosts in used)
    if kind == "partition":
        return cluster.is_pool or not cluster.partitions
    # Holders whose peaks add up to the machine's may each have a part of their own.
    held = held_by(jobs, holder_of(kind), {"held": pl.col("cpus")}, jobs.select("row", time="start"))
    peaks = jobs.hstack(held).group_by("holder").agg(pl.max("held"))["held"]
    return bool(FILLED * int(peaks.sum()) <= peak)


def behind_room(real: RealSchedule, rules: list[Rule]) -> pl.Series:
    """For each row, the resource of a limit on it that may be room, if it has one."""
    resources = (
        pl.when((pl.col(kind).cast(pl.String) == name) | (name == ANYONE)).then(pl.lit(measure))
        for kind, name, measure in (rule.may_be_room for rule in rules if rule.may_be_room)
    )
    return real.jobs.with_columns(resource=pl.coalesce(*resources, pl.lit(None, pl.String)))["resource"]


def possible_limits(real: RealSchedule) -> tuple[list[Rule], list[str]]:
    """Where the machine is inferred, a user who filled it may have been at a limit. Also those users."""
    jobs = real.jobs.with_columns(
        pl.col("user").cast(pl.String), where=holder_of(*{"partition"} & {*real.jobs.columns})
    )
    waited = (
        jobs.filter(real.tolerance + 2 < WAIT).with_columns(whole=WAIT.sum().over("where")).drop_nulls("user")
    )
    if waited.is_empty():
        return [], []
    starts = jobs.select("row", time="start")
    asked = pl.concat([starts, waited.select("row", time=pl.col("start") - real.tolerance - 2)])
    held = held_by(jobs, holder_of("user"), {"held": pl.col("cpus")}, asked)["held"]
    by_all = held_by(jobs, pl.col("where"), {"held": pl.col("cpus")}, starts)["held"]
    peaks = jobs.select("user", "where", held=held[: len(jobs)], room=by_all).with_columns(
        pl.max("room").over("where")
    )
    peaks = peaks.group_by("user").agg(most=pl.max("held"), room=pl.max("room"))
    filled = peaks.filter(pl.col("most") >= FILLED * pl.col("room"))
    at_peak = (
        waited.with_columns(level=held[len(jobs) :] + pl.col("cpus"))
        .join(filled, "user")
        .filter(pl.col("level") > pl.col("most"))
    )
    users = at_peak.group_by("user", "most").agg(
        jobs=pl.len(), releases=pl.col("start").n_unique(), part=(WAIT / pl.col("whole")).sum()
    )
    users = users.filter(pl.col("part") >= POSSIBLE_PART, pl.col("releases") >= FEWEST_RELEASES).sort("user")
    rules = [
        Rule(
            f"limits.user.{user}.cpus",
            "limits",
            f"The jobs of {user} started as that user's others ended, which fits a limit of"
            f" {counted(most, 'cpu')} as well as a full machine.",
            {"limits": {"user": {user: {CPUS: most}}}},
            Tally(count),
            Tally(0),
        )
        for user, most, count in users.select("user", "most", "jobs").iter_rows()
    ]
    return rules, users["user"].to_list()
