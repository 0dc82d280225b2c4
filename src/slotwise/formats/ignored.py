"""MOVED to slotwise.formats.config_files"""
from slotwise.formats.config_files import Ignored as Ignored  # noqa  # isort: skip  # fmt: skip  # MOVED
