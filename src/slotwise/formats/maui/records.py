"""From the lines of a workload trace to whole records: comments, versions, field counts and numbers."""

from collections.abc import Iterator
from typing import Final

import polars as pl

from slotwise.formats.fields import read_fields
from slotwise.formats.maui.facts import NOTICE
from slotwise.formats.maui.layout import FIELDS
from slotwise.formats.maui.tokens import DEFAULT, NONE, VERSION, parse_version
from slotwise.formats.sieve import Rule, Sieve
from slotwise.formats.source import Source
from slotwise.model.resources import LATEST_TIME

BATCH: Final = 1 << 18
"""Records are gathered to about this many, so that the cost of planning each step does not count."""

WHOLE_NUMBERS: Final = (
    *("nodes requested", "submit time", "dispatch time", "start time", "completion time"),
    *("system queue time", "tasks allocated", "tasks per node", "bypass count", "processors per task"),
    *("earliest start", "deadline"),
)
NUMBERS: Final = dict.fromkeys(WHOLE_NUMBERS, pl.Int64()) | {"processor-seconds used": pl.Float64()}

_FULL: Final = len(FIELDS)
_SURPLUS: Final = "surplus"
_TAIL: Final = FIELDS[FIELDS.index("allocated hosts") :]


def read_records(source: Source, sieve: Sieve) -> Iterator[pl.DataFrame]:
    """Yield batches with a column for each field, and `line`."""
    version = VERSION
    for lines in _batches(source):
        rows, version = _apply_versions(_drop_comments(lines), version, sieve)
        count = pl.col("fields")
        example = pl.format(f"{{}} fields instead of {_FULL}", count)
        rows = sieve.sift(rows, [("wrong number of fields", ~count.is_between(_FULL - 1, _FULL), example)])
        rows = _read_numbers(_complete_short_records(rows), sieve)
        if rows.height:
            yield rows


def _batches(source: Source) -> Iterator[pl.DataFrame]:
    chunks: list[pl.DataFrame] = []
    names = {f"field_{index}": name for index, name in enumerate([*FIELDS, _SURPLUS])}
    # A `#` inside a field begins no comment, so the splitter is given a mark that text never holds.
    for chunk in read_fields(source, list(names), comment="\0"):
        chunks.append(chunk)
        if sum(map(len, chunks)) >= BATCH:
            yield pl.concat(chunks).rename(names)
            chunks = []
    if chunks:
        yield pl.concat(chunks).rename(names)


def _drop_comments(lines: pl.DataFrame) -> pl.DataFrame:
    """A comment that begins before the tail needs no search, as it leaves a number unreadable."""
    lines = lines.remove(pl.col("job id").str.starts_with("#"))
    begins = {
        count: pl.col(name).str.starts_with("#")
        for count, name in enumerate([*_TAIL, _SURPLUS], start=_FULL - len(_TAIL))
    }
    begins[_FULL] |= pl.col(FIELDS[-1]).str.contains("#", literal=True)
    if not lines.select(pl.any_horizontal(mark.any() for mark in begins.values())).item():
        return lines
    counts = (pl.when(mark).then(count) for count, mark in begins.items())
    return lines.with_columns(fields=pl.coalesce(*counts, "fields"))


def _apply_versions(lines: pl.DataFrame, version: int, sieve: Sieve) -> tuple[pl.DataFrame, int]:
    """Take out VERSION lines and the records of other versions. Also return the last version."""
    first, second = pl.col(FIELDS[0]), pl.col(FIELDS[1])
    is_marker = first.str.starts_with("VERSION") & (pl.col("fields") < _FULL - 1)
    text = pl.concat_str(first, second, ignore_nulls=True)
    markers = lines.lazy().filter(is_marker).select(text).collect().to_series()
    versions = {marker: parse_version(marker) for marker in markers.unique()}
    if {version, *versions.values()} == {VERSION}:
        return lines.remove(is_marker), VERSION
    stated = pl.when(is_marker).then(text).replace_strict(versions, default=None, return_dtype=pl.Int64)
    lines = lines.with_columns(version=stated.forward_fill().fill_null(version))
    example = pl.format(f"version {{}}; only {VERSION} is read", "version")
    rule = ("another trace version", pl.col("version") != VERSION, example)
    return sieve.sift(lines.remove(is_marker), [rule]), lines["version"][-1] if lines.height else version


def _complete_short_records(rows: pl.DataFrame) -> pl.DataFrame:
    """A record of 43 fields lacks the last, unless its resource manager stands one place early."""
    is_short = pl.col("fields") < _FULL
    if not rows.select(is_short.any()).item():
        return rows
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


def _read_numbers(rows: pl.DataFrame, sieve: Sieve) -> pl.DataFrame:
    texts = {f"{name} as written": pl.col(name) for name in NUMBERS}
    rows = rows.with_columns(*(pl.col(n).cast(dtype, strict=False) for n, dtype in NUMBERS.items()), **texts)
    return sieve.sift(rows, [_number_rule(name) for name in NUMBERS]).drop(texts)


def _number_rule(name: str) -> Rule:
    bad = pl.col(name).is_between(-LATEST_TIME, LATEST_TIME).ne_missing(True)
    return f"unreadable {name}", bad, pl.format("'{}' is not a usable number", f"{name} as written")
