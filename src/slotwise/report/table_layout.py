"""How an HTML table is laid out, so that a phone shows all its columns without scrolling sideways.

It is worked out here, and in letters, because a mail's preview runs no script.
"""

from collections.abc import Sequence
from itertools import zip_longest
from operator import add
from typing import Final, Literal, NamedTuple

from slotwise.report.document import Cell, Column, Table, as_cell

PHONE_LETTERS, DENSE_LETTERS = 43, 52
LONGEST_UNWRAPPED: Final = 16
BAR_LETTERS: Final = 5


class TableLayout(NamedTuple):
    width: int
    """With each row on one line."""
    on_phone: Literal["", "dense", "without-bars", "wide"] = ""
    """Its class in report.css. Each row of a wide one takes several lines."""
    tracks: Sequence[int] = ()
    """The widths of the columns of those lines."""
    name_lines: int = 0
    """If not 0, the first track is the row's name, beside so many lines. Otherwise the name is above them."""


def table_layout(table: Table) -> TableLayout:
    """With the fewest lines a row."""
    columns = [[as_cell(row[place]) for row in table.rows] for place in range(len(table.header))]
    texts = list(map(_width, table.columns(), columns))
    bars = [BAR_LETTERS * any(cell.bar is not None for cell in cells) for cells in columns]
    name, *others = map(add, texts, bars)
    width = name + sum(others)
    if width <= PHONE_LETTERS or table.is_grid or not others:
        return TableLayout(width)
    if width <= DENSE_LETTERS and any(cell.heat is not None for cell in columns[-1]):
        return TableLayout(width, "dense")
    if sum(texts) <= PHONE_LETTERS:
        return TableLayout(width, "without-bars")
    for lines in range(1, len(others) + 1):
        if sum(tracks := _tracks(others, lines)) <= PHONE_LETTERS:
            break
    if name + sum(tracks) <= PHONE_LETTERS:
        return TableLayout(width, "wide", [name, *tracks], lines)
    return TableLayout(width, "wide", tracks)


def _tracks(widths: list[int], lines: int) -> list[int]:
    each = -(-len(widths) // lines)
    rows = (widths[first : first + each] for first in range(0, len(widths), each))
    return list(map(max, zip_longest(*rows, fillvalue=0)))


def _width(column: Column, cells: list[Cell]) -> int:
    """With the gap after it. Headings, remarks and what is set left may wrap."""
    text = max((len(cell.text) for cell in cells), default=0)
    if column.side == "left":
        text = min(text, LONGEST_UNWRAPPED)
    words = (word for each in (column.name, *(cell.remark for cell in cells)) for word in each.split())
    return max(text, min(max(map(len, words), default=0), LONGEST_UNWRAPPED)) + 1
