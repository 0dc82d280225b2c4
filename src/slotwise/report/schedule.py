"""The section with the zoomable schedule.

From afar it shows the cpus that all jobs held, and from near the jobs themselves. Only as many
of them are kept as fit in a file that can be mailed, the heaviest first.
"""

from typing import Any, Final

import msgspec
import polars as pl
from isal import igzip

from slotwise.common import units
from slotwise.model.resources import CPUS
from slotwise.report.blocks import LONGEST_NAME, Chart, Section, Text
from slotwise.report.clock import DAY, HOUR, Clock
from slotwise.report.load import Run
from slotwise.simulator.statistics import RUN, WAIT, WIDTH, with_columns_or_null

MOST_JOBS: Final = 250_000
MOST_BYTES: Final = 3_600_000
"""Of the jobs, gzipped. With Plotly, and in base64, that keeps a report under 8 MB."""
STEPS: Final = 4000

_WORK: Final = WIDTH * RUN
_BANDS: Final = {"up to 1m": 60, "up to 1h": HOUR, "up to 6h": 6 * HOUR, "up to 1d": DAY, "over 1d": None}
_BAND: Final = pl.sum_horizontal(most < WAIT for most in _BANDS.values() if most)


def schedule_section(run: Run, clock: Clock) -> Section:
    step = clock.step(STEPS)
    kept, packed = _as_many_as_fit(run.jobs, clock)
    data = {
        "clock": clock.for_charts(),
        "cpus": run.cluster.total(CPUS) if run.cluster else 0,
        "step": step,
        "bands": _bands(run.jobs, clock, step),
        "lost": _lost(run.preemptions, clock, step),
        "jobs": msgspec.Raw(packed),
        "complete": len(kept) == len(run.jobs),
    }
    remark = (
        "Each box is a job, as long as it ran and as tall as its cpus. Its place from bottom to top is"
        " chosen to fit, may be in pieces, and says nothing of nodes."
    )
    chart = Chart("schedule", "The jobs that ran at each time, by how long they had waited", data)
    return Section("Schedule", [chart, Text(remark + _left_out(kept, run.jobs), "quiet")])


def _bands(jobs: pl.DataFrame, clock: Clock, step: int) -> list[dict[str, Any]]:
    banded = jobs.select("start", "end", "cpus", band=_BAND)
    held = (
        clock.averages(banded.filter(band=number), "start", "end", WIDTH, step)
        for number in range(len(_BANDS))
    )
    return [
        {"name": f"waited {name}", "most": most, "cpus": cpus.round(2).to_list()}
        for (name, most), cpus in zip(_BANDS.items(), held, strict=True)
    ]


def _lost(preemptions: pl.DataFrame, clock: Clock, step: int) -> list[float]:
    """The cpus that preempted attempts held. Empty if there were none."""
    if preemptions.is_empty():
        return []
    return clock.averages(preemptions, "start", "end", WIDTH, step).round(2).to_list()


def _as_many_as_fit(jobs: pl.DataFrame, clock: Clock) -> tuple[pl.DataFrame, bytes]:
    """Long ids and names leave room for fewer."""
    rows = jobs.select(_WORK.arg_sort(descending=True).head(MOST_JOBS)).to_series()
    while True:
        kept = jobs[rows.sort()].sort("start", -WIDTH, maintain_order=True)
        packed = _columns(kept, clock).write_ndjson().encode()
        if (size := len(igzip.compress(packed, 3))) <= MOST_BYTES:
            return kept, packed
        rows = rows.head(int(0.95 * len(rows) * MOST_BYTES / size))


def _columns(jobs: pl.DataFrame, clock: Clock) -> pl.DataFrame:
    """One row of lists. Starts are given as gaps, and users by number, since both compress better."""
    job, user = (pl.col(name).cast(pl.String).str.head(LONGEST_NAME) for name in ("job_id", "user"))
    start = pl.col("start") - clock.first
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
