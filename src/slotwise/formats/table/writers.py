"""Writes tables as CSV or Parquet."""

from typing import BinaryIO

import polars as pl

from slotwise.formats.history import History
from slotwise.formats.table.formulas import guard
from slotwise.formats.table.header import FACTS, METADATA_PREFIX


def write_rows(rows: pl.DataFrame, file: BinaryIO, format: str) -> None:
    if format == "parquet":
        _as_text(rows).write_parquet(file)
    else:
        guard(rows).write_csv(file)


def write_jobs(history: History, file: BinaryIO, format: str) -> None:
    """What is known of the whole history goes into Parquet's metadata, or into more columns of CSV."""
    jobs = history.jobs.drop("line", strict=False)
    facts = {fact: str(value) for fact in FACTS if (value := getattr(history, fact))}
    if format == "parquet":
        metadata = {METADATA_PREFIX + fact: text for fact, text in facts.items()}
        _as_text(jobs).write_parquet(file, metadata=metadata)
    else:
        write_rows(jobs.with_columns(pl.lit(text).alias(fact) for fact, text in facts.items()), file, format)


def _as_text(rows: pl.DataFrame) -> pl.DataFrame:
    """Other programs then find plain strings, which Parquet packs as tightly as categories."""
    return rows.cast({pl.Categorical: pl.String})
