"""The running jobs in the order of their ends, and how far Slurm looks ahead among them for room.

It takes them off some nodes a batch at a time, and tests after each. The first batch reaches 30 to
60 s past the first end, and each other twice as far. A batch stops only when the job that ends next,
on any node, is beyond its reach.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import Run
from slotwise.engine.nodeset import has
from slotwise.engine.request import SEAT

FIRST_REACH: Final = 30


class Batches:
    def __init__(self, epoch: i64) -> None:
        self.runs: Final[list[Run]] = []
        self._epoch: Final = epoch

    def add(self, run: Run) -> None:
        self.runs.insert(self._place_after(run.end), run)

    def remove(self, run: Run) -> None:
        place = self._place_after(run.end - 1)
        while self.runs[place] is not run:
            place += 1
        self.runs.pop(place)

    def end_of(self, ready: i64, nodes: vec[i64]) -> i64:
        """The last end on a set of nodes in the batch that makes room, which there is from `ready` on."""
        runs = self.runs
        first = self._nearest(nodes, 0, 1)
        if first == len(runs) or runs[first].end > ready:  # it waits for a reservation to end
            return ready
        origin = runs[first].end - (runs[first].end + self._epoch) % FIRST_REACH + FIRST_REACH
        following = max(first, self._nearest(nodes, self._place_after(ready - 1) - 1, -1) + 1)
        reach: i64 = FIRST_REACH
        while following < len(runs) and origin + reach < runs[following].end:
            reach *= 2
        if origin + reach < ready:
            return ready
        within = self._place_after(origin + reach) - 1
        last = self._nearest(nodes, within, 1)
        return max(ready, runs[last if last < len(runs) else self._nearest(nodes, within, -1)].end)

    def _nearest(self, nodes: vec[i64], place: i64, step: i64) -> i64:
        """The place of the next run on those nodes in one direction, or that beyond the list."""
        while 0 <= place < len(self.runs):
            seats = self.runs[place].seats
            for seat in range(0, len(seats), SEAT):
                if has(nodes, seats[seat]):
                    return place
            place += step
        return place

    def _place_after(self, time: i64) -> i64:
        low: i64 = 0
        high: i64 = len(self.runs)
        while low < high:
            middle = (low + high) >> 1
            if self.runs[middle].end <= time:
                low = middle + 1
            else:
                high = middle
        return low
