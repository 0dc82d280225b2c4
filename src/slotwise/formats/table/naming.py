"""MOVED to slotwise.formats.table.header"""
from slotwise.formats.table.header import name_columns as name_columns  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.table.header import missing_columns as missing_columns  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.table.header import proper_names as proper_names  # noqa  # isort: skip  # fmt: skip  # MOVED
