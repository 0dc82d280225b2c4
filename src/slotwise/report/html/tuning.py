"""MOVED to slotwise.report.html"""

from slotwise.report.html import write_tuning as write_tuning  # noqa  # isort: skip  # fmt: skip  # MOVED
