"""Chooses a job's nodes as select/cons_tres does.

The nodes with room form blocks of neighbours with one weight. The lightest go first, and among those
the smallest block that is enough, or else the largest. One node is the tightest of its block.
With topology/tree, a block is the nodes of one leaf, and a job keeps below the lowest switch that it can.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.nodes import BITS, NodeIndex
from slotwise.engine.placement.request import Chunk, Request
from slotwise.engine.placement.search import Search
from slotwise.engine.placement.selection import Preference
from slotwise.engine.timeline.timeline import NO_NODE, Timeline
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import Switch


class ByWeight(Preference):
    """For jobs that blocks do not suit: by weight, and then perhaps by the most free cpus."""

    def __init__(self, search: Search, weights: vec[i64], least_loaded: bool) -> None:
        self._profiles: Final = search.fit.timeline.profiles
        self._weights: Final = weights
        self._least_loaded: Final = least_loaded

    def key(self, chunk: Chunk, node: i64) -> i64:
        free = self._profiles[node].free_now(0) if self._least_loaded else i64(0)
        return (self._weights[node] << 24) - free


class Topology:
    """The switches of topology/tree. Nodes that none lists count as one more leaf."""

    def __init__(self, switches: tuple[Switch, ...], node_index: NodeIndex) -> None:
        rising = sorted(switches, key=lambda each: each.level)
        self.levels: Final = [each.level for each in rising] + [0]
        self.above: Final[list[list[int]]] = [[] for _ in node_index.nodes]
        for number, each in enumerate(rising):
            for node in node_index.node_set(node_index.named(each.nodes)).nodes:
                self.above[node].append(number)
        for numbers in self.above:
            if not numbers:  # a scenario has added it, so it hangs below the highest switch
                numbers += [len(rising), len(rising) - 1]
        self.leaves: Final = vec[i64]([numbers[0] for numbers in self.above])


class ConsTresSelector:
    """Makes a request's allocation under Slurm's policy."""

    def __init__(self, search: Search, weights: vec[i64], topology: Topology | None) -> None:
        self._topology: Final = topology
        self._fit: Final = search.fit
        self._selector: Final = search.selector
        self._profiles: Final = search.fit.timeline.profiles
        self.weights: Final = weights
        self._lightest: Final = ByWeight(search, self.weights, False)
        self._least_loaded: Final = ByWeight(search, self.weights, True)
        # The nodes with room, each with the units that it can take and its free cpus
        self._nodes: Final = vec[i64]([0] * len(weights))
        self._rooms: Final = self._nodes[:]
        self._cpus: Final = self._nodes[:]
        self._found: i64 = 0
        self._allocation = vec[i64]()

    def on(self, search: Search) -> "ConsTresSelector":
        """The same, for another timeline."""
        return ConsTresSelector(search, self.weights, self._topology)

    def find(self, request: Request, start: i64, among: vec[i64], least_loaded: bool) -> vec[i64]:
        """Nodes, or none. `among` is in order, and holds only nodes that the job may use."""
        self._allocation = vec[i64]()
        if not len(among):
            return self._allocation
        if least_loaded or len(request.chunks) > 1:
            preference = self._least_loaded if least_loaded else self._lightest
            return self._selector.find(request, start, preference, among)
        chunk = request.chunks[0]
        units = chunk.units
        room = self._survey(chunk, start, request.end(start), among)
        if room >= units > 1 and self._topology is not None:
            room = self._keep_to_switch(self._topology, units)
        if room >= units:
            while units:
                units = self._fill(self._best_block(units), units)
        return self._allocation

    def _survey(self, chunk: Chunk, start: i64, end: i64, among: vec[i64]) -> i64:
        total: i64 = 0
        found: i64 = 0
        for node in among:
            room = self._fit.room(chunk, node, start, end)
            if room:
                self._nodes[found], self._rooms[found] = node, room
                self._cpus[found] = self._profiles[node].free_at(0, start)
                found += 1
                total += room
        self._found = found
        return total

    def _keep_to_switch(self, topology: Topology, units: i64) -> i64:
        """Leave room only below the lowest switch whose lightest nodes suffice, and say how much."""
        rooms = vec[i64]([0] * len(topology.levels))
        for weight in sorted({self.weights[self._nodes[place]] for place in range(self._found)}):
            for place in range(self._found):
                if self.weights[self._nodes[place]] == weight:
                    for switch in topology.above[self._nodes[place]]:
                        rooms[switch] += self._rooms[place]
            enough = [(level, rooms[n], n) for n, level in enumerate(topology.levels) if rooms[n] >= units]
            if enough:
                _, room, best = min(enough)
                for place in range(self._found):
                    if best not in topology.above[self._nodes[place]]:
                        self._rooms[place] = 0
                return room
        return 0

    def _past(self, first: i64) -> i64:
        """The end of the block that begins at a place."""
        nodes, weights, place = self._nodes, self.weights, first + 1
        leaves = vec[i64]() if self._topology is None else self._topology.leaves
        while (
            place < self._found
            and (
                nodes[place] == nodes[place - 1] + 1
                if not len(leaves)
                else leaves[nodes[place]] == leaves[nodes[first]]
            )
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
            past, weight = self._past(first), self.weights[self._nodes[first]]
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
        """Place what a block can take, and return the units that are left."""
        past, best_fit = self._past(first), first
        for place in range(first, past):
            is_enough = self._rooms[place] >= units
            if is_enough and (self._rooms[best_fit] < units or self._cpus[place] < self._cpus[best_fit]):
                best_fit = place
        for place in range(best_fit, past):
            placed = min(units, self._rooms[place])
            if placed:
                self._allocation = append(append(append(self._allocation, self._nodes[place]), placed), 0)
            units -= placed
            self._rooms[place] = 0
        return units


class EarliestFreeIndex:
    """For one need. The nodes are kept in order from pass to pass, since few of them move."""

    def __init__(self, timeline: Timeline, need: vec[i64]) -> None:
        self._timeline: Final = timeline
        self._need: Final = need
        count = len(timeline.profiles)
        self._nodes: Final = vec[i64](range(count))
        self._times: Final = vec[i64]([-FOREVER] * count)
        self._places: Final = self._nodes[:]
        self._seen: i64 = -1

    def refresh(self) -> None:
        timeline = self._timeline
        node = timeline.first_freed(self._seen)
        while node != NO_NODE:
            self._move(
                node, timeline.profiles[node].earliest(self._need, 1, 1, timeline.now, FOREVER, FOREVER)
            )
            node = timeline.next_freed(node, self._seen)
        self._seen = timeline.version

    def add_free(self, words: vec[i64], place: i64, time: i64) -> i64:
        """Add to a set the nodes from a place on that may have room by a time, and return the next place."""
        while place < len(self._nodes) and self._times[place] <= time:
            words[self._nodes[place] // BITS] |= 1 << (self._nodes[place] % BITS)
            place += 1
        return place

    def _move(self, node: i64, time: i64) -> None:
        nodes, times, place = self._nodes, self._times, self._places[node]
        step: i64 = 1 if time > times[place] else -1
        while 0 <= place + step < len(nodes) and (times[place + step] - time) * step < 0:
            nodes[place], times[place] = nodes[place + step], times[place + step]
            self._places[nodes[place]] = place
            place += step
        nodes[place], times[place], self._places[node] = node, time, place


class EarliestFreeIndexes:
    """Jobs of nearly one size share an index: that of no more than each of them needs."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline: Final = timeline
        self._made: Final[dict[tuple[int, ...], EarliestFreeIndex]] = {}

    def of(self, chunk: Chunk) -> EarliestFreeIndex:
        amounts = [int(chunk.floor[number]) for number in range(self._timeline.resources)]
        need = tuple([1 << amount.bit_length() >> 1 for amount in amounts])
        if need not in self._made:
            self._made[need] = EarliestFreeIndex(self._timeline, vec[i64](need))
        return self._made[need]
