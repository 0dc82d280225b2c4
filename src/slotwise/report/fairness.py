"""The report of who got less than their due, and of how small groups are served."""

from typing import Final

import polars as pl

from slotwise.common import units
from slotwise.common.text import counted, listed
from slotwise.report.document import (
    HTML,
    TERMINAL,
    Cell,
    Column,
    Document,
    Gap,
    Heading,
    Only,
    Paragraph,
    Table,
)
from slotwise.report.results import Measured, Replay, source_name
from slotwise.report.tables import Row, name_cell
from slotwise.simulator.fairness import Fairness

NAMES_IN_FILE: Final = 500
FIRST_OF_EACH: Final = 5
"""A table opens with so many who were most short, so many who used most, and all who have a target."""
CLEARLY_SHORT: Final = 0.1
"""Of a name's own use. Less than this comes from any few jobs that start in another order."""

_IS_SHORT: Final = pl.col("short_cpu_seconds") > CLEARLY_SHORT * pl.col("cpu_seconds")
_BASES: Final = {"slurm": "Slurm's shares", "targets": "the fair-share targets", "equal": "equal shares"}
_METHOD: Final = (
    '"Got" and "due" are shares of the cpus in use while that name had work waiting beside others. The due'
    " divides those cpus by shares, and gives nobody more than they had work for."
)


def fairness_page(result: Measured) -> Document:
    """What --fairness shows in place of the command's own page."""
    replayed = result if isinstance(result, Replay) else None
    subject = f"replayed under {replayed.policy_words}" if replayed else "what really happened"
    yield Heading(f"{source_name(result)}: {subject}")
    yield Paragraph(result.fairness.answer, indent=0)
    if replayed and replayed.trust and replayed.trust.level == "poor":
        yield Paragraph(
            "The replay is far from what really happened, which `slotwise stats` gives.", indent=0
        )
    yield from _tables(result.fairness)


def fairness_document(result: Fairness) -> Document:
    if result.small_groups:
        yield Paragraph(result.answer, indent=0)
    yield from _tables(result)


def _tables(result: Fairness) -> Document:
    for kind, names in result.by.items():
        yield _table(kind, names, _BASES[result.basis[kind]])
        yield Only(TERMINAL, [Gap()])
        yield Paragraph(_who_was_short(kind, names))
    if result.by:
        yield Only(TERMINAL, [Gap(), Paragraph(_METHOD)])
        yield Only(HTML, [Paragraph(f"The tick on a bar is the due. {_METHOD}", tone="quiet")])


def _who_was_short(kind: str, names: pl.DataFrame) -> str:
    short = names.filter(_IS_SHORT)
    if short.is_empty():
        return f"No {kind} fell short of the due by more than a tenth of their own use."
    return (
        f"{len(short):,} of {counted(len(names), kind)} fell short of the due by more than a tenth of their"
        f" own use: {listed((name_cell(name).text for name in short[kind]), 3)}."
    )


def _table(kind: str, names: pl.DataFrame, basis: str) -> Table:
    """From those who were most short to those who got most beyond their due."""
    is_worst = (pl.int_range(pl.len()) < FIRST_OF_EACH) & (pl.col("short_cpu_seconds") > 0)
    is_heavy = pl.col("share").rank("ordinal", descending=True) <= FIRST_OF_EACH
    is_first = is_worst | is_heavy | pl.col("target").is_not_null() | (len(names) <= 2 * FIRST_OF_EACH)
    names = names.with_columns(is_short=_IS_SHORT)
    first, rest = names.filter(is_first), names.remove(is_first)
    shown = pl.concat([first, rest.head(NAMES_IN_FILE)])
    longest = shown.select(pl.max_horizontal("got", "due").max()).item() or 1
    has_targets = bool(names["target"].count())
    jobs = Column("jobs", is_html_only=True)
    return Table(
        [
            kind,
            "got",
            "due",
            "cpu hours short",
            "share of use",
            *["target"] * has_targets,
            jobs,
            "mean wait",
            "95%",
        ],
        [_row(kind, row, longest, has_targets) for row in shown.to_dicts()],
        f"By {kind}: what each got while work was waiting, against {basis}",
        terminal_rows=len(first),
        html_rows=len(first),
        left_out=len(names) - len(shown),
        rest="more, which --json lists",
    )


def _row(kind: str, row: Row, longest: float, has_targets: bool) -> list[str | Cell]:
    got, due, short = row["got"], row["due"], row["short_cpu_seconds"]
    return [
        name_cell(row[kind]),
        Cell(units.percent(got), bar=(got or 0) / longest, mark=due and due / longest),
        units.percent(due),
        Cell(units.hours(short if short > 0 else None), tone="bad" if row["is_short"] else ""),
        units.percent(row["share"]),
        *[units.percent(row["target"])] * has_targets,
        units.count(row["jobs"]),
        units.duration(row["mean_wait"]),
        units.duration(row["p95_wait"]),
    ]
