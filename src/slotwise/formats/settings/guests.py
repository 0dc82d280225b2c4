"""MOVED to slotwise.formats.settings.pilots"""

from slotwise.formats.settings.pilots import FileTable as FileTable  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.settings.pilots import PoolTable as PoolTable  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.settings.pilots import DaskTable as DaskTable  # noqa  # isort: skip  # fmt: skip  # MOVED
