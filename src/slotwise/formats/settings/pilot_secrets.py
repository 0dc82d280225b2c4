"""MOVED to slotwise.common.secrets"""
from slotwise.common.secrets import withheld as withheld  # noqa  # isort: skip  # fmt: skip  # MOVED
