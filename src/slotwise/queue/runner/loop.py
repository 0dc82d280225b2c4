"""MOVED to slotwise.common.event_loop"""
from slotwise.common.event_loop import Loop as Loop  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.event_loop import shrug_off as shrug_off  # noqa  # isort: skip  # fmt: skip  # MOVED
