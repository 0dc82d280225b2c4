"""What `stats` does with its inputs: it measures the schedule that a history records, over its period."""

from collections.abc import Iterator
from datetime import tzinfo
from functools import partial
from typing import Final, NamedTuple

import polars as pl

from slotwise.common import units
from slotwise.common.files import StrPath
from slotwise.common.quantities import DAY
from slotwise.formats.history import History, Skipped
from slotwise.inputs.recorded import never_started, recorded_schedule, used_cpu_time, used_memory
from slotwise.inputs.warm_start import date_words
from slotwise.model.cluster import Cluster
from slotwise.simulator.period_usage import (
    PeriodUsage,
    Span,
    as_held,
    measure_usage,
    period_of,
    profile_with_usage,
    summary_with_usage,
    with_utilization,
)
from slotwise.simulator.replay import merge_skipped, summarize_and_write
from slotwise.simulator.statistics import Profile, Summary, measured, profile, summarize
from slotwise.simulator.waste import Waste, measure_waste

NOTABLE_PART: Final = 0.1
"""Of the period. A stretch without jobs, or after the last submit, is named if it is longer, and a day."""


class Recorded(NamedTuple):
    """The schedule that a history records, and its figures."""

    jobs: pl.DataFrame
    summary: Summary
    profile: Profile
    usage: PeriodUsage
    waste: Waste
    skipped: dict[str, Skipped]
    notices: tuple[str, ...]


def measure_recorded(
    history: History, cluster: Cluster | None, zone: tzinfo, jobs_out: StrPath | None
) -> Recorded:
    outcomes = {name: pl.col(name) for name in ("status", "span_seconds") if name in history.jobs}
    outcomes |= {"used_memory": used_memory(history.jobs), "used_cpu_time": used_cpu_time(history.jobs)}
    rows = recorded_schedule(history, **outcomes)
    jobs, held = rows.drop(outcomes), as_held(rows)
    period = period_of(held, history)
    waits = summarize_and_write(partial(summarize, jobs, None, until=history.until), jobs, jobs_out)
    summary = with_utilization(waits, held, history, cluster)
    usage = measure_usage(held, period, summary, cluster, history.epoch, zone)
    profiled = profile(measured(jobs))
    is_bounded = history.since is not None or history.until is not None
    return Recorded(
        jobs,
        summary_with_usage(summary, usage, held),
        profile_with_usage(profiled, usage) if is_bounded else profiled,
        usage,
        measure_waste(held, period, cluster),
        merge_skipped(history.skipped, never_started(history)),
        tuple(_notices(held, period, history, cluster, zone)) if is_bounded and len(held) else (),
    )


def _notices(
    held: pl.DataFrame, period: Span, history: History, cluster: Cluster | None, zone: tzinfo
) -> Iterator[str]:
    """On what the period's figures may lack, or have beyond what a reader expects."""
    first, last, end = held.select(first=pl.min("submit"), last=pl.max("submit"), end=pl.max("end")).row(0)
    notable = max(DAY, NOTABLE_PART * (period.end - period.start))
    if first - period.start > notable and history.earlier is None:
        yield f"The history has no job before {date_words(history, first, zone)}. That time counts as idle."
    if period.end - end > notable and history.later is None:
        yield f"The history has no job after {date_words(history, end, zone)}. That time counts as idle."
    if history.until is None and end - last > notable:
        yield (
            f"Jobs ran on for {units.duration(end - last)} after the last one was submitted, at"
            f" {date_words(history, last, zone)}. Their hours count in full. Give --until to end the period."
        )
    is_cut = (pl.col("start") < period.start) | (pl.col("end") > period.end)
    if len(paused := held.filter(is_cut, pl.col("suspended") > 0)):
        most = units.hours(
            paused.select((pl.col("suspended") * pl.col("cpus").cast(pl.Float64)).sum()).item()
        )
        yield (
            "The history does not tell when jobs were suspended, so for those that reach beyond the period"
            f" that time is spread evenly. The cpu hours may be off by up to {most}."
            " A file from sacct -T is exact."
        )
    if history.format == "sacct" and cluster and cluster.reservations:
        yield "Only jobs count as usage. sreport also counts the idle part of a reservation."
