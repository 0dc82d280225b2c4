"""Slotwise's own history: a table, as CSV, Parquet or a Polars frame."""
