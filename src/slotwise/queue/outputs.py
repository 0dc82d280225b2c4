"""MOVED to slotwise.queue.home"""
from slotwise.queue.home import Stream as Stream  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.home import output_path as output_path  # noqa  # isort: skip  # fmt: skip  # MOVED
