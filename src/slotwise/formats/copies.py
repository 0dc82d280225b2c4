"""MOVED to slotwise.formats.config_files"""

from slotwise.formats.config_files import Locator as Locator  # noqa  # isort: skip  # fmt: skip  # MOVED
