"""MOVED to slotwise.common.event_loop"""

from slotwise.common.event_loop import SteadyClock as SteadyClock  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.server.clock import SteadyClock as Clock  # noqa  # isort: skip  # fmt: skip  # MOVED
