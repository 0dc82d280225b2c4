"""Finds the outages of a part of a machine: of nodes if the history says where jobs ran, or else of cpus.

One lasts for all the time that the starts allow, and not only while jobs were there to show it. A what-if
may well want the room at other times.
"""

import math
from typing import Final

import polars as pl

from slotwise.inputs.resize import commonest
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, FOREVER
from slotwise.simulator.learning.outages.evidence import MOST_SURPRISE, Stretch, evidence_by, significant
from slotwise.simulator.learning.real_schedule import RealSchedule

LEVELS: Final = (0.98, 0.95, 0.92, 0.88, 0.84, 0.8, 0.75, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
"""The parts of the machine below which stretches are sought."""
MOST_RIVALS: Final = 2000
FEWEST_ON_NODE, PART_ON_NODE = 4, 0.25
"""Another node is out with it if it was idle at so many of its missed chances, and at this part of them."""
LONGEST_UNSEEN: Final = 1.0
"""Before and after its evidence, an outage lasts at most so many times as long as that does."""


def outages_of_cpus(real: RealSchedule, missed: pl.DataFrame, cluster: Cluster) -> list[Stretch]:
    """The stretches in which no start took the cpus in use beyond some level. The best of rivals wins."""
    size = cluster.total(CPUS)
    found = pl.concat(_below(real.levels, missed, int(part * size)) for part in LEVELS)
    found = _extended(significant(found.unique(["since", "until", "most"], maintain_order=True), real), real)
    known = (each for each in cluster.outages if each.cpus)
    taken = [(real.seconds(each.start, -FOREVER), real.seconds(each.end, FOREVER)) for each in known]
    stretches = []
    rivals = found.sort("score", "since", descending=True).select("since", "until", "jobs", "most")
    for since, until, count, most in rivals.head(MOST_RIVALS).iter_rows():
        if all(until <= start or end <= since for start, end in taken):
            stretches.append(Stretch(since, until, count, cpus=size - most, most=most))
            taken.append((since, until))
    if cluster.is_pool:
        return stretches
    return [each for each in (_as_nodes(stretch, cluster) for stretch in stretches) if each.nodes]


def _below(starts: pl.DataFrame, missed: pl.DataFrame, level: int) -> pl.DataFrame:
    """The evidence of each run of starts within a level, with the `most` cpus that were in use after one."""
    is_above = pl.col("used") > level
    bounds = starts.filter(is_above)["start"]
    runs = (
        starts.with_columns(run=is_above.cum_sum()).remove(is_above).group_by("run").agg(most=pl.max("used"))
    )
    inside = missed.with_columns(run=bounds.search_sorted(missed["missed"], "right"))
    inside = inside.join(runs, "run", maintain_order="left").filter(pl.col("level") > pl.col("most"))
    found = evidence_by(inside, "run", most=pl.first("most"), until=pl.max("start")).sort("run")
    edges = pl.concat([pl.Series([-FOREVER]), bounds, pl.Series([FOREVER])])
    found = found.with_columns(opened=edges.gather(found["run"]), closed=edges.gather(found["run"] + 1))
    return found.with_columns(until=pl.min_horizontal("until", "closed"))


def _extended(stretches: pl.DataFrame, real: RealSchedule) -> pl.DataFrame:
    """Towards the start by which each was `opened`, and that by which it was `closed`."""
    unseen = ((pl.col("until") - pl.col("since")) * LONGEST_UNSEEN).cast(pl.Int64)
    first, last = real.jobs.select(pl.min("eligible"), pl.max("start")).row(0)
    return stretches.with_columns(
        since=pl.max_horizontal(pl.col("opened") + 1, pl.col("since") - unseen, first).clip(
            upper_bound="since"
        ),
        until=pl.min_horizontal("closed", pl.col("until") + unseen, last + 1),
    )


def _as_nodes(stretch: Stretch, cluster: Cluster) -> Stretch:
    """The history does not say which, so they are the last of the commonest kind."""
    nodes = commonest(cluster, [node for node in cluster.nodes if node.available])
    count = min(stretch.cpus // max(1, nodes[0].resources.get(CPUS, 0)), len(nodes) - 1)
    return stretch._replace(cpus=0, nodes=tuple(node.name for node in nodes[len(nodes) - count :]))


def outages_of_nodes(
    real: RealSchedule, missed: pl.DataFrame, agreed: pl.DataFrame, cluster: Cluster
) -> list[Stretch]:
    """The engine keeps offering a node that takes no job. Others that are idle meanwhile are out with it."""
    gaps = _gaps_of_nodes(real, cluster)

    def in_gaps(rows: pl.DataFrame, time: str) -> pl.DataFrame:
        return rows.sort(time).join_asof(
            gaps, left_on=time, right_on="opened", by="node", check_sortedness=False
        )

    offered = in_gaps(missed, "missed")
    cases = evidence_by(offered, "gap", until=pl.max("missed"))
    confirmed = offered.join(significant(cases, real).select("gap", "jobs"), "gap").sort("missed")
    found = [
        _idle_through(gaps.filter(partitions=key), rows)
        for (key,), rows in confirmed.partition_by("partitions", as_dict=True).items()
    ]
    found += _passed_over(in_gaps(agreed.select("row", "node", "start"), "start"), gaps, real)
    if not found:
        return []
    nodes = (
        pl.concat(found, how="vertical_relaxed")
        .unique(["node", "opened"], keep="first")
        .sort("place", "opened")
    )
    alike = nodes.group_by("since", "until").agg(pl.max("jobs", "opened"), pl.min("closed"), "node")
    outages = _extended(alike, real).select("since", "until", "jobs", "node")
    return [
        Stretch(since, until, count, nodes=tuple(names)) for since, until, count, names in outages.iter_rows()
    ]


def _passed_over(agreed: pl.DataFrame, gaps: pl.DataFrame, real: RealSchedule) -> list[pl.DataFrame]:
    """Where the engine mostly chooses the right nodes, one that real starts keep skipping is out.

    So are the others that were skipped with it. This shows an outage even if no job waited for it.
    """
    skipped = agreed.filter(pl.col("opened") < pl.col("start") - real.tolerance)
    if skipped.is_empty():
        return []
    jobs = real.jobs[skipped["row"]]
    places = dict(gaps.select("node", "place").unique().iter_rows())
    lowest = {hosts: min(map(places.__getitem__, names)) for hosts, names in real.hosts.items()}
    skipped = skipped.with_columns(
        jobs["user"],
        got=jobs["used_hosts"].cast(pl.String).replace_strict(lowest, default=None, return_dtype=pl.Int64),
        missed="start",
        surprise=min(MOST_SURPRISE, -math.log(len(skipped) / len(agreed))),
        of_instant=pl.int_range(1, pl.len() + 1).over("start"),
    ).filter(pl.col("idle") <= pl.col("start"), pl.col("got") > pl.col("place"))
    cases = significant(
        evidence_by(skipped, "gap", until=pl.max("start"), got=pl.min("got"), where=pl.first("partitions")),
        real,
    )
    return [
        gaps.filter(
            pl.col("partitions") == where,
            pl.col("place") < got,
            pl.col("opened") < since,
            pl.col("idle") < until,
            pl.col("closed") >= until,
        ).select("node", "place", jobs=count, opened="opened", closed="closed", since=since, until=until)
        for since, until, count, got, where in cases.sort("gap")
        .head(MOST_RIVALS)
        .select("since", "until", "jobs", "got", "where")
        .iter_rows()
    ]


def _gaps_of_nodes(real: RealSchedule, cluster: Cluster) -> pl.DataFrame:
    """A row for each `node` and `gap` between its starts, which is `opened`, `idle` and `closed` at times."""
    names = [node.name for node in cluster.nodes if node.available]
    memberships = [",".join(each.name for each in cluster.partitions if name in each.nodes) for name in names]
    known = pl.DataFrame({"node": names, "partitions": memberships}).with_row_index("place")
    lists = pl.DataFrame({"used_hosts": list(real.hosts), "node": list(real.hosts.values())})
    runs = real.jobs.select(pl.col("used_hosts").cast(pl.String), opened="start", idle="end").join(
        lists, "used_hosts"
    )
    before = known.select("node", opened=pl.lit(-FOREVER), idle=pl.lit(-FOREVER))
    runs = pl.concat([before, runs.explode("node").select(before.columns)]).sort("opened", "idle")
    closed = pl.col("opened").shift(-1, fill_value=FOREVER).over("node")
    gaps = runs.with_columns(pl.col("idle").cum_max().over("node"), closed=closed)
    return gaps.join(known, "node", maintain_order="left").with_row_index("gap")


def _idle_through(gaps: pl.DataFrame, missed: pl.DataFrame) -> pl.DataFrame:
    """The gaps in which a node was idle at many of these missed chances, from the first to the last."""
    times, latest = missed["missed"], missed["start"].cum_max()
    first, idle, past = (
        times.search_sorted(gaps[time], "left").cast(pl.Int64) for time in ("opened", "idle", "closed")
    )
    least = (missed["jobs"].gather(first.clip(0, len(missed) - 1)) * PART_ON_NODE).clip(FEWEST_ON_NODE)
    gaps = gaps.with_columns(first=first, past=past, jobs=past - first).filter(past - idle >= least)
    until = pl.min_horizontal("closed", latest.gather(gaps["past"] - 1))
    return gaps.select(
        "node", "place", "jobs", "opened", "closed", since=times.gather(gaps["first"]), until=until
    )
