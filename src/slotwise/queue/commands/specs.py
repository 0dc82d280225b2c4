"""MOVED to slotwise.queue.client.submit"""

from slotwise.queue.client.submit import note_on_bare_time as note_on_bare_time  # noqa  # isort: skip  # fmt: skip  # MOVED
