"""Files of white-space separated fields, as Polars columns."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Final

import polars as pl

from slotwise.formats.native.field_columns import Column, Decimals, Integers, Labels, Numbers, Texts, decode
from slotwise.formats.native.field_scanner import FieldScanner
from slotwise.formats.source import Source

BATCH: Final = 1 << 18
"""Rows are gathered to about this many, so that the cost of planning each later step does not count."""

UNREADABLE: Final = "unreadable:"
"""Prefix of the columns that hold, as written, the fields that are no usable number."""


def read_fields(
    source: Source, first: str, runs: Sequence[Sequence[str]], numbers: Mapping[str, type[Numbers]]
) -> Iterator[pl.DataFrame]:
    """Yield batches with a row for each line that has a field outside a `#` comment.

    The field `first` becomes a String column. The others become Enums unless they are `numbers`,
    and come in `runs` of neighbours that tend to change together. Column `line` holds the line's
    number, and `fields` how many fields it has. The values of those that it lacks mean nothing.
    """
    blocks, line = source.blocks(), 0
    for opening in blocks:
        names, columns = Texts(), {name: numbers.get(name, Labels)() for run in runs for name in run}
        scanner = FieldScanner(names, [[columns[name] for name in run] for run in runs], line)
        for block in chain([opening], blocks):
            scanner.scan(block)
            if scanner.rows >= BATCH:
                break
        line = scanner.line
        if scanner.rows:
            yield _table(scanner, {first: names, **columns})


def _table(scanner: FieldScanner, columns: Mapping[str, Column]) -> pl.DataFrame:
    table = {name: _series(column, scanner.rows) for name, column in columns.items()}
    for name, column in columns.items():
        if isinstance(column, Numbers) and (words := column.unreadable):
            empty = pl.Series(dtype=pl.String).extend_constant(None, scanner.rows)
            table[UNREADABLE + name] = empty.scatter(list(words), list(words.values()))
    counts = {"line": scanner.lines, "fields": scanner.fields}
    return pl.DataFrame(
        table | {name: unpack(each.getvalue(), pl.UInt32, 4) for name, each in counts.items()}
    )


def _series(column: Column, rows: int) -> pl.Series:
    packed = column.packed.getvalue()
    if isinstance(column, Labels):
        labels = pl.Series(list(column.codes) or [""])
        return labels.cast(pl.Enum(labels)).gather(_fill(unpack(packed, pl.UInt32, 4), rows))
    if isinstance(column, Integers | Decimals):
        return _fill(unpack(packed, pl.Int64 if isinstance(column, Integers) else pl.Float64, 8), rows)
    return pl.Series([decode(packed)]).str.split(" ").explode().head(rows)


def _fill(values: pl.Series, rows: int) -> pl.Series:
    """The rows after the last that a column read have its value."""
    if len(values) == rows:
        return values
    last = values.tail(1) if len(values) else pl.zeros(1, values.dtype, eager=True)
    return pl.concat([values, last.new_from_index(0, rows - len(values))], rechunk=True)


def unpack(packed: bytes, dtype: type[pl.DataType], width: int) -> pl.Series:
    """The column that compiled code wrote as little-endian numbers of `width` bytes."""
    if not packed:
        return pl.Series(dtype=dtype)
    column: pl.Series = pl.Series([packed]).bin.reinterpret(dtype=pl.Array(dtype, len(packed) // width))[0]
    return column
