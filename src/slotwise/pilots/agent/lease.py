"""For how long a pilot may keep its tasks.

The server counts the lease from when it last heard the pilot's clock, and the pilot from when it read that
clock. So the pilot's lease ends first, however long messages take and whatever each machine's clock says.
"""

import math
import time
from typing import Final

_BEATS: Final = 6
_LONGEST_SILENCE: Final = 20.0


def clock() -> float:
    """Unlike `time.monotonic`, it runs on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Lease:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._stamped = -math.inf
        self.end = math.inf

    def stamp(self, now: float) -> float:
        """The clock to send. The first starts the lease."""
        self._stamped, self.end = now, min(self.end, now + self._seconds)
        return now

    @property
    def next_beat(self) -> float:
        return self._stamped + min(self._seconds / _BEATS, _LONGEST_SILENCE)

    def renew(self, echo: float | None, now: float) -> None:
        """A lease that has ended stays so, since its tasks may be running elsewhere."""
        if echo is not None and echo <= self._stamped and not self.is_over(now):
            self.end = max(self.end, echo + self._seconds)

    def is_over(self, now: float) -> bool:
        return now >= self.end
