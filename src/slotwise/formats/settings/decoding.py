"""MOVED to slotwise.formats.settings.document"""

from slotwise.formats.settings.document import Key as Key  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.settings.document import SettingError as SettingError  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.settings.document import decode as decode  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.text import suggestion as advice  # noqa  # isort: skip  # fmt: skip  # MOVED
