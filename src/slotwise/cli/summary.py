"""Words the parts that the reports of a replay, of real history and of a conversion share."""

from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Final

from slotwise.cli.page import INDENT, Page
from slotwise.common import units
from slotwise.common.text import counted
from slotwise.report.utilization_words import utilization_remark

if TYPE_CHECKING:
    import polars as pl

    from slotwise.formats.ignored import Ignored
    from slotwise.report.comparison import Trust
    from slotwise.report.results import Measured, Replay, Result

Row = Mapping[str, Any]
Columns = Mapping[str, tuple[str, units.Formatter]]
"""By figure: its heading, and how to write it."""

MOST_NAMES: Final = 10
MOST_IGNORED: Final = 50
LONGEST_NAME: Final = 16

_WAITS: Final[Columns] = {
    "jobs": ("jobs", units.count),
    "cpu_seconds": ("cpu hours", units.hours),
    "mean_wait": ("mean wait", units.duration),
    "median_wait": ("median", units.duration),
    "p95_wait": ("95%", units.duration),
    "mean_bounded_slowdown": ("slowdown", units.ratio),
}
_SHARES: Final[Columns] = {
    "jobs": _WAITS["jobs"],
    "share": ("share", units.percent),
    "due": ("due", units.percent),
    "mean_wait": _WAITS["mean_wait"],
    "p95_wait": _WAITS["p95_wait"],
    "preemptions": ("preempted", units.count),
}


def add_overview(page: Page, result: "Measured", title: str) -> None:
    """The answer: what users waited, and how busy the machine was."""
    summary = result.summary
    page.heading(f"{PurePath(result.history.source).name}: {title}")
    if summary.first_submit is None or summary.last_end is None:
        page.paragraph("No job ran, so there is nothing to measure.")
        return
    left_out = sum(records.count for records in result.skipped.values())
    page.paragraph(
        f"{counted(summary.jobs, 'job')} over {units.duration(summary.last_end - summary.first_submit)}"
        f" on {units.machine(result.machine)}" + (f"; {left_out:,} skipped" if left_out else "")
    )
    page.gap()
    page.figures(_headlines(result))


def _headlines(result: "Measured") -> list[tuple[str, str, str]]:
    summary = result.summary
    tail = {"90%": summary.p90_wait, "95%": summary.p95_wait, "99%": summary.p99_wait}
    percentiles = ", ".join(f"{name} {units.duration(wait)}" for name, wait in tail.items())
    rows = [
        ("Mean wait", units.duration(summary.mean_wait), ""),
        ("Median wait", units.duration(summary.median_wait), percentiles),
        ("Longest wait", units.duration(summary.max_wait), ""),
        ("Bounded slowdown", units.ratio(summary.mean_bounded_slowdown), "on average"),
        ("Utilization", units.percent(summary.utilization), utilization_remark(summary)),
    ]
    start, end = summary.utilization_start or 0, summary.utilization_end or 0
    if summary.utilization is not None and (start, end) != (summary.first_submit, summary.last_end):
        rows.append(("  measured over", units.duration(end - start), "without lead-in and draining tail"))
    return rows


def add_trust(page: Page, trust: "Trust | None") -> None:
    if trust is None:
        return
    page.heading(f"Against what really happened ({counted(trust.jobs, 'job')}): {trust.level}")
    rows = [
        [name, units.duration(real), units.duration(simulated), units.change(error)]
        for name, real, simulated, error in zip(
            ("mean", "median", "95%"), trust.real, trust.simulated, trust.errors.values(), strict=True
        )
    ]
    if len(partitions := trust.by_partition) > 1:
        rows += [
            [f"mean in {shortened(name)}", *map(units.duration, means), units.change(error)]
            for name, _, *means, error in partitions.head(MOST_NAMES).iter_rows()
        ]
    page.table(["wait", "real", "simulated", "error"], rows)
    page.gap()
    page.paragraph(trust.verdict, INDENT)


def add_classes(page: Page, result: "Replay") -> None:
    if result.shares.is_empty():
        return
    page.heading("Each class's share of the cluster, against its due")
    _add_table(page, "class", [(shortened(row["class"]), row) for row in result.by_class.to_dicts()], _SHARES)
    lost = result.lost_work
    cost = f"{units.hours(lost.cpu_seconds)} cpu hours, {units.percent(lost.share)} of all work"
    page.gap()
    page.paragraph(
        f"Lost to {counted(lost.count, 'preemption')}: {cost}." if lost.count else "Nothing was preempted.",
        INDENT,
    )


def add_waits(page: Page, result: "Measured") -> None:
    if result.summary.jobs:
        page.heading("Waits by size")
        _add_table(
            page, "cpus", [(units.size_name(row), row) for row in result.summary.by_size.to_dicts()], _WAITS
        )
        add_by_name(page, "Waits by user", result.summary.by_user, _WAITS)


def add_by_name(page: Page, heading: str, frame: "pl.DataFrame", columns: Columns) -> None:
    """The heaviest of the users, groups or the like in the frame's first column, if any has a name."""
    kind = frame.columns[0]
    if not frame[kind].count():
        return
    page.heading(
        heading + (f" (the {MOST_NAMES} heaviest of {len(frame):,})" if len(frame) > MOST_NAMES else "")
    )
    _add_table(
        page, kind, [(shortened(row[kind]), row) for row in frame.head(MOST_NAMES).to_dicts()], columns
    )


def _add_table(page: Page, kind: str, rows: Iterable[tuple[str, Row]], columns: Columns) -> None:
    page.table(
        [kind, *(heading for heading, _ in columns.values())],
        [[name, *(write(row[figure]) for figure, (_, write) in columns.items())] for name, row in rows],
    )


def shortened(name: str | None) -> str:
    if name is None:
        return "(none)"
    kept = (LONGEST_NAME - 2) // 2
    return name if len(name) <= LONGEST_NAME else f"{name[:kept]}..{name[-kept:]}"


def add_ignored(page: Page, result: "Replay") -> None:
    """What cannot change a schedule is only counted."""
    by_reason: dict[str, dict[str, list[Ignored]]] = {}
    for each in result.ignored:
        if each.matters:
            by_reason.setdefault(each.reason, {}).setdefault(each.parameter, []).append(each)
    if result.ignored:
        page.heading("Ignored in the cluster file")
    for reason, by_name in by_reason.items():
        names = [f"{name} ({_places(alike)})" for name, alike in by_name.items()]
        more = f" and {len(names) - MOST_IGNORED:,} more, which --json lists" if names[MOST_IGNORED:] else ""
        page.item(f"{', '.join(names[:MOST_IGNORED])}{more}: {reason}")
    if harmless := sum(not each.matters for each in result.ignored):
        page.item(f"{counted(harmless, 'setting')} that cannot change a schedule, which --json lists")


def _places(alike: "list[Ignored]") -> str:
    first, *others = alike
    place = "--set" if first.line is None else f"{Path(first.file).name} line {first.line}".lstrip()
    return f"{place} and {len(others):,} more" if others else place


def add_account_of_input(page: Page, result: "Result") -> None:
    """What was left out, had no effect or was assumed."""
    if result.skipped:
        page.heading("Skipped")
    for reason, records in sorted(result.skipped.items(), key=lambda item: -item[1].count):
        example = f": {records.example}" if records.example else ""
        page.item(f"{counted(records.count, 'record')}: {reason}")
        page.paragraph(f"first at line {records.first_line}{example}", INDENT * 2)
    if result.no_effect:
        page.heading("Read, but with no effect")
        page.paragraph(", ".join(result.no_effect), INDENT)
    if result.notices:
        page.heading("Notes")
    for notice in result.notices:
        page.item(notice)
