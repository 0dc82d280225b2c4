"""Picks out, from all the waiting lines, the few that can have come to fit.

A line that did not fit needs something to be freed first. The sieve compares the least that each
line needs of one node with the most that any freed node offers. It may let through a line that
does not fit, but never holds back one that does.
"""

from typing import Final

from librt.vecs import extend, vec
from mypy_extensions import i64

from slotwise.engine.jobs import NO_ROW, Line
from slotwise.engine.timeline import NO_NODE, Timeline
from slotwise.model.resources import FOREVER

LIMIT: Final = 0
KINDS: Final = 1
NEED: Final = 2
"""The cells of a line's row: its shortest limit, its kinds of node, then its least need."""


class Sieve:
    def __init__(self, timeline: Timeline, kinds: vec[i64], resources: i64) -> None:
        self._timeline: Final = timeline
        self._node_kinds: Final = kinds
        self._resources: Final = resources
        self._width: Final = NEED + resources
        self._lines: Final[list[Line]] = []
        self._rows = vec[i64]([0] * self._width)
        self._seen: i64 = 0
        # The offer: for each resource the most that is free now, for how long, and what is left then.
        self._free: Final = vec[i64]([0] * resources)
        self._lasts: Final = vec[i64]([0] * resources)
        self._left: Final = vec[i64]([0] * resources)
        self._kinds: i64 = 0
        self._nodes: i64 = 0

    def add(self, line: Line) -> None:
        line.row = len(self._lines)
        self._lines.append(line)
        row = line.row * self._width
        if row == len(self._rows):
            self._rows = extend(self._rows, self._rows[:])
        rows = self._rows
        for cell in range(row, row + self._width):
            rows[cell] = FOREVER
        rows[row + KINDS] = 0
        for option in line.options:
            rows[row + LIMIT] = min(rows[row + LIMIT], option.limit)
            for part in option.parts:
                rows[row + KINDS] |= part.territory.kinds
                for resource in range(self._resources):
                    amount = part.need[resource] if resource else part.least_cpus
                    rows[row + NEED + resource] = min(rows[row + NEED + resource], amount)

    def remove(self, line: Line) -> None:
        last = self._lines.pop()
        if last is not line:
            rows, width = self._rows, self._width
            for cell in range(width):
                rows[line.row * width + cell] = rows[last.row * width + cell]
            self._lines[line.row] = last
            last.row = line.row
        line.row = NO_ROW

    def survey(self) -> bool:
        """Take stock of the nodes freed since the last survey, and say whether there are any."""
        timeline, since = self._timeline, self._seen
        node = timeline.first_freed(since)
        self._seen = timeline.version
        self._kinds = self._nodes = 0
        if node == NO_NODE:
            return False
        free, lasts, left = self._free, self._lasts, self._left
        for resource in range(self._resources):
            free[resource] = lasts[resource] = left[resource] = 0
        while node != NO_NODE:
            profile = timeline.profiles[node]
            if profile.free_now(0) > 0:
                self._kinds |= self._node_kinds[node]
                self._nodes += 1
                for resource in range(self._resources):
                    time, level = profile.first_drop(resource)
                    free[resource] = max(free[resource], profile.free_now(resource))
                    left[resource] = max(left[resource], level)
                    if time < FOREVER:
                        lasts[resource] = max(lasts[resource], time - timeline.now)
            node = timeline.next_freed(node, since)
        return self._nodes > 0

    def skip(self) -> None:
        """Pass over what was freed, when no line waits for it."""
        self._seen = self._timeline.version

    def sift(self, woken: list[Line]) -> None:
        """Add the lines that the last survey makes worth trying."""
        rows, width, cpus = self._rows, self._width, self._free[0]
        for number in range(len(self._lines)):
            row = number * width
            if rows[row + NEED] <= cpus and self._is_offered(row):
                line = self._lines[number]
                if line.missing > 0 and self._credit(line):
                    woken.append(line)

    def wakes(self, line: Line) -> bool:
        """The same test for one line."""
        return self._is_offered(line.row * self._width) and self._credit(line)

    def _is_offered(self, row: i64) -> bool:
        limit = self._rows[row + LIMIT]
        for resource in range(self._resources):
            most = self._free[resource] if limit <= self._lasts[resource] else self._left[resource]
            if self._rows[row + NEED + resource] > most:
                return False
        return self._rows[row + KINDS] & self._kinds != 0

    def _credit(self, line: Line) -> bool:
        """Count the most room that the freed nodes can have added, and say whether it is enough."""
        units: i64 = 1
        if line.missing > self._nodes:
            part = line.options[0].parts[0]
            units = min(part.most, self._free[0] // part.need[0])
        line.missing -= units * self._nodes
        return line.missing <= 0
