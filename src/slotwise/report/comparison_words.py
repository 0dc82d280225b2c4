"""MOVED to slotwise.report.comparison"""
from slotwise.report.comparison import change_words as change_words  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.report.comparison import wait_words as wait_words  # noqa  # isort: skip  # fmt: skip  # MOVED
