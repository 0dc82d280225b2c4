"""The tables of figures that several reports share, and how each figure is headed and written.

It imports nothing heavy, since `slotwise stats --help` lists the grids.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, Final

from slotwise.common import units
from slotwise.report.document import Cell, Table

Row = Mapping[str, Any]

NAMES_IN_TERMINAL, NAMES_IN_HTML = 10, 12
"""How many users, accounts or the like a table lists."""
LONGEST_NAME: Final = 100

_COLUMNS: Final[dict[str, tuple[str, units.Formatter]]] = {
    "jobs": ("jobs", units.count),
    "cpu_seconds": ("cpu hours", units.hours),
    "share": ("share", units.percent),
    "due": ("due", units.percent),
    "no_wait": ("no wait", units.percent),
    "mean_wait": ("mean wait", units.duration),
    "median_wait": ("median", units.duration),
    "p95_wait": ("95%", units.duration),
    "max_wait": ("longest", units.duration),
    "mean_bounded_slowdown": ("slowdown", units.ratio),
    "preemptions": ("preempted", units.count),
    "mean_run": ("mean run", units.duration),
    "mean_expansion_factor": ("expansion", units.ratio),
    "gpu_seconds": ("GPU hours", units.hours),
    "utilization": ("cpus busy", units.percent),
    "gpu_utilization": ("GPUs busy", units.percent),
    "cpus_efficiency": ("cpus used", units.percent),
    "cpus_unused": ("idle hours", units.hours),
    "memory_efficiency": ("memory used", units.percent),
    "memory_unused": ("idle GB hours", units.gigabyte_hours),
    "limit_efficiency": ("time used", units.percent),
    "limit_unused": ("cpu hours not needed", units.hours),
}
"""By figure: its heading, and how to write it."""

GRIDS: Final[dict[str, tuple[str, str, units.Formatter]]] = {
    "jobs": ("Jobs", "jobs", units.brief),
    "cpu-hours": ("Cpu hours", "cpu_seconds", units.brief_hours),
    "requested": ("Requested cpu hours", "requested_cpu_seconds", units.brief_hours),
    "wait": ("Mean wait", "mean_wait", units.brief_duration),
    "expansion": ("Mean expansion factor", "mean_expansion_factor", units.brief),
    "max-expansion": ("Largest expansion factor", "max_expansion_factor", units.brief),
    "accuracy": ("Accuracy of limits", "limit_accuracy", units.brief_percent),
    "efficiency": ("Efficiency", "efficiency", units.brief_percent),
    "backfill": ("Backfilled jobs", "backfill_share", units.brief_percent),
}
"""By what --grid takes: the title, the figure, and how to write it."""


def figure_table(
    title: str, kind: str, named: Iterable[tuple[str | Cell, Row]], figures: Sequence[str]
) -> Table:
    """A row for each name, and a column for each of the `figures`. A share has a bar, with its due on it."""
    named = list(named)
    longest = max((row.get(each) or 0 for _, row in named for each in ("share", "due")), default=0) or 1

    def cell(row: Row, figure: str) -> str | Cell:
        text = _COLUMNS[figure][1](row[figure])
        if figure != "share":
            return text
        return Cell(
            text, bar=row["share"] / longest, mark=None if row.get("due") is None else row["due"] / longest
        )

    header = [kind, *(_COLUMNS[figure][0] for figure in figures)]
    return Table(header, [[name, *(cell(row, figure) for figure in figures)] for name, row in named], title)


def table_by_name(title: str, kind: str, rows: Iterable[Row], figures: Sequence[str]) -> Table:
    """`kind` is the key of the rows' names, such as user."""
    return figure_table(title, kind, ((name_cell(row[kind]), row) for row in rows), figures)


def class_table(classes: Iterable[Row]) -> Table:
    figures = ("jobs", "share", "due", "mean_wait", "p95_wait", "preemptions")
    return table_by_name("Each class's share of the cluster, against its due", "class", classes, figures)


def grid(
    cells: Sequence[Row],
    key: str,
    bins: Mapping[Any, str],
    title: str,
    figure: str,
    write: Callable[[float], str],
) -> Table:
    """Sizes down and durations across. `bins` has the heading for each value of the cells' `key`."""
    most = max(cell[figure] or 0 for cell in cells) or 1
    rows: list[list[str | Cell]] = []
    for size, of_size in groupby(cells, units.size_name):
        # The root keeps the middling cells from fading beside the largest.
        shaded = {
            cell[key]: Cell(write(cell[figure]), heat=math.sqrt(max(cell[figure] or 0, 0) / most))
            for cell in of_size
        }
        rows.append([size, *(shaded.get(each, "") for each in bins)])
    return Table(["cpus", *bins.values()], rows, title, is_grid=True)


def name_cell(name: str | None, prefix: str = "") -> Cell:
    """Of a user, account or the like. A terminal shows both ends of a long one."""
    name = "(none)" if name is None else name
    return Cell(prefix + capped(name), brief=prefix + both_ends(name, first=7, last=7))


def both_ends(name: str, first: int, last: int) -> str:
    return min(name, f"{name[:first]}..{name[-last:]}", key=len)


def capped(text: str, longest: int = LONGEST_NAME) -> str:
    return text if len(text) <= longest else f"{text[:longest]}…"
