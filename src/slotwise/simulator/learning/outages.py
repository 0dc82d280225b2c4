"""Learns outages, and the machine's size over time, from the stretches in which room went unused.

The real starts bound a stretch: one in which no job starts, none on some node, or none beyond some number of
cpus. The disagreements inside it, on which it was not fitted, are its test. Each counts by its *surprise*,
which is less for a user whose jobs are often in dispute, and less for each further job of one user.
"""

import math
from datetime import datetime
from typing import Any, Final, NamedTuple

import polars as pl

from slotwise.common import units
from slotwise.common.quantities import DAY
from slotwise.common.text import counted
from slotwise.formats.host_columns import fold_hosts
from slotwise.inputs.learned import Rule, Tally
from slotwise.inputs.resize import commonest
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, FOREVER
from slotwise.simulator.learning.real_schedule import Found, RealSchedule, Walk, held_by, holder_of

MARGIN: Final = 5.0
"""Surprise is in nats. A stretch needs so many more than the luckiest of all that were tried would have."""
MOST_SURPRISE: Final = 3.0
RESUMED: Final = 2.0
"""The surprise of each further user whose job was in dispute in a gap, and starts at its end."""
AGREEMENT: Final = 0.5
"""What a start that the engine foresaw, on a node that it did not get, takes from that node's case."""
FEWEST_ON_NODE, PART_ON_NODE = 4, 0.25
"""Another node is out with it if it was idle at so many of its disagreements, and at this part of them."""
SHORTEST, SHORTEST_OF_RUN, SHORTEST_OF_LAG = 1800, 0.5, 4
"""An outage lasts so many seconds or this part of the mean run, and so many times the scheduler's delay."""
LEVELS: Final = (0.98, 0.95, 0.92, 0.88, 0.84, 0.8, 0.75, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
"""The parts of the machine below which stretches are sought."""
ANNOUNCED: Final = 3
"""An outage was announced if so many jobs held off for each whose limit ran past its end."""
LASTING: Final = 30 * DAY
"""Room that goes unused for longer, or from the history's start, is no part of the machine."""
MOST_OUTAGES: Final = 2000

_SCORE: Final = (pl.col("surprise") / pl.col("nth")).sum().alias("score")


class Stretch(NamedTuple):
    """A time in which some room was out of use."""

    start: int
    end: int
    jobs: int
    """The disagreements that it explains."""
    cpus: int = 0
    nodes: tuple[str, ...] = ()
    """Without either, it is the whole machine."""
    is_announced: bool = False
    most: int = 0
    """The cpus that were left, where that is known."""


def learn_outages(real: RealSchedule, walk: Walk, cluster: Cluster) -> Found:
    """A gap may be the work of a partial outage, and the other way round. So each is sought twice."""
    disputed = walk.disputed
    missed = _with_surprise(real.jobs, disputed.drop_nulls("missed"))

    def partial(whole: list[Stretch]) -> list[Stretch]:
        rest = _without(missed, whole)
        if rest.is_empty():
            return []
        return _on_nodes(real, rest, walk.agreed, cluster) if real.hosts else _of_cpus(real, rest, cluster)

    whole = _whole(real, missed) if len(missed) else []
    parts = partial(whole)
    if whole and parts:
        whole = [each for each in whole if not _is_part_of(each, parts, missed)]
        parts = partial(whole)
    stretches = sorted(sorted(whole + parts, key=lambda each: -each.jobs)[:MOST_OUTAGES])
    first = len(cluster.outages) + len(cluster.reservations) + 1
    rules = [_rule(f"learned{number}", each, real) for number, each in enumerate(stretches, first)]
    return Found(rules, disputed.filter(_is_in(disputed.with_columns(missed="first"), stretches))["row"])


def _is_part_of(gap: Stretch, parts: list[Stretch], missed: pl.DataFrame) -> bool:
    """Whether a partial outage around a gap explains most of its disagreements."""
    around = [each for each in parts if each.start < gap.end and gap.start < each.end]
    if not around or gap.is_announced:
        return False
    first, past = missed["missed"].search_sorted(pl.Series(gap[:2]))
    inside, nodes = missed[first:past], [node for each in around for node in each.nodes]
    is_explained = (
        pl.col("level") > min(each.most for each in around) if around[0].most else pl.col("node").is_in(nodes)
    )
    return bool(inside.select(is_explained.mean() > 0.8).item())


def _with_surprise(jobs: pl.DataFrame, missed: pl.DataFrame) -> pl.DataFrame:
    """Also with the cpus that would have been in use if each had started, which is its `level`."""
    offers = jobs.group_by("user").agg(offers=pl.len())
    missed = missed.join(offers, "user", nulls_equal=True).sort("missed", "row")
    rate = (pl.len().over("user") + 2 * len(missed) / len(jobs)) / (pl.col("offers") + 2)
    used = held_by(jobs, holder_of(), {"used": pl.col("cpus")}, missed.select("row", time="missed"))["used"]
    return missed.with_columns(
        surprise=(-rate.log()).clip(0, MOST_SURPRISE),
        level=used + pl.col("cpus"),
        limit=pl.col("limit").fill_null(FOREVER),
        user="user" if jobs["user"].count() else "submit",  # jobs that arrive together are one user's
    )


def _is_in(missed: pl.DataFrame, stretches: list[Stretch]) -> pl.Series:
    """Whether each job missed its chance in one of the stretches, or would have run into an announced one."""
    inside = pl.repeat(False, len(missed), eager=True)
    for is_announced in {each.is_announced for each in stretches}:
        bounds = pl.DataFrame(
            sorted(each[:2] for each in stretches if each.is_announced == is_announced), orient="row"
        )
        starts, ends = bounds.to_series(0), bounds.to_series(1).cum_max()
        until = missed["missed"] + missed["limit"].fill_null(FOREVER) * is_announced
        begun = starts.search_sorted(until, "right").cast(pl.Int64)
        inside |= (begun > 0) & (ends.gather((begun - 1).clip(0)) > missed["missed"])
    return inside


def _without(missed: pl.DataFrame, stretches: list[Stretch]) -> pl.DataFrame:
    return missed.remove(_is_in(missed, stretches))


def _with_weights(missed: pl.DataFrame, stretch: str) -> pl.DataFrame:
    """The further jobs of one user count for a half, a third and so on, and those of one instant for less."""
    nth = pl.int_range(1, pl.len() + 1)
    return missed.with_columns(nth=pl.max_horizontal(nth.over(stretch, "user"), nth.over("missed") ** 2))


def _significant(stretches: pl.DataFrame, real: RealSchedule) -> pl.DataFrame:
    shortest = max(SHORTEST_OF_LAG * real.tolerance, min(SHORTEST, SHORTEST_OF_RUN * real.mean_run))
    return stretches.filter(
        pl.col("score") >= math.log(max(1, len(stretches))) + MARGIN,
        pl.col("users") > 1,
        pl.col("until") - pl.col("since") >= shortest,
    )


def _whole(real: RealSchedule, missed: pl.DataFrame) -> list[Stretch]:
    """The gaps between one real start and the next."""
    starts = real.jobs["start"].sort()

    def gap_of(time: str) -> pl.Series:
        return starts.gather(starts.search_sorted(missed[time], "right").clip(0, len(starts) - 1))

    placed = missed.with_columns(until=gap_of("missed"), last_until=gap_of("last"))
    # Before an announced outage, no job starts whose limit would run into it.
    due = real.jobs.select(pl.col("start") + pl.col("limit").fill_null(FOREVER)).to_series().sort()
    over = due.search_sorted(placed["until"], "right").cast(pl.Int64)
    placed = placed.with_columns(
        drained=due.gather((over - 1).clip(0)), ran_past=starts.search_sorted(placed["until"], "left") - over
    )
    would_end = pl.col("missed") + pl.col("limit")
    gaps = (
        _with_weights(placed, "until")
        .group_by("until")
        .agg(
            _SCORE,
            pl.first("drained", "ran_past"),
            since=pl.min("missed"),
            jobs=pl.len(),
            users=pl.col("user").n_unique(),
            unforeseen=(would_end <= pl.col("drained")).sum(),
        )
    )
    earlier = missed["missed"].search_sorted(gaps["since"], "left").cast(pl.Int64)
    done = missed.select(would_end).to_series().sort().search_sorted(gaps["drained"], "right")
    held_off = (earlier - done + gaps["unforeseen"]).clip(0)
    is_prompt = pl.col("start") <= pl.col("last_until") + real.tolerance
    resumed = placed.filter(is_prompt).group_by(until="last_until").agg(resumed=pl.col("user").n_unique())
    gaps = (
        gaps.with_columns(held_off=held_off)
        .join(resumed, "until", "left")
        .with_columns(pl.col("resumed").fill_null(1))
    )
    is_drained = pl.col("held_off") >= ANNOUNCED * pl.col("ran_past") + 1
    gaps = gaps.with_columns(
        is_announced=is_drained
        & (pl.col("drained") < pl.col("until"))
        & (pl.col("held_off") > pl.col("unforeseen")),
        score=pl.col("score") + RESUMED * (pl.col("resumed") - 1),
        users=pl.max_horizontal("users", "resumed"),
    )
    return [
        Stretch(
            gap["drained" if gap["is_announced"] else "since"],
            gap["until"],
            gap["jobs"] + gap["held_off"] * gap["is_announced"],
            is_announced=gap["is_announced"],
        )
        for gap in _significant(gaps, real).sort("until").to_dicts()
    ]


def _of_cpus(real: RealSchedule, missed: pl.DataFrame, cluster: Cluster) -> list[Stretch]:
    """The stretches in which no start took the cpus in use beyond some level. The best of rivals wins."""
    size = cluster.total(CPUS)
    found = pl.concat(_below(real.levels, missed, int(part * size)) for part in LEVELS)
    found = _significant(found.unique(["since", "until", "most"], maintain_order=True), real)
    stretches: list[Stretch] = []
    clock = [(each.start, each.end) for each in cluster.outages if each.cpus]
    taken = [(real.seconds(start, -FOREVER), real.seconds(end, FOREVER)) for start, end in clock]
    rivals = found.sort("score", "since", descending=True).select("since", "until", "jobs", "most")
    for since, until, count, most in rivals.head(MOST_OUTAGES).iter_rows():
        if all(until <= start or end <= since for start, end in taken):
            stretches.append(Stretch(since, until, count, cpus=size - most, most=most))
            taken.append((since, until))
    return (
        stretches if cluster.is_pool else [each for s in stretches if (each := _as_nodes(s, cluster)).nodes]
    )


def _below(starts: pl.DataFrame, missed: pl.DataFrame, level: int) -> pl.DataFrame:
    is_above = pl.col("used") > level
    bounds = starts.filter(is_above)["start"]
    runs = (
        starts.with_columns(run=is_above.cum_sum()).remove(is_above).group_by("run").agg(most=pl.max("used"))
    )
    inside = missed.with_columns(run=bounds.search_sorted(missed["missed"], "right")).join(
        runs, "run", maintain_order="left"
    )
    stretches = (
        _with_weights(inside.filter(pl.col("level") > pl.col("most")), "run")
        .group_by("run")
        .agg(
            _SCORE,
            pl.first("most"),
            since=pl.min("missed"),
            until=pl.max("start"),
            jobs=pl.len(),
            users=pl.col("user").n_unique(),
        )
    )
    next_above = bounds.extend_constant(FOREVER, 1).gather(stretches["run"])
    return stretches.with_columns(until=pl.min_horizontal("until", next_above)).sort("run").drop("run")


def _as_nodes(stretch: Stretch, cluster: Cluster) -> Stretch:
    """The history does not say which, so they are the last of the commonest kind."""
    nodes = commonest(cluster, [node for node in cluster.nodes if node.available])
    count = min(stretch.cpus // max(1, nodes[0].resources.get(CPUS, 0)), len(nodes) - 1)
    return stretch._replace(cpus=0, nodes=tuple(node.name for node in nodes[len(nodes) - count :]))


def _on_nodes(
    real: RealSchedule, missed: pl.DataFrame, agreed: pl.DataFrame, cluster: Cluster
) -> list[Stretch]:
    """The engine keeps offering a node that takes no job. Others that are idle meanwhile are out with it."""
    gaps = _gaps_of_nodes(real, cluster)

    def in_gaps(rows: pl.DataFrame, time: str) -> pl.DataFrame:
        rows = rows.with_columns(host="node").sort(time)
        return rows.join_asof(gaps, left_on=time, right_on="opened", by="host", check_sortedness=False)

    offered = in_gaps(missed.select("user", "surprise", "missed", "start", "node"), "missed")
    cases = (
        _with_weights(offered, "gap")
        .group_by("gap")
        .agg(_SCORE, since=pl.min("missed"), until=pl.max("missed"), users=pl.col("user").n_unique())
    )
    elsewhere = in_gaps(agreed.select("node", "start"), "start").join(cases, "gap")
    against = elsewhere.filter(pl.col("start").is_between("since", "until")).group_by("gap").len()
    cases = cases.join(against, "gap", "left").with_columns(
        score=pl.col("score") - AGREEMENT * pl.col("len").fill_null(0)
    )
    confirmed = (
        offered.join(_significant(cases, real), "gap", "semi")
        .sort("missed")
        .with_columns(pl.len().over("gap"))
    )
    found = [
        _idle_through(gaps.filter(partitions=key), missed)
        for (key,), missed in confirmed.partition_by("partitions", as_dict=True).items()
    ]
    if not found:
        return []
    alike = pl.concat(found).sort("place").group_by("since", "until").agg(pl.max("jobs"), "host")
    return [
        Stretch(since, until, count, nodes=tuple(nodes)) for since, until, count, nodes in alike.iter_rows()
    ]


def _gaps_of_nodes(real: RealSchedule, cluster: Cluster) -> pl.DataFrame:
    """A row for each `host` and `gap` between its starts, which is `opened`, `idle` and `closed` at times."""
    nodes = [node.name for node in cluster.nodes if node.available]
    memberships = [",".join(each.name for each in cluster.partitions if name in each.nodes) for name in nodes]
    known = pl.DataFrame({"host": nodes, "partitions": memberships}).with_row_index("place")
    lists = pl.DataFrame({"used_hosts": list(real.hosts), "host": list(real.hosts.values())})
    runs = real.jobs.select(pl.col("used_hosts").cast(pl.String), opened="start", idle="end").join(
        lists, "used_hosts"
    )
    before = known.select("host", opened=pl.lit(-FOREVER), idle=pl.lit(-FOREVER))
    runs = pl.concat([before, runs.explode("host").select(before.columns)]).sort(
        "opened", maintain_order=True
    )
    closed = pl.col("opened").shift(-1, fill_value=FOREVER).over("host")
    gaps = runs.with_columns(pl.col("idle").cum_max().over("host"), closed=closed)
    return gaps.join(known, "host", maintain_order="left").with_row_index("gap")


def _idle_through(gaps: pl.DataFrame, missed: pl.DataFrame) -> pl.DataFrame:
    """The gaps in which a node was idle at several of these disagreements, from the first to the last."""
    times, latest = missed["missed"], missed["start"].cum_max()
    first, idle, past = (
        times.search_sorted(gaps[time], "left").cast(pl.Int64) for time in ("opened", "idle", "closed")
    )
    gaps = gaps.with_columns(first=first, past=past, jobs=past - first)
    least = (missed["len"].gather(first.clip(0, len(missed) - 1)) * PART_ON_NODE).clip(FEWEST_ON_NODE)
    gaps = gaps.filter(past - idle >= least)
    until = pl.min_horizontal("closed", latest.gather(gaps["past"] - 1))
    return gaps.select("host", "place", "jobs", since=times.gather(gaps["first"]), until=until)


def _rule(name: str, stretch: Stretch, real: RealSchedule) -> Rule:
    start, end, count, cpus, nodes, is_announced, _ = stretch
    table: dict[str, Any] = {"nodes": fold_hosts(list(nodes))} if nodes else {"cpus": cpus} if cpus else {}
    is_size = bool(table) and end - start > LASTING
    table |= {"start": real.moment(start), "end": real.moment(end)} | ({"kind": "absent"} if is_size else {})
    what = counted(len(nodes), "node") if nodes else counted(cpus, "cpu")
    when = f"for {units.duration(end - start)} from {_date(table['start'])}"
    words = {
        "size": f"The machine was smaller by {what} {when}.",
        "outages": f"{what} took no job {when}." if cpus or nodes else f"No job started {when}.",
        "reservations": f"The machine was drained for maintenance {when}.",
    }
    key = "reservations" if is_announced else "outages"
    tables = {key: {name: table}}
    return Rule(
        f"{key}.{name}",
        "size" if is_size else "outages",
        words["size" if is_size else key],
        tables,
        Tally(0),
        Tally(count),
    )


def _date(moment: int | datetime) -> str:
    return f"second {moment:,}" if isinstance(moment, int) else f"{moment:%Y-%m-%d %H:%M}"
