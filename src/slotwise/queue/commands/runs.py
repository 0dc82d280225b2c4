"""MOVED to slotwise.queue.client.submit"""

from slotwise.queue.client.submit import Run as Run  # noqa  # isort: skip  # fmt: skip  # MOVED
