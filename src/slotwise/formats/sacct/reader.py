"""Recognises Slurm's accounting in any of its forms, and reads it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import tzinfo
from itertools import groupby
from typing import Final

import polars as pl

from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.formats.sacct.fields import KNOWN, export_again, lacking, wanted
from slotwise.formats.sacct.fixed_width import FixedWidth
from slotwise.formats.sacct.jobcomp import OPENING, jobcomp_rows
from slotwise.formats.sacct.jobs import make_history
from slotwise.formats.sacct.layout import Layout, find_layout, parse_header, why_unusable
from slotwise.formats.sacct.lines import TEXT, numbered_lines
from slotwise.formats.sacct.parsable import Parsable
from slotwise.formats.sacct.values import Values
from slotwise.formats.sieve import Sieve
from slotwise.formats.source import Source, one_ahead
from slotwise.formats.table.header import MOST_COLUMNS, Header, meanings

_JSON: Final = rb'\s*\{\s*"(jobs|meta|errors|warnings)"\s*:'
_ONLY_SLURMS: Final = frozenset(("jobidraw", "alloctres", "reqtres", "reqmem", "nnodes", "nodelist"))
_SLURM_SPELLINGS: Final = rb"\d-\d\dT\d\d:\d\d:\d\d(?![Z+.-])|\b\d{10}\b|\d\.batch|\b(None|Unknown)\b"


def read_slurm(source: Source, zone: tzinfo | None) -> History | None:
    """None if the content is something else, of which nothing has then been read."""
    sieve = Sieve()
    values, format = Values(source.name, sieve), "sacct"
    if re.match(_JSON, source.head):
        from slotwise.formats.sacct.json_export import json_rows

        typed = list(map(values.typed, json_rows(source)))
    elif re.search(OPENING.encode(), source.head, re.MULTILINE) and not find_layout(source.head):
        typed, format = list(map(values.typed, jobcomp_rows(source, sieve))), "jobcomp"
    elif (found := find_layout(source.head)) and not _is_own_table(found[0], source.head):
        typed = _typed_rows(source, *found, values, sieve)
    elif not found and (problem := why_unusable(source.head)):
        raise InputError(export_again(problem), source.name)
    else:
        return None
    history = make_history(pl.concat(typed, how="diagonal"), sieve, source.name, format, zone)
    steps = (
        (f"Job steps are parts of their jobs, and add nothing: {values.steps:,}.",) if values.steps else ()
    )
    return replace(history, notices=history.notices + steps)


def history_of_cells(cells: pl.DataFrame, source: str) -> History:
    """From rows that are cut already: `line`, and text under sacct's field names in lower case."""
    sieve = Sieve()
    return make_history(Values(source, sieve).typed(cells), sieve, source, "sacct", None)


def _is_own_table(layout: Layout, head: bytes) -> bool:
    """Slotwise's table takes some of sacct's field names as synonyms."""
    if not lacking(layout.fields) and not _ONLY_SLURMS.isdisjoint(layout.fields):
        return False
    names = dict(zip(layout.fields, meanings(layout.fields), strict=True))
    if "job_id" in layout.header or any(name and field not in KNOWN for field, name in names.items()):
        return bool(layout.separator)
    has_slurm_fields = any(field in KNOWN and not name for field, name in names.items())
    return bool(layout.separator) and not has_slurm_fields and not re.search(_SLURM_SPELLINGS, head)


def _typed_rows(
    source: Source, first: Layout, above: int, values: Values, sieve: Sieve
) -> list[pl.DataFrame]:
    _require_fields(first, source.name, above)
    typed = [
        values.typed(
            pl.DataFrame(schema={"line": pl.UInt32} | dict.fromkeys(wanted(first.fields), pl.String))
        )
    ]
    if _is_quoted(first, source.head, above):
        return typed + list(map(values.typed, _quoted_rows(source, first, above, sieve)))
    for layout, parts in groupby(_by_header(source, first, above), key=lambda part: part[0]):
        apart = Sieve()  # the rows are cut in another thread
        cutter = (Parsable if layout.separator else FixedWidth)(layout, apart, source.name)
        for cells in one_ahead(cutter.rows(lines for _, lines in parts)):
            typed.append(values.typed(cells, may_be_cut=not layout.separator))
        for reason, found in apart.skipped.items():
            sieve.add(reason, found)
    return typed


def _require_fields(layout: Layout, source: str, line: int) -> None:
    if len(layout.fields) > MOST_COLUMNS:
        raise InputError(f"the export has more than {MOST_COLUMNS} columns", source, line)
    if missing := lacking(layout.fields):
        problem = f"this export of sacct cannot be replayed, since it has no column {' or '.join(missing)}"
        raise InputError(export_again(problem), source, line)


def _by_header(source: Source, layout: Layout, above: int) -> Iterator[tuple[Layout, pl.DataFrame]]:
    """The lines below each header, for exports may have been joined, and need not have the same columns."""
    for lines in numbered_lines(source):
        lines = lines.filter(pl.col("line") > above) if len(lines) and lines["line"][0] <= above else lines
        candidates = lines.with_row_index().filter(TEXT.str.contains("(?i-u)job[ _]?id"))
        # A job's name or command may mention the field too, but its row has times.
        candidates = candidates.remove(TEXT.str.contains("[0-9]{2}:[0-9]{2}|[0-9]{10}"))
        layouts = {text: found for text in candidates["text"].unique() if (found := parse_header(text))}
        done = 0
        for index, line, text in candidates.filter(TEXT.is_in(list(layouts))).iter_rows():
            yield layout, lines[done:index]
            layout, done = layouts[text], index + 1
            _require_fields(layout, source.name, line)
        yield layout, lines[done:]


def _is_quoted(layout: Layout, head: bytes, above: int) -> bool:
    """Whether a spreadsheet or a CSV library has saved it."""
    if len(layout.separator) != 1 or not above or not layout.separator.isascii():
        return False
    has_quoted_cell = re.search(rb'(?m)(^|[,;])"[^"]*"([,;]|\r?$)', head)
    return b'"' in head.splitlines()[above - 1] or (layout.separator in ",;" and bool(has_quoted_cell))


def _quoted_rows(source: Source, layout: Layout, above: int, sieve: Sieve) -> Iterable[pl.DataFrame]:
    from slotwise.formats.table.readers import text_rows

    cells = {name: pl.nth(layout.fields.index(name)).fill_null("") for name in wanted(layout.fields)}
    too_wide = (
        "more cells than columns",
        pl.col("width") > len(layout.fields),
        pl.format("it has {}", "width"),
    )
    for rows in text_rows(source, Header(list(layout.fields), layout.separator, above)):
        rows = sieve.sift(rows, [too_wide]).select("line", **cells)
        yield rows.remove(
            pl.all_horizontal(pl.col(name).str.to_lowercase().str.ends_with(name) for name in cells)
        )
