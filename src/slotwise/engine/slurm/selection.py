"""Chooses a job's nodes as select/cons_tres does without a topology.

The nodes with room form blocks of neighbours with one weight. The lightest go first, and among those
the smallest block that is enough, or else the largest. One node is the tightest of its block.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.preference import Preference
from slotwise.engine.request import Option, Part
from slotwise.engine.search import Search
from slotwise.engine.territory import Atlas
from slotwise.model.resources import FOREVER


class Lightest(Preference):
    """For jobs that blocks do not suit: by weight, and then perhaps by the most free cpus."""

    def __init__(self, search: Search, weights: vec[i64], least_loaded: bool) -> None:
        self._profiles: Final = search.fit.timeline.profiles
        self._weights: Final = weights
        self._least_loaded: Final = least_loaded

    def key(self, part: Part, node: i64) -> i64:
        free = self._profiles[node].free_now(0) if self._least_loaded else i64(0)
        return (self._weights[node] << 24) - free


class Selection:
    def __init__(self, search: Search, atlas: Atlas) -> None:
        self._fit: Final = search.fit
        self._seating: Final = search.seating
        self._profiles: Final = search.fit.timeline.profiles
        self._weights: Final = vec[i64]([node.weight for node in atlas.nodes])
        self._lightest: Final = Lightest(search, self._weights, False)
        self._least_loaded: Final = Lightest(search, self._weights, True)
        # The nodes with room, each with the units that it can take and its free cpus
        self._nodes: Final = vec[i64]([0] * len(atlas.nodes))
        self._rooms: Final = self._nodes[:]
        self._cpus: Final = self._nodes[:]
        self._found: i64 = 0
        self._seats = vec[i64]()

    def find(self, option: Option, start: i64, among: vec[i64], least_loaded: bool) -> vec[i64]:
        """Seats, or none. `among` is in order, and holds only nodes that the job may use."""
        self._seats = vec[i64]()
        if not len(among):
            return self._seats
        if least_loaded or len(option.parts) > 1:
            preference = self._least_loaded if least_loaded else self._lightest
            return self._seating.find(option, start, preference, among)
        part = option.parts[0]
        units = part.units
        if self._survey(part, start, option.end(start), among) >= units:
            while units:
                units = self._fill(self._best_block(units), units)
        return self._seats

    def _survey(self, part: Part, start: i64, end: i64, among: vec[i64]) -> i64:
        total: i64 = 0
        found: i64 = 0
        for node in among:
            room = self._fit.room(part, node, start, end)
            if room:
                self._nodes[found], self._rooms[found] = node, room
                self._cpus[found] = self._profiles[node].free_at(0, start)
                found += 1
                total += room
        self._found = found
        return total

    def _past(self, first: i64) -> i64:
        """The end of the block that begins at a place."""
        nodes, weights, place = self._nodes, self._weights, first + 1
        while (
            place < self._found
            and nodes[place] == nodes[place - 1] + 1
            and weights[nodes[place]] == weights[nodes[first]]
        ):
            place += 1
        return place

    def _best_block(self, units: i64) -> i64:
        best: i64 = 0
        best_weight: i64 = FOREVER
        best_waste: i64 = 0
        first: i64 = 0
        while first < self._found:
            past, weight = self._past(first), self._weights[self._nodes[first]]
            room: i64 = 0
            cpus: i64 = 0
            for place in range(first, past):
                room += self._rooms[place]
                cpus += self._cpus[place]
            waste = cpus if room >= units else FOREVER - cpus
            if room and (weight < best_weight or (weight == best_weight and waste < best_waste)):
                best, best_weight, best_waste = first, weight, waste
            first = past
        return best

    def _fill(self, first: i64, units: i64) -> i64:
        """Seat what a block can take, and return the units that are left."""
        past, tightest = self._past(first), first
        for place in range(first, past):
            is_enough = self._rooms[place] >= units
            if is_enough and (self._rooms[tightest] < units or self._cpus[place] < self._cpus[tightest]):
                tightest = place
        for place in range(tightest, past):
            seated = min(units, self._rooms[place])
            if seated:
                self._seats = append(append(append(self._seats, self._nodes[place]), seated), 0)
            units -= seated
            self._rooms[place] = 0
        return units
