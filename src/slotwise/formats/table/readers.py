"""Reads a table of jobs from CSV or a frame."""

from collections.abc import Iterator, Mapping
from datetime import tzinfo

import polars as pl

from slotwise.common.files import LONGEST_LINE, Source, one_ahead
from slotwise.errors import InputError
from slotwise.formats.delimited import CELL_END, RECORD_END, Records
from slotwise.formats.fields import unpack
from slotwise.formats.history import History, Purpose
from slotwise.formats.table.cells import Cells
from slotwise.formats.table.formulas import unguard
from slotwise.formats.table.header import FACTS, METADATA_PREFIX, Header
from slotwise.formats.table.jobs import JobTable
from slotwise.formats.table.naming import Naming

CHUNK_SIZE = 1 << 22
"""Each chunk costs many calls to Polars, so they are larger than the usual block."""
CELLS_A_BYTE = 4
"""A row may leave out its last cells, but each still takes memory."""


def read_csv(
    source: Source, header: Header, naming: Naming, purpose: Purpose, zone: tzinfo | None
) -> History:
    table = JobTable(source.name, purpose, Cells(zone, header.separator), naming)
    example = pl.format(f"it has {{}}, and the header {len(header.headings)}", "width")
    too_wide = [("more cells than columns", pl.col("width") > len(header.headings), example)]
    chunks = (
        table.row_filter.drop(rows, too_wide).drop("width") for rows in one_ahead(text_rows(source, header))
    )
    return table.history(chunks, "csv")


def read_frame(
    frame: pl.DataFrame,
    source: str,
    metadata: Mapping[str, str] | None,
    naming: Naming,
    purpose: Purpose,
    zone: tzinfo | None,
) -> History:
    """`metadata` is that of the Parquet file from which it came, if any."""
    table = JobTable(source, purpose, Cells(zone), naming)
    stated = metadata or {}
    table.facts = {fact: stated[key] for fact in FACTS if (key := METADATA_PREFIX + fact) in stated}
    numbered = frame.select(pl.all().name.prefix("_"), line=pl.int_range(1, pl.len() + 1, dtype=pl.UInt32))
    return table.history([numbered], "frame" if metadata is None else "parquet")


def text_rows(source: Source, header: Header) -> Iterator[pl.DataFrame]:
    """The rows below the header as text, then their `line` and `width`."""
    headings = chr(CELL_END).join(map(str, range(len(header.headings)))) + chr(RECORD_END)
    for records in _records(source, header):
        text, lines = records.text.getvalue(), unpack(records.lines.getvalue(), pl.UInt32, 4)
        if len(lines) * len(header.headings) > CELLS_A_BYTE * (len(text) + (1 << 20)):
            problem = f"the rows from here on have far fewer cells than the header's {len(header.headings)}"
            raise InputError(problem, source.name, lines[0])
        rows = pl.read_csv(
            headings.encode() + text,
            separator=chr(CELL_END),
            eol_char=chr(RECORD_END),
            quote_char=None,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
        yield (unguard(rows) if b"'" in text else rows).with_columns(
            line=lines,
            width=unpack(records.widths.getvalue(), pl.UInt32, 4),
        )


def _records(source: Source, header: Header) -> Iterator[Records]:
    rest, line = b"", 1
    for block in source.blocks(CHUNK_SIZE):
        rest += block
        while line <= header.line and rest:
            rest, line = rest[rest.index(b"\n") + 1 :], line + 1
        source.decode(rest, line)  # Polars would refuse it without a line number
        records = Records(rest, ord(header.separator), line)
        rest, line = rest[records.consumed :], records.next_line
        yield records
        if len(rest) > LONGEST_LINE:
            break
    if rest:
        raise InputError("a quote is opened here and never closed", source.name, line)
