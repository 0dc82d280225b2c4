"""Words the profiler's figures: the totals, the tables by name and the size × duration grid."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Final, Literal

from slotwise.cli.page import INDENT, Page
from slotwise.cli.summary import Columns, Row, add_by_name
from slotwise.common import units

if TYPE_CHECKING:
    from slotwise.report.results import Stats

GridFigure = Literal[
    "jobs",
    "cpu-hours",
    "requested",
    "wait",
    "expansion",
    "max-expansion",
    "accuracy",
    "efficiency",
    "backfill",
]
GridDuration = Literal["limit", "run"]

_CELL_WIDTH: Final = 5
_BY_NAME: Final[Columns] = {
    "jobs": ("jobs", units.count),
    "cpu_seconds": ("cpu hours", units.hours),
    "mean_run": ("mean run", units.duration),
    "mean_expansion_factor": ("expansion", units.ratio),
    "mean_limit_accuracy": ("accuracy", units.percent),
    "efficiency": ("efficiency", units.percent),
}
GRIDS: Final[dict[GridFigure, tuple[str, str, units.Formatter]]] = {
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


def add_profile(page: Page, result: "Stats") -> None:
    profile = result.profile
    weighted, largest = profile.cpu_weighted_expansion_factor, profile.max_expansion_factor
    expansions = f"weighted by cpus {units.ratio(weighted)}, largest {units.ratio(largest)}"
    accuracy = f"of requested cpu time, {units.percent(profile.mean_limit_accuracy)} for the mean job"
    rows = [
        ("Expansion factor", profile.mean_expansion_factor, units.ratio, expansions),
        ("Limit accuracy", profile.limit_accuracy, units.percent, accuracy),
        ("Efficiency", profile.efficiency, units.percent, "of allocated cpu time was used"),
        ("Backfilled", profile.backfill_share, units.percent, "of jobs"),
    ]
    page.gap()
    page.figures(
        [
            (name, write(value), "not in this history" if value is None else remark)
            for name, value, write, remark in rows
        ]
    )


def add_use_by_name(page: Page, result: "Stats") -> None:
    for frame in (result.profile.by_user, result.profile.by_group, result.profile.by_account):
        add_by_name(page, f"Use by {frame.columns[0]}", frame, _BY_NAME)


def add_grid(page: Page, result: "Stats", figure: GridFigure, duration: GridDuration) -> None:
    """In several blocks if it is wider than the page."""
    by_limit = duration == "limit" and result.profile.mean_limit is not None
    cells = (result.profile.by_size_and_limit if by_limit else result.profile.by_size_and_run).to_dicts()
    bins = list(
        dict.fromkeys(sorted((cell["max_seconds"] for cell in cells), key=lambda most: most or 1 << 64))
    )
    names_width = len(INDENT) + max(len("cpus"), *(len(units.size_name(cell)) for cell in cells))
    per_block = (page.width - names_width) // _CELL_WIDTH
    page.heading(f"{GRIDS[figure][0]} by size and {'time limit' if by_limit else 'run time'} (up to)")
    for first in range(0, len(bins), per_block):
        if first:
            page.gap()
        block = bins[first : first + per_block]
        _add_block(page, [cell for cell in cells if cell["max_seconds"] in block], block, figure)


def _add_block(page: Page, cells: Sequence[Row], bins: list[int | None], figure: GridFigure) -> None:
    _, column, write = GRIDS[figure]
    header = ["cpus", *(units.brief_duration(most) if most else "none" for most in bins)]
    rows = []
    for size, of_size in groupby(cells, units.size_name):
        written = {cell["max_seconds"]: write(cell[column]) for cell in of_size}
        rows.append([size, *(written.get(most, ".").rjust(_CELL_WIDTH - 1) for most in bins)])
    page.table(header, rows, gap=1)
