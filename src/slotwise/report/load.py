"""The section on utilization and the length of the queue over time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import polars as pl

from slotwise.common import units
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.report.blocks import Chart, Section, Text
from slotwise.report.clock import Clock
from slotwise.simulator.class_figures import by_class
from slotwise.simulator.schedule import PREEMPTIONS, Schedule
from slotwise.simulator.statistics import AMOUNTS, Summary

STEPS: Final = 240
_RESOURCES: Final = {"cpus": CPUS, "GPUs": GPUS, "memory": MEMORY}


@dataclass(frozen=True)
class Run:
    """One schedule, under the name that it has in legends."""

    name: str
    jobs: pl.DataFrame
    cluster: Cluster | None
    is_reference: bool = False
    """The others are held against it."""
    by_class: pl.DataFrame | None = None
    """The shares and dues that the engine kept, where classes share the cluster."""
    preemptions: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=PREEMPTIONS))

    @classmethod
    def of(cls, name: str, schedule: Schedule, cluster: Cluster) -> "Run":
        classes = by_class(schedule.shares, schedule.jobs, schedule.preemptions)
        return cls(name, schedule.jobs, cluster, by_class=classes, preemptions=schedule.preemptions)


def load_section(runs: Sequence[Run], clock: Clock, summary: Summary) -> Section:
    """The period is that of the `summary`."""
    step = clock.step(STEPS)
    resources = list(_RESOURCES) if sum(not run.is_reference for run in runs) == 1 else ["cpus"]
    lines = [_lines(run, ["cpus"] if run.is_reference else resources, clock, step) for run in runs]
    period = [(time or 0) - clock.first for time in (summary.utilization_start, summary.utilization_end)]
    chart = Chart(
        "load",
        "Utilization and waiting jobs over time",
        {"clock": clock.for_charts(), "step": step, "runs": lines, "period": period},
    )
    remark = f"Each step is the mean over {units.round_duration(step)}, which flattens shorter peaks."
    if period != [0, clock.span]:
        remark += (
            f" Utilization is the mean over the unshaded {units.duration(period[1] - period[0])}, which"
            " leaves out the time before the first start and the tail in which the cluster drains."
        )
    if any(max(shares) > 1 for line in lines for shares in line["used"].values()):
        remark += " Above 100%, jobs really held more than the stated machine has."
    return Section("Utilization and queue", [chart, Text(remark, "quiet")])


def _lines(run: Run, resources: list[str], clock: Clock, step: int) -> dict[str, Any]:
    used, lost = {}, list[float]()
    for name in resources:
        column = AMOUNTS[_RESOURCES[name]]
        if run.cluster and (total := run.cluster.total(_RESOURCES[name])) and column in run.jobs:
            share = clock.averages(run.jobs, "start", "end", pl.col(column) / total, step)
            if len(run.preemptions):
                preempted = clock.averages(run.preemptions, "start", "end", pl.col(column) / total, step)
                share += preempted
                lost = preempted.round(3).to_list() if name == "cpus" else lost
            used[name] = share.round(3).to_list()
    waiting = clock.averages(run.jobs, "eligible", "start", pl.lit(1), step)
    return {
        "name": run.name,
        "reference": run.is_reference,
        "used": used,
        "lost": lost,
        "waiting": waiting.round(2).to_list(),
    }
