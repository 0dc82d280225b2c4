"""The numbers in a job ad's JobStatus and JobUniverse, as of HTCondor 25."""

from typing import Final

IDLE: Final = 1
REMOVED: Final = 3
COMPLETED: Final = 4
HELD: Final = 5
RUNNING: Final = (2, 6, 7)
"""One that transfers its output or is suspended still has its slot."""
STATUSES: Final = (1, 2, 3, 4, 5, 6, 7)

PARALLEL: Final = 11
SLOTLESS: Final = (7, 9, 12)
"""The scheduler, grid and local universes."""
UNIVERSES: Final = frozenset(range(1, 14))
