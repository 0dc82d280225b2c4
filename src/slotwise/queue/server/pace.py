"""How long a job's tasks take, as far as those that have ended tell."""

from typing import Final

UNKNOWN_RUN_TIME: Final = 30
"""Seconds that a pilot must have left for a task of which nothing is known."""


class RunTimeEstimate:
    __slots__ = ("longest", "usual")

    def __init__(self, seconds: float) -> None:
        self.usual = self.longest = seconds

    def note(self, seconds: float, weight: float = 0.2) -> None:
        self.usual += weight * (seconds - self.usual)
        self.longest = max(self.longest, seconds)

    def allowance(self) -> int:
        """Never beyond what a task has taken, or a job could come to fit no pilot though all its tasks do."""
        return int(min(1.5 * self.usual, self.longest)) + 2


from slotwise.queue.server.pace import RunTimeEstimate as Pace  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.server.pace import UNKNOWN_RUN_TIME as FIRST_GUESS  # noqa  # isort: skip  # fmt: skip  # MOVED
