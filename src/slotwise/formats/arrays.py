"""MOVED to slotwise.common.arguments"""

from slotwise.common.arguments import LARGEST_ID as LARGEST_ID  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.arguments import parse_ranges as parse_ranges  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.arguments import as_ranges as as_ranges  # noqa  # isort: skip  # fmt: skip  # MOVED
