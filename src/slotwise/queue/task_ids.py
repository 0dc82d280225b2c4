"""The ids of an array's tasks, which are kept as spans such as 1-100:2.

## Ids

`12` is a job, and `12-20` and `12,15` are several. A range skips ids that have no job. `12_3` and `12_1-10`
are tasks of an array, for `status`, `logs`, `cancel` and `retry`.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from math import gcd

Span = tuple[int, int, int]
"""The first, the last and the step of some task ids."""


class TaskIds:
    """The ids of one job's tasks. A task's *index* is its position among them."""

    __slots__ = ("_firsts", "_offsets", "_ranges")

    def __init__(self, spans: list[Span]) -> None:
        self._ranges = [as_range(span) for span in spans] or [range(1)]
        self._firsts = [each.start for each in self._ranges]
        self._offsets = [0, *accumulate(map(len, self._ranges))]

    def __len__(self) -> int:
        return self._offsets[-1]

    def __getitem__(self, index: int) -> int:
        span = bisect_right(self._offsets, index) - 1
        return self._ranges[span][index - self._offsets[span]]

    def index(self, task: int) -> int:
        span = bisect_right(self._firsts, task) - 1
        return self._offsets[span] + self._ranges[span].index(task)

    def between(self, first: int, last: int) -> range:
        """The indices of those of its ids that are from the first to the last."""
        return range(self._count_below(first), self._count_below(last + 1))

    def at(self, indices: range) -> Iterator[range]:
        """The ids at some indices in a row."""
        first, last = (bisect_right(self._offsets, each) - 1 for each in (indices[0], indices[-1]))
        for span in range(first, last + 1):
            offset = self._offsets[span]
            yield self._ranges[span][max(indices.start - offset, 0) : indices.stop - offset]

    def _count_below(self, task: int) -> int:
        span = max(bisect_right(self._firsts, task) - 1, 0)
        return self._offsets[span] + bisect_right(self._ranges[span], task - 1)

    def indices(self, spans: list[Span]) -> Iterator[range]:
        """Of those of these ids that it has. With no spans, all."""
        if not spans:
            yield range(len(self))
        for wanted in map(as_range, spans):
            first = max(bisect_right(self._firsts, wanted.start) - 1, 0)
            for span in range(first, bisect_right(self._firsts, wanted.stop - 1)):
                yield _common_indices(self._ranges[span], wanted, self._offsets[span])


def as_spans(ranges: Iterable[range]) -> list[Span]:
    return [(each[0], each[-1], each.step if len(each) > 1 else 1) for each in ranges]


def as_range(span: Span) -> range:
    return range(span[0], span[1] + 1, span[2])


def format_spans(spans: list[Span]) -> str:
    """As they are typed: 1-100:2,200."""
    return ",".join(
        str(first) + (f"-{last}" if last > first else "") + (f":{step}" if step > 1 else "")
        for first, last, step in spans
    )


def count_tasks(spans: list[Span]) -> int:
    """A job that is no array has one task."""
    return sum((last - first) // step + 1 for first, last, step in spans) or 1


def includes_task(spans: list[Span], task: int) -> bool:
    """No spans include every task."""
    return not spans or any(task in as_range(span) for span in spans)


def _common_indices(own: range, wanted: range, offset: int) -> range:
    low, high = bisect_right(own, wanted.start - 1), bisect_right(own, wanted.stop - 1)
    first = next((index for index in range(low, min(high, low + wanted.step)) if own[index] in wanted), high)
    return range(offset + first, offset + high, wanted.step // gcd(wanted.step, own.step))


def parse_array(text: str, most: int) -> tuple[list[Span], int]:
    """The ids of `--array`, and the cap that follows a `%`. Raises ValueError."""
    from slotwise.common.arguments import parse_ranges

    ids, is_capped, cap = text.partition("%")
    if is_capped and not (cap.strip().isdecimal() and len(cap.strip()) < 10):
        raise ValueError(f"{cap!r} is not a number of tasks to run at once, as in 1-100%4")
    return as_spans(parse_ranges(ids, most)), int(cap or 0)
