"""The nodes as a job sees them when it looks for room: without the jobs that it may preempt."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import Run
from slotwise.engine.nodes import NodeSet
from slotwise.engine.placement.request import ENTRY, Chunk
from slotwise.engine.placement.search import Search
from slotwise.engine.policies.slurm.node_order import EarliestFreeIndex, FirstEnds
from slotwise.engine.policies.slurm.reserved_nodes import OpenNodes
from slotwise.engine.policies.slurm.selection import ConsTresSelector
from slotwise.engine.timeline.timeline import NO_NODE, Timeline

FIRST_REACH: Final = 30


class RunningJobs:
    """The running jobs in the order of their ends, and how far Slurm looks ahead among them for room.

    It takes them off some nodes a batch at a time, and tests after each. The first batch reaches 30 to
    60 s past the first end, and each other twice as far. A batch stops only when the job that ends next,
    on any node, is beyond its reach.
    """

    def __init__(self, timeline: Timeline, epoch: i64) -> None:
        self.runs: Final[list[Run]] = []
        self.on_node: Final[list[list[Run]]] = [[] for _ in timeline.profiles]
        self._epoch: Final = epoch

    def add(self, run: Run) -> None:
        place = _place_after(run.end, self.runs)
        self.runs[place:place] = [run]  # which moves a long list faster than `insert`
        for entry in range(0, len(run.allocation), ENTRY):
            on_node = self.on_node[run.allocation[entry]]
            on_node.insert(_place_after(run.end, on_node), run)

    def remove(self, run: Run) -> None:
        _remove(run, self.runs)
        for entry in range(0, len(run.allocation), ENTRY):
            _remove(run, self.on_node[run.allocation[entry]])

    def sort(self) -> None:
        """After some ends have changed."""
        for runs in (self.runs, *self.on_node):
            runs.sort(key=lambda run: run.end)

    def end_of(self, ready: i64, nodes: OpenNodes, ends: FirstEnds) -> i64:
        """The last end on some nodes in the batch that makes room, which there is from `ready` on."""
        runs, first = self.runs, ends.first(nodes, ready)
        if first > ready:  # it waits for a reservation to end
            return ready
        origin = first - (first + self._epoch) % FIRST_REACH + FIRST_REACH
        place = _place_after(ready - 1, runs)
        following = (
            self._nearest(nodes, place - 1, -1) + 1 if first < ready else self._nearest(nodes, place, 1)
        )
        reach: i64 = FIRST_REACH
        while following < len(runs) and origin + reach < runs[following].end:
            reach *= 2
        if origin + reach < ready:
            return ready
        within = _place_after(origin + reach, runs) - 1
        last = self._nearest(nodes, within, 1)
        return max(ready, runs[last if last < len(runs) else self._nearest(nodes, within, -1)].end)

    def _nearest(self, nodes: OpenNodes, place: i64, step: i64) -> i64:
        """The place of the next run on those nodes in one direction, or that beyond the list."""
        runs = self.runs
        while 0 <= place < len(runs):
            run = runs[place]
            if nodes.has_any(run.allocation) if run.only_node == NO_NODE else nodes.has(run.only_node):
                break
            place += step
        return place


def _place_after(time: i64, runs: list[Run]) -> i64:
    """`bisect` would box each end."""
    low: i64 = 0
    high: i64 = len(runs)
    while low < high:
        middle = (low + high) >> 1
        if runs[middle].end <= time:
            low = middle + 1
        else:
            high = middle
    return low


def _remove(run: Run, runs: list[Run]) -> None:
    place = _place_after(run.end - 1, runs)
    while runs[place] is not run:
        place += 1
    runs.pop(place)


class NodeView:
    """That of jobs which preempt none has the engine's own timeline."""

    def __init__(
        self, search: Search, selector: ConsTresSelector, epoch: i64, preempts: frozenset[str]
    ) -> None:
        self.search: Final = search
        self.timeline: Final = search.fit.timeline
        self.selector: Final = selector
        self.preempts: Final = preempts
        self.running: Final = RunningJobs(self.timeline, epoch)
        self._earliest_free: Final[dict[tuple[NodeSet, tuple[int, ...]], EarliestFreeIndex]] = {}
        self._first_ends: Final[dict[NodeSet, FirstEnds]] = {}

    def orders_for(self, chunk: Chunk, partition: NodeSet) -> tuple[EarliestFreeIndex, FirstEnds]:
        """Jobs of nearly one size in a partition share an index: that of no more than each of them needs."""
        amounts = [int(chunk.floor[number]) for number in range(self.timeline.resources)]
        need = tuple([1 << amount.bit_length() >> 1 for amount in amounts])
        if (partition, need) not in self._earliest_free:
            self._earliest_free[partition, need] = EarliestFreeIndex(self.timeline, partition, vec[i64](need))
        if partition not in self._first_ends:
            self._first_ends[partition] = FirstEnds(self.timeline, partition, self.running.on_node)
        return self._earliest_free[partition, need], self._first_ends[partition]

    def count(self, run: Run, runs: i64) -> None:
        """For a run that has been put on its timeline (1) or taken off (-1)."""
        if runs > 0:
            self.running.add(run)
        else:
            self.running.remove(run)
        self.search.fit.mark_freed(run.allocation)  # the indexes of earliest times follow starts too
