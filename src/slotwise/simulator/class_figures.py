"""Measures how classes fared in a replay, and what preemption cost."""

from dataclasses import dataclass

import polars as pl

from slotwise.simulator.statistics import RUN, WIDTH, per_name, wait_figures

_WORK = WIDTH * RUN


@dataclass(frozen=True)
class LostWork:
    """The attempts that were preempted, and so began again."""

    count: int
    cpu_seconds: float
    share: float
    """Of all the work that was done, finished or not."""


def lost_work(preemptions: pl.DataFrame, finished_cpu_seconds: float) -> LostWork:
    lost = preemptions.select(_WORK.sum()).item()
    return LostWork(len(preemptions), lost, lost / (lost + finished_cpu_seconds) if lost else 0.0)


def by_class(shares: pl.DataFrame, jobs: pl.DataFrame, preemptions: pl.DataFrame) -> pl.DataFrame:
    """Each class's share and due with its waits and losses, in the order in which classes are served."""
    if shares.is_empty():
        return shares
    waits = per_name(jobs.lazy(), "class", wait_figures()).drop("jobs")
    losses = preemptions.lazy().group_by(pl.col("class").cast(pl.String))
    return (
        shares.lazy()
        .join(waits, "class", how="left")
        .join(losses.agg(preemptions=pl.len(), lost_cpu_seconds=_WORK.sum()), "class", how="left")
        .with_columns(pl.col("preemptions", "lost_cpu_seconds").fill_null(0))
        .sort("priority", "weight", "class", descending=[False, True, False])
        .collect()
    )
