"""How an HTML table is laid out, so that a phone shows all its columns without scrolling sideways.

It is worked out here, and in letters, because a mail's preview runs no script.
"""

from itertools import zip_longest
from typing import Final, NamedTuple

from slotwise.report.document import Cell, Table

PHONE_LETTERS: Final = 43
LONGEST_UNWRAPPED: Final = 16
BAR_LETTERS: Final = 5


class TableLayout(NamedTuple):
    width: int
    """With each row on one line."""
    tracks: list[int]
    """The widths of a phone's columns, in which each row takes several lines. Empty if one line fits."""
    name_lines: int = 0
    """If not 0, the first track is the row's name, beside so many lines. Otherwise the name is above them."""


def table_layout(table: Table) -> TableLayout:
    """With the fewest lines a row."""
    name, *others = widths = [_width(table, place) for place in range(len(table.header))]
    if sum(widths) <= PHONE_LETTERS or table.is_grid or not others:
        return TableLayout(sum(widths), [])
    for lines in range(1, len(others) + 1):
        if sum(tracks := _tracks(others, lines)) <= PHONE_LETTERS:
            break
    if name + sum(tracks) <= PHONE_LETTERS:
        return TableLayout(sum(widths), [name, *tracks], lines)
    return TableLayout(sum(widths), tracks)


def _tracks(widths: list[int], lines: int) -> list[int]:
    each = -(-len(widths) // lines)
    rows = (widths[first : first + each] for first in range(0, len(widths), each))
    return list(map(max, zip_longest(*rows, fillvalue=0)))


def _width(table: Table, place: int) -> int:
    """Of a column and the gap after it. Headings, remarks and what is set left may wrap."""
    column = table.columns()[place]
    cells = [cell if isinstance(cell := row[place], Cell) else Cell(cell) for row in table.rows]
    text = max((len(cell.text) for cell in cells), default=0)
    if column.side == "left":
        text = min(text, LONGEST_UNWRAPPED)
    text += BAR_LETTERS * any(cell.bar is not None for cell in cells)
    words = (word for each in (column.name, *(cell.remark for cell in cells)) for word in each.split())
    return max(text, min(max(map(len, words), default=0), LONGEST_UNWRAPPED)) + 1
