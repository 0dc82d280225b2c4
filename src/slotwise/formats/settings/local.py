"""MOVED to slotwise.formats.settings.nodes"""

from slotwise.formats.settings.nodes import LOCAL as LOCAL  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.settings.nodes import LocalTable as LocalTable  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.settings.nodes import QueueTable as QueueTable  # noqa  # isort: skip  # fmt: skip  # MOVED
