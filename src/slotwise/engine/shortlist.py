"""Some of the waiting lines, given out in the queue's order even as starts change that order."""

from typing import Final

from slotwise.engine.jobs import Line
from slotwise.engine.queue import Queue


class Shortlist:
    def __init__(self, queue: Queue) -> None:
        self._tiers: Final = queue.tiers

    def add(self, line: Line) -> None:
        if line.is_queued() and not line.shortlisted:
            line.shortlisted = True
            self._tiers[line.tier].shortlisted += 1
            self._tiers[line.tier].shortlist(line)

    def pop(self) -> Line | None:
        for tier in self._tiers:
            while tier.shortlisted:
                tier.shortlisted -= 1
                line = tier.pop_shortlist()
                line.shortlisted = False
                if line.is_queued():
                    return line
        return None
