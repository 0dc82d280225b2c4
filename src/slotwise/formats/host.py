"""MOVED to slotwise.common.system"""

from slotwise.common.system import Host as Host  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.system import FindHost as FindHost  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.system import physical_memory as physical_memory  # noqa  # isort: skip  # fmt: skip  # MOVED
