"""The nodes that one pass has closed to the jobs still to come, in slices of time."""

from typing import Final

from librt.vecs import append, extend, vec
from mypy_extensions import i64

from slotwise.engine.nodeset import BITS
from slotwise.engine.request import SEAT
from slotwise.model.resources import FOREVER


class Slate:
    def __init__(self, words: i64) -> None:
        self._words: Final = words
        self._begins = vec[i64]([-FOREVER, FOREVER])
        self._rows = vec[i64]([0, 0])
        """Where each slice has its words in `_closed`."""
        self._closed = vec[i64]([0] * words)
        self._slices: i64 = 1

    def wipe(self) -> None:
        self._slices, self._begins[1] = 1, FOREVER
        for word in range(self._words):
            self._closed[word] = 0

    def close(self, seats: vec[i64], start: i64, end: i64) -> None:
        first = self._split(start)
        past = self._split(end) if end < FOREVER else self._slices
        closed, rows = self._closed, self._rows
        for seat in range(0, len(seats), SEAT):
            word, bit = seats[seat] // BITS, i64(1) << (seats[seat] % BITS)
            for place in range(first, past):
                closed[rows[place] + word] |= bit

    def close_for_good(self, nodes: vec[i64]) -> None:
        for cell in range(self._slices * self._words):
            self._closed[cell] |= nodes[cell % self._words]

    def narrow(self, nodes: vec[i64], start: i64, last: i64) -> bool:
        """Take out of a set those that are closed at any time from start to last. Say if some are left."""
        closed, begins, place = self._closed, self._begins, self._place_at(start)
        left: i64 = 1
        while left and place < self._slices and begins[place] <= last:
            left, row = i64(0), self._rows[place]
            for word in range(self._words):
                nodes[word] &= ~closed[row + word]
                left |= nodes[word]
            place += 1
        return left != 0

    def next_opening(self, nodes: vec[i64], start: i64, last: i64) -> i64:
        """When one of some nodes next opens, or FOREVER. Slurm looks only one slice beyond `last`."""
        closed, rows, place = self._closed, self._rows, self._place_at(start)
        while place + 1 < self._slices:
            before, after = rows[place], rows[place + 1]
            for word in range(self._words):
                if nodes[word] & closed[before + word] & ~closed[after + word]:
                    return self._begins[place + 1]
            if self._begins[place] > last:
                break
            place += 1
        return FOREVER

    def _place_at(self, time: i64) -> i64:
        low: i64 = 0
        count = self._slices
        while count > 1:
            half = count >> 1
            low = low + half if self._begins[low + half] <= time else low
            count -= half
        return low

    def _split(self, time: i64) -> i64:
        """The slice that begins at a time, made if there is none."""
        place, row = self._place_at(time), self._slices * self._words
        if self._begins[place] == time:
            return place
        if row == len(self._closed):
            self._closed = extend(self._closed, self._closed[: self._words])
            self._begins, self._rows = append(self._begins, 0), append(self._rows, 0)
        begins, rows, moved = self._begins, self._rows, self._slices
        for word in range(self._words):
            self._closed[row + word] = self._closed[rows[place] + word]
        while moved > place:
            begins[moved + 1], rows[moved + 1] = begins[moved], rows[moved]
            moved -= 1
        begins[place + 1], rows[place + 1] = time, row
        self._slices += 1
        return place + 1
