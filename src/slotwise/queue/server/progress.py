"""The state of each of a job's tasks, in a byte. Those beyond the bytes that are kept are waiting."""

from collections.abc import Collection, Iterable, Iterator
from typing import Final

WAITING: Final = 0
SEATED: Final = 1
DONE: Final = 2
FAILED: Final = 3
CANCELLED: Final = 4
SKIPPED: Final = 5
"""Cancelled because an earlier job did not succeed."""

CHUNK: Final = 512
"""So many are stored together."""


class Progress:
    __slots__ = ("_changed", "_first_waiting", "_states", "counts", "size")

    def __init__(self, size: int, chunks: Iterable[tuple[int, bytes]] = ()) -> None:
        self.size: Final = size
        self._states: Final = bytearray()
        for chunk, states in chunks:
            self._reach(chunk * CHUNK + len(states))
            self._states[chunk * CHUNK : chunk * CHUNK + len(states)] = states
        self.counts: Final = [self._states.count(state) for state in range(SKIPPED + 1)]
        self.counts[WAITING] += size - len(self._states)
        self._first_waiting = 0
        self._changed: tuple[int, ...] | set[int] = ()  # most jobs wait, and an empty set is large

    def __getitem__(self, place: int) -> int:
        return self._states[place] if place < len(self._states) else WAITING

    def __setitem__(self, place: int, state: int) -> None:
        self._reach(place + 1)
        self.counts[self._states[place]] -= 1
        self.counts[state] += 1
        self._states[place] = state
        self._note(place, place, state)

    def seat(self, most: int) -> list[int]:
        """The places of the first tasks that wait, which are seated from now on."""
        places = []
        for _ in range(min(most, self.counts[WAITING])):
            place = self._states.find(WAITING, self._first_waiting)
            self._first_waiting = place = len(self._states) if place < 0 else place
            self[place] = SEATED
            places.append(place)
        return places

    def seat_first(self, last: Collection[int]) -> list[int]:
        """As `seat(1)`, but the places in `last` come after all others."""
        if not last or len(last := [p for p in last if self[p] == WAITING]) == self.counts[WAITING]:
            return self.seat(1)
        for place in last:
            self[place] = SEATED
        first = self.seat(1)
        for place in last:
            self[place] = WAITING
        return first

    def move(self, places: range, old: int, new: int) -> int:
        """Change those that are in one state, and say how many were."""
        if not places or not self.counts[old]:
            return 0
        self._reach(places[-1] + 1)
        cut = slice(places.start, places[-1] + 1, places.step)
        states = self._states[cut]
        if moved := states.count(old):
            self._states[cut] = states.replace(bytes([old]), bytes([new]))
            self.counts[old] -= moved
            self.counts[new] += moved
            self._note(places[states.find(old)], places[states.rfind(old)], new)
        return moved

    def take_changes(self) -> Iterator[tuple[int, bytes]]:
        changed, self._changed = self._changed, ()
        return ((chunk, bytes(self._states[chunk * CHUNK : (chunk + 1) * CHUNK])) for chunk in changed)

    def _reach(self, length: int) -> None:
        if length > len(self._states):
            self._states.extend(bytes(length - len(self._states)))

    def _note(self, first: int, last: int, state: int) -> None:
        if state == WAITING:
            self._first_waiting = min(self._first_waiting, first)
        if isinstance(self._changed, tuple):
            self._changed = set()
        self._changed.update(range(first // CHUNK, last // CHUNK + 1))
