"""MOVED to slotwise.common.files"""

from slotwise.common.files import check_output as check_output  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import check_report as check_report  # noqa  # isort: skip  # fmt: skip  # MOVED
