"""When each node may first have room for a job, if only running jobs count. It spares plans most nodes."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.nodeset import BITS
from slotwise.engine.request import Part
from slotwise.engine.timeline import NO_NODE, Timeline
from slotwise.model.resources import FOREVER


class Ripening:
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

    def add_ripe(self, words: vec[i64], place: i64, time: i64) -> i64:
        """Add to a set the nodes from a place on that are ripe by a time, and return the next place."""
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


class Ripenings:
    """Jobs of nearly one size share a ripening: that of no more than each of them needs."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline: Final = timeline
        self._made: Final[dict[tuple[int, ...], Ripening]] = {}

    def of(self, part: Part) -> Ripening:
        amounts = [int(part.floor[number]) for number in range(self._timeline.resources)]
        need = tuple([1 << amount.bit_length() >> 1 for amount in amounts])
        if need not in self._made:
            self._made[need] = Ripening(self._timeline, vec[i64](need))
        return self._made[need]
