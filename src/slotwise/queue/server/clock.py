"""The server's time: Unix seconds that run steadily, whatever is done to the machine's clock."""

import time
from typing import Final

_LEAST_STEP: Final = 2.0


class Clock:
    def __init__(self) -> None:
        self._boot = _boot_time()

    def now(self) -> float:
        return self._boot + time.clock_gettime(time.CLOCK_BOOTTIME)

    def catch_up(self) -> float:
        """Follow the machine's clock if that has been set. Returns the seconds by which this moves."""
        step = _boot_time() - self._boot
        if abs(step) < _LEAST_STEP:
            return 0.0
        self._boot += step
        return step


def _boot_time() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
