"""Finds the earliest start at which a job fits."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.placement.fit import Fit
from slotwise.engine.placement.request import Chunk, Request
from slotwise.engine.placement.selection import NodeSelector
from slotwise.model.resources import FOREVER


class Search:
    """The search for the first time at which all of a request's chunks have room."""

    def __init__(self, fit: Fit) -> None:
        self.fit: Final = fit
        self.selector: Final = NodeSelector(fit)
        self.useful = vec[i64]()
        """After a search for one chunk: the nodes with room at the start found, or at an earlier one."""
        self._growth: Final[Heap[None]] = Heap()
        """When each node next has room for more than is counted on it."""
        self._counted: Final = vec[i64]([-1] * len(fit.timeline.profiles))
        self._total: i64 = 0

    def earliest(self, request: Request, among: vec[i64], blocked: bool) -> i64:
        """The earliest start, or FOREVER.

        `among`, unless empty, holds all the nodes that may have room. `blocked` says that it is not now.
        """
        return self.earliest_from(request, self.fit.timeline.now, among, blocked)

    def earliest_from(self, request: Request, start: i64, among: vec[i64], blocked: bool) -> i64:
        start = self._first_room(request, start, among, blocked)
        return start if start < request.start_before else i64(FOREVER)

    def _first_room(self, request: Request, start: i64, among: vec[i64], blocked: bool) -> i64:
        if len(request.only_allocation):
            return self.fit.earliest(
                request.chunks[0], request.only_allocation[0], 1, request.limit, start, FOREVER, FOREVER
            )
        if len(request.chunks) == 1:
            chunk = request.chunks[0]
            return self._for_chunk(
                chunk, request, start, among if len(among) else chunk.usable.nodes, blocked
            )
        while start < FOREVER:
            for chunk in request.chunks:
                start = (
                    self._for_chunk(chunk, request, start, chunk.usable.nodes, False)
                    if start < FOREVER
                    else start
                )
            if start == FOREVER or len(self.selector.find(request, start, None, vec[i64]())):
                break
            start = self._next_growth(request, start)  # the chunks want the same nodes
        self.begin()
        return start

    def _for_chunk(self, chunk: Chunk, request: Request, after: i64, nodes: vec[i64], blocked: bool) -> i64:
        self.begin()
        before: i64 = FOREVER
        changes = self.fit.timeline.next_change
        waits_for_change = blocked and chunk.units == 1 and not chunk.whole
        for node in nodes:
            if not (waits_for_change and changes[node] >= before):
                time = self.offer(chunk, request, node, after, before)
                if time < FOREVER and chunk.units == 1:
                    before = time + 1
        while (start := self.next_time()) < FOREVER:
            if self.step(chunk, request):
                return start
        return FOREVER

    # A search for one chunk, step by step

    def begin(self) -> None:
        for node in self.useful:
            self._counted[node] = -1
        self.useful, self._total, self._growth.size = vec[i64](), 0, 0

    def offer(self, chunk: Chunk, request: Request, node: i64, after: i64, before: i64) -> i64:
        """A node joins the search if it first has room in [after, before). Returns when, or FOREVER."""
        time = self.fit.earliest(chunk, node, 1, request.limit, after, before, FOREVER)
        if time < FOREVER:
            self._growth.push(time, node, None)
        return time

    def next_time(self) -> i64:
        """When one of its nodes next gains room, or FOREVER."""
        return self._growth.key()

    def step(self, chunk: Chunk, request: Request) -> bool:
        """Go on to that time, and say whether its nodes have room for all the units then."""
        growth, start = self._growth, self._growth.key()
        may_lose_room = self.fit.timeline.has_drops and chunk.units > 1
        while growth.key() == start:
            node = growth.tie()
            growth.pop()
            if self._counted[node] < 0:
                self._counted[node] = 0
                self.useful = append(self.useful, node)
            if chunk.most == 1 and not may_lose_room:
                self._total += 1
            else:
                self._total += self._recount(chunk, request, node, start, True)
        if self._total >= chunk.units and may_lose_room:  # to a hold that begins later
            for node in self.useful:
                self._total += self._recount(chunk, request, node, start, False)
        return self._total >= chunk.units

    def _recount(self, chunk: Chunk, request: Request, node: i64, start: i64, popped: bool) -> i64:
        room = self.fit.room(chunk, node, start, request.end(start))
        change = room - self._counted[node]
        if change or popped:
            self._counted[node] = room
            time = self.fit.earliest(chunk, node, room + 1, request.limit, start, FOREVER, FOREVER)
            if time < FOREVER:
                self._growth.push(time, node, None)
        return change

    def _next_growth(self, request: Request, start: i64) -> i64:
        soonest: i64 = FOREVER
        for chunk in request.chunks:
            for node in chunk.usable.nodes:
                more = self.fit.room(chunk, node, start, request.end(start)) + 1
                soonest = min(
                    soonest, self.fit.earliest(chunk, node, more, request.limit, start, soonest, FOREVER)
                )
        return soonest
