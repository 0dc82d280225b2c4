"""MOVED to slotwise.formats.settings.policy"""

from slotwise.formats.settings.policy import PriorityTable as PriorityTable  # noqa  # isort: skip  # fmt: skip  # MOVED
