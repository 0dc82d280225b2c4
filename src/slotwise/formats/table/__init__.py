"""Slotwise's own history: a table, as CSV, Parquet or a Polars frame.

`header` tells what each column stands for, `files` yields the rows, `cells` gives them their types, and
`jobs` makes a history of those that are usable.
"""
