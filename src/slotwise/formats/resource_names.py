"""MOVED to slotwise.common.quantities"""

from slotwise.common.quantities import resource_name as resource_name  # noqa  # isort: skip  # fmt: skip  # MOVED
