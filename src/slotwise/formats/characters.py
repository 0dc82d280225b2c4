"""MOVED to slotwise.formats.scanners"""
from slotwise.formats.scanners import ZERO as ZERO  # noqa  # isort: skip  # fmt: skip  # MOVED
