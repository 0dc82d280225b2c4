"""The sections on how waits are distributed: overall, by size, and by size and duration."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, Final

import polars as pl

from slotwise.common import units
from slotwise.report.blocks import Cell, Chart, Section, Table, Text
from slotwise.report.clock import DAY, HOUR
from slotwise.report.load import Run
from slotwise.simulator.statistics import RUN, WAIT, measured, per_size, wait_figures

Row = Mapping[str, Any]

_POINTS_PER_DOUBLING: Final = 4
_DURATIONS: Final = (60, 600, HOUR, 4 * HOUR, 12 * HOUR, DAY, 3 * DAY)
_WAITS: Final = {"mean_wait": "mean wait", "median_wait": "median", "p95_wait": "95%", "max_wait": "longest"}


def waits_section(runs: Sequence[Run]) -> Section:
    curves = [{"name": run.name, "reference": run.is_reference, **_curve(measured(run.jobs))} for run in runs]
    figures = wait_figures() | {"at_once": (WAIT == 0).mean()}
    overall = {run.name: measured(run.jobs).select(**figures).row(0, named=True) for run in runs}
    table = Table(
        "",
        ["", "no wait", *_WAITS.values(), "slowdown"],
        [
            [name, units.percent(row["at_once"]), *_waits(row), units.ratio(row["mean_bounded_slowdown"])]
            for name, row in overall.items()
        ],
    )
    remark = "Slowdown is (wait + run) / run, averaged over jobs, with runs counted as at least 10 s."
    chart = Chart("waits", "The share of jobs that started within each time", {"runs": curves})
    return Section("Waits", [chart, table, Text(remark, "quiet")])


def _curve(jobs: pl.DataFrame) -> dict[str, list[float]]:
    """Points on the exact distribution: the longest wait of each narrow band, and the share up to it."""
    wait = WAIT.clip(1)
    bands = jobs.lazy().group_by((wait.log(2) * _POINTS_PER_DOUBLING).ceil()).agg(pl.len(), wait=wait.max())
    points = bands.sort("wait").select("wait", share=(pl.col("len").cum_sum() / len(jobs)).round(5))
    return points.collect().to_dict(as_series=False)


def _waits(row: Row) -> list[str]:
    return [units.duration(row[figure]) for figure in _WAITS]


def grid_section(jobs: pl.DataFrame) -> Section:
    band = pl.sum_horizontal(most < RUN for most in _DURATIONS).alias("band")
    figures = {name: wait_figures()[name] for name in ("jobs", "cpu_seconds", "mean_wait")}
    cells = per_size(measured(jobs).lazy(), figures, band).collect()
    shares = cells.with_columns(pl.col("jobs", "cpu_seconds") / pl.col("jobs", "cpu_seconds").sum())
    remark = "Rows are cpus, and columns are run times. An empty cell had no jobs."
    return Section(
        "Size and duration",
        [
            _grid("Mean wait", cells, "mean_wait", units.brief_duration),
            _grid("Share of jobs", shares, "jobs", _small_percent),
            _grid("Share of cpu time", shares, "cpu_seconds", _small_percent),
            Text(remark, "quiet"),
        ],
    )


def _grid(title: str, cells: pl.DataFrame, figure: str, write: Callable[[float], str]) -> Table:
    bands = cells["band"].unique().sort().to_list()
    most = max(cells[figure]) or 1
    rows: list[list[str | Cell]] = []
    for size, of_size in groupby(cells.to_dicts(), units.size_name):
        # The root keeps the middling cells from fading beside the largest.
        shaded = {
            row["band"]: Cell(write(row[figure]), heat=math.sqrt(row[figure] / most)) for row in of_size
        }
        rows.append([size, *(shaded.get(band, "") for band in bands)])
    return Table(title, ["cpus", *map(_band_name, bands)], rows, is_grid=True)


def _band_name(band: int) -> str:
    sign, seconds = ("≤", _DURATIONS[band]) if band < len(_DURATIONS) else (">", _DURATIONS[-1])
    return sign + units.round_duration(seconds)


def _small_percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else units.brief_percent(share)
