"""MOVED to slotwise.formats.shell"""
from slotwise.formats.shell import read_commands as read_commands  # noqa  # isort: skip  # fmt: skip  # MOVED
