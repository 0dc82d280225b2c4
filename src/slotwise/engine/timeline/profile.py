"""What is free on one node, from now on: a step function for each resource.

The steps are rows of one flat table: a time, then each resource's level from that time to the next
row's. The first row is in force now, and the last, at FOREVER, only ends the scans. A need is a
vector with an amount for each resource, and intervals are half-open.
"""

from typing import Final

from librt.vecs import append, extend, vec
from mypy_extensions import i64

from slotwise.model.resources import FOREVER

FAR: Final = 128
"""So many rows from the nearest earlier search, one has gone to another part of the table."""


class Profile:
    """One node's free resources over time."""

    def __init__(self, capacity: vec[i64]) -> None:
        self.capacity: Final = capacity
        self._width: Final[i64] = len(capacity) + 1
        self._rows = extend(append(extend(vec[i64]([-FOREVER]), capacity), FOREVER), capacity)
        self._last: i64 = self._width
        self.keeps_spare_rows = False
        """Those that only repeat the one before. To make room in a long table, few rows then move."""
        self.was_overcommitted = False
        """Whether more has ever been held than there is."""
        self._last_drop: i64 = -FOREVER
        """No level falls after this time, so a search for the lowest one can stop there."""
        self._near: i64 = 0
        self._other: i64 = 0
        """The numbers of two rows that were found lately."""

    def copy_from(self, other: "Profile") -> None:
        self._rows, self._last, self._last_drop = other._rows[:], other._last, other._last_drop
        self.was_overcommitted = other.was_overcommitted

    def free_now(self, resource: i64) -> i64:
        return self._rows[resource + 1]

    def next_change(self) -> i64:
        return self._rows[self._width]

    def free_at(self, resource: i64, time: i64) -> i64:
        return self._rows[self._row_at(time) + resource + 1]

    def free_at_last(self, resource: i64) -> i64:
        """What is free once every hold with an end has ended."""
        return self._rows[self._last - self._width + resource + 1]

    def first_drop(self, resource: i64) -> tuple[i64, i64]:
        """When a resource first falls below what is free now, and to what."""
        rows, width, last_drop = self._rows, self._width, self._last_drop
        column = resource + 1
        level = rows[column]
        row = width
        while rows[row] <= last_drop:
            if rows[row + column] < level:
                return rows[row], rows[row + column]
            row += width
        return FOREVER, level

    def next_step(self, time: i64) -> i64:
        """The first change after a time, or FOREVER if nothing falls any more."""
        step = self._rows[self._row_at(time) + self._width]
        return step if step <= self._last_drop else i64(FOREVER)

    def room(self, need: vec[i64], start: i64, end: i64, most: i64) -> i64:
        """How many times, up to `most`, the need stays free from start to end."""
        rows, width = self._rows, self._width
        first = self._row_at(start)
        end = min(end, self._last_drop + 1)
        for resource in range(len(need)):
            amount = need[resource]
            if amount:
                column = resource + 1
                lowest = rows[first + column]
                row = first + width
                while lowest >= amount and rows[row] < end:
                    lowest = min(lowest, rows[row + column])
                    row += width
                if lowest < amount:
                    return 0
                if most > 1:
                    most = min(most, lowest // amount)
        return most

    def earliest(self, need: vec[i64], count: i64, length: i64, after: i64, before: i64, enough: i64) -> i64:
        """The first time in [after, before) from which `count` needs stay free, or FOREVER.

        They must stay free for `length`, or only until the time `enough` if that comes sooner.
        """
        rows, width = self._rows, self._width
        enough = min(enough, self._last_drop + 1)
        first, start = self._row_at(after), after
        if self.keeps_spare_rows:
            first = self._leap(first, need[0] * count, length, after, before, enough)
            start = max(after, rows[first])
            if start >= before:
                return FOREVER
        resource: i64 = 0
        agreed: i64 = 0
        while agreed < len(need):  # each resource in turn puts the start off, until none does
            agreed += 1
            if need[resource]:
                amount, column = need[resource] * count, resource + 1
                row, end = first, min(start + length, enough)
                while row == first or rows[row] < end:
                    if rows[row + column] < amount:
                        row += width
                        while rows[row] < before and rows[row + column] < amount:
                            row += width
                        if rows[row] >= before:
                            return FOREVER
                        first, start, agreed = row, rows[row], 1
                        end = min(start + length, enough)
                    row += width
            resource = resource + 1 if resource + 1 < len(need) else i64(0)
        return start if start < before else i64(FOREVER)

    def _leap(self, first: i64, cpus: i64, length: i64, start: i64, before: i64, enough: i64) -> i64:
        """Pass over rows at which so many cpus cannot start. In a full timeline, few need be read.

        It reads each stretch from its end, since a lack of cpus there rules out every start up to it.
        """
        rows, width = self._rows, self._width
        while cpus and start < min(before, enough):
            row = self._row_at(min(start + length, enough) - 1)
            while row >= first and rows[row + 1] >= cpus:
                row -= width
            if row < first:
                break
            first = row + width
            start = rows[first]
        return first

    def add(self, need: vec[i64], count: i64, start: i64, end: i64, now: i64) -> None:
        """Free `count` needs from start to end, or hold them if the count is negative."""
        if self._rows[self._width] <= now:
            self.forget(now)
        if end <= now:
            return
        first: i64 = 0
        if start > now:
            first = self._split(start, 0)
            if count < 0:
                self._last_drop = max(self._last_drop, start)
        stop = self._split(end, first)
        rows, width = self._rows, self._width
        signs: i64 = 0
        for resource in range(len(need)):
            change = need[resource] * count
            if change:
                cell = first + resource + 1
                while cell < stop:
                    rows[cell] += change
                    signs |= rows[cell]
                    cell += width
        if signs < 0:
            self.was_overcommitted = True
        if not self.keeps_spare_rows:
            self._merge(stop)
            self._merge(first)

    def keep_spare_rows(self, keeps: bool) -> None:
        """From now on. Those that it has are removed."""
        rows, width = self._rows, self._width
        kept: i64 = 0
        row = width
        while row <= self._last:
            for cell in range(width):
                rows[kept + width + cell] = rows[row + cell]
            if row == self._last or not self._is_repeat(kept + width):
                kept += width
            row += width
        self._last, self.keeps_spare_rows = kept, keeps

    def expect_drop(self, time: i64) -> None:
        """Note a drop that comes from freeing only the front of a hold."""
        if time < FOREVER:
            self._last_drop = max(self._last_drop, time)

    def forget(self, now: i64) -> None:
        """Drop the steps that are over."""
        self._remove(0, self._row_at(now))
        self._rows[0] = -FOREVER

    def _row_at(self, time: i64) -> i64:
        rows, width = self._rows, self._width
        if time < rows[width]:
            return 0
        if self.keeps_spare_rows:
            return self._number_near(time) * width
        return last_up_to(time, rows, 1, self._last // width, width) * width

    def _number_near(self, time: i64) -> i64:
        """That of the row at a time. As plans move in turn, most searches end near an earlier one."""
        rows, width, last = self._rows, self._width, self._last // self._width
        near, other = min(self._near, last), min(self._other, last)
        if abs(rows[other * width] - time) < abs(rows[near * width] - time):
            near, other = other, near
        reach: i64 = 2
        while True:
            low, high = max(near - reach, 0), min(near + reach, last)
            if rows[low * width] <= time and (time <= rows[high * width] or high == last):
                break
            reach *= 8
        self._near = last_up_to(time, rows, low, high - low + 1, width)
        self._other = near if reach > FAR else other
        return self._near

    def _split(self, time: i64, kept: i64) -> i64:
        """The row that begins at a time, made if there is none. The rows up to `kept` do not move."""
        row, width = self._row_at(time), self._width
        if self._rows[row] == time:
            return row
        spare = self._spare_row(row, kept)
        rows = self._rows
        if spare <= row:
            for cell in range(spare, row):
                rows[cell] = rows[cell + width]
        else:
            for cell in range(spare - 1, row - 1, -1):
                rows[cell + width] = rows[cell]
            row += width
        rows[row] = time
        return row

    def _spare_row(self, row: i64, kept: i64) -> i64:
        """The nearest one after `kept`, or else a new one at the end."""
        width = self._width
        earlier, later = row, row + width
        while self.keeps_spare_rows and later < self._last:
            if self._is_repeat(later):
                return later
            if earlier > kept and self._is_repeat(earlier):
                return earlier
            earlier, later = earlier - width, later + width
        self._last += width
        if self._last == len(self._rows):
            self._rows = extend(self._rows, self._rows[:])
        return self._last

    def _merge(self, row: i64) -> None:
        if row != 0 and row != self._last and self._is_repeat(row):
            self._remove(row, self._width)

    def _is_repeat(self, row: i64) -> bool:
        rows, width = self._rows, self._width
        cell = row + 1
        while cell < row + width and rows[cell] == rows[cell - width]:
            cell += 1
        return cell == row + width

    def _remove(self, row: i64, cells: i64) -> None:
        rows = self._rows
        self._last -= cells
        for cell in range(row, self._last + self._width):
            rows[cell] = rows[cell + cells]


def last_up_to(time: i64, table: vec[i64], first: i64, count: i64, width: i64) -> i64:
    """Of so many rows that begin with rising times, the last at or before a time. `bisect` would box each."""
    while count > 1:
        half = count >> 1
        first = first + half if table[(first + half) * width] <= time else first
        count -= half
    return first
