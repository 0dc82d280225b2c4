"""What is free on every node, from now on. The timeline knows nothing of jobs.

It also remembers where something was freed, so that its users can look only at what has changed.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.nodes import BITS, words_for
from slotwise.engine.timeline.profile import Profile
from slotwise.model.resources import FOREVER, LARGEST_AMOUNT

GRADES: Final = sorted({0} | {base << shift for base in (1, 3) for shift in range(42)})
"""0, 1, 2, 3, 4, 6, 8, 12...: the amounts that the index tells apart."""

assert GRADES[-1] > LARGEST_AMOUNT

NO_NODE: Final = -1

FEW_NODES: Final = 4
"""Up to this many nodes are quicker to try one by one than to index."""


class Timeline:
    """A `Profile` for each node."""

    def __init__(self, capacities: list[vec[i64]], resources: i64, now: i64) -> None:
        """Capacities begin with the `resources` that nodes really have. The rest stand for reservations."""
        nodes = len(capacities)
        self.now = now
        self.latest_end = now
        """The latest end of any job's hold that has one."""
        self.resources: Final = resources
        self.profiles: Final = vec[Profile]([Profile(capacity) for capacity in capacities])
        self.index: Final = FreeIndex(nodes, resources if nodes > FEW_NODES else 0)
        self.next_change: Final = vec[i64]([FOREVER] * nodes)
        """Until then nothing changes on a node."""
        self.slack: Final = vec[i64]([0] * nodes)
        """What each node has free now as one number, once `weigh_nodes` has been called."""
        self.free: Final = vec[i64]([0] * (nodes * resources))
        """For each node, what it has free now of each resource."""
        self.free_cpus: i64 = 0
        self.has_drops = any(len(each) > resources for each in capacities)
        """Whether anything may be held that is free now. If not, `free` tells all that fits now."""
        self._weights = vec[i64]()
        for node in range(nodes):
            self._reindex(node)

        self.version: i64 = 0
        """Counts the times that something was freed."""
        # The nodes form a list, with the one freed last at its front.
        self._front: i64 = 0
        self._older: Final = vec[i64]([node + 1 if node + 1 < nodes else NO_NODE for node in range(nodes)])
        self._newer: Final = vec[i64](range(-1, nodes - 1))
        self._freed_at: Final = vec[i64]([0] * nodes)

    def add(self, node: i64, need: vec[i64], count: i64, start: i64, end: i64) -> None:
        """Free `count` needs on a node from start to end, or hold them if the count is negative."""
        profile = self.profiles[node]
        profile.add(need, count, start, end, self.now)
        self.next_change[node] = profile.next_change()
        if start <= self.now:
            self._reindex(node)
        else:
            self.has_drops = True

    def room_now(self, node: i64, need: vec[i64], most: i64) -> i64:
        """As `Profile.room`, while nothing `has_drops`. It reads less memory."""
        free, cell = self.free, node * self.resources
        for resource in range(self.resources):
            amount, left = need[resource], free[cell + resource]
            if left < amount and amount:
                return 0
            if most > 1 and amount:
                most = min(most, left // amount)
        return most

    def copy(self) -> "Timeline":
        copy = Timeline([profile.capacity for profile in self.profiles], self.resources, self.now)
        for node in range(len(self.profiles)):
            copy.profiles[node].copy_from(self.profiles[node])
            copy.next_change[node] = self.next_change[node]
            copy.catch_up(node)
        copy.has_drops = self.has_drops
        return copy

    def weigh_nodes(self) -> None:
        """Keep `slack` from now on, with each resource counted as a share of the largest node's."""
        largest = [max([1] + [each.capacity[r] for each in self.profiles]) for r in range(self.resources)]
        self._weights = vec[i64]([LARGEST_AMOUNT // amount for amount in largest])
        for node in range(len(self.slack)):
            self._reindex(node)

    def catch_up(self, node: i64) -> None:
        """Call when a hold on the node begins or ends by the passing of time alone."""
        self.profiles[node].forget(self.now)
        self._reindex(node)

    def mark_freed(self, node: i64) -> None:
        self.version += 1
        self._freed_at[node] = self.version
        if node != self._front:
            older, newer = self._older[node], self._newer[node]
            self._older[newer] = older
            if older != NO_NODE:
                self._newer[older] = newer
            self._older[node] = self._front
            self._newer[self._front] = node
            self._front = node

    def first_freed(self, since: i64) -> i64:
        """With `next_freed`, walks the nodes freed after a version. The walk ends at NO_NODE."""
        return self._front if self.version > since else i64(NO_NODE)

    def next_freed(self, node: i64, since: i64) -> i64:
        node = self._older[node]
        return node if node != NO_NODE and self._freed_at[node] > since else i64(NO_NODE)

    def _reindex(self, node: i64) -> None:
        profile, cell = self.profiles[node], node * self.resources
        self.free_cpus += max(i64(0), profile.free_now(0)) - max(i64(0), self.free[cell])
        for resource in range(self.resources):
            free = profile.free_now(resource)
            if free != self.free[cell + resource]:
                self.free[cell + resource] = free
                if self.index.resources:
                    self.index.update(node, resource, free)
        if len(self._weights):
            self.slack[node] = 0
            for resource in range(self.resources):
                self.slack[node] += profile.free_now(resource) * self._weights[resource]


class FreeIndex:
    """For each resource and grade, the set of nodes that have at least that much free now."""

    def __init__(self, nodes: i64, resources: i64) -> None:
        self.resources: Final = resources
        self._words: Final = words_for(nodes)
        self._amounts: Final = vec[i64](GRADES)
        self._grades: Final = vec[i64]([0] * (nodes * resources))
        self._sets: Final = vec[i64]([0] * (resources * len(GRADES) * self._words))

    def sets_for(self, need: vec[i64]) -> vec[i64]:
        """Handles on sets that each hold every node with the need free, and a few with less."""
        amounts = self._amounts
        handles = vec[i64](capacity=self.resources)
        for resource in range(self.resources):
            amount = min(need[resource], LARGEST_AMOUNT)
            level: i64 = 0
            while amounts[level + 1] <= amount:
                level += 1
            if level:
                handles = append(handles, (resource * len(amounts) + level) * self._words)
        return handles

    def next_word(self, words: vec[i64], handles: vec[i64], word: i64) -> tuple[i64, i64]:
        """The first word from this one on that has members in all the given sets, and those members."""
        sets = self._sets
        while word < len(words):
            members = words[word]
            for number in range(len(handles)):
                members &= sets[handles[number] + word]
            if members:
                return word, members
            word += 1
        return word, 0

    def update(self, node: i64, resource: i64, free: i64) -> None:
        amounts, sets, words = self._amounts, self._sets, self._words
        cell = node * self.resources + resource
        level = self._grades[cell]
        bit: i64 = 1 << (node % BITS)
        word = resource * len(amounts) * words + node // BITS
        while free >= amounts[level + 1]:
            level += 1
            sets[word + level * words] |= bit
        while level and free < amounts[level]:
            sets[word + level * words] &= ~bit
            level -= 1
        self._grades[cell] = level
