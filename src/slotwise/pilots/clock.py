"""A factory's time: Unix seconds that run steadily, whatever is done to the machine's clock."""

from typing import Final

from slotwise.queue.server.clock import Clock

steady_time: Final = Clock().now
