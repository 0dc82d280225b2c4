"""MOVED to slotwise.queue.machine"""

from slotwise.queue.machine import this_host as this_host  # noqa  # isort: skip  # fmt: skip  # MOVED
