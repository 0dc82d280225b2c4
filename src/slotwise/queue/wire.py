"""MOVED to slotwise.queue.sockets"""
from slotwise.queue.sockets import LENGTH as LENGTH  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.sockets import frame as frame  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.sockets import Channel as Channel  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.sockets import listen as listen  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.sockets import connect as connect  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.sockets import peer as peer  # noqa  # isort: skip  # fmt: skip  # MOVED
