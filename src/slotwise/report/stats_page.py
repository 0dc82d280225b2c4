"""The page of `stats`: the answer, then the months, who used and who wasted what, and the waits."""

import math
from collections.abc import Sequence
from typing import Final

import polars as pl

from slotwise.common import units
from slotwise.common.quantities import HOUR
from slotwise.common.text import counted
from slotwise.model.resources import CPUS, MEMORY
from slotwise.report.document import (
    HTML,
    TERMINAL,
    Cell,
    Chart,
    Column,
    Document,
    Figures,
    Gap,
    Heading,
    Notice,
    Only,
    Paragraph,
    Section,
    Table,
    Title,
    Verbatim,
)
from slotwise.report.replay import (
    BY_SIZE_AND_NAME,
    NO_JOBS,
    input_section,
    skipped_words,
    summary_figures,
    waits_by_size_and_user,
    waits_in_words,
)
from slotwise.report.results import source_name
from slotwise.report.stats import NOUNS, Stats, amount_words
from slotwise.report.tables import GRIDS, NAMES_IN_TERMINAL, Row, figure_table, grid, table_by_name
from slotwise.simulator.mending import NO_WAITS
from slotwise.simulator.waste import LIMIT, REQUESTS

MOST_NAMES: Final = 25
"""Of accounts or users, in HTML."""
_SUBJECT: Final = "what really happened"
_TRENDS: Final = {
    "Cpu hours that jobs held": ("count", {"cpu_seconds": "cpu hours"}, HOUR),
    "GPU hours that jobs held": ("count", {"gpu_seconds": "GPU hours"}, HOUR),
    "Utilization": ("share", {"utilization": "cpus", "gpu_utilization": "GPUs"}, 1),
    "Wait": ("seconds", {"mean_wait": "mean", "p95_wait": "95%"}, 1),
}
"""By the title of a chart's axis: its unit, the name of each figure's series, and what divides them."""


def stats_document(result: Stats, grid_figure: str = "jobs", grid_by: str = "limit") -> Document:
    """The grid is the terminal's: `grid_figure` is one of GRIDS, and `grid_by` is limit or run.

    A terminal gets `mending_document` afterwards, so that the rest does not wait for its replays.
    """
    source, has_waits = source_name(result), bool(result.summary.jobs)
    if result.jobs.is_empty():
        yield Title("stats", source, _SUBJECT, "", NO_JOBS)
        yield Only(TERMINAL, [Paragraph(NO_JOBS, indent=0)])
        yield input_section(result)
        return
    yield Title("stats", source, _SUBJECT, _scope(result), result.headline)
    yield Only(HTML, [Paragraph(result.details, indent=0)] * bool(result.details))
    yield Only(TERMINAL, [Paragraph(_scope(result), indent=0), Gap(), Paragraph(result.answer, indent=0)])
    if has_waits:
        yield Only(HTML, waits_in_words(result.summary))
        yield Gap()
        yield summary_figures(result.summary, (result.usage.start, result.usage.end))
    yield Only(HTML, mending_document(result))
    yield Section("By month", _months(result))
    yield Section("Who used it", _use_by_name(result))
    yield Section("Waste", _waste(result))
    if has_waits:
        yield Only(HTML, _charts(result))
        yield Section(BY_SIZE_AND_NAME, waits_by_size_and_user(result.summary))
        yield Section("The profiler's figures", _profile(result, grid_figure, grid_by))
    yield input_section(result)


def mending_document(result: Stats) -> Document:
    if mending := result.what_if:
        yield Heading("Mending the largest waste")
        if mending.problem == NO_WAITS:
            yield Paragraph("No job waited, so that would shorten no wait.")
            return
        is_whole = not mending.problem and mending.since is None
        yield Paragraph(
            Notice(
                f"{result.mending_words} {'For who gains' if is_whole else 'To compare the whole period'}:"
            )
        )
        yield Verbatim([Notice(result.command(mending))])


def _scope(result: Stats) -> str:
    start, end = result.usage.start, result.usage.end
    period = units.duration(end - start)
    if dates := result.dates(start, end):
        period += f" ({dates}, {str(result.zone).removeprefix('Etc/')})"
    machine = f" on {units.machine(result.machine)}" if result.cluster else ""
    return f"{counted(result.summary.jobs, 'job')} over {period}{machine}{skipped_words(result)}"


def _charts(result: Stats) -> Document:
    from slotwise.report.charts import NamedSchedule, chart_sections

    yield from chart_sections(result, [NamedSchedule("Real", result.jobs, result.cluster)])


# Usage


def _months(result: Stats) -> Document:
    months = result.usage.by_month
    if len(months) < 2:
        return
    figures = [
        "jobs",
        "cpu_seconds",
        "utilization",
        "gpu_seconds",
        "gpu_utilization",
        "mean_wait",
        "p95_wait",
    ]
    figures = [name for name in figures if months[name].max() or name in ("jobs", "cpu_seconds")]
    named = [(row["month"] + "*" * (not row["is_whole"]), row) for row in months.to_dicts()]
    yield figure_table("Use by month", "month", named, figures)
    if not months["is_whole"].all():
        yield Paragraph("* The period has only a part of this month.", tone="quiet")
    yield Only(HTML, _trends(named, figures))


def _trends(months: Sequence[tuple[str, Row]], shown: Sequence[str]) -> Document:
    for title, (unit, figures, divisor) in _TRENDS.items():
        series = [
            {
                "name": name,
                "style": "bars" if unit == "count" else "line",
                "tone": tone,
                "points": [
                    {"x": x, "y": row[figure] / divisor} for x, row in months if row[figure] is not None
                ],
            }
            for (figure, name), tone in zip(figures.items(), ("accent", "quiet"), strict=False)
            if figure in shown
        ]
        if series:
            axes = {"x": {"title": "Month", "unit": "label"}, "y": {"title": title, "unit": unit}}
            yield Chart("lines", f"{title}, by month", {**axes, "series": series})


def _use_by_name(result: Stats) -> Document:
    """Groups are left out where they only repeat the accounts."""
    usage, profile = result.usage, result.profile
    has_groups = usage.by_group["group"].to_list() != usage.by_account["account"].to_list()
    figures = ["jobs", "cpu_seconds", "share", *["gpu_seconds"] * bool(usage.gpu_seconds)]
    for used, profiled in (
        (usage.by_account, profile.by_account),
        (usage.by_user, profile.by_user),
        *[(usage.by_group, profile.by_group)] * has_groups,
    ):
        kind, more = used.columns[0], ["mean_wait"]
        rows = used.join(profiled.select(kind, *more), kind, "left", nulls_equal=True, maintain_order="left")
        if used[kind].count():
            table = table_by_name(f"Use by {kind}", kind, rows.head(MOST_NAMES).to_dicts(), figures + more)
            yield _first_of(table, len(used), kind)
    yield from _use_of_gpus(result)


def _use_of_gpus(result: Stats) -> Document:
    """Their heaviest users are seldom those of the cpus."""
    for used in (result.usage.by_account, result.usage.by_user):
        kind, gpus = used.columns[0], pl.col("gpu_seconds")
        rows = used.filter(gpus > 0).sort(gpus, descending=True, maintain_order=True)
        if len(used) > NAMES_IN_TERMINAL and rows[kind].count():
            shown = rows.with_columns(share=gpus / gpus.sum()).head(MOST_NAMES).to_dicts()
            table = table_by_name(f"GPUs by {kind}", kind, shown, ("gpu_seconds", "share"))
            yield _first_of(table, len(rows), kind)._replace(terminal_rows=NAMES_IN_TERMINAL // 2)


def _first_of(table: Table, count: int, kind: str) -> Table:
    rest = f"more, which --json lists by {kind}"
    return table._replace(
        terminal_rows=NAMES_IN_TERMINAL,
        html_rows=NAMES_IN_TERMINAL,
        left_out=count - len(table.rows),
        rest=rest,
    )


# Waste


def _waste(result: Stats) -> Document:
    waste = result.waste
    known = [request for request in REQUESTS if getattr(waste, request).coverage]
    header: list[str | Column] = ["request", "used", "unused", "of the cluster", "known for"]
    rows = [_waste_row(request, result) for request in known]
    yield Table(header, rows, "Asked for and not used") if rows else Heading("Asked for and not used")
    if result.lacking:
        yield Paragraph(result.lacking)
    if LIMIT in known:
        yield Paragraph(
            "Unused time holds nothing, but long limits keep jobs from being backfilled.", tone="quiet"
        )
    for frame in (waste.by_user, waste.by_account):
        if known and frame[:, 0].count():
            yield _waste_by_name(frame, known)


def _waste_row(request: str, result: Stats) -> list[str | Cell]:
    unused = getattr(result.waste, request)
    return [
        NOUNS[request],
        Cell(units.percent(unused.efficiency), bar=unused.efficiency),
        amount_words(request, unused.unused),
        units.percent(unused.cluster_share),
        f"{unused.coverage:.0%} of the work",
    ]


def _waste_by_name(frame: pl.DataFrame, requests: Sequence[str]) -> Table:
    """The unused hours of the time are given only if nothing else is known."""
    kind, figures = frame.columns[0], []
    for request in requests:
        has_amount = request in (CPUS, MEMORY) or len(requests) == 1
        figures += [f"{request}_efficiency", *[f"{request}_unused"] * has_amount]
    table = table_by_name(f"Waste by {kind}", kind, frame.head(MOST_NAMES).to_dicts(), figures)
    return _first_of(table, len(frame), kind)


# The figures of Maui's profiler


def _profile(result: Stats, grid_figure: str, grid_by: str) -> Document:
    yield Gap()
    yield _profile_figures(result)
    yield Only(TERMINAL, [_profile_grid(result, grid_figure, grid_by)])


def _profile_figures(result: Stats) -> Figures:
    profile = result.profile
    weighted, largest = profile.cpu_weighted_expansion_factor, profile.max_expansion_factor
    expansions = f"weighted by cpus {units.ratio(weighted)}, largest {units.ratio(largest)}"
    accuracy = f"of requested cpu time, {units.percent(profile.mean_limit_accuracy)} for the mean job"
    memory = result.waste.memory.efficiency
    of_memory = "" if memory is None else f", and {units.percent(memory)} of the memory"
    rows = [
        ("Expansion factor", profile.mean_expansion_factor, units.ratio, expansions),
        ("Limit accuracy", profile.limit_accuracy, units.percent, accuracy),
        ("Efficiency", profile.efficiency, units.percent, f"of allocated cpu time was used{of_memory}"),
        ("Backfilled", profile.backfill_share, units.percent, "of jobs"),
    ]
    return Figures(
        {
            name: Cell(write(value), "not in this history" if value is None else remark)
            for name, value, write, remark in rows
        }
    )


def _profile_grid(result: Stats, grid_figure: str, grid_by: str) -> Table:
    by_limit = grid_by == "limit" and result.profile.mean_limit is not None
    cells = (result.profile.by_size_and_limit if by_limit else result.profile.by_size_and_run).to_dicts()
    bounds = sorted((cell["max_seconds"] for cell in cells), key=lambda most: most or math.inf)
    bins = {most: units.brief_duration(most) if most else "none" for most in bounds}
    name, figure, write = GRIDS[grid_figure]
    heading = f"{name} by size and {'time limit' if by_limit else 'run time'} (up to)"
    return grid(cells, "max_seconds", bins, heading, figure, write)
