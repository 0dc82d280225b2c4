"""MOVED to slotwise.report.html"""

from slotwise.report.html import write_comparison as write_comparison  # noqa  # isort: skip  # fmt: skip  # MOVED
