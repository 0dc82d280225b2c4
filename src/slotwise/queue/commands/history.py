"""MOVED to slotwise.queue.client.history"""

from slotwise.queue.client.history import history as history  # noqa  # isort: skip  # fmt: skip  # MOVED
