"""Chooses the nodes for a job whose start is already fixed."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.nodes import BITS, lowest
from slotwise.engine.placement.fit import Fit
from slotwise.engine.placement.request import ENTRY, Chunk, Request
from slotwise.engine.timeline.timeline import Timeline
from slotwise.model.resources import FOREVER

SCALE: Final = 1 << 20


class Preference:
    """An order among the nodes that have room. The lowest key goes first, then the first node."""

    def key(self, chunk: Chunk, node: i64) -> i64:
        raise NotImplementedError


class BestFit(Preference):
    """Best fit: the node with the least free, each resource counted as a share of the largest node's."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline: Final = timeline
        timeline.weigh_nodes()

    def key(self, chunk: Chunk, node: i64) -> i64:
        return self._timeline.slack[node]


class BusiestFirst(Preference):
    """For a later start: nodes that are of no use now go first, which leaves the others for backfill."""

    def __init__(self, fit: Fit) -> None:
        self._fit: Final = fit

    def key(self, chunk: Chunk, node: i64) -> i64:
        now = self._fit.timeline.now
        return self._fit.room(chunk, node, now, now + 1)


class LeastLacking(Preference):
    """For a job with no start in sight: the nodes that lack the least."""

    def __init__(self, fit: Fit) -> None:
        self._fit: Final = fit

    def key(self, chunk: Chunk, node: i64) -> i64:
        return int(self._fit.lack(chunk, node) * SCALE)


class NodeSelector:
    """Makes a request's allocation, by the policy's choice of nodes."""

    def __init__(self, fit: Fit) -> None:
        self.fit: Final = fit
        self.missing: i64 = 0
        """After a failure, the units that found no room, where that is known; otherwise 1."""
        self.short_chunk: i64 = 0
        self._ranked: Final[Heap[None]] = Heap()
        self._allocation = vec[i64]()
        self._cutoff: i64 = 0
        """Nodes with higher keys lose to one that can take all the units. For now, nodes come in order."""
        self._start: i64 = 0
        self._end: i64 = 0
        self._preference: Preference | None = None

    def find(self, request: Request, start: i64, preference: Preference | None, among: vec[i64]) -> vec[i64]:
        """Nodes for every chunk, or none. `among`, unless empty, holds all the nodes that may have room."""
        if len(request.only_allocation):
            self.missing, self.short_chunk = 1, 0
            fits = self.fit.room(request.chunks[0], request.only_allocation[0], start, request.end(start))
            return request.only_allocation if fits else vec[i64]()
        self._allocation = vec[i64]()
        self._start, self._end, self._preference = start, request.end(start), preference
        for index in range(len(request.chunks)):
            chunk = request.chunks[index]
            missing = self._fill(chunk, index, chunk.units, among)
            while missing and index and chunk.most == 1 and self._borrow(request, index, {int(index)}):
                missing -= 1
            if missing:
                self.missing = missing if len(request.chunks) == 1 else i64(1)
                self.short_chunk = index
                return vec[i64]()
        return self._allocation

    def _fill(self, chunk: Chunk, index: i64, units: i64, among: vec[i64]) -> i64:
        """Place units on nodes that no chunk has yet, and return how many are left over."""
        timeline = self.fit.timeline
        taken = len(self._allocation)
        self._ranked.size = 0
        self._cutoff = FOREVER
        if len(among) or self._start > timeline.now:
            for node in among if len(among) else chunk.usable.nodes:
                units -= self._offer(chunk, index, node, units, taken)
        else:
            word, nodes = timeline.index.next_word(chunk.usable.words, chunk.lookups, 0)
            while nodes:
                units -= self._offer(chunk, index, word * BITS + lowest(nodes), units, taken)
                if not units:
                    return 0
                nodes &= nodes - 1
                if not nodes:
                    word, nodes = timeline.index.next_word(chunk.usable.words, chunk.lookups, word + 1)
        while units and self._ranked.size:
            node = self._ranked.tie()
            self._ranked.pop()
            units -= self._place(node, min(units, self.fit.room(chunk, node, self._start, self._end)), index)
        return units

    def _offer(self, chunk: Chunk, index: i64, node: i64, units: i64, taken: i64) -> i64:
        """Place what fits on a node; or, if nodes are ranked, only enter it in the ranking."""
        preference = self._preference
        key = i64(0) if preference is None else preference.key(chunk, node)
        if not units or key > self._cutoff:
            return 0
        for entry in range(0, taken, ENTRY):
            if self._allocation[entry] == node:
                return 0
        room = self.fit.room(chunk, node, self._start, self._end)
        if not room:
            return 0
        if preference is None:
            return self._place(node, min(units, room), index)
        self._ranked.push(key, node, None)
        if room >= units:
            self._cutoff = key if self._start > self.fit.timeline.now else key - 1
        return 0

    def _place(self, node: i64, units: i64, index: i64) -> i64:
        allocation = self._allocation if len(self._allocation) else vec[i64](capacity=ENTRY)
        self._allocation = append(append(append(allocation, node), units), index)
        return units

    def _borrow(self, request: Request, index: i64, asked: set[int]) -> bool:
        """Take a node from another chunk that can find itself a new one: a step of bipartite matching."""
        chunk = request.chunks[index]
        for entry in range(0, len(self._allocation), ENTRY):
            node, lender = self._allocation[entry], self._allocation[entry + 2]
            if lender in asked or request.chunks[lender].most > 1 or not chunk.usable.has(node):
                continue
            if self.fit.room(chunk, node, self._start, self._end):
                asked.add(lender)
                if not self._fill(request.chunks[lender], lender, 1, vec[i64]()) or self._borrow(
                    request, lender, asked
                ):
                    self._allocation[entry + 2] = index
                    return True
        return False
