"""Which processes belong to which task.

The runner is a subreaper: a process whose parent has gone becomes its child, a *stray*. So a task's tree is
its main process, its strays, and their descendants. A stray is traced by its session, its marker or the
pipes that it holds. One that has shed all three is ended with the last task that could have made it.
"""

import ctypes
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Final

from slotwise.queue.runner import processes
from slotwise.queue.runner.processes import Process

_PR_SET_CHILD_SUBREAPER: Final = 36
_GULP: Final = 1 << 16
SETTLING: Final = 0.03
"""Seconds for which a stray is looked at again, since none shows a marker in the midst of exec or exit."""
_LONGEST_EXIT: Final = 2.0


@dataclass(eq=False, slots=True)
class Tree:
    pid: int
    """The main process, which leads a session."""
    planted: int
    """Ticks since boot, taken before the main process was made."""
    marker: bytes
    pipes: Callable[[], set[str]]
    code: int | None = None
    """Set when the main process has been reaped."""
    is_ending: bool = False
    sessions: set[int] = field(default_factory=set)
    """Those in which its processes were last seen."""
    warned: set[tuple[int, int]] = field(default_factory=set)


class Forest:
    def __init__(self) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        self.helpers: Final[set[int]] = set()
        """The runner's children that belong to no task, until they are reaped."""
        self._trees: set[Tree] = set()
        self._mains: dict[int, Tree] = {}
        self._suspects: dict[int, set[Tree]] = {}
        """For each stray, the trees that it may have come from."""
        self._unsettled: dict[int, float] = {}
        """When each stray that may yet show its origin was first seen."""
        lists = processes.KERNEL_LISTS_CHILDREN
        self._child_list = os.open("/proc/thread-self/children", os.O_RDONLY) if lists else None

    def add(self, tree: Tree) -> None:
        self._trees.add(tree)
        self._mains[tree.pid] = tree

    def remove(self, tree: Tree) -> None:
        self._trees.remove(tree)
        for suspects in self._suspects.values():
            suspects.discard(tree)

    def reap(self) -> list[Tree]:
        """The trees whose main process has exited since the last call."""
        felled = []
        for pid, status in _exits():
            self.helpers.discard(pid)
            self._suspects.pop(pid, None)
            self._unsettled.pop(pid, None)
            if tree := self._mains.pop(pid, None):
                tree.code, tree.is_ending = os.waitstatus_to_exitcode(status), True
                felled.append(tree)
        return felled

    def trace_strays(self) -> None:
        """Call this before asking about any tree."""
        for pid in self._children():
            is_placed = self._suspects.get(pid) and pid not in self._unsettled
            if is_placed or pid in self._mains or pid in self.helpers:
                continue
            first_seen = self._unsettled.pop(pid, monotonic())
            if stray := processes.look_up(pid):
                self._place(stray, first_seen)

    def is_unsure_of(self, tree: Tree) -> bool:
        return any(tree in self._suspects[pid] for pid in self._unsettled)

    def is_gone(self, tree: Tree) -> bool:
        return tree.code is not None and not (
            self._suspects and (self._strays(tree) or self.is_unsure_of(tree))
        )

    def members(self, tree: Tree) -> list[Process]:
        main = [tree.pid] if tree.code is None else []
        members = processes.with_descendants(main + self._strays(tree))
        tree.sessions = {member.session for member in members}
        return members

    def warn(self, tree: Tree) -> None:
        """Send TERM, and CONT for those that are stopped."""
        tree.warned = {member.identity for member in self.send(tree, signal.SIGTERM, signal.SIGCONT)}

    def send(self, tree: Tree, *signals: int) -> list[Process]:
        """Each member gets them once. Returns the members."""
        members = self.members(tree)
        has_group = self._signal_group(tree, *signals)
        for member in members:
            if not (has_group and member.group == tree.pid):
                processes.send(member, *signals)
        return members

    def warn_new_strays(self, tree: Tree) -> None:
        """They escaped `warn` by being born during it. What a living process starts to tidy up is spared."""
        for stray in map(processes.look_up, self._strays(tree)):
            if stray and stray.identity not in tree.warned:
                tree.warned.add(stray.identity)
                processes.send(stray, signal.SIGTERM, signal.SIGCONT)

    def kill(self, tree: Tree) -> None:
        members = self.members(tree)
        self._signal_group(tree, signal.SIGKILL)
        for member in members:
            processes.send(member, signal.SIGKILL)

    def _signal_group(self, tree: Tree, *signals: int) -> bool:
        """No fork escapes this, but the group's number is safe only until its leader is reaped."""
        if tree.code is None:
            with suppress(OSError):
                for number in signals:
                    os.killpg(tree.pid, number)
        return tree.code is None

    def _strays(self, tree: Tree) -> list[int]:
        return [
            pid
            for pid, suspects in self._suspects.items()
            if tree in suspects and all(other is tree or other.is_ending for other in suspects)
        ]

    def _place(self, stray: Process, first_seen: float) -> None:
        if processes.marker_of(stray.pid) == processes.NO_TASK:
            self._suspects[stray.pid] = set()
            return
        older = {tree for tree in self._trees if tree.planted <= stray.born} or self._trees.copy()
        traced = self._trace(stray, older)
        self._suspects[stray.pid] = traced or older
        if not traced and monotonic() - first_seen < (SETTLING if stray.resident else _LONGEST_EXIT):
            self._unsettled[stray.pid] = first_seen

    def _trace(self, stray: Process, older: set[Tree]) -> set[Tree]:
        if found := {tree for tree in older if stray.session == tree.pid or stray.session in tree.sessions}:
            return found
        marker = processes.marker_of(stray.pid)
        if found := {tree for tree in older if tree.marker == marker}:
            return found
        files = processes.open_files(stray.pid)
        return {tree for tree in older if tree.pipes() & files}

    def _children(self) -> list[int]:
        if self._child_list is None:
            return processes.children(os.getpid())
        text = b""
        while more := os.pread(self._child_list, _GULP, len(text)):
            text += more
        return list(map(int, text.split()))


def _exits() -> Iterator[tuple[int, int]]:
    try:
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            yield found
    except ChildProcessError:
        return
