"""Writes tables as CSV or Parquet."""

from collections.abc import Iterator
from typing import BinaryIO, Final

import polars as pl

from slotwise.formats.history import History
from slotwise.formats.table.facts import facts_of
from slotwise.formats.table.formulas import guard
from slotwise.formats.table.header import METADATA_PREFIX

_BLOCK: Final = 1 << 16


def write_rows(rows: pl.DataFrame, file: BinaryIO, format: str) -> None:
    if format == "parquet":
        _as_text(rows).write_parquet(file)
    else:
        guard(rows).write_csv(file)


def write_jobs(history: History, file: BinaryIO, format: str) -> None:
    """What is known of the whole history goes into Parquet's metadata, or into more columns of CSV."""
    if format == "parquet":
        metadata = {METADATA_PREFIX + fact: text for fact, text in facts_of(history).items()}
        _as_text(history.jobs.drop("line", strict=False)).write_parquet(file, metadata=metadata)
    else:
        write_rows(_with_facts(history), file, format)


def csv_blocks(history: History) -> Iterator[str]:
    """What `write_jobs` writes, a part at a time."""
    rows = guard(_with_facts(history))
    yield rows.clear().write_csv()
    for block in rows.iter_slices(_BLOCK):
        yield block.write_csv(include_header=False)


def _with_facts(history: History) -> pl.DataFrame:
    facts = (pl.lit(text).alias(fact) for fact, text in facts_of(history).items())
    return history.jobs.drop("line", strict=False).with_columns(facts)


def _as_text(rows: pl.DataFrame) -> pl.DataFrame:
    """Other programs then find plain strings, which Parquet packs as tightly as categories."""
    return rows.cast({pl.Categorical: pl.String})
