"""MOVED to slotwise.formats.settings.document"""
from slotwise.formats.settings.document import NamedTables as NamedTables  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.settings.document import as_toml as as_toml  # noqa  # isort: skip  # fmt: skip  # MOVED
