"""Reads and writes a table of jobs as CSV or Parquet, and reads one from a frame.

### CSV and Parquet

CSV may have commas, semicolons, tabs or bars between its cells, and about 4 cells for each byte. A
spreadsheet's row of totals is skipped, and so are Slurm's steps, such as `7.batch`. When it is written, text
that begins with `=`, `+`, `-` or `@` gains a leading `'`, so that a spreadsheet does not run it. Reading
removes that mark.

The rows of Parquet and of frames are numbered from 1 in place of lines. Parquet may expand to
{FREE_BYTES:bytes} and {MOST_EXPANSION} times its own size, and to {FREE_ROWS} rows and 4 for each byte.
"""

import io
from collections.abc import Iterator, Mapping
from datetime import tzinfo
from typing import Any, BinaryIO, Final

import polars as pl

from slotwise.common.files import LONGEST_LINE, Source, one_ahead
from slotwise.errors import InputError
from slotwise.formats.history import History, Purpose, unpack
from slotwise.formats.scanners import CELL_END, RECORD_END, CsvRecords
from slotwise.formats.table.cells import Cells
from slotwise.formats.table.header import METADATA, METADATA_PREFIX, Header, Naming
from slotwise.formats.table.jobs import JobReader, metadata_of

CHUNK_SIZE: Final = 1 << 22
"""Each chunk costs many calls to Polars, so they are larger than the usual block."""
CELLS_A_BYTE: Final = 4
"""A row may leave out its last cells, but each still takes memory."""
_GUARD: Final = (r"^('*[=+\-@\t\r])", "'${1}")
"""A leading apostrophe keeps a spreadsheet from running a cell's text as a formula."""
_UNGUARD: Final = (r"^'('*[=+\-@\t\r])", "${1}")


def read_csv(
    source: Source, header: Header, naming: Naming, purpose: Purpose, zone: tzinfo | None
) -> History:
    reader = JobReader(source.name, purpose, Cells(zone, header.separator), naming)
    example = pl.format(f"it has {{}}, and the header {len(header.headings)}", "width")
    too_wide = [("more cells than columns", pl.col("width") > len(header.headings), example)]
    chunks = (
        reader.row_filter.drop(rows, too_wide).drop("width") for rows in one_ahead(text_rows(source, header))
    )
    return reader.history(chunks, "csv")


def read_frame(
    frame: pl.DataFrame,
    source: str,
    metadata: Mapping[str, str] | None,
    naming: Naming,
    purpose: Purpose,
    zone: tzinfo | None,
) -> History:
    """`metadata` is that of the Parquet file from which it came, if any."""
    reader = JobReader(source, purpose, Cells(zone), naming)
    stated = metadata or {}
    reader.metadata = {name: stated[key] for name in METADATA if (key := METADATA_PREFIX + name) in stated}
    numbered = frame.select(pl.all().name.prefix("_"), line=pl.int_range(1, pl.len() + 1, dtype=pl.UInt32))
    return reader.history([numbered], "frame" if metadata is None else "parquet")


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
        yield (_rewrite(rows, *_UNGUARD) if b"'" in text else rows).with_columns(
            line=lines,
            width=unpack(records.widths.getvalue(), pl.UInt32, 4),
        )


def _records(source: Source, header: Header) -> Iterator[CsvRecords]:
    rest, line = b"", 1
    for block in source.blocks(CHUNK_SIZE):
        rest += block
        while line <= header.line and rest:
            rest, line = rest[rest.index(b"\n") + 1 :], line + 1
        source.decode(rest, line)  # Polars would refuse it without a line number
        records = CsvRecords(rest, ord(header.separator), line)
        rest, line = rest[records.consumed :], records.next_line
        yield records
        if len(rest) > LONGEST_LINE:
            break
    if rest:
        raise InputError("a quote is opened here and never closed", source.name, line)


# Writing

_BLOCK: Final = 1 << 16


def write_rows(rows: pl.DataFrame, file: BinaryIO, format: str) -> None:
    if format == "parquet":
        _as_text(rows).write_parquet(file)
    else:
        _rewrite(rows, *_GUARD).write_csv(file)


def write_jobs(history: History, file: BinaryIO, format: str) -> None:
    """What is known of the whole history goes into Parquet's metadata, or into more columns of CSV."""
    if format == "parquet":
        metadata = {METADATA_PREFIX + name: text for name, text in metadata_of(history).items()}
        _as_text(history.jobs.drop("line", strict=False)).write_parquet(file, metadata=metadata)
    else:
        write_rows(_with_metadata(history), file, format)


def csv_blocks(history: History) -> Iterator[str]:
    """What `write_jobs` writes, a part at a time."""
    rows = _rewrite(_with_metadata(history), *_GUARD)
    yield rows.clear().write_csv()
    for block in rows.iter_slices(_BLOCK):
        yield block.write_csv(include_header=False)


def _with_metadata(history: History) -> pl.DataFrame:
    metadata = (pl.lit(text).alias(name) for name, text in metadata_of(history).items())
    return history.jobs.drop("line", strict=False).with_columns(metadata)


def _as_text(rows: pl.DataFrame) -> pl.DataFrame:
    """Other programs then find plain strings, which Parquet packs as tightly as categories."""
    return rows.cast({pl.Categorical: pl.String})


def _rewrite(table: pl.DataFrame, pattern: str, replacement: str) -> pl.DataFrame:
    def has_match(column: pl.Series) -> bool:
        texts = column.unique().cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column
        return texts.dtype == pl.String and texts.str.contains(pattern).any()

    matching = filter(has_match, table.iter_columns())
    return table.with_columns(column.cast(pl.String).str.replace(pattern, replacement) for column in matching)


# A Parquet file is read unless its footer shows that it would expand as no real table does

FREE_ROWS: Final = 2_000_000
ROWS_A_BYTE: Final = 4
FREE_BYTES: Final = 1 << 28
MOST_EXPANSION: Final = 500
"""A file may have this many times its size in memory, beyond FREE_BYTES. Its rows are limited likewise."""

_VALUE_SIZE: Final = 8
# The numbers of fields in parquet.thrift
_ROWS, _ROW_GROUPS, _COLUMNS, _METADATA, _VALUES, _UNPACKED = 3, 4, 1, 3, 5, 6
_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 7, 8, 9, 10, 12


def read_parquet(source: Source) -> tuple[pl.DataFrame, dict[str, str]]:
    """The table and its metadata."""
    content = source.read()
    room = FREE_BYTES + MOST_EXPANSION * len(content)
    too_large = InputError(
        f"the Parquet data expands more than {MOST_EXPANSION} times, or has more than {ROWS_A_BYTE} rows"
        " for each byte, which are the limits; if the file is what you meant, save it as CSV",
        source.name,
    )
    try:
        metadata = pl.read_parquet_metadata(content)
        rows, size = _stated_size(content)
        if rows > FREE_ROWS + ROWS_A_BYTE * len(content) or size > room:
            raise too_large
        frame = pl.read_parquet(content)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, LookupError) as error:
        raise InputError(f"the Parquet data is cut short or damaged: {error}", source.name) from None
    if sum(map(_text_size, frame)) > room:
        raise too_large
    return frame, metadata


def _text_size(column: pl.Series) -> int:
    """A text that many rows repeat is stored once, in the file and so far in memory."""
    if column.dtype in (pl.Categorical, pl.Enum):
        texts, counts = column.alias("text").value_counts()
        return int((texts.cast(pl.String).str.len_bytes().cast(pl.Int64) * counts).sum())
    return int(column.str.len_bytes().cast(pl.Int64).sum()) if column.dtype == pl.String else 0


def _stated_size(content: bytes) -> tuple[int, int]:
    """The rows, and about the bytes that they take unpacked. Polars does not tell the latter."""
    length = int.from_bytes(content[-8:-4], "little")
    footer = _thrift(io.BytesIO(content[-8 - length : -8]), _STRUCT)
    chunks = [column[_METADATA] for group in footer[_ROW_GROUPS] for column in group[_COLUMNS]]
    return footer[_ROWS], sum(_VALUE_SIZE * chunk[_VALUES] + chunk[_UNPACKED] for chunk in chunks)


def _thrift(data: io.BytesIO, kind: int) -> Any:
    """A value of Thrift's compact protocol. A struct is a dict by the numbers of its fields."""
    if kind == _STRUCT:
        fields, number = {}, 0
        while head := data.read(1)[0]:
            number = number + (head >> 4) if head >> 4 else _varint(data) >> 1
            fields[number] = None if head & 15 in (_TRUE, _FALSE) else _thrift(data, head & 15)
        return fields
    if kind in (_LIST, _SET):
        count, of = divmod(data.read(1)[0], 16)
        return [_thrift(data, of) for _ in range(_varint(data) if count == 15 else count)]
    if kind in (_TRUE, _FALSE, _BYTE):
        return data.read(1)[0]
    if kind in (_DOUBLE, _BINARY):
        return data.read(8 if kind == _DOUBLE else _varint(data))
    return _varint(data) >> 1  # the lowest bit is the sign, and no size is negative


def _varint(data: io.BytesIO) -> int:
    number = shift = 0
    while (byte := data.read(1)[0]) > 127:
        number, shift = number | (byte - 128) << shift, shift + 7
    return number | byte << shift
