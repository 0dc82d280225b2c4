"""MOVED to slotwise.formats.table.files"""
from slotwise.formats.table.files import read_parquet as read_parquet  # noqa  # isort: skip  # fmt: skip  # MOVED
