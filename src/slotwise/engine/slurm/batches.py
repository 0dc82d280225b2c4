"""How far Slurm looks ahead for room.

It takes running jobs off some nodes in the order of their ends, a batch at a time, and tests after
each. The first batch reaches 30 to 60 s past the first end, and each other twice as far. A batch
stops only when the job that ends next, on any node, is beyond its reach.
"""

from bisect import bisect_right
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.timeline import Timeline
from slotwise.model.resources import FOREVER

FIRST_REACH: Final = 30


class Batches:
    def __init__(self, timeline: Timeline, ends: list[int], epoch: i64) -> None:
        """`ends` are those of all running jobs, in order."""
        self._timeline: Final = timeline
        self._ends: Final = ends
        self._epoch: Final = epoch

    def end_of(self, ready: i64, nodes: vec[i64]) -> i64:
        """The last end in the batch of the job whose end makes room."""
        first = ready
        for node in nodes:
            first = min(first, self._timeline.next_change[node])
        origin = first - (first + self._epoch) % FIRST_REACH + FIRST_REACH
        following = self._end_after(self._last_by(ready - 1, nodes)) if first < ready else ready
        reach: i64 = FIRST_REACH
        while origin + reach < min(following, ready):
            reach *= 2
        if origin + reach < ready:
            return ready
        last = self._last_by(origin + reach, nodes)
        if self._end_after(last) > origin + reach:
            return last
        beyond = self._first_after(last, nodes)
        return beyond if beyond < FOREVER else last

    def _end_after(self, time: i64) -> i64:
        place = bisect_right(self._ends, time)
        return i64(self._ends[place]) if place < len(self._ends) else i64(FOREVER)

    def _last_by(self, time: i64, nodes: vec[i64]) -> i64:
        last: i64 = -FOREVER
        for node in nodes:
            if self._timeline.next_change[node] <= time:
                last = max(last, self._timeline.profiles[node].last_change(time))
        return last

    def _first_after(self, time: i64, nodes: vec[i64]) -> i64:
        first: i64 = FOREVER
        for node in nodes:
            if self._timeline.next_change[node] < first:
                first = min(first, self._timeline.profiles[node].change_after(time))
        return first
