"""Cuts the rows of plain `sacct` into cells, by the dashes below its header."""

import re
from collections.abc import Iterable, Iterator

import polars as pl

from slotwise.formats.sieve import Sieve
from slotwise.slurm.sacct.fields import wanted
from slotwise.slurm.sacct.layout import RULER, Layout
from slotwise.slurm.sacct.lines import TEXT, records

_FILLER = "\x00"


class FixedWidth:
    def __init__(self, layout: Layout, sieve: Sieve, source: str) -> None:
        self._fields, self._sieve, self._source = layout.fields, sieve, source
        self._spans: list[tuple[int, int]] = []

    def rows(self, chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        lines = filter(len, map(self._below_ruler, chunks))
        return map(self._cells, records(lines, self._opens, self._source))

    def _below_ruler(self, lines: pl.DataFrame) -> pl.DataFrame:
        is_ruler = lines["text"].str.contains(RULER)
        if is_ruler.any():
            self._spans = [dashes.span() for dashes in re.finditer("-+", lines["text"].filter(is_ruler)[0])]
        return lines.filter(~is_ruler).with_columns(_a_character_a_byte(TEXT))

    def _opens(self, lines: pl.DataFrame) -> pl.Series:
        """A line goes on in the next if a name broke it, so that only the two together fill the columns."""
        before = TEXT.shift()
        is_rest = ~self._is_aligned(before) & self._is_aligned(before + "\n" + TEXT)
        return lines.select(~is_rest.fill_null(False)).to_series()

    def _is_aligned(self, text: pl.Expr) -> pl.Expr:
        """An editor may have trimmed the blanks at the end."""
        if len(self._spans) != len(self._fields):
            return text.is_null()
        gaps = (text.str.slice(end, 1).is_in([" ", ""]) for _, end in self._spans)
        reaches_the_end = (text.str.len_chars() > self._spans[-1][0]) | text.str.contains(r"^\d+\S*\.")
        return pl.all_horizontal(*gaps, reaches_the_end)

    def _cells(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = self._sieve.sift(rows, [("not in the header's columns", ~self._is_aligned(TEXT), "")])
        spans = dict(zip(self._fields, self._spans, strict=False))
        cells = {
            name: TEXT.str.slice(start, end - start).str.replace_all(_FILLER, "", literal=True)
            for name in wanted(self._fields)
            for start, end in [spans.get(name, (0, 0))]
        }
        return rows.select("line", **{name: cell.str.strip_chars() for name, cell in cells.items()})


def _a_character_a_byte(text: pl.Expr) -> pl.Expr:
    """sacct counts widths in bytes. U+FFFD stands for a stray one."""
    for extra, letters in enumerate((r"\x80-\u07ff", r"\u0800-\ufffc", r"\U00010000-\U0010ffff"), 1):
        text = text.str.replace_all(f"[{letters}]", "${0}" + _FILLER * extra)
    return text
