"""Some of the waiting lines, given out in the queue's order even as starts change that order."""

from typing import Final

from mypy_extensions import i64

from slotwise.engine.jobs import Line
from slotwise.engine.queue import Queue


class Shortlist:
    def __init__(self, queue: Queue) -> None:
        self._tiers: Final = queue.tiers
        self._edition: i64 = 1

    def add(self, line: Line) -> None:
        if line.is_queued() and line.shortlisted != self._edition:
            line.shortlisted = self._edition
            self._tiers[line.tier].shortlisted += 1
            self._tiers[line.tier].shortlist(line)

    def add_with_rivals(self, line: Line) -> None:
        """Also the lines that its user and its class would serve first: they have the better right."""
        if line.is_queued():
            self.add(line)
            self.add(self._tiers[line.tier].first_beside(line, False))
            self.add(self._tiers[line.tier].first_beside(line, True))

    def clear(self) -> None:
        self._edition += 1
        for tier in self._tiers:
            tier.clear_shortlist()
            tier.shortlisted = 0

    def pop(self) -> Line | None:
        for tier in self._tiers:
            while tier.shortlisted:
                tier.shortlisted -= 1
                line = tier.pop_shortlist()
                line.shortlisted = 0
                if line.is_queued():
                    return line
        return None
