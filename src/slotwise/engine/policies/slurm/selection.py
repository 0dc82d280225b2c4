"""Chooses a job's nodes as select/cons_tres does.

The nodes with room form blocks of neighbours with one weight. The lightest go first, and among those
the smallest block that is enough, or else the largest. One node is the tightest of its block.
With topology/tree, a block is the nodes of one leaf, and a job keeps below the lowest switch that it can.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.nodes import BITS, NodeIndex, lowest, members
from slotwise.engine.placement.request import ENTRY, Chunk, Request
from slotwise.engine.placement.search import Search
from slotwise.engine.placement.selection import Preference
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import Switch

NOWHERE: Final = vec[i64]()
LAYER_ROW: Final = 3
"""A layer is the nodes of one weight. A row is that weight, a word of a set, and the layer's bits in it."""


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
        self._by_weight: Final = _in_layers(weights)
        self._by_number: Final = _in_layers(vec[i64]([0] * len(weights)))
        self._lightest: Final = ByWeight(search, self.weights, False)
        self._least_loaded: Final = ByWeight(search, self.weights, True)
        # The nodes with room, each with the units that it can take and its free cpus
        self._nodes: Final = vec[i64]([0] * len(weights))
        self._rooms: Final = self._nodes[:]
        self._cpus: Final = self._nodes[:]
        self._found: i64 = 0
        # Their blocks, each with its first place among them and its sums
        self._firsts: Final = vec[i64]([0] * (len(weights) + 1))
        self._block_rooms: Final = self._nodes[:]
        self._block_cpus: Final = self._nodes[:]
        self._blocks: i64 = 0
        self._allocation = NOWHERE

    def on(self, search: Search) -> "ConsTresSelector":
        """The same, for another timeline."""
        return ConsTresSelector(search, self.weights, self._topology)

    def find(self, request: Request, start: i64, among: vec[i64], least_loaded: bool) -> vec[i64]:
        """Nodes, or none. `among` is a set that holds only nodes that the job may use."""
        self._allocation = NOWHERE
        if least_loaded or len(request.chunks) > 1:
            preference, listed = self._least_loaded if least_loaded else self._lightest, members(among)
            return self._selector.find(request, start, preference, listed) if len(listed) else NOWHERE
        chunk = request.chunks[0]
        units = chunk.units
        layers = self._by_weight if self._topology is None or units == 1 else self._by_number
        room = self._survey(chunk, start, request.end(start), among, layers, FOREVER)
        if room >= units > 1 and self._topology is not None:
            room = self._keep_to_switch(self._topology, units)
        if room >= units:
            self._form_blocks()
            while units:
                units = self._fill(self._best_block(units), units)
        return self._allocation

    def first_fit(self, request: Request, among: vec[i64]) -> vec[i64]:
        """Any nodes that have room now for a request of one chunk, or none."""
        chunk, now = request.chunks[0], self._fit.timeline.now
        self._allocation = NOWHERE
        if self._survey(chunk, now, request.end(now), among, self._by_number, chunk.units) >= chunk.units:
            for place in range(self._found):
                self._place(place, self._rooms[place])
        return self._allocation

    def _survey(
        self, chunk: Chunk, start: i64, end: i64, among: vec[i64], layers: vec[i64], enough: i64
    ) -> i64:
        """List the nodes with room, and say how much. Those too heavy to be chosen are not looked at."""
        timeline, fit, weights = self._fit.timeline, self._fit, self.weights
        nodes, rooms, cpus = self._nodes, self._rooms, self._cpus
        is_now = start == timeline.now and not timeline.has_drops
        total: i64 = 0
        found: i64 = 0
        heaviest: i64 = FOREVER
        for row in range(0, len(layers), LAYER_ROW):
            if total >= chunk.units and layers[row] != layers[row - LAYER_ROW]:
                break
            word = layers[row + 1]
            bits = among[word] & layers[row + 2]
            while bits and total < enough:
                node = word * BITS + lowest(bits)
                bits &= bits - 1
                room = fit.room(chunk, node, start, end) if weights[node] <= heaviest else i64(0)
                if room:
                    nodes[found], rooms[found] = node, room
                    cpus[found] = (
                        timeline.free[node * timeline.resources]
                        if is_now
                        else self._profiles[node].free_at(0, start)
                    )
                    found += 1
                    total += room
                    heaviest = weights[node] if chunk.units == 1 else heaviest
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

    def _form_blocks(self) -> None:
        nodes, weights, rooms, cpus = self._nodes, self.weights, self._block_rooms, self._block_cpus
        leaves = NOWHERE if self._topology is None else self._topology.leaves
        block: i64 = -1
        previous: i64 = 0
        for place in range(self._found):
            node = nodes[place]
            is_beside = leaves[node] == leaves[previous] if len(leaves) else node == previous + 1
            if not (place and is_beside and weights[node] == weights[previous]):
                block += 1
                self._firsts[block], rooms[block], cpus[block] = place, 0, 0
            rooms[block] += self._rooms[place]
            cpus[block] += self._cpus[place]
            previous = node
        self._blocks = block + 1
        self._firsts[self._blocks] = self._found

    def _best_block(self, units: i64) -> i64:
        best: i64 = 0
        best_weight: i64 = FOREVER
        best_waste: i64 = 0
        for block in range(self._blocks):
            room, weight = self._block_rooms[block], self.weights[self._nodes[self._firsts[block]]]
            waste = self._block_cpus[block] if room >= units else FOREVER - self._block_cpus[block]
            if room and (weight < best_weight or (weight == best_weight and waste < best_waste)):
                best, best_weight, best_waste = block, weight, waste
        return best

    def _fill(self, block: i64, units: i64) -> i64:
        """Place what a block can take, and return the units that are left."""
        best_fit, past = self._firsts[block], self._firsts[block + 1]
        for place in range(best_fit, past):
            is_enough = self._rooms[place] >= units
            if is_enough and (self._rooms[best_fit] < units or self._cpus[place] < self._cpus[best_fit]):
                best_fit = place
        for place in range(best_fit, past):
            placed = min(units, self._rooms[place])
            if placed:
                self._place(place, placed)
            units -= placed
        self._block_rooms[block] = 0
        return units

    def _place(self, place: i64, units: i64) -> None:
        allocation = self._allocation if len(self._allocation) else vec[i64](capacity=ENTRY)
        self._allocation = append(append(append(allocation, self._nodes[place]), units), 0)


def _in_layers(weights: vec[i64]) -> vec[i64]:
    """The lightest first. The last bit of a weight is left out, since power saving changes it."""
    bits: dict[tuple[int, int], int] = {}
    for node in range(len(weights)):
        key = (int(weights[node] // 2), int(node // BITS))
        bits[key] = bits.get(key, 0) | 1 << int(node % BITS)
    return vec[i64]([cell for key in sorted(bits) for cell in (key[0], key[1], bits[key])])
