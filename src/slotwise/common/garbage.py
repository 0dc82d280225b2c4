"""MOVED to slotwise.common.system"""

from slotwise.common.system import no_garbage_collection as no_garbage_collection  # noqa  # isort: skip  # fmt: skip  # MOVED
