"""MOVED to slotwise.formats.maui.records"""
from slotwise.formats.history import unpack as unpack  # noqa  # isort: skip  # fmt: skip  # MOVED
