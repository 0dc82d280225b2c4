"""Learns outages, and the machine's size over time, from the stretches in which room went unused.

The real starts bound a stretch: one in which no job starts (`whole`), or none on some nodes or beyond some
number of cpus (`partial`). The disagreements inside it, on which it was not fitted, are its `evidence`.
"""

from datetime import datetime
from typing import Any, Final

import polars as pl

from slotwise.common import units
from slotwise.common.quantities import DAY
from slotwise.common.text import counted
from slotwise.formats.host_columns import fold_hosts
from slotwise.inputs.learned import Rule, RuleKind, Tally
from slotwise.model.cluster import Cluster, Outage
from slotwise.model.reservation import Reservation
from slotwise.model.resources import FOREVER
from slotwise.simulator.learning.outages.evidence import Stretch, is_in, with_surprise
from slotwise.simulator.learning.outages.partial import outages_of_cpus, outages_of_nodes
from slotwise.simulator.learning.outages.whole import whole_outages
from slotwise.simulator.learning.real_schedule import RealSchedule
from slotwise.simulator.learning.walk import Found, Walk

LASTING: Final = 30 * DAY
"""Room that goes unused for longer, or for the history's first quarter, is no part of the machine then."""
MOST_OUTAGES: Final = 2000
MOSTLY: Final = 0.8


def learn_outages(real: RealSchedule, walk: Walk, cluster: Cluster) -> Found:
    """Each kind can pass for the other, so partial ones are sought again once the gaps are settled."""
    missed = walk.disputed.drop_nulls("missed")
    if missed.is_empty():
        return Found([], missed["row"])
    missed = with_surprise(real, missed)

    def partial(whole: list[Stretch]) -> list[Stretch]:
        if _suspends(cluster):
            return []
        rest = missed.remove(is_in(missed, whole)).with_columns(pl.col("surprise") * pl.col("lacked_room"))
        return (
            outages_of_nodes(real, rest, walk.agreed, cluster)
            if real.hosts
            else outages_of_cpus(real, rest, cluster)
        )

    gaps = whole_outages(real, missed, cluster)
    parts = partial(gaps)
    whole = [each for each in gaps if not _is_work_of(parts, each, missed)]
    stretches = whole + (parts if whole == gaps else partial(whole))
    stretches = sorted(sorted(stretches, key=lambda each: -each.jobs)[:MOST_OUTAGES])
    news = _not_known(stretches, real, cluster)
    first = len(cluster.outages) + len(cluster.reservations) + 1
    rules = [_rule(f"learned{number}", each, real) for number, each in enumerate(news, first)]
    return Found(
        rules, walk.disputed.filter(is_in(walk.disputed.with_columns(missed="first"), stretches))["row"]
    )


def _suspends(cluster: Cluster) -> bool:
    """A run time leaves out suspensions, so the nodes of a job that was suspended look unused at its end."""
    if not ((slurm := cluster.policy.slurm) and slurm.preempts()):
        return False
    modes = [each.preempt_mode for each in slurm.qos] + [
        each.preempt_mode for each in slurm.partitions.values()
    ]
    return "suspend" in (slurm.preemption.mode, *modes)


def _not_known(stretches: list[Stretch], real: RealSchedule, cluster: Cluster) -> list[Stretch]:
    """Without those that end in a whole outage that the cluster has. Some disputes outlast their rule."""
    every_node = {node.name for node in cluster.nodes if node.available}
    once = (each for each in cluster.reservations if not each.weekly)
    stated: list[Outage | Reservation] = [*cluster.outages, *once]
    known = [
        (real.seconds(each.start, -FOREVER), real.seconds(each.end, FOREVER), isinstance(each, Reservation))
        for each in stated
        if each.cpus is None and each.nodes >= every_node
    ]

    def is_known(new: Stretch) -> bool:
        around = (is_announced for start, end, is_announced in known if start < new.end <= end)
        return any(is_announced >= new.is_announced for is_announced in around)

    return [each for each in stretches if not is_known(each)]


def _is_work_of(parts: list[Stretch], gap: Stretch, missed: pl.DataFrame) -> bool:
    """Whether a partial outage around a gap explains most of its disagreements."""
    around = [each for each in parts if each.start < gap.end and gap.start < each.end]
    if not around or gap.is_announced:
        return False
    first, past = missed["missed"].search_sorted(pl.Series(gap[:2]))
    on_nodes = pl.col("node").is_in([node for each in around for node in each.nodes])
    is_explained = pl.col("level") > min(each.most for each in around) if around[0].most else on_nodes
    return bool(missed[first:past].select(is_explained.mean() > MOSTLY).item())


def _rule(name: str, stretch: Stretch, real: RealSchedule) -> Rule:
    start, end, nodes, cpus = stretch.start, stretch.end, stretch.nodes, stretch.cpus
    table: dict[str, Any] = {"nodes": fold_hosts(list(nodes))} if nodes else {"cpus": cpus} if cpus else {}
    first, last = real.levels["start"][0], real.levels["start"][-1]
    is_lasting = end - start > LASTING or (
        start - first < (end - start) / 10 and end - start > (last - first) / 4
    )
    kind: RuleKind = "size" if table and is_lasting else "outages"
    what = counted(len(nodes), "node") if nodes else counted(cpus, "cpu")
    when = f"for {units.duration(end - start)} from {_date(real.moment(start))}"
    words = f"{what} took no job {when}." if table else f"No job started {when}."
    if kind == "size":
        words, table["kind"] = f"The machine was smaller by {what} {when}.", "absent"
    elif stretch.is_announced:
        words = f"The machine was drained for maintenance {when}."
    key = "reservations" if stretch.is_announced else "outages"
    table |= {"start": real.moment(start), "end": real.moment(end)}
    return Rule(
        f"{key}.{name}", kind, words, {key: {name: table}}, Tally(0), Tally(stretch.jobs, stretch.starts)
    )


def _date(moment: int | datetime) -> str:
    return f"second {moment:,}" if isinstance(moment, int) else f"{moment:%Y-%m-%d %H:%M}"
