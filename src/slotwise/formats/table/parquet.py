"""Reads a Parquet file, unless its footer shows that it would expand as no real table does."""

import io
from typing import Any, Final

import polars as pl

from slotwise.common.files import Source
from slotwise.errors import InputError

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
