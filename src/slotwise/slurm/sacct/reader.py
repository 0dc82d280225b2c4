"""Recognises Slurm's accounting in any of its forms, and reads it.

## The output of sacct

This command gives all that a replay needs:

```text
{slurm.sacct.fields.COMMAND}
```

`-D` adds the earlier runs of requeued jobs. GPUs appear only if `AccountingStorageTRES` lists them. Add
`ReqTRES`, `Reservation`, `Constraints` and `Licenses` to replay those too. For waste, leave out `-X` and add
`{slurm.sacct.fields.OF_STEPS}`, which need a `JobAcctGatherType`. Other exports work if they have `JobID`,
`Submit`, `NCPUS` or `AllocTRES`, and `Elapsed` or both `Start` and `End`. An export of several clusters is
refused.

- `-P`, `-p` and any `--delimiter` may have their columns in any order. Names and comments may hold separators
  and line breaks. A name between two such texts is left out if it stays in doubt.
- In fixed width, a cell that sacct cut short with `+` stops the command. A cut `State` is still read, and a
  cut `NodeList` is left out.
- `--json` may have plain or wrapped numbers. Its jobs are numbered from 1 in place of lines.
- Without a header, the columns are Open XDMoD's or those above.
- Joined exports may each have their own header, and a job that is in several counts once.
- The log of `jobcomp/filetxt` has only ended jobs, with the memory and GPUs that they asked for. Of several
  partitions, the first counts.

### Saved by other programs

A spreadsheet's quotes, dates and marks between the thousands are read, but a column of numbers that all look
like `2.000` stops the command. Parquet and data frames may have text, numbers, dates or durations.
slurm2sql's table works too, with its `AllocMem` and `NGpus`. So does slurmdbd's job table, with `id_job`,
`tres_alloc` and the like, though it has only numbers for GRES, so no job holds a GPU.

Where a program has dropped sacct's units, a bare number is read as follows:

- `ReqMem` and `AllocMem` are bytes if each is at least 2^20 and one is 2^25, and otherwise MB.
- `Timelimit` is seconds, unless one is no whole minute or most jobs ran for twice as long. Then it is
  minutes.
- `Elapsed` is seconds, unless most are far from `End` less `Start`, which then counts.

### Time zones

Unix times and JSON need no zone. Other times are read in the cluster's `timezone`. Without one, a job that
ran through a change of clocks shows which rules apply. Failing that, this machine's zone counts if its clocks
changed in the period and no job rules it out, or else UTC does. For the hour that comes twice, the order of
ids and times decides.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import tzinfo
from itertools import groupby
from typing import Final

import polars as pl

from slotwise.common.files import Source, one_ahead
from slotwise.errors import InputError
from slotwise.formats.history import History, RowFilter
from slotwise.formats.table.header import MOST_COLUMNS, meanings, missing_columns
from slotwise.slurm.sacct.fields import (
    KNOWN,
    ExportLayout,
    export_again,
    find_layout,
    lacking,
    layout_of,
    parse_header,
    wanted,
    why_unusable,
)
from slotwise.slurm.sacct.jobs import make_history
from slotwise.slurm.sacct.rows import (
    JOBCOMP_OPENING,
    TEXT,
    FixedWidthSplitter,
    ParsableSplitter,
    frame_cells,
    is_quoted,
    jobcomp_rows,
    numbered_lines,
    quoted_rows,
)
from slotwise.slurm.sacct.steps import NO_TASKS, job_memory
from slotwise.slurm.sacct.values import CellParser

_JSON: Final = rb'\s*\{\s*"(jobs|meta|errors|warnings)"\s*:'
_NEVER_IN_TABLES: Final = frozenset(("jobidraw", "alloctres", "reqtres"))
_ONLY_SLURMS: Final = _NEVER_IN_TABLES | {"reqmem", "nnodes", "nodelist"}
_RARE_IN_TABLES: Final = frozenset(("eligible", "elapsedraw", "timelimitraw", "alloccpus"))
_AMBIGUOUS: Final = "Jobs without a name or state that could not be told from the free text beside it"
_STEP: Final = rb"\d\.(batch|extern)\b"
_SLURM_SPELLINGS: Final = rb"\d-\d\dT\d\d:\d\d:\d\d(?![Z+.-])|\b\d{10}\b|\d\.batch|\b(None|Unknown)\b"


def read_slurm(source: Source, zone: tzinfo | None, has_columns: bool = False) -> History | None:
    """None if the content is something else, of which nothing has then been read.

    `has_columns` says that the caller has named a table's columns.
    """
    export = _ParsedRows(source.name)
    found = None if (is_json := re.match(_JSON, source.head)) else find_layout(source.head)
    if found and not _is_table(found[0], source.head, has_columns, source.name):
        export.add_text(source, *found)
        return export.history(zone, found[0].is_database)
    if found or has_columns:
        return None
    if is_json:
        from slotwise.slurm.sacct.json_export import read_json  # with msgspec

        version = read_json(source, export.add)
        return replace(export.history(zone), slurm_version=version)
    if re.search(JOBCOMP_OPENING.encode(), source.head, re.MULTILINE):
        for cells in jobcomp_rows(source, export.row_filter):
            export.add(cells)
        return replace(export.history(zone), format="jobcomp")
    if problem := why_unusable(source.head):
        raise InputError(export_again(problem), source.name)
    return None


def read_slurm_frame(
    frame: pl.DataFrame, source: str, zone: tzinfo | None, has_columns: bool
) -> History | None:
    """None unless its columns are sacct's."""
    layout = layout_of(frame.columns, ",", ",".join(frame.columns))
    head = frame.head(1000).select(pl.col(pl.String, pl.Int64)).write_csv().encode()
    if not layout or _is_table(layout, head, has_columns, source):
        return None
    is_plainly_slurms = not (_NEVER_IN_TABLES | _RARE_IN_TABLES).isdisjoint(layout.fields)
    if "job_id" in frame and _has_own_columns(layout) and not is_plainly_slurms:
        return None
    _require_fields(layout, source, None)
    export = _ParsedRows(source)
    export.add(frame_cells(frame, layout, source))
    return export.history(zone, layout.is_database)


class _ParsedRows:
    """The rows of one export as they are parsed, and the count of those that are dropped."""

    def __init__(self, source: str) -> None:
        self.row_filter = RowFilter()
        self._source, self._parser = source, CellParser(source, self.row_filter)
        self._chunks: list[pl.DataFrame] = []
        self._ambiguous = 0

    def add(self, cells: pl.DataFrame, may_be_cut: bool = False) -> None:
        self._chunks.append(self._parser.parse(cells, may_be_cut))

    def add_text(self, source: Source, first: ExportLayout, above: int) -> None:
        """So many lines stand `above` the rows."""
        _require_fields(first, source.name, above)
        self.add(pl.DataFrame(schema={"line": pl.UInt32} | dict.fromkeys(wanted(first.fields), pl.String)))
        if is_quoted(first, source.head, above):
            for cells in quoted_rows(source, first, above, self.row_filter):
                self.add(cells)
            return
        for layout, parts in groupby(_by_header(source, first, above), key=lambda part: part[0]):
            own_filter = RowFilter()  # the rows are cut in another thread
            splitter = (ParsableSplitter if layout.separator else FixedWidthSplitter)(
                layout, own_filter, source.name
            )
            for cells in one_ahead(splitter.rows(lines for _, lines in parts)):
                self.add(cells, may_be_cut=not layout.separator)
            for reason, found in own_filter.skipped.items():
                self.row_filter.add(reason, found)
            self._ambiguous += splitter.ambiguous if isinstance(splitter, ParsableSplitter) else 0

    def history(self, zone: tzinfo | None, is_database: bool = False) -> History:
        rows = pl.concat(self._chunks, how="diagonal")
        rows = rows if rows["line"].is_sorted() else rows.sort("line")
        usage = pl.concat(self._parser.usage) if self._parser.usage else None
        if usage is not None:
            rows = rows.join(job_memory(usage), "line", "left", maintain_order="left")
        history = make_history(rows, self.row_filter, self._source, zone)
        counts = {
            "Job steps are parts of their jobs, and add nothing": self._parser.steps,
            _AMBIGUOUS: self._ambiguous,
        }
        notices = [f"{words}: {count:,}." for words, count in counts.items() if count]
        if usage is not None and usage["is_bound"].any():
            notices.append(NO_TASKS)
        if is_database:
            notices.append("Slurm's database has only numbers for GPUs and other GRES, so no job holds any.")
        return replace(history, notices=(*history.notices, *notices))


def _by_header(
    source: Source, layout: ExportLayout, above: int
) -> Iterator[tuple[ExportLayout, pl.DataFrame]]:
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


def _require_fields(layout: ExportLayout, source: str, line: int | None) -> None:
    if len(layout.fields) > MOST_COLUMNS:
        raise InputError(f"the export has more than {MOST_COLUMNS} columns", source, line)
    if missing := lacking(layout.fields):
        problem = f"this export of sacct cannot be replayed, since it has no column {' or '.join(missing)}"
        raise InputError(export_again(problem), source, line)


def _is_table(layout: ExportLayout, head: bytes, has_columns: bool, source: str) -> bool:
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


def _has_own_columns(layout: ExportLayout) -> bool:
    """Some that Slotwise's table has, and sacct has not."""
    pairs = zip(layout.fields, meanings(layout.fields), strict=True)
    return any(name and field not in KNOWN for field, name in pairs)
