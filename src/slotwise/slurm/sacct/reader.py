"""Recognises Slurm's accounting in any of its forms, and reads it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import tzinfo
from itertools import groupby
from typing import Final

import polars as pl

from slotwise.common.source import Source, one_ahead
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.formats.sieve import Sieve
from slotwise.formats.table.header import MOST_COLUMNS, Header, meanings
from slotwise.formats.table.naming import missing_columns
from slotwise.slurm.sacct.fields import KNOWN, export_again, lacking, wanted
from slotwise.slurm.sacct.fixed_width import FixedWidth
from slotwise.slurm.sacct.jobcomp import OPENING, jobcomp_rows
from slotwise.slurm.sacct.jobs import make_history
from slotwise.slurm.sacct.layout import Layout, find_layout, layout_of, parse_header, why_unusable
from slotwise.slurm.sacct.lines import TEXT, numbered_lines
from slotwise.slurm.sacct.parsable import Parsable
from slotwise.slurm.sacct.values import Values

_JSON: Final = rb'\s*\{\s*"(jobs|meta|errors|warnings)"\s*:'
_NEVER_IN_TABLES: Final = frozenset(("jobidraw", "alloctres", "reqtres"))
_ONLY_SLURMS: Final = _NEVER_IN_TABLES | {"reqmem", "nnodes", "nodelist"}
_RARE_IN_TABLES: Final = frozenset(("eligible", "elapsedraw", "timelimitraw", "alloccpus"))
_STEP: Final = rb"\d\.(batch|extern)\b"
_SLURM_SPELLINGS: Final = rb"\d-\d\dT\d\d:\d\d:\d\d(?![Z+.-])|\b\d{10}\b|\d\.batch|\b(None|Unknown)\b"


def read_slurm(source: Source, zone: tzinfo | None, has_columns: bool = False) -> History | None:
    """None if the content is something else, of which nothing has then been read.

    `has_columns` says that the caller has named a table's columns.
    """
    sieve = Sieve()
    values, format, version = Values(source.name, sieve), "sacct", ""
    found = None if (is_json := re.match(_JSON, source.head)) else find_layout(source.head)
    if found and not _is_table(found[0], source.head, has_columns, source.name):
        return _history(
            _typed_rows(source, *found, values, sieve), values, sieve, source.name, zone, found[0]
        )
    if found or has_columns:
        return None
    if is_json:
        from slotwise.slurm.sacct.json_export import read_json

        typed, version = read_json(source, values.typed)
    elif re.search(OPENING.encode(), source.head, re.MULTILINE):
        typed, format = list(map(values.typed, jobcomp_rows(source, sieve))), "jobcomp"
    elif problem := why_unusable(source.head):
        raise InputError(export_again(problem), source.name)
    else:
        return None
    return replace(_history(typed, values, sieve, source.name, zone), format=format, slurm_version=version)


def read_slurm_frame(
    frame: pl.DataFrame, source: str, zone: tzinfo | None, has_columns: bool
) -> History | None:
    """None unless its columns are sacct's."""
    from slotwise.slurm.sacct.frames import frame_cells

    layout = layout_of(frame.columns, ",", ",".join(frame.columns))
    head = frame.head(1000).select(pl.col(pl.String, pl.Int64)).write_csv().encode()
    if not layout or _is_table(layout, head, has_columns, source):
        return None
    is_plainly_slurms = not (_NEVER_IN_TABLES | _RARE_IN_TABLES).isdisjoint(layout.fields)
    if "job_id" in frame and _has_own_columns(layout) and not is_plainly_slurms:
        return None
    _require_fields(layout, source, None)
    sieve = Sieve()
    values = Values(source, sieve)
    return _history([values.typed(frame_cells(frame, layout, source))], values, sieve, source, zone, layout)


def history_of_cells(cells: pl.DataFrame, source: str) -> History:
    """From rows that are cut already: `line`, and text under sacct's field names in lower case."""
    sieve = Sieve()
    return make_history(Values(source, sieve).typed(cells), sieve, source, None)


def _history(
    typed: list[pl.DataFrame],
    values: Values,
    sieve: Sieve,
    source: str,
    zone: tzinfo | None,
    layout: Layout | None = None,
) -> History:
    rows = pl.concat(typed, how="diagonal")
    history = make_history(rows if rows["line"].is_sorted() else rows.sort("line"), sieve, source, zone)
    counts = {
        "Job steps are parts of their jobs, and add nothing": values.steps,
        "Jobs without a name or state that could not be told from the free text beside it": values.in_doubt,
    }
    notices = [f"{words}: {count:,}." for words, count in counts.items() if count]
    if layout and layout.is_database:
        notices.append("Slurm's database has only numbers for GPUs and other GRES, so no job holds any.")
    return replace(history, notices=(*history.notices, *notices))


def _is_table(layout: Layout, head: bytes, has_columns: bool, source: str) -> bool:
    """Tables of jobs have some of sacct's field names too."""
    if lacking(layout.fields):
        if layout.separator and (has_columns or not missing_columns(layout.fields, {})):
            return True
    elif has_columns:
        if _NEVER_IN_TABLES.isdisjoint(layout.fields) and not re.search(_STEP, head) and layout.separator:
            return True
        raise InputError("these are sacct's own columns, which --column cannot change", source)
    elif not _ONLY_SLURMS.isdisjoint(layout.fields) or (
        re.search(_STEP, head) and not _has_own_columns(layout)
    ):
        return False
    if _has_own_columns(layout) or ("job_id" in layout.header and _RARE_IN_TABLES.isdisjoint(layout.fields)):
        return bool(layout.separator)
    names = dict(zip(layout.fields, meanings(layout.fields), strict=True))
    has_slurm_fields = any(field in KNOWN and not name for field, name in names.items())
    return bool(layout.separator) and not has_slurm_fields and not re.search(_SLURM_SPELLINGS, head)


def _has_own_columns(layout: Layout) -> bool:
    """Some that Slotwise's table has, and sacct has not."""
    pairs = zip(layout.fields, meanings(layout.fields), strict=True)
    return any(name and field not in KNOWN for field, name in pairs)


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
        values.in_doubt += cutter.in_doubt if isinstance(cutter, Parsable) else 0
    return typed


def _require_fields(layout: Layout, source: str, line: int | None) -> None:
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
