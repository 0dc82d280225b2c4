"""A min-heap over machine integers. `heapq` would box every key and compare tuples."""

# Compiled by mypyc.

from typing import Final, Generic, TypeVar

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.model.resources import FOREVER

T = TypeVar("T")

WIDTH: Final = 3
"""An entry is its key, its tie-breaker and the place of its item. Items themselves never move."""


class Heap(Generic[T]):
    """Items by the least key. A second number decides between equal keys."""

    def __init__(self) -> None:
        self.size: i64 = 0
        self._entries = vec[i64]()
        self._items: Final[list[T]] = []

    def key(self) -> i64:
        """The least key, or FOREVER in an empty heap."""
        return self._entries[0] if self.size else i64(FOREVER)

    def tie(self) -> i64:
        return self._entries[1]

    def top(self) -> T:
        return self._items[self._entries[2]]

    def item(self, place: i64) -> T:
        """The items, in no useful order, are at the places below `size`."""
        return self._items[self._entries[place * WIDTH + 2]]

    def push(self, key: i64, tie: i64, item: T) -> None:
        hole = self.size
        if hole == len(self._items):
            self._items.append(item)
            self._entries = append(append(append(self._entries, 0), 0), hole)
        self.size += 1
        place = self._entries[hole * WIDTH + 2]
        self._items[place] = item
        self._settle(hole, key, tie, place)

    def pop(self) -> None:
        entries = self._entries
        self.size -= 1
        last = self.size * WIDTH
        key, tie, place = entries[last], entries[last + 1], entries[last + 2]
        entries[last + 2] = entries[2]  # the next push reuses the popped item's place
        hole: i64 = 0
        child: i64 = WIDTH
        while child < last:
            other = child + WIDTH
            if other < last and less(entries[other], entries[other + 1], entries[child], entries[child + 1]):
                child = other
            entries[hole] = entries[child]
            entries[hole + 1] = entries[child + 1]
            entries[hole + 2] = entries[child + 2]
            hole, child = child, 2 * child + WIDTH
        if last:
            self._settle(hole // WIDTH, key, tie, place)

    def _settle(self, hole: i64, key: i64, tie: i64, place: i64) -> None:
        entries = self._entries
        at = hole * WIDTH
        while hole:
            hole = (hole - 1) >> 1
            parent = hole * WIDTH
            if not less(key, tie, entries[parent], entries[parent + 1]):
                break
            entries[at] = entries[parent]
            entries[at + 1] = entries[parent + 1]
            entries[at + 2] = entries[parent + 2]
            at = parent
        entries[at] = key
        entries[at + 1] = tie
        entries[at + 2] = place


def less(key: i64, tie: i64, other_key: i64, other_tie: i64) -> bool:
    return key < other_key or (key == other_key and tie < other_tie)
