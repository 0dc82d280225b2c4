"""MOVED to slotwise.formats.settings.pilots"""

from slotwise.formats.settings.pilots import read_pilots as read_pilots  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.settings.pilots import notices_of as notices_of  # noqa  # isort: skip  # fmt: skip  # MOVED
