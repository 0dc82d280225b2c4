"""A factory's time: Unix seconds that run steadily, whatever is done to the machine's clock."""

import time
from typing import Final

from slotwise.pilots.agent.lease import clock

_BOOT: Final = time.time() - clock()


def steady_time() -> float:
    return _BOOT + clock()
