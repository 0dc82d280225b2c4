"""MOVED to slotwise.formats.table.files"""

from slotwise.formats.table.files import write_rows as write_rows  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.table.files import write_jobs as write_jobs  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.table.files import csv_blocks as csv_blocks  # noqa  # isort: skip  # fmt: skip  # MOVED
