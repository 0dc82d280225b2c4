"""MOVED to slotwise.formats.slots"""

from slotwise.formats.slots import Place as Place  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import Surprise as Surprise  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import Machine as Machine  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import CarvedSlot as CarvedSlot  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import Layout as Layout  # noqa  # isort: skip  # fmt: skip  # MOVED
