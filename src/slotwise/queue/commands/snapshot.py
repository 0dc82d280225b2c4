"""MOVED to slotwise.queue.client.snapshot"""

from slotwise.queue.client.snapshot import job_defaults as job_defaults  # noqa  # isort: skip  # fmt: skip  # MOVED
