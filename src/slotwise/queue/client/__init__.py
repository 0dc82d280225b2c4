# ruff: noqa
"""The client's side of the queue, behind `slotwise.Queue` and the commands. Start with `session.py`."""

from slotwise.queue.client.connection import Connection as Connection  # noqa  # isort: skip  # fmt: skip  # MOVED
