"""MOVED to slotwise.common.files"""

from slotwise.common.files import format_by_suffix as format_by_suffix  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import open_output as open_output  # noqa  # isort: skip  # fmt: skip  # MOVED
