"""Files of white-space separated fields, as Polars columns."""

from collections.abc import Iterator, Sequence

import polars as pl

from slotwise.formats.native.squeeze import squeeze
from slotwise.formats.source import Source


def read_fields(source: Source, names: Sequence[str | None], comment: str) -> Iterator[pl.DataFrame]:
    """Yield chunks with a row for each line that has a field. A comment may begin anywhere.

    The fields become String columns by `names`, null where a line is short; a name of None passes
    a field over. Column `line` holds the line's number, and `fields` how many fields it has.
    """
    header = " ".join(name or f"_{index}" for index, name in enumerate(names)).encode() + b"\n"
    line = 1
    for block in source.blocks():
        text, lines, counts, line = squeeze(block, ord(comment), line)
        if text:
            yield pl.read_csv(
                header + text,
                columns=[name for name in names if name],
                separator=" ",
                quote_char=None,
                infer_schema=False,
                truncate_ragged_lines=True,
                encoding="utf8-lossy",
            ).with_columns(line=unpack(lines, pl.UInt32, 4), fields=unpack(counts, pl.UInt32, 4))


def unpack(packed: bytes, dtype: type[pl.DataType], width: int) -> pl.Series:
    """The column that compiled code wrote as little-endian numbers of `width` bytes."""
    if not packed:
        return pl.Series(dtype=dtype)
    column: pl.Series = pl.Series([packed]).bin.reinterpret(dtype=pl.Array(dtype, len(packed) // width))[0]
    return column
