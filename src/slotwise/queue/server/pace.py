"""MOVED to slotwise.queue.server.records"""
from slotwise.queue.server.records import UNKNOWN_RUN_TIME as UNKNOWN_RUN_TIME  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.server.records import RunTimeEstimate as RunTimeEstimate  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.server.pace import RunTimeEstimate as Pace  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.server.pace import UNKNOWN_RUN_TIME as FIRST_GUESS  # noqa  # isort: skip  # fmt: skip  # MOVED
