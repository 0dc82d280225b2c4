"""The nodes as a job sees them when it looks for room: without the jobs that it may preempt."""

from bisect import bisect_right
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import Run
from slotwise.engine.nodes import has
from slotwise.engine.placement.request import ENTRY
from slotwise.engine.placement.search import Search
from slotwise.engine.policies.slurm.selection import ConsTresSelector, EarliestFreeIndexes

FIRST_REACH: Final = 30


class RunningJobs:
    """The running jobs in the order of their ends, and how far Slurm looks ahead among them for room.

    It takes them off some nodes a batch at a time, and tests after each. The first batch reaches 30 to
    60 s past the first end, and each other twice as far. A batch stops only when the job that ends next,
    on any node, is beyond its reach.
    """

    def __init__(self, epoch: i64) -> None:
        self.runs: Final[list[Run]] = []
        self._ends: Final[list[int]] = []
        self._epoch: Final = epoch

    def add(self, run: Run) -> None:
        place = self._place_after(run.end)
        self.runs.insert(place, run)
        self._ends.insert(place, run.end)

    def remove(self, run: Run) -> None:
        place = self._place_after(run.end - 1)
        while self.runs[place] is not run:
            place += 1
        del self.runs[place], self._ends[place]

    def sort(self) -> None:
        """After some ends have changed."""
        self.runs.sort(key=lambda run: run.end)
        self._ends[:] = [run.end for run in self.runs]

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
            allocation = self.runs[place].allocation
            for entry in range(0, len(allocation), ENTRY):
                if has(nodes, allocation[entry]):
                    return place
            place += step
        return place

    def _place_after(self, time: i64) -> i64:
        return bisect_right(self._ends, time)


class NodeView:
    """That of jobs which preempt none has the engine's own timeline."""

    def __init__(
        self, search: Search, selector: ConsTresSelector, epoch: i64, preempts: frozenset[str]
    ) -> None:
        self.search: Final = search
        self.timeline: Final = search.fit.timeline
        self.selector: Final = selector
        self.preempts: Final = preempts
        self.running: Final = RunningJobs(epoch)
        self.earliest_free: Final = EarliestFreeIndexes(self.timeline)

    def count(self, run: Run, runs: i64) -> None:
        """For a run that has been put on its timeline (1) or taken off (-1)."""
        if runs > 0:
            self.running.add(run)
        else:
            self.running.remove(run)
        self.search.fit.mark_freed(run.allocation)  # the indexes of earliest times follow starts too
