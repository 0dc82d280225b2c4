"""The ids of an array's tasks, kept as spans, and each one's place among them."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from math import gcd

from slotwise.queue.requests import Span


def as_range(span: Span) -> range:
    return range(span[0], span[1] + 1, span[2])


def spell(spans: list[Span]) -> str:
    """As they are typed: 1-100:2,200."""
    return ",".join(
        str(first) + (f"-{last}" if last > first else "") + (f":{step}" if step > 1 else "")
        for first, last, step in spans
    )


def count(spans: list[Span]) -> int:
    """A job that is no array has one task."""
    return sum((last - first) // step + 1 for first, last, step in spans) or 1


def includes(spans: list[Span], task: int) -> bool:
    """No spans include every task."""
    return not spans or any(task in as_range(span) for span in spans)


class TaskIds:
    __slots__ = ("_firsts", "_offsets", "_ranges")

    def __init__(self, spans: list[Span]) -> None:
        self._ranges = [as_range(span) for span in spans] or [range(1)]
        self._firsts = [each.start for each in self._ranges]
        self._offsets = [0, *accumulate(map(len, self._ranges))]

    def __len__(self) -> int:
        return self._offsets[-1]

    def __getitem__(self, place: int) -> int:
        span = bisect_right(self._offsets, place) - 1
        return self._ranges[span][place - self._offsets[span]]

    def place(self, task: int) -> int:
        span = bisect_right(self._firsts, task) - 1
        return self._offsets[span] + self._ranges[span].index(task)

    def places(self, spans: list[Span]) -> Iterator[range]:
        """Of those of these ids that it has. With no spans, all."""
        if not spans:
            yield range(len(self))
        for wanted in map(as_range, spans):
            first = max(bisect_right(self._firsts, wanted.start) - 1, 0)
            for span in range(first, bisect_right(self._firsts, wanted.stop - 1)):
                yield _common_places(self._ranges[span], wanted, self._offsets[span])


def _common_places(own: range, wanted: range, offset: int) -> range:
    low, high = bisect_right(own, wanted.start - 1), bisect_right(own, wanted.stop - 1)
    first = next((place for place in range(low, min(high, low + wanted.step)) if own[place] in wanted), high)
    return range(offset + first, offset + high, wanted.step // gcd(wanted.step, own.step))
