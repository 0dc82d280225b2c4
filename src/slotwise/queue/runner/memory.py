"""Enforces stated memory by looking at process trees, where no cgroup does it."""

from collections.abc import Callable
from time import process_time
from typing import Final

from slotwise.queue.runner.loop import Loop
from slotwise.queue.runner.processes import own_memory
from slotwise.queue.runner.trees import Forest, Tree

_INTERVAL: Final = 0.1
_SECOND_LOOK: Final = 0.02
_REST_PER_WORK: Final = 20
"""Large trees are looked at less often, so that watching takes a twentieth of a cpu at most."""


class MemoryWatch:
    def __init__(self, loop: Loop, forest: Forest) -> None:
        self._loop, self._forest = loop, forest
        self._watched: dict[Tree, tuple[int, Callable[[int], None]]] = {}
        self._doubted: set[Tree] = set()

    def add(self, tree: Tree, megabytes: int, on_excess: Callable[[int], None]) -> None:
        """`on_excess` is given the MB in use."""
        if not self._watched:
            self._loop.call_in(_INTERVAL, self._look)
        self._watched[tree] = megabytes << 20, on_excess

    def discard(self, tree: Tree) -> None:
        self._watched.pop(tree, None)

    def _look(self) -> None:
        """An excess must be seen twice, since a tree that is just forking is counted double."""
        began = process_time()
        self._forest.trace_strays()
        excesses = {tree: used for tree in self._watched if (used := self._excessive_use(tree))}
        for tree in excesses.keys() & self._doubted:
            self._watched.pop(tree)[1](-(-excesses[tree] >> 20))
        self._doubted = excesses.keys() - self._doubted
        if self._watched:
            rest = max(_INTERVAL, (process_time() - began) * _REST_PER_WORK)
            self._loop.call_in(_SECOND_LOOK if self._doubted else rest, self._look)

    def _excessive_use(self, tree: Tree) -> int:
        """Resident sizes cost little to read, but count a shared page for each process that has it."""
        allowed, members = self._watched[tree][0], self._forest.members(tree)
        if sum(member.resident for member in members) <= allowed:
            return 0
        used = sum(own_memory(member.pid) for member in members)
        return used if used > allowed else 0
