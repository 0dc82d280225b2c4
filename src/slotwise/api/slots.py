"""MOVED to slotwise.inputs.slots"""

from slotwise.inputs.slots import Slots as Slots  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.arguments import size_of as size_of  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.slots import GroupLayout as Group  # noqa  # isort: skip  # fmt: skip  # MOVED
