"""MOVED to slotwise.formats.table.cells"""
from slotwise.formats.table.cells import AmbiguousError as AmbiguousError  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.table.cells import refuse_serial_dates as refuse_serial_dates  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.table.cells import Dates as Dates  # noqa  # isort: skip  # fmt: skip  # MOVED
