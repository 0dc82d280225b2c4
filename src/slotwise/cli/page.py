"""Lays out a report: wrapped paragraphs and aligned tables, in which users' text stays text.

Rich's tables would add a twentieth to the time of a typical replay, and cut figures short to fit.
"""

import os
import shutil
import textwrap
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Final

import click

from slotwise.cli.terminal import printable, report_stream, show_text

INDENT: Final = "  "
NARROWEST, WIDEST = 60, 110


class Page:
    def __init__(self) -> None:
        self.width: Final = min(max(shutil.get_terminal_size().columns, NARROWEST), WIDEST)
        is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        self._styled = report_stream().isatty() and not is_plain
        self._lines: list[str] = []

    def heading(self, text: str) -> None:
        self.gap()
        self._lines += [self._style(line, bold=True) for line in self._wrapped(text, "", "")]

    def paragraph(self, text: str, indent: str = "") -> None:
        self._lines += self._wrapped(text, indent, indent)

    def item(self, text: str) -> None:
        self._lines += self._wrapped(text, f"{INDENT}- ", f"{INDENT}  ")

    def verbatim(self, lines: Iterable[str]) -> None:
        """Never wrapped, so that a picture stays whole and a command can be pasted."""
        self._lines += map(printable, lines)

    def gap(self) -> None:
        if self._lines:
            self._lines.append("")

    def figures(self, rows: Sequence[tuple[str, str, str]]) -> None:
        """Each row is a name, a value that stands out, and a remark on it."""
        name_width, value_width = (max(len(row[column]) for row in rows) for column in (0, 1))
        for name, value, remark in rows:
            shown = self._style(value.rjust(value_width), bold=True, color="cyan")
            self._lines.append(f"{INDENT}{name:{name_width}}  {shown}   {printable(remark)}".rstrip())

    def table(
        self,
        header: Sequence[str],
        rows: Iterable[Sequence[str]],
        gap: int = 2,
        left: Container[int] = (0,),
        colors: Mapping[str, str] | None = None,
    ) -> None:
        """Columns of words are set `left`, and figures right. `colors` gives some cells' text a colour."""
        cells = [[printable(cell) for cell in row] for row in (header, *rows)]
        widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
        painted = {text: self._style(text, color=color) for text, color in (colors or {}).items()}
        first, *others = (
            INDENT + (" " * gap).join(_padded(row, widths, left, painted)).rstrip() for row in cells
        )
        self._lines += [self._style(first, dim=True), *others]

    def text(self) -> str:
        return "\n".join(self._lines) + "\n"

    def show(self) -> None:
        show_text(self.text())

    def _wrapped(self, text: str, first_indent: str, indent: str) -> list[str]:
        wrapper = textwrap.TextWrapper(
            self.width, first_indent, indent, break_long_words=False, break_on_hyphens=False
        )
        return wrapper.wrap(printable(text))

    def _style(
        self, text: str, bold: bool | None = None, dim: bool | None = None, color: str | None = None
    ) -> str:
        return click.style(text, fg=color, bold=bold, dim=dim) if self._styled else text


def _padded(
    row: list[str], widths: list[int], left: Container[int], painted: dict[str, str]
) -> Iterator[str]:
    for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
        shown, space = painted.get(cell, cell), " " * (width - _width(cell))
        yield shown + space if column in left else space + shown


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
