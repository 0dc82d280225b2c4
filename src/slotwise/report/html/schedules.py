"""MOVED to slotwise.report.html"""

from slotwise.report.html import write_replay as write_replay  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.report.html import write_stats as write_stats  # noqa  # isort: skip  # fmt: skip  # MOVED
