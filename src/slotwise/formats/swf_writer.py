"""MOVED to slotwise.formats.swf"""

from slotwise.formats.swf import write_swf as write_swf  # noqa  # isort: skip  # fmt: skip  # MOVED
