"""MOVED to slotwise.pilots.status"""
from slotwise.pilots.status import Stopped as Stopped  # noqa  # isort: skip  # fmt: skip  # MOVED
