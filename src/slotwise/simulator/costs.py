"""What a schedule costs to run: the power that its nodes draw, and the hours for which they are rented."""

from typing import Final, NamedTuple

import polars as pl

from slotwise.common.quantities import DAY, HOUR
from slotwise.inputs.costs import NodeRates, Rates
from slotwise.simulator.schedule import Schedule
from slotwise.simulator.statistics import Summary

MONTH: Final = 30 * DAY


class RunningCost(NamedTuple):
    """The cost of 30 days that are like the period which utilization covers. What is not stated is None."""

    kwh: float | None
    """The energy, in kilowatt hours."""
    power: float | None
    """The price of that."""
    rented_hours: float
    """The hours for which rented nodes are up."""
    rent: float
    """The price of those."""

    @property
    def total(self) -> float:
        return (self.power or 0) + self.rent


def running_cost(replayed: Schedule, summary: Summary, rates: Rates) -> RunningCost | None:
    """A node's power rises evenly with the share of it that is allocated: of its GPUs, if it has any."""
    first, last = summary.utilization_start, summary.utilization_end
    if first is None or last is None:
        return None
    nodes = pl.DataFrame(rates.nodes, NodeRates._fields, orient="row")
    runs = _on_each_node(replayed, rates).join(nodes, "name")
    start, end = pl.col("start"), pl.col("end")
    of_gpus = pl.when(pl.col("gpus") > 0).then(pl.col("held_gpus") / pl.col("gpus"))
    share = of_gpus.otherwise(pl.col("held_cpus") / pl.col("cpus")).clip(0, 1)
    # In order of their starts, each run adds the time that it keeps its node up beyond those before it.
    until = (end + pl.col("after")).clip(first, last)
    since = pl.max_horizontal((start - pl.col("before")).clip(first, last), until.cum_max().shift())
    seconds = (
        runs.sort("start")
        .group_by("name")
        .agg(
            busy=(share * (end.clip(first, last) - start.clip(first, last))).sum(),
            up=(until - since).clip(0).sum(),
        )
    )
    up = pl.when("is_always_up").then(last - first).otherwise(pl.col("up").fill_null(0))
    idle = pl.col("idle_watts")
    hours = (
        nodes.join(seconds, "name", "left")
        .sort("name")
        .select(
            kwh=(up * idle + pl.col("busy").fill_null(0) * (pl.col("watts") - idle)).sum() / 1000,
            rented=up.filter(pl.col("hour") > 0).sum(),
            rent=(up * pl.col("hour")).sum(),
        )
        .select((pl.all() * (MONTH / (last - first) / HOUR)).round_sig_figs(9))
    )
    kwh, rented_hours, rent = hours.row(0)
    kwh = kwh if nodes["watts"].max() else None
    return RunningCost(kwh, None if rates.kwh is None or kwh is None else kwh * rates.kwh, rented_hours, rent)


def _on_each_node(replayed: Schedule, rates: Rates) -> pl.DataFrame:
    """A row for each attempt and node, with an even part of what it held."""
    attempts = pl.concat([replayed.jobs, replayed.preemptions], how="diagonal_relaxed")
    if "hosts" not in attempts:
        attempts = attempts.with_columns(hosts=pl.lit(rates.nodes[0].name))
    names = pl.col("hosts").str.split(",")
    gpus = pl.col("gpus").fill_null(0) if "gpus" in attempts else pl.lit(0)
    parts = {"held_cpus": pl.col("cpus") / names.list.len(), "held_gpus": gpus / names.list.len()}
    return attempts.drop_nulls("hosts").select("start", "end", name=names, **parts).explode("name")
