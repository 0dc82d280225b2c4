"""Files of white-space separated fields, as Polars columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Final

import polars as pl

from slotwise.common.files import Source
from slotwise.formats.field_columns import Column, Integers, Labels, Numbers, Texts, decode
from slotwise.formats.field_scanner import FieldScanner

BATCH: Final = 1 << 18
"""Rows are gathered to about this many, so that the cost of planning each later step does not count."""

BLOCK_SIZE: Final = 1 << 20
"""Small enough to stay in the cache from the read to the scan."""

UNREADABLE: Final = "unreadable:"
"""Prefix of the columns that hold, as written, the fields that are no usable number."""


def read_fields(
    source: Source, first: str, runs: Sequence[Sequence[str]], kinds: Mapping[str, Callable[[], Column]]
) -> Iterator[pl.DataFrame]:
    """Yield batches with a row for each line that has a field outside a `#` comment.

    The field `first` becomes a String column. The others become Enums unless `kinds` has them,
    and come in `runs` of neighbours that tend to change together. Column `line` holds the line's
    number, and `fields` how many fields it has. The values of those that it lacks mean nothing.
    """
    blocks, line = source.blocks(BLOCK_SIZE), 0
    for opening in blocks:
        names, columns = Texts(), {name: kinds.get(name, Labels)() for run in runs for name in run}
        scanner = FieldScanner(names, [[columns[name] for name in run] for run in runs], line)
        for block in chain([opening], blocks):
            scanner.scan(block)
            if scanner.rows >= BATCH:
                break
        line = scanner.line
        if scanner.rows:
            yield _table(scanner, {first: names, **columns})


def _table(scanner: FieldScanner, columns: Mapping[str, Column]) -> pl.DataFrame:
    counts = {"line": scanner.lines, "fields": scanner.fields}
    table = {name: unpack(each.getvalue(), pl.UInt32, 4) for name, each in counts.items()}
    with ThreadPoolExecutor(2) as both:  # each is mostly copying, for which Polars releases the GIL
        filled = both.map(lambda column: _fill(_series(column), scanner.rows), columns.values())
        table |= dict(zip(columns, filled, strict=True))
    for name, column in columns.items():
        if isinstance(column, Numbers) and (words := column.unreadable):
            empty = pl.Series(dtype=pl.String).extend_constant(None, scanner.rows)
            table[UNREADABLE + name] = empty.scatter(list(words), list(words.values()))
    return pl.DataFrame(table)


def _series(column: Column) -> pl.Series:
    """The rows that the column read, or one of no meaning if there are none."""
    packed = column.packed.getvalue()
    if isinstance(column, Labels):
        labels = pl.Series(list(column.codes) or [""])
        return labels.cast(pl.Enum(labels)).gather(unpack(packed or bytes(4), pl.UInt32, 4))
    if isinstance(column, Numbers):
        return unpack(packed or bytes(8), pl.Int64 if isinstance(column, Integers) else pl.Float64, 8)
    return pl.Series([decode(packed[:-1])]).str.split(" ").explode()


def _fill(values: pl.Series, rows: int) -> pl.Series:
    """The rows after the last that a column read have its value."""
    if len(values) == 1:
        return values.new_from_index(0, rows)
    if lacking := rows - len(values):
        return pl.concat([values, values.tail(1).new_from_index(0, lacking)], rechunk=True)
    return values


def unpack(packed: bytes, dtype: type[pl.DataType], width: int) -> pl.Series:
    """The column that compiled code wrote as little-endian numbers of `width` bytes."""
    if not packed:
        return pl.Series(dtype=dtype)
    column: pl.Series = pl.Series([packed]).bin.reinterpret(dtype=pl.Array(dtype, len(packed) // width))[0]
    return column
