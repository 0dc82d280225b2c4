"""From the lines of a workload trace to whole records: comments, versions, field counts and numbers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise
from typing import Final

import polars as pl

from slotwise.common.files import Source
from slotwise.formats.history import RowFilter, SkipRule, unpack
from slotwise.formats.maui.fields import NOTICE, optional, prefixed
from slotwise.formats.maui.syntax import DEFAULT, FIELDS, NONE, VERSION, trace_version
from slotwise.formats.scanners import (
    Decimals,
    FieldColumn,
    FieldScanner,
    Integers,
    Labels,
    Numbers,
    Texts,
    decode,
)

BATCH: Final = 1 << 18
"""Rows are gathered to about this many, so that the cost of planning each later step does not count."""
BLOCK_SIZE: Final = 1 << 20
"""Small enough to stay in the cache from the read to the scan."""

UNREADABLE: Final = "unreadable:"
"""Prefix of the columns that hold, as written, the fields that are no usable number."""

_WHOLE_NUMBERS: Final = (
    *("nodes requested", "submit time", "dispatch time", "start time", "completion time"),
    *("system queue time", "tasks allocated", "tasks per node", "bypass count", "processors per task"),
    *("earliest start", "deadline"),
)
_KINDS: Final[dict[str, Callable[[], FieldColumn]]] = {
    **dict.fromkeys(_WHOLE_NUMBERS, Integers),
    "processor-seconds used": Decimals,
    # These seldom repeat and have no effect, so it is enough to see that they hold something.
    **dict.fromkeys(("executable", "allocated hosts"), partial(Labels, len(DEFAULT) + 1)),
}

_RUN_STARTS: Final = (
    *("nodes requested", "tasks requested", "submit time", "network", "system queue time", "tasks per node"),
    *("processor-seconds used", "partition used", "allocated hosts", "resource manager"),
)
"""Runs keep the fields that change often apart from those that seldom do. Only speed depends on them."""
_RUNS: Final = [FIELDS[start:end] for start, end in pairwise([*map(FIELDS.index, _RUN_STARTS), len(FIELDS)])]

_FULL: Final = len(FIELDS)
_TAIL: Final = FIELDS[FIELDS.index("allocated hosts") :]


def read_records(source: Source, row_filter: RowFilter) -> Iterator[pl.DataFrame]:
    """Yield batches with a column for each field, and `line`."""
    version = VERSION
    for lines in read_fields(source, FIELDS[0], _RUNS, _KINDS):
        rows, version = _apply_versions(lines, version, row_filter)
        rows = _complete_short_records(row_filter.drop(rows, _record_rules(rows)))
        if rows.height:
            yield rows


def _record_rules(rows: pl.DataFrame) -> list[SkipRule]:
    count = pl.col("fields")
    example = pl.format(f"{{}} fields instead of {_FULL}", count)
    return [
        ("wrong number of fields", ~count.is_between(_FULL - 1, _FULL), example),
        *(
            (f"unreadable {name}", text.is_not_null(), pl.format("'{}' is not a usable number", text))
            for name, text in prefixed(rows, UNREADABLE).items()
        ),
    ]


def _apply_versions(lines: pl.DataFrame, version: int, row_filter: RowFilter) -> tuple[pl.DataFrame, int]:
    """Take out VERSION lines and the records of other versions. Also return the last version."""
    first, count = pl.col(FIELDS[0]), pl.col("fields")
    second = optional(lines, UNREADABLE + FIELDS[1], pl.String).fill_null(pl.col(FIELDS[1]).cast(pl.String))
    is_marker = first.str.starts_with("VERSION") & (count < _FULL - 1)
    text = pl.concat_str(first, pl.when(count > 1).then(second), ignore_nulls=True)
    markers = lines.lazy().filter(is_marker).select(text).collect().to_series()
    versions = {marker: trace_version(marker) for marker in markers.unique()}
    if {version, *versions.values()} == {VERSION}:
        return lines.remove(is_marker), VERSION
    stated = pl.when(is_marker).then(text).replace_strict(versions, default=None, return_dtype=pl.Int64)
    lines = lines.with_columns(version=stated.forward_fill().fill_null(version))
    example = pl.format(f"version {{}}; only {VERSION} is read", "version")
    rule = ("another trace version", pl.col("version") != VERSION, example)
    return row_filter.drop(lines.remove(is_marker), [rule]), lines["version"][-1] if lines.height else version


def _complete_short_records(rows: pl.DataFrame) -> pl.DataFrame:
    """A record of 43 fields lacks the last, unless its resource manager stands one place early."""
    is_short = pl.col("fields") < _FULL
    if not rows.select(is_short.any()).item():
        return rows
    rows = rows.cast(dict.fromkeys(_TAIL, pl.String))
    early, in_place = (pl.col(name).str.contains(r"^\d+$") | pl.col(name).eq(DEFAULT) for name in _TAIL[:2])
    rows = rows.with_columns(is_shifted=is_short & early & ~in_place)
    before = [pl.lit(NONE), *map(pl.col, _TAIL)]
    return rows.with_columns(
        *(
            pl.when("is_shifted").then(earlier).otherwise(name).alias(name)
            for earlier, name in zip(before, _TAIL[:-1], strict=False)
        ),
        pl.when(is_short).then(pl.lit(NONE)).otherwise(_TAIL[-1]).alias(_TAIL[-1]),
        pl.col("is_shifted").alias(f"{NOTICE}Of 43 fields, the allocated hosts were taken to be missing"),
    )


# From the scanner's packed columns to Polars'


def read_fields(
    source: Source, first: str, runs: Sequence[Sequence[str]], kinds: Mapping[str, Callable[[], FieldColumn]]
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


def _table(scanner: FieldScanner, columns: Mapping[str, FieldColumn]) -> pl.DataFrame:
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


def _series(column: FieldColumn) -> pl.Series:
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
