"""Sets of nodes as words of bits, and an index of the nodes that have a given amount free."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.model.resources import LARGEST_AMOUNT

BITS: Final = 60
"""Nodes in a word. With fewer than 64, compiled and interpreted arithmetic agree."""

GRADES: Final = sorted({0} | {base << shift for base in (1, 3) for shift in range(42)})
"""0, 1, 2, 3, 4, 6, 8, 12...: the amounts that the index tells apart."""

assert GRADES[-1] > LARGEST_AMOUNT

_REMAINDERS: Final = {(1 << place) % 67: place for place in range(BITS)}
_PLACES: Final = vec[i64]([_REMAINDERS.get(remainder, 0) for remainder in range(67)])
"""Powers of two all differ modulo 67."""


def words_for(nodes: i64) -> i64:
    return (nodes + BITS - 1) // BITS


def to_words(members: int, nodes: i64) -> vec[i64]:
    """Split a set that is one long integer, with bit n for node n."""
    return vec[i64]([members >> (BITS * int(word)) & ((1 << BITS) - 1) for word in range(words_for(nodes))])


def has(words: vec[i64], node: i64) -> bool:
    return words[node // BITS] >> (node % BITS) & 1 != 0


def lowest(word: i64) -> i64:
    """The place of the lowest bit that is set."""
    return _PLACES[(word & -word) % 67]


def members(words: vec[i64]) -> vec[i64]:
    found = vec[i64](capacity=BITS)
    for word in range(len(words)):
        bits = words[word]
        while bits:
            found = append(found, word * BITS + lowest(bits))
            bits &= bits - 1
    return found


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
