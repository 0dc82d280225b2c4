"""The process trees of a runner's tasks: which process is whose, and what each tree uses.

The runner is a subreaper, so an orphan, a process whose parent has gone, becomes its child. A task's tree is
its main process, its orphans, and their descendants. An orphan is traced by its session, its marker or the
pipes that it holds. One that has shed all three is ended with the last task that could have made it.
"""

import ctypes
import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from time import monotonic, process_time
from typing import Final, NamedTuple

from slotwise.common.event_loop import EventLoop
from slotwise.queue.messages import NO_TASK, STEP_MARKER, Usage, Whom
from slotwise.queue.runner import processes
from slotwise.queue.runner.processes import Process

_PR_SET_CHILD_SUBREAPER: Final = 36
_READ_SIZE: Final = 1 << 16
SETTLING: Final = 0.03
"""Seconds for which an orphan is looked at again, since none shows a marker in the midst of exec or exit."""
_LONGEST_EXIT: Final = 2.0
_INTERVAL, _LONGEST_INTERVAL = 0.1, 2.0
_RECHECK: Final = 0.02
_REST_PER_WORK: Final = 20
"""Large trees are looked at less often, so that watching takes a twentieth of a cpu at most."""
_FASTEST_GROWTH: Final = 8000
"""MB a second. The less room there is, the sooner comes the next look."""
_ROUNDING: Final = 2048
"""KB by which the kernel's counts of resident pages may be off."""
_SMALL: Final = 16
"""MB that are not worth a closer look or a message."""


@dataclass(eq=False, slots=True)
class ProcessTree:
    """The processes of one task."""

    pid: int
    """The main process, which leads a session."""
    created: int
    """Ticks since boot, taken before the main process was made."""
    marker: bytes
    pipes: Callable[[], set[str]]
    code: int | None = None
    """Set when the main process has been reaped."""
    is_ending: bool = False
    sessions: set[int] = field(default_factory=set)
    """Those in which its processes were last seen."""
    terminated: set[tuple[int, int]] = field(default_factory=set)
    cpu_seconds: float = 0.0
    largest: int = 0
    """The most MB that any one had resident. 0 if none had more than the runner."""
    faults: int = 0
    """These three are of the processes that have been reaped."""
    sampled: int = 0
    """The most MB that all were seen to use at once."""

    @property
    def peak_memory(self) -> int:
        """MB."""
        return max(self.sampled, self.largest) or _touched(self.faults)


class ProcessTracker:
    """Knows which of the runner's descendants belong to which task, and signals them."""

    def __init__(self) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        self.helpers: Final[set[int]] = set()
        """The runner's children that belong to no task, until they are reaped."""
        self._trees: set[ProcessTree] = set()
        self._mains: dict[int, ProcessTree] = {}
        self._origins: dict[int, set[ProcessTree]] = {}
        """For each orphan, the trees that it may have come from."""
        self._unsettled: dict[int, float] = {}
        """When each orphan that may yet show its origin was first seen."""
        self._own_size = 0
        """The most KB that the runner has had. The kernel starts each child's peak from it."""
        lists = processes.KERNEL_LISTS_CHILDREN
        self._child_list = os.open("/proc/thread-self/children", os.O_RDONLY) if lists else None

    def add(self, tree: ProcessTree) -> None:
        self._trees.add(tree)
        self._mains[tree.pid] = tree

    def remove(self, tree: ProcessTree) -> None:
        self._trees.remove(tree)
        for origins in self._origins.values():
            origins.discard(tree)

    def reap(self) -> list[ProcessTree]:
        """The trees whose main process has exited since the last call."""
        exited = []
        while pid := _exited_child():
            tree = self._mains.pop(pid, None)
            owner = tree or self._forget(pid)
            _, status, usage = os.wait4(pid, 0)
            if owner:
                self._charge(owner, usage)
            if tree:
                tree.code, tree.is_ending = os.waitstatus_to_exitcode(status), True
                exited.append(tree)
        return exited

    def used_by(self, usage: resource.struct_rusage) -> tuple[float, int]:
        """The cpu seconds and peak MB of a task that never had a tree."""
        return usage.ru_utime + usage.ru_stime, self._largest(usage) or _touched(usage.ru_minflt)

    def is_idle(self) -> bool:
        """Whether the runner has no child, and can tell that cheaply."""
        return self._child_list is not None and not self._children()

    def is_only_child(self, pid: int) -> bool:
        return self._child_list is not None and os.pread(self._child_list, 32, 0) == b"%d " % pid

    def trace_orphans(self) -> None:
        """Call this before asking about any tree."""
        for pid in self._children():
            is_assigned = self._origins.get(pid) and pid not in self._unsettled
            if is_assigned or pid in self._mains or pid in self.helpers:
                continue
            first_seen = self._unsettled.pop(pid, monotonic())
            if orphan := processes.look_up(pid):
                self._assign(orphan, first_seen)

    def is_unsure_of(self, tree: ProcessTree) -> bool:
        return any(tree in self._origins[pid] for pid in self._unsettled)

    def is_gone(self, tree: ProcessTree) -> bool:
        return tree.code is not None and not (
            self._origins and (self._orphans(tree) or self.is_unsure_of(tree))
        )

    def members(self, tree: ProcessTree) -> list[Process]:
        main = [tree.pid] if tree.code is None else []
        members = processes.with_descendants(main + self._orphans(tree))
        tree.sessions = {member.session for member in members}
        return members

    def terminate(self, tree: ProcessTree) -> None:
        """Send CONT, for those that are stopped, and then TERM, as Slurm does."""
        tree.terminated = {member.identity for member in self.send(tree, signal.SIGCONT, signal.SIGTERM)}

    def signal(self, tree: ProcessTree, number: int, whom: Whom) -> None:
        if whom == "all":
            self.send(tree, number)
            return
        for member in self.members(tree):
            if member.pid == tree.pid if whom == "main" else processes.marker_of(member.pid, STEP_MARKER):
                processes.send(member, number)

    def send(self, tree: ProcessTree, *signals: int) -> list[Process]:
        """Each member gets them once. Returns the members."""
        members = self.members(tree)
        has_group = self._signal_group(tree, *signals)
        for member in members:
            if not (has_group and member.group == tree.pid):
                processes.send(member, *signals)
        return members

    def terminate_new_orphans(self, tree: ProcessTree) -> None:
        """Those born during `terminate` escaped it. What a living process starts to tidy up is spared."""
        for orphan in map(processes.look_up, self._orphans(tree)):
            if orphan and orphan.identity not in tree.terminated:
                tree.terminated.add(orphan.identity)
                processes.send(orphan, signal.SIGCONT, signal.SIGTERM)

    def kill(self, tree: ProcessTree) -> None:
        members = self.members(tree)
        self._signal_group(tree, signal.SIGKILL)
        for member in members:
            processes.send(member, signal.SIGKILL)

    def _forget(self, pid: int) -> ProcessTree | None:
        """For a child that is no main process and is about to be reaped. Gives its tree, if that is sure."""
        is_traced = len(self._origins.get(pid, ())) == 1
        if not (is_traced or pid in self.helpers) and (orphan := processes.look_up(pid)):
            is_foreign = self._origins.get(pid) == set()
            if not is_foreign:
                self._assign(orphan, monotonic())
        self.helpers.discard(pid)
        self._unsettled.pop(pid, None)
        origins = self._origins.pop(pid, set())
        return origins.pop() if len(origins) == 1 else None

    def _charge(self, tree: ProcessTree, usage: resource.struct_rusage) -> None:
        tree.cpu_seconds += usage.ru_utime + usage.ru_stime
        tree.faults += usage.ru_minflt
        tree.largest = max(tree.largest, self._largest(usage))

    def _largest(self, usage: resource.struct_rusage) -> int:
        if usage.ru_maxrss > self._own_size:
            self._own_size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + _ROUNDING
        return -(-usage.ru_maxrss >> 10) if usage.ru_maxrss > self._own_size else 0

    def _signal_group(self, tree: ProcessTree, *signals: int) -> bool:
        """No fork escapes this, but the group's number is safe only until its leader is reaped."""
        if tree.code is None:
            with suppress(OSError):
                for number in signals:
                    os.killpg(tree.pid, number)
        return tree.code is None

    def _orphans(self, tree: ProcessTree) -> list[int]:
        return [
            pid
            for pid, origins in self._origins.items()
            if tree in origins and all(other is tree or other.is_ending for other in origins)
        ]

    def _assign(self, orphan: Process, first_seen: float) -> None:
        if processes.marker_of(orphan.pid) == NO_TASK:
            self._origins[orphan.pid] = set()
            return
        older = {tree for tree in self._trees if tree.created <= orphan.born} or self._trees.copy()
        traced = self._trace(orphan, older)
        self._origins[orphan.pid] = traced or older
        if not traced and monotonic() - first_seen < (SETTLING if orphan.resident else _LONGEST_EXIT):
            self._unsettled[orphan.pid] = first_seen

    def _trace(self, orphan: Process, older: set[ProcessTree]) -> set[ProcessTree]:
        if found := {tree for tree in older if orphan.session == tree.pid or orphan.session in tree.sessions}:
            return found
        marker = processes.marker_of(orphan.pid)
        if found := {tree for tree in older if tree.marker == marker}:
            return found
        files = processes.open_files(orphan.pid)
        return {tree for tree in older if tree.pipes() & files}

    def _children(self) -> list[int]:
        if self._child_list is None:
            return processes.children(os.getpid())
        text = b""
        while more := os.pread(self._child_list, _READ_SIZE, len(text)):
            text += more
        return list(map(int, text.split()))


class Watched(NamedTuple):
    seat: int
    task: int
    limit: int
    """The MB that this watch enforces, or 0."""
    on_excess: Callable[[int], None]
    """Is given the MB in use."""


class MemoryWatch:
    """Measures the memory of the trees, and enforces what their tasks stated where no cgroup does it."""

    def __init__(
        self, loop: EventLoop, tracker: ProcessTracker, send_usage: Callable[[Usage], None] | None
    ) -> None:
        self.capacity = 0
        """The MB that the queue has on this machine. With 0, the server is told nothing."""
        self._loop, self._tracker, self._send_usage = loop, tracker, send_usage
        self._watched: dict[ProcessTree, Watched] = {}
        self._over_once: set[ProcessTree] = set()
        self._reported: dict[tuple[int, int], int] = {}
        self._sampled: dict[tuple[int, int], int] = {}
        self._interval = _INTERVAL

    def add(self, tree: ProcessTree, watched: Watched) -> None:
        self._watched[tree], self._interval = watched, _INTERVAL
        self._loop.call_in(_INTERVAL, self._sample)

    def discard(self, tree: ProcessTree) -> None:
        self._watched.pop(tree, None)

    def pause(self) -> None:
        """Until the next `add`. Call it only while nothing is watched."""
        self._loop.cancel(self._sample)

    def report_again(self) -> None:
        """For a new server."""
        self._reported = {}
        self._loop.call_in(0, self._sample)

    def _sample(self) -> None:
        if not self._watched:
            return
        began = process_time()
        self._tracker.trace_orphans()
        used = {tree: self._measure(tree) for tree in self._watched}
        self._enforce(used)
        headroom = self._report(used) if self.capacity else inf
        has_limits = any(each.limit for each in self._watched.values())
        longest = _INTERVAL if has_limits else min(headroom / _FASTEST_GROWTH, _LONGEST_INTERVAL)
        self._interval = max(min(1.5 * self._interval, longest), _INTERVAL)
        rest = max(self._interval, (process_time() - began) * _REST_PER_WORK)
        self._loop.call_in(_RECHECK if self._over_once else rest, self._sample)

    def _measure(self, tree: ProcessTree) -> int:
        """MB. The quick figure counts a shared page for each process that has it."""
        members, limit = self._tracker.members(tree), self._watched[tree].limit
        sizes, lately = (
            {member.pid: member.resident for member in members},
            processes.ticks_at(monotonic() - 1),
        )
        # Between vfork and exec, a child has its parent's very memory. An older one is as large by chance.
        members = [
            each
            for each in members
            if not (each.born > lately and _SMALL << 20 < each.resident == sizes.get(each.parent))
        ]
        used = sum(processes.own_memory(member.pid, divides_shared=False) for member in members)
        if used > min(limit or _SMALL, _SMALL) << 20 and len(members) > 1:
            used = sum(processes.own_memory(member.pid, divides_shared=True) for member in members)
        megabytes = -(-used >> 20)
        tree.sampled = max(tree.sampled, megabytes)
        return megabytes

    def _enforce(self, used: dict[ProcessTree, int]) -> None:
        """An excess must be seen twice, since a tree that is just forking is counted double."""
        over = {tree for tree, each in self._watched.items() if 0 < each.limit < used[tree]}
        for tree in over & self._over_once:
            self._watched[tree].on_excess(used[tree])
            self._watched[tree] = self._watched[tree]._replace(limit=0)
        self._over_once = over - self._over_once

    def _report(self, used: dict[ProcessTree, int]) -> int:
        """Tell the server of any real change. Returns the MB that are left."""
        figures = {(each.seat, each.task): used[tree] for tree, each in self._watched.items()}
        total, available = sum(figures.values()), processes.available_memory() >> 20
        change = sum(abs(size - self._reported.get(key, 0)) for key, size in figures.items())
        is_scarce = total > _SMALL and available < self.capacity // 10
        # The last report may have caught a task while it grew.
        has_settled = total > _SMALL and change and figures == self._sampled
        self._sampled = figures
        if self._send_usage and (change > _SMALL or is_scarce or has_settled):
            self._reported = figures
            self._send_usage(Usage([(*key, size) for key, size in figures.items()]))
        return min(self.capacity - total, available)


def _touched(faults: int) -> int:
    """The MB of a small task that ended before any sample, by the pages that it touched."""
    return min((faults * processes.PAGE >> 20) + 1, _SMALL)


def _exited_child() -> int:
    """Its pid, or 0. It is not reaped yet, so /proc still shows its session."""
    try:
        found = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return 0
    return found.si_pid if found else 0
