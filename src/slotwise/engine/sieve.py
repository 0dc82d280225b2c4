"""Picks out, from all the waiting lines, the few that can have come to fit.

A line that did not fit needs something to be freed first. The sieve compares the least that each
line needs of one node with the most that any freed node offers. It may let through a line that
does not fit, but never holds back one that does.
"""

from typing import Final

from librt.vecs import extend, vec
from mypy_extensions import i64

from slotwise.engine.jobs import NO_ROW, Line, Lines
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
        self.lines: Final = Lines()
        self._rows = vec[i64]([0] * self._width)
        self._seen: i64 = 0
        # The offer: for each resource the most that is free now, for how long, and what is left then.
        self._free: Final = vec[i64]([0] * resources)
        self._lasts: Final = vec[i64]([0] * resources)
        self._left: Final = vec[i64]([0] * resources)
        self._kinds: i64 = 0
        self._nodes: i64 = 0

    def add(self, line: Line) -> None:
        if not len(line.least):
            line.least = self._least(line)
        line.row = self.lines.size
        self.lines.push(line)
        row = line.row * self._width
        if row == len(self._rows):
            self._rows = extend(self._rows, self._rows[:])
        rows, least = self._rows, line.least
        for cell in range(self._width):
            rows[row + cell] = least[cell]

    def _least(self, line: Line) -> vec[i64]:
        least = vec[i64]([FOREVER] * self._width)
        least[KINDS] = 0
        for option in line.options:
            least[LIMIT] = min(least[LIMIT], option.limit)
            for part in option.parts:
                least[KINDS] |= part.territory.kinds
                for resource in range(self._resources):
                    least[NEED + resource] = min(least[NEED + resource], part.floor[resource])
        return least

    def remove(self, line: Line) -> None:
        last = self.lines.pop()
        if last is not line:
            rows, width = self._rows, self._width
            for cell in range(width):
                rows[line.row * width + cell] = rows[last.row * width + cell]
            self.lines.items[line.row] = last
            last.row = line.row
        line.row = NO_ROW

    def survey(self) -> bool:
        """Take stock of the nodes freed since the last pass, and say whether they offer anything."""
        timeline, since = self._timeline, self._seen
        node = timeline.first_freed(since)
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

    def end_pass(self) -> None:
        self._seen = self._timeline.version

    def sift(self, woken: Lines) -> None:
        """Add the lines that the last survey makes worth trying. Most are ruled out by their cpus."""
        rows, width = self._rows, self._width
        free, lasts, left = self._free[0], self._lasts[0], self._left[0]
        for number in range(self.lines.size):
            row = number * width
            cpus = free if rows[row + LIMIT] <= lasts else left
            if rows[row + NEED] <= cpus and self._is_offered(row):
                line = self.lines.items[number]
                if line.missing > 0 and self._credit(line):
                    woken.push(line)

    def wakes(self, line: Line) -> bool:
        """The same test for one line."""
        return self.offers(line) and self._credit(line)

    def offers(self, line: Line) -> bool:
        return self._is_offered(line.row * self._width)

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
            units = part.most if part.whole else min(part.most, self._free[0] // part.need[0])
        line.missing -= units * self._nodes
        return line.missing <= 0
