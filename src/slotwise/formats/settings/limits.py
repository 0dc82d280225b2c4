"""MOVED to slotwise.formats.settings.policy"""

from slotwise.formats.settings.policy import LimitTables as LimitTables  # noqa  # isort: skip  # fmt: skip  # MOVED
