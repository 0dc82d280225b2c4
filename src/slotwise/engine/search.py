"""Finds the earliest start at which a job fits."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.fit import Fit
from slotwise.engine.request import Option, Part
from slotwise.engine.seating import Seating
from slotwise.model.resources import FOREVER


class Search:
    def __init__(self, fit: Fit) -> None:
        self.fit: Final = fit
        self.seating: Final = Seating(fit)
        self.useful = vec[i64]()
        """After a search for one part: the nodes with room at the start found, or at an earlier one."""
        self._growth: Final[Heap[None]] = Heap()
        """When each node next has room for more than is counted on it."""
        self._counted: Final = vec[i64]([-1] * len(fit.timeline.profiles))

    def earliest(self, option: Option, among: vec[i64], blocked: bool) -> i64:
        """The earliest start, or FOREVER.

        `among`, unless empty, holds all the nodes that may have room. `blocked` says that it is not now.
        """
        return self.earliest_from(option, self.fit.timeline.now, among, blocked)

    def earliest_from(self, option: Option, start: i64, among: vec[i64], blocked: bool) -> i64:
        if len(option.only_seat):
            return self.fit.earliest(
                option.parts[0], option.only_seat[0], 1, option.limit, start, FOREVER, FOREVER
            )
        if len(option.parts) == 1:
            part = option.parts[0]
            return self._for_part(part, option, start, among if len(among) else part.territory.nodes, blocked)
        while start < FOREVER:
            for part in option.parts:
                start = (
                    self._for_part(part, option, start, part.territory.nodes, False)
                    if start < FOREVER
                    else start
                )
            if start == FOREVER or len(self.seating.find(option, start, None, vec[i64]())):
                break
            start = self._next_growth(option, start)  # the parts want the same nodes
        self.useful = vec[i64]()
        return start

    def _for_part(self, part: Part, option: Option, after: i64, nodes: vec[i64], blocked: bool) -> i64:
        growth = self._growth
        growth.size = 0
        before: i64 = FOREVER
        changes = self.fit.timeline.next_change
        waits_for_change = blocked and part.units == 1 and not part.whole
        for node in nodes:
            if waits_for_change and changes[node] >= before:
                continue
            time = self.fit.earliest(part, node, 1, option.limit, after, before, FOREVER)
            if time < FOREVER:
                growth.push(time, node, None)
                if part.units == 1:
                    before = time + 1
        self.useful = vec[i64]()
        start = self._sweep(part, option)
        for node in self.useful:
            self._counted[node] = -1
        return start

    def _sweep(self, part: Part, option: Option) -> i64:
        growth = self._growth
        total: i64 = 0
        while growth.size:
            start = growth.key()
            while growth.key() == start:
                node = growth.tie()
                growth.pop()
                if self._counted[node] < 0:
                    self._counted[node] = 0
                    self.useful = append(self.useful, node)
                if part.units == 1:
                    total = 1
                else:
                    total += self._recount(part, option, node, start, True)
            if total >= part.units > 1:  # room counted earlier may have gone to a later hold
                for node in self.useful:
                    total += self._recount(part, option, node, start, False)
            if total >= part.units:
                return start
        return FOREVER

    def _recount(self, part: Part, option: Option, node: i64, start: i64, popped: bool) -> i64:
        room = self.fit.room(part, node, start, option.end(start))
        change = room - self._counted[node]
        if change or popped:
            self._counted[node] = room
            time = self.fit.earliest(part, node, room + 1, option.limit, start, FOREVER, FOREVER)
            if time < FOREVER:
                self._growth.push(time, node, None)
        return change

    def _next_growth(self, option: Option, start: i64) -> i64:
        soonest: i64 = FOREVER
        for part in option.parts:
            for node in part.territory.nodes:
                more = self.fit.room(part, node, start, option.end(start)) + 1
                soonest = min(
                    soonest, self.fit.earliest(part, node, more, option.limit, start, soonest, FOREVER)
                )
        return soonest
