"""MOVED to slotwise.queue.client.logs"""

from slotwise.queue.client.logs import Piece as Piece  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.client.logs import Log as Log  # noqa  # isort: skip  # fmt: skip  # MOVED
