"""Measures the memory of tasks' process trees, and enforces what they stated where no cgroup does it."""

from collections.abc import Callable
from time import process_time
from typing import Final, NamedTuple

from slotwise.common.event_loop import EventLoop
from slotwise.queue.messages import Usage
from slotwise.queue.runner.processes import available_memory, own_memory
from slotwise.queue.runner.trees import Forest, Tree

_INTERVAL, _LONGEST_INTERVAL = 0.1, 2.0
_SECOND_LOOK: Final = 0.02
_REST_PER_WORK: Final = 20
"""Large trees are looked at less often, so that watching takes a twentieth of a cpu at most."""
_FASTEST_GROWTH: Final = 8000
"""MB a second. The less room there is, the sooner comes the next look."""
_SMALL: Final = 16
"""MB that are not worth a closer look or a message."""


class Watched(NamedTuple):
    seat: int
    task: int
    limit: int
    """The MB that this watch enforces, or 0."""
    on_excess: Callable[[int], None]
    """Is given the MB in use."""


class MemoryWatch:
    def __init__(self, loop: EventLoop, forest: Forest, tell: Callable[[Usage], None] | None) -> None:
        self.capacity = 0
        """The MB that the queue has on this machine. With 0, only limits are watched."""
        self._loop, self._forest, self._tell = loop, forest, tell
        self._watched: dict[Tree, Watched] = {}
        self._doubted: set[Tree] = set()
        self._told: dict[tuple[int, int], int] = {}
        self._interval = _INTERVAL

    def add(self, tree: Tree, watched: Watched) -> None:
        if watched.limit or self.capacity:
            self._watched[tree], self._interval = watched, _INTERVAL
            self._loop.call_in(_INTERVAL, self._look)

    def discard(self, tree: Tree) -> None:
        self._watched.pop(tree, None)

    def tell_again(self) -> None:
        """For a new server."""
        self._told = {}
        self._loop.call_in(0, self._look)

    def _look(self) -> None:
        if not self._watched:
            return
        began = process_time()
        self._forest.trace_strays()
        used = {tree: self._measure(tree) for tree in self._watched}
        self._enforce(used)
        headroom = self._report(used) if self.capacity else 0
        has_limits = any(each.limit for each in self._watched.values())
        longest = _INTERVAL if has_limits else min(headroom / _FASTEST_GROWTH, _LONGEST_INTERVAL)
        self._interval = max(min(1.5 * self._interval, longest), _INTERVAL)
        rest = max(self._interval, (process_time() - began) * _REST_PER_WORK)
        self._loop.call_in(_SECOND_LOOK if self._doubted else rest, self._look)

    def _measure(self, tree: Tree) -> int:
        """MB. The quick figure counts a shared page for each process that has it."""
        members, limit = self._forest.members(tree), self._watched[tree].limit
        used = sum(own_memory(member.pid, False) for member in members)
        matters = used > (min(limit or _SMALL, _SMALL) if self.capacity else limit) << 20
        if matters and len(members) > 1:
            used = sum(own_memory(member.pid, True) for member in members)
        return -(-used >> 20)

    def _enforce(self, used: dict[Tree, int]) -> None:
        """An excess must be seen twice, since a tree that is just forking is counted double."""
        over = {tree for tree, each in self._watched.items() if 0 < each.limit < used[tree]}
        for tree in over & self._doubted:
            self._watched[tree].on_excess(used[tree])
            self._watched[tree] = self._watched[tree]._replace(limit=0)
        self._doubted = over - self._doubted

    def _report(self, used: dict[Tree, int]) -> int:
        """Tell the server of any real change. Returns the MB that are left."""
        figures = {(each.seat, each.task): used[tree] for tree, each in self._watched.items()}
        total, available = sum(figures.values()), available_memory() >> 20
        change = sum(abs(size - self._told.get(key, 0)) for key, size in figures.items())
        is_scarce = total > _SMALL and available < self.capacity // 10
        if self._tell and (change > _SMALL or is_scarce):
            self._told = figures
            self._tell(Usage([(*key, size) for key, size in figures.items()]))
        return min(self.capacity - total, available)
