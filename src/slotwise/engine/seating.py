"""Chooses the nodes for a job whose start is already fixed."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.fit import Fit
from slotwise.engine.nodeset import BITS, lowest
from slotwise.engine.preference import Preference
from slotwise.engine.request import SEAT, Option, Part
from slotwise.model.resources import FOREVER


class Seating:
    def __init__(self, fit: Fit) -> None:
        self.fit: Final = fit
        self.missing: i64 = 0
        """After a failure, the units that found no room, where that is known; otherwise 1."""
        self.short_part: i64 = 0
        self._ranked: Final[Heap[None]] = Heap()
        self._seats = vec[i64]()
        self._cutoff: i64 = 0
        """Nodes with higher keys lose to one that can take all the units. For now, nodes come in order."""
        self._start: i64 = 0
        self._end: i64 = 0
        self._preference: Preference | None = None

    def find(self, option: Option, start: i64, preference: Preference | None, among: vec[i64]) -> vec[i64]:
        """Seats for every part, or none. `among`, unless empty, holds all the nodes that may have room."""
        if len(option.only_seat):
            self.missing, self.short_part = 1, 0
            fits = self.fit.room(option.parts[0], option.only_seat[0], start, option.end(start))
            return option.only_seat if fits else vec[i64]()
        self._seats = vec[i64]()
        self._start, self._end, self._preference = start, option.end(start), preference
        for index in range(len(option.parts)):
            part = option.parts[index]
            missing = self._fill(part, index, part.units, among)
            while missing and index and part.most == 1 and self._borrow(option, index, {int(index)}):
                missing -= 1
            if missing:
                self.missing = missing if len(option.parts) == 1 else i64(1)
                self.short_part = index
                return vec[i64]()
        return self._seats

    def _fill(self, part: Part, index: i64, units: i64, among: vec[i64]) -> i64:
        """Seat units on nodes that no part has yet, and return how many are left over."""
        timeline = self.fit.timeline
        taken = len(self._seats)
        self._ranked.size = 0
        self._cutoff = FOREVER
        if len(among) or self._start > timeline.now:
            for node in among if len(among) else part.territory.nodes:
                units -= self._offer(part, index, node, units, taken)
        else:
            word, nodes = timeline.index.next_word(part.territory.words, part.lookups, 0)
            while nodes:
                units -= self._offer(part, index, word * BITS + lowest(nodes), units, taken)
                if not units:
                    return 0
                nodes &= nodes - 1
                if not nodes:
                    word, nodes = timeline.index.next_word(part.territory.words, part.lookups, word + 1)
        while units and self._ranked.size:
            node = self._ranked.tie()
            self._ranked.pop()
            units -= self._seat(node, min(units, self.fit.room(part, node, self._start, self._end)), index)
        return units

    def _offer(self, part: Part, index: i64, node: i64, units: i64, taken: i64) -> i64:
        """Seat what fits on a node; or, if nodes are ranked, only enter it in the ranking."""
        preference = self._preference
        key = i64(0) if preference is None else preference.key(part, node)
        if not units or key > self._cutoff:
            return 0
        for seat in range(0, taken, SEAT):
            if self._seats[seat] == node:
                return 0
        room = self.fit.room(part, node, self._start, self._end)
        if not room:
            return 0
        if preference is None:
            return self._seat(node, min(units, room), index)
        self._ranked.push(key, node, None)
        if room >= units:
            self._cutoff = key if self._start > self.fit.timeline.now else key - 1
        return 0

    def _seat(self, node: i64, units: i64, index: i64) -> i64:
        seats = self._seats if len(self._seats) else vec[i64](capacity=SEAT)
        self._seats = append(append(append(seats, node), units), index)
        return units

    def _borrow(self, option: Option, index: i64, asked: set[int]) -> bool:
        """Take a node from another part that can find itself a new one: a step of bipartite matching."""
        part = option.parts[index]
        for seat in range(0, len(self._seats), SEAT):
            node, lender = self._seats[seat], self._seats[seat + 2]
            if lender in asked or option.parts[lender].most > 1 or not part.territory.has(node):
                continue
            if self.fit.room(part, node, self._start, self._end):
                asked.add(lender)
                if not self._fill(option.parts[lender], lender, 1, vec[i64]()) or self._borrow(
                    option, lender, asked
                ):
                    self._seats[seat + 2] = index
                    return True
        return False
