"""Renders a document as text for a terminal: wrapped paragraphs and aligned tables.

Rich's tables would add a twentieth to the time of a typical replay, and cut figures short to fit.
"""

import shutil
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

import click

from slotwise.common.text import printable
from slotwise.report.document import (
    TERMINAL,
    Block,
    Cell,
    Column,
    Document,
    Figures,
    Gap,
    Heading,
    Items,
    Paragraph,
    Section,
    Table,
    Title,
    Tone,
    Verbatim,
    as_item,
    blocks_for,
)

INDENT: Final = "  "
COLUMN_GAP: Final = "  "
NARROWEST, WIDEST = 60, 110
_GRID_CELL_WIDTH: Final = 4
_COLORS: Final[dict[Tone, str]] = {"good": "green", "bad": "red", "warning": "yellow", "accent": "cyan"}


def render(document: Document, is_styled: bool) -> str:
    """With control characters spelt out. `is_styled` adds bold and colours."""
    page = _Page(is_styled)
    page.add_all(document)
    return "\n".join(page.lines) + "\n"


def page_width() -> int:
    return min(max(shutil.get_terminal_size().columns, NARROWEST), WIDEST)


class _Page:
    """The lines of one document, as its blocks are added."""

    def __init__(self, is_styled: bool) -> None:
        self.lines: list[str] = []
        self._is_styled, self._width = is_styled, page_width()

    def add_all(self, document: Document) -> None:
        for block in blocks_for(TERMINAL, document):
            self._add(block)

    def _add(self, block: Block) -> None:
        match block:
            case Section():
                self.add_all(block.blocks)
            case Title():
                self._heading(f"{block.source}: {block.subject}")
            case Heading():
                self._heading(block.text)
            case Paragraph():
                self.lines += self._wrapped(block.text, INDENT * block.indent)
            case Items():
                self._items(block)
            case Verbatim():
                self.lines += (INDENT + printable(line) for line in block.lines)
            case Figures():
                self._figures(block.cells)
            case Table():
                self._table(block)
            case Gap():
                self._gap()

    def _gap(self) -> None:
        if self.lines:
            self.lines.append("")

    def _heading(self, text: str) -> None:
        self._gap()
        self.lines += (self._style(line, bold=True) for line in self._wrapped(text))

    def _items(self, block: Items) -> None:
        items = list(map(as_item, block.lines))
        if items and block.title:
            self._heading(block.title)
        for text, place, excerpt in items:
            self.lines += self._wrapped(text, INDENT * 2, first_indent=f"{INDENT}- ")
            self.lines += self._wrapped(f"{place}: {excerpt}" if excerpt else place, INDENT * 2)

    def _figures(self, cells: Mapping[str, Cell]) -> None:
        name_width, value_width = max(map(len, cells)), max(len(cell.text) for cell in cells.values())
        for name, cell in cells.items():
            value = self._style(cell.text.rjust(value_width), fg=_COLORS["accent"], bold=True)
            self.lines.append(f"{INDENT}{name:{name_width}}  {value}   {printable(cell.remark)}".rstrip())

    def _table(self, table: Table) -> None:
        if table.title:
            self._heading(table.title)
        columns = table.columns()
        rows = [
            [_as_shown(cell) for cell, column in zip(row, columns, strict=True) if not column.is_html_only]
            for row in table.rows[: table.terminal_rows]
        ]
        columns = [column for column in columns if not column.is_html_only]
        if table.is_grid:
            self._grid(columns, rows)
        else:
            self._aligned(columns, rows, COLUMN_GAP)
        self.lines += self._wrapped(table.footnote(len(rows)), INDENT)

    def _grid(self, columns: list[Column], rows: list[list[Cell]]) -> None:
        """In as many blocks as the width asks for, each without the rows that would be empty in it."""
        names_width = len(INDENT) + max([len(columns[0].name), *(len(row[0].text) for row in rows)])
        per_block = (self._width - names_width) // (_GRID_CELL_WIDTH + 1)
        for first in range(1, len(columns), per_block):
            if first > 1:
                self._gap()
            part = slice(first, first + per_block)
            block = [
                [row[0], *(Cell((cell.text or ".").rjust(_GRID_CELL_WIDTH)) for cell in row[part])]
                for row in rows
                if any(cell.text for cell in row[part])
            ]
            self._aligned([columns[0], *columns[part]], block, " ")

    def _aligned(self, columns: list[Column], rows: list[list[Cell]], gap: str) -> None:
        cells = [[_as_shown(column.name) for column in columns], *rows]
        widths = [max(cell_width(cell.text) for cell in column) for column in zip(*cells, strict=True)]
        header, *body = (INDENT + gap.join(self._padded(row, columns, widths)).rstrip() for row in cells)
        self.lines += [self._style(header, dim=True), *body]

    def _padded(self, row: Sequence[Cell], columns: list[Column], widths: list[int]) -> Iterator[str]:
        for cell, column, width in zip(row, columns, widths, strict=True):
            text = self._style(cell.text, fg=_COLORS[cell.tone]) if cell.tone in _COLORS else cell.text
            space = " " * (width - cell_width(cell.text))
            yield text + space if column.side == "left" else space + text

    def _wrapped(self, text: str, indent: str = "", first_indent: str = "") -> list[str]:
        wrapper = textwrap.TextWrapper(
            self._width, first_indent or indent, indent, break_long_words=False, break_on_hyphens=False
        )
        return wrapper.wrap(printable(text))

    def _style(self, text: str, **style: Any) -> str:
        return click.style(text, **style) if self._is_styled else text


def cell_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _as_shown(cell: str | Cell) -> Cell:
    if isinstance(cell, str):
        return Cell(printable(cell))
    return Cell(printable(cell.brief or cell.text), tone=cell.tone)
