"""MOVED to slotwise.formats.table.files"""

from slotwise.formats.table.files import read_csv as read_csv  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.table.files import read_frame as read_frame  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.table.files import text_rows as text_rows  # noqa  # isort: skip  # fmt: skip  # MOVED
