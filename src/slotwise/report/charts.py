"""The sections that only HTML has: charts of load, waits and the schedule, and tables of sizes and shares.

Python reduces a schedule to the numbers that a chart needs, and assets/*.js draws them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from typing import Any, Final, Self

import msgspec
import polars as pl
from isal import igzip

from slotwise.common import units
from slotwise.formats.history import History, with_columns_or_null
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.report.document import Chart, Document, Paragraph, Section
from slotwise.report.fairness import NAMES_IN_FILE, fairness_document
from slotwise.report.results import Measured, Replay, first_date
from slotwise.report.tables import (
    GRIDS,
    LONGEST_NAME,
    NAMES_IN_HTML,
    class_table,
    figure_table,
    grid,
    table_by_name,
)
from slotwise.simulator.fairness import fairness
from slotwise.simulator.schedule import PREEMPTIONS, Schedule
from slotwise.simulator.statistics import (
    AMOUNTS,
    RUN,
    WAIT,
    WIDTH,
    Summary,
    by_class,
    measured,
    per_name,
    per_size,
    wait_figures,
)

HOUR: Final = 3600
DAY: Final = 24 * HOUR
LOAD_STEPS, SCHEDULE_STEPS = 240, 4000
MOST_JOBS: Final = 250_000
MOST_BYTES: Final = 3_300_000
"""Of the schedule's jobs, gzipped. In base64, with Plotly and the tables, that is under 8 MB."""

_ROUND_STEPS: Final = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, DAY // 2)
_RESOURCES: Final = {"cpus": CPUS, "GPUs": GPUS, "memory": MEMORY}
_POINTS_PER_DOUBLING: Final = 4
_RUN_TIMES: Final = (60, 600, HOUR, 4 * HOUR, 12 * HOUR, DAY, 3 * DAY)
_WORK: Final = WIDTH * RUN
_BANDS: Final = {"up to 1m": 60, "up to 1h": HOUR, "up to 6h": 6 * HOUR, "up to 1d": DAY, "over 1d": None}
_BAND: Final = pl.sum_horizontal(most < WAIT for most in _BANDS.values() if most)


@dataclass(frozen=True)
class NamedSchedule:
    """A schedule, under the name that it has in legends."""

    name: str
    jobs: pl.DataFrame
    cluster: Cluster | None
    is_reference: bool = False
    """The others are held against it."""
    shares: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The shares and dues that the engine kept, where classes share the cluster."""
    preemptions: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=PREEMPTIONS))

    @classmethod
    def of(cls, name: str, replayed: Replay | Schedule, cluster: Cluster, is_reference: bool = False) -> Self:
        return cls(name, replayed.jobs, cluster, is_reference, replayed.shares, replayed.preemptions)


@dataclass(frozen=True)
class TimeAxis:
    """The stretch of a history that the charts span, and averages over its steps."""

    first: int
    last: int
    """Both are on the history's own clock."""
    began: datetime | None
    """None if the history has no dates."""

    @classmethod
    def spanning(cls, schedules: Iterable[NamedSchedule], result: Measured) -> Self:
        times = pl.concat(measured(each.jobs).select(pl.min("submit"), pl.max("end")) for each in schedules)
        first, last = times.select(pl.min("submit"), pl.max("end")).row(0)
        last = min(last, result.history.until or last)  # later jobs are not there to fill the cluster
        return cls(first, max(last, first + 1), first_date(result, first, last))

    @property
    def span(self) -> int:
        return self.last - self.first

    def step(self, most: int) -> int:
        """The shortest round time that cuts the span into no more steps than `most`."""
        whole_days = -(-self.span // (most * DAY)) * DAY
        return next((step for step in _ROUND_STEPS if step * most >= self.span), whole_days)

    def for_charts(self) -> dict[str, Any]:
        """A date axis knows no zones, so it keeps the offset from UTC that the first job had."""
        if self.began is None:
            return {"span": self.span, "began": None}
        zone = timezone(self.began.utcoffset() or timedelta()).tzname(None)
        wall = self.began.replace(tzinfo=UTC).timestamp()
        return {"span": self.span, "began": wall, "zone": zone}

    def averages(self, jobs: pl.DataFrame, since: str, until: str, amount: pl.Expr, step: int) -> pl.Series:
        """For each step, the mean total of an amount that each job holds between two of its times."""
        steps = -(-self.span // step)
        taken, released = (self._held_from(jobs, time, amount, step, steps) for time in (since, until))
        return (taken - released).clip(0)

    def _held_from(self, jobs: pl.DataFrame, time: str, amount: pl.Expr, step: int, steps: int) -> pl.Series:
        """As if no job ever let go. This takes no sorting of the jobs."""
        since_first = (pl.col(time) - self.first).clip(0, self.span)
        number = since_first // step
        begin = number * step
        length = (self.span - begin).clip(1, step)
        amount = amount.cast(pl.Float64)
        changes = (
            jobs.lazy()
            .select(number=number, whole=amount, missed=amount * (since_first - begin) / length)
            .filter(pl.col("number") < steps)
            .group_by("number")
            .sum()
        )
        return (
            pl.LazyFrame({"number": pl.int_range(steps, eager=True)})
            .join(changes, "number", how="left", maintain_order="left")
            .fill_null(0)
            .select(pl.col("whole").cum_sum() - pl.col("missed"))
            .collect()
            .to_series()
        )


def chart_sections(result: Measured, schedules: Sequence[NamedSchedule]) -> Document:
    """Charts hold the `schedules` side by side, and what has room for only one shows the last."""
    axis, last = TimeAxis.spanning(schedules, result), schedules[-1]
    subject = last.name if len(schedules) > 1 else ""
    yield Section("Utilization and queue", _load(schedules, axis, result.summary))
    yield Section("Waits", _waits(schedules))
    yield Section("Size and duration", _grids(last.jobs), subject)
    yield Section("Shares", _shares(last, result.history), subject)
    yield Section("Schedule", _schedule(last, axis), subject)


# Utilization and the length of the queue


def _load(schedules: Sequence[NamedSchedule], axis: TimeAxis, summary: Summary) -> Document:
    """The period is that of the `summary`."""
    step = axis.step(LOAD_STEPS)
    resources = list(_RESOURCES) if sum(not each.is_reference for each in schedules) == 1 else ["cpus"]
    lines = [
        _load_lines(each, ["cpus"] if each.is_reference else resources, axis, step) for each in schedules
    ]
    period = [(time or 0) - axis.first for time in (summary.utilization_start, summary.utilization_end)]
    data = {"clock": axis.for_charts(), "step": step, "runs": lines, "period": period}
    yield Chart("load", "Utilization and waiting jobs over time", data)
    remark = f"Each step is the mean over {units.round_duration(step)}, which flattens shorter peaks."
    if period != [0, axis.span]:
        remark += (
            f" Utilization is the mean over the unshaded {units.duration(period[1] - period[0])}, which"
            " leaves out any time before the first start, and the tail in which the last jobs finish."
        )
    if any(max(shares) > 1 for line in lines for shares in line["used"].values()):
        remark += " Above 100%, jobs really held more than the stated machine has."
    yield Paragraph(remark, tone="quiet")


def _load_lines(schedule: NamedSchedule, resources: list[str], axis: TimeAxis, step: int) -> dict[str, Any]:
    used, lost = {}, list[float]()
    for name in resources:
        column = AMOUNTS[_RESOURCES[name]]
        total = schedule.cluster.total(_RESOURCES[name]) if schedule.cluster else 0
        if total and column in schedule.jobs:
            share = axis.averages(schedule.jobs, "start", "end", pl.col(column) / total, step)
            if len(schedule.preemptions):
                preempted = axis.averages(schedule.preemptions, "start", "end", pl.col(column) / total, step)
                share += preempted
                lost = preempted.round(3).to_list() if name == "cpus" else lost
            used[name] = share.round(3).to_list()
    waiting = axis.averages(schedule.jobs, "eligible", "start", pl.lit(1), step).round(2).to_list()
    return {
        "name": schedule.name,
        "reference": schedule.is_reference,
        "used": used,
        "lost": lost,
        "waiting": waiting,
    }


# How waits are distributed


def _waits(schedules: Sequence[NamedSchedule]) -> Document:
    curves = [
        {"name": each.name, "reference": each.is_reference, **_curve(measured(each.jobs))}
        for each in schedules
    ]
    yield Chart("waits", "The share of jobs that started within each time", {"runs": curves})
    figures = wait_figures() | {"no_wait": (WAIT == 0).mean()}
    overall = ((each.name, measured(each.jobs).select(**figures).row(0, named=True)) for each in schedules)
    shown = ("no_wait", "mean_wait", "median_wait", "p95_wait", "max_wait", "mean_bounded_slowdown")
    yield figure_table("", "", overall, shown)
    remark = "Slowdown is (wait + run) / run, averaged over jobs, with runs counted as at least 10 s."
    yield Paragraph(remark, tone="quiet")


def _curve(jobs: pl.DataFrame) -> dict[str, list[float]]:
    """Points on the exact distribution: the longest wait of each narrow band, and the share up to it."""
    wait = WAIT.clip(1)
    bands = jobs.lazy().group_by((wait.log(2) * _POINTS_PER_DOUBLING).ceil()).agg(pl.len(), wait=wait.max())
    points = bands.sort("wait").select("wait", share=(pl.col("len").cum_sum() / len(jobs)).round(5))
    return points.collect().to_dict(as_series=False)


def _grids(jobs: pl.DataFrame) -> Document:
    band = pl.sum_horizontal(most < RUN for most in _RUN_TIMES).alias("band")
    figures = {name: wait_figures()[name] for name in ("jobs", "cpu_seconds", "mean_wait")}
    totals = per_size(measured(jobs).lazy(), figures, band).collect()
    cells = totals.with_columns(
        pl.col("jobs", "cpu_seconds") / pl.col("jobs", "cpu_seconds").sum()
    ).to_dicts()
    headings = [f"≤{units.round_duration(most)}" for most in _RUN_TIMES]
    headings.append(f">{units.round_duration(_RUN_TIMES[-1])}")
    bins = {band: headings[band] for band in totals["band"].unique().sort()}
    yield grid(cells, "band", bins, *GRIDS["wait"])
    yield grid(cells, "band", bins, "Share of jobs", "jobs", _small_percent)
    yield grid(cells, "band", bins, "Share of cpu time", "cpu_seconds", _small_percent)
    yield Paragraph("Rows are cpus, and columns are run times. An empty cell had no jobs.", tone="quiet")


def _small_percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else units.brief_percent(share)


# Who used the cluster, against what they were due


def _shares(schedule: NamedSchedule, history: History) -> Document:
    fair = fairness(schedule.jobs, schedule.cluster, history.since, history.until)
    yield from fairness_document(fair)
    kinds = [kind for kind in ("class", "partition", "qos") if kind in schedule.jobs and kind not in fair.by]
    if len(schedule.shares):
        kinds = [kind for kind in kinds if kind != "class"]
        yield class_table(by_class(schedule.shares, schedule.jobs, schedule.preemptions).to_dicts())
    figures = {name: wait_figures()[name] for name in ("jobs", "cpu_seconds", "mean_wait", "p95_wait")}
    share = pl.col("cpu_seconds") / pl.col("cpu_seconds").sum().clip(1)
    for kind in kinds:
        named = (
            per_name(measured(schedule.jobs).lazy(), kind, figures)
            .with_columns(share=share, due=None)
            .collect()
        )
        if len(named) > 1:
            shown = named.head(NAMES_IN_FILE).to_dicts()
            table = table_by_name(
                f"By {kind}: share of cpu time", kind, shown, ("share", "jobs", "mean_wait", "p95_wait")
            )
            yield table._replace(
                html_rows=NAMES_IN_HTML, left_out=len(named) - len(shown), rest="that used less"
            )


# The zoomable schedule


def _schedule(schedule: NamedSchedule, axis: TimeAxis) -> Document:
    """From afar it shows the cpus that all jobs held, and from near the jobs themselves."""
    jobs, step = schedule.jobs, axis.step(SCHEDULE_STEPS)

    def cpus_held(attempts: pl.DataFrame) -> list[float]:
        return axis.averages(attempts, "start", "end", WIDTH, step).round(2).to_list()

    banded = jobs.select("start", "end", "cpus", band=_BAND)
    kept, packed = _as_many_as_fit(jobs, axis)
    data = {
        "clock": axis.for_charts(),
        "cpus": schedule.cluster.total(CPUS) if schedule.cluster else 0,
        "step": step,
        "bands": [
            {"name": name, "most": most, "cpus": cpus_held(banded.filter(band=number))}
            for number, (name, most) in enumerate(_BANDS.items())
        ],
        "lost": cpus_held(schedule.preemptions) if len(schedule.preemptions) else [],
        "jobs": msgspec.Raw(packed),
        "complete": len(kept) == len(jobs),
    }
    yield Chart("schedule", "The jobs that ran at each time, by how long they had waited", data)
    remark = (
        "Each box is a job, as long as it ran and as tall as its cpus. Its place from bottom to top is"
        " chosen to fit, may be in pieces, and says nothing of nodes."
    )
    yield Paragraph(remark + _left_out(kept, jobs), tone="quiet")


def _as_many_as_fit(jobs: pl.DataFrame, axis: TimeAxis) -> tuple[pl.DataFrame, bytes]:
    """In a file that can be mailed, the heaviest first. Long ids and names leave room for fewer."""
    rows = jobs.select(_WORK.arg_sort(descending=True).head(MOST_JOBS)).to_series()
    while True:
        kept = jobs[rows.sort()].sort("start", -WIDTH, maintain_order=True)
        packed = _columns(kept, axis).write_ndjson().encode()
        if (size := len(igzip.compress(packed, 3))) <= MOST_BYTES:
            return kept, packed
        rows = rows.head(int(0.95 * len(rows) * MOST_BYTES / size))


def _columns(jobs: pl.DataFrame, axis: TimeAxis) -> pl.DataFrame:
    """One row of lists. Starts are given as gaps, and users by number, since both compress better."""
    job, user = (pl.col(name).cast(pl.String).str.head(LONGEST_NAME) for name in ("job_id", "user"))
    start = pl.col("start") - axis.first
    columns = {
        "id": pl.concat_str(job, pl.col("task").cast(pl.String), separator="_", ignore_nulls=True),
        "gap": start - start.shift(fill_value=0),
        "run": RUN,
        "wait": WAIT,
        "cpus": pl.col("cpus"),
        "user": user.fill_null("").rank("dense") - 1,
        "users": user.fill_null("").unique().sort(),
    }
    named = with_columns_or_null(jobs, {"task": pl.String, "user": pl.String})
    return named.select(column.implode().alias(name) for name, column in columns.items()).collect()


def _left_out(kept: pl.DataFrame, jobs: pl.DataFrame) -> str:
    if len(kept) == len(jobs):
        return ""
    share = kept.select(_WORK.sum()).item() / jobs.select(_WORK.sum()).item()
    return (
        f" To stay small, this file has boxes only for the {len(kept):,} heaviest of {len(jobs):,} jobs,"
        f" which used {units.percent(share)} of the cpu time. The view from afar counts every job, as does"
        " the rest of the report."
    )
