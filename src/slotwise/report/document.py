"""The document model: headings, paragraphs, lists, tables, figures and charts.

A document is plain text and numbers. Only a renderer knows markup or escape codes, so users' text
stays text in both media.

Documents are generators, and are rendered once. A renderer does not iterate the blocks that are `Only`
for the other medium, so a terminal never pays for the data of a chart.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Final, Literal, NamedTuple

Medium = Literal["terminal", "html"]
TERMINAL: Final = "terminal"
HTML: Final = "html"

Tone = Literal["", "good", "bad", "warning", "accent", "quiet"]


class Notice(str):
    """A remark on the input, which may name files. HTML gets mailed, so it shows them without folders."""


class Title(NamedTuple):
    """What opens a report. A terminal shows only the source and the subject."""

    command: str
    source: str
    subject: str
    scope: str
    """Which jobs, when and on what."""
    headline: str


class Heading(NamedTuple):
    text: str
    tone: Tone = ""
    """In HTML, a tone sets off the heading and the paragraph after it."""


class Paragraph(NamedTuple):
    text: str
    indent: int = 1
    """0 for what stands under no heading, such as the answer."""
    tone: Tone = ""


class Item(NamedTuple):
    """An entry of a list that points into the input."""

    text: str
    place: str = ""
    excerpt: str = ""
    """It may hold a job's name or command, so HTML leaves it out."""


class Items(NamedTuple):
    """A list. An empty one is left out, with its title."""

    lines: Iterable[str | Item]
    title: str = ""


class Verbatim(NamedTuple):
    """Lines that are never wrapped, so that a picture stays whole and a command can be pasted."""

    lines: Iterable[str]


class Cell(NamedTuple):
    text: str
    remark: str = ""
    """A terminal has room for it in `Figures`, but not in a table."""
    tone: Tone = ""
    brief: str = ""
    """What a terminal shows in place of the text, if anything."""
    bar: float | None = None
    """For HTML, from 0 to 1, as are `mark`, which is a tick on the bar, and `heat`, which is a shade."""
    mark: float | None = None
    heat: float | None = None


class Figures(NamedTuple):
    """The few numbers that matter, by name."""

    cells: Mapping[str, Cell]


class Column(NamedTuple):
    """The heading of a column that is not as usual: the first is set left, and the others right."""

    name: str
    side: Literal["left", "right"] = "right"
    is_html_only: bool = False


class Table(NamedTuple):
    """Each row's first cell names it."""

    header: Sequence[str | Column]
    rows: Sequence[Sequence[str | Cell]]
    title: str = ""
    tone: Tone = ""
    """In HTML, `warning` takes the place of the cells' good and bad."""
    is_grid: bool = False
    """A matrix of short figures, which a terminal cuts into blocks if it is too wide."""
    terminal_rows: int | None = None
    """How many of the rows a terminal shows."""
    left_out: int = 0
    """How many more there are than `rows`."""
    rest: str = ""
    """What follows "and 12" under a table that does not show all."""
    html_rows: int | None = None
    """How many of the rows HTML shows until the reader unfolds the others."""

    def columns(self) -> list[Column]:
        return [
            each if isinstance(each, Column) else Column(each, "right" if place else "left")
            for place, each in enumerate(self.header)
        ]

    def footnote(self, shown: int) -> str:
        missing = len(self.rows) + self.left_out - shown
        return f"and {missing:,} {self.rest}" if missing and self.rest else ""


class Chart(NamedTuple):
    """Drawn in the browser, by the function of assets/*.js that `kind` names.

    The kind `lines` is for any figures over an axis, and assets/lines.js gives the form of its data.
    """

    kind: Literal["lines", "load", "waits", "differences", "causes", "schedule"]
    description: str
    data: dict[str, Any]


class Gap:
    """An empty line in a terminal."""


class Section(NamedTuple):
    """A part of an HTML report, which opens with all that is in no section. A terminal shows its blocks."""

    title: str
    blocks: "Document"
    subject: str = ""
    """Which schedule it shows, in a report that has several."""


class Only(NamedTuple):
    medium: Medium
    blocks: "Document"


Block = Title | Heading | Paragraph | Items | Verbatim | Figures | Table | Chart | Gap | Section | Only
Document = Iterable[Block]


def blocks_for(medium: Medium, document: Document) -> Iterator[Block]:
    for block in document:
        if not isinstance(block, Only):
            yield block
        elif block.medium == medium:
            yield from blocks_for(medium, block.blocks)


def as_item(line: str | Item) -> Item:
    return line if isinstance(line, Item) else Item(line)


def as_cell(cell: str | Cell) -> Cell:
    return cell if isinstance(cell, Cell) else Cell(cell)
