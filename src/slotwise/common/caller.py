"""MOVED to slotwise.common.system"""

from slotwise.common.system import caller as caller  # noqa  # isort: skip  # fmt: skip  # MOVED
