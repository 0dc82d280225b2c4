"""Looks at what tasks and outsiders now use of the GPUs and cpus. They are slow, so they run in a thread."""

import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.queue.gpu_tools import read_use
from slotwise.queue.gpu_tools.cards import Card, CardUse, GpuProcess
from slotwise.queue.runner import processes
from slotwise.queue.runner.processes import Process
from slotwise.queue.server.dispatch import Runner

TaskKey = tuple[int, int]
"""A seat, and its running task."""
_UNKNOWN_TASK: Final = (0, 0)
_OF_THE_SYSTEM: Final = re.compile(
    r"nvidia-cuda-mps|\bX(org|wayland)\b|\b(gnome-|kwin|plasmashell|snapd-|nautilus|firefox)|--type=gpu-process"
)
"""A desktop and the MPS daemon keep a card open at all times, and leave it to jobs."""
_DESKTOP_MB: Final = 2048


class TaskFinder:
    """Tells whose a process is. A runner is the subreaper of its tasks, so an ancestor of all theirs."""

    def __init__(self, runners: list[Runner]) -> None:
        """It keeps nothing that the server goes on changing."""
        seats = [(runner, seat) for runner in runners for seat in runner.seats.values() if seat.began]
        keys = {seat.id: (seat.id, seat.current().task) for _, seat in seats}
        self._by_pid: Final = {seat.current().pid: keys[seat.id] for _, seat in seats}
        self._by_marker: Final = {
            f"{each.record.id}:{seat.id}".encode(): keys[seat.id] for each, seat in seats
        }
        self._runners: Final = {runner.pid for runner in runners}
        self.knows_all: Final = all(runner.pid or not runner.seats for runner in runners)
        """A new server has yet to hear from the runners."""

    def task_of(self, process: Process | None, look_up: Callable[[int], Process | None]) -> TaskKey | None:
        """None if it is no task's."""
        while process is not None and not (process.parent in self._runners or process.pid in self._by_pid):
            process = look_up(process.parent)
        if process is None:
            return None
        return self._by_pid.get(process.pid) or self._by_marker.get(
            processes.marker_of(process.pid), _UNKNOWN_TASK
        )


class GpuLook(NamedTuple):
    """The queue's GPUs at one time. All but `by_task` are by their ids."""

    uses: dict[str, CardUse]
    outsiders: dict[str, list[GpuProcess]]
    busy: dict[str, int | None]
    """Those that are in use outside the queue, each with an outsider's pid if one is listed."""
    by_task: dict[TaskKey, int]
    """MB, on all cards."""


def look_at_gpus(
    cards: Sequence[Card], held: Collection[str], finder: TaskFinder, patience: float
) -> GpuLook:
    """On a card that a task holds, only a process that is seen to be no task's counts as an outsider."""
    uses, by_task = read_use(cards, patience), Counter[TaskKey]()
    known = {each.pid: processes.look_up(each.pid) for use in uses for each in use.processes}
    tasks = {pid: finder.task_of(process, processes.look_up) for pid, process in known.items()}
    for each in (each for use in uses for each in use.processes):
        if (task := tasks[each.pid]) and each.memory is not None:
            by_task[task] += each.memory
    look = GpuLook({}, {}, {}, dict(by_task))
    named = {use.label: use for use in uses} | {use.id: use for use in uses}
    for card, use in ((card, named[card.id]) for card in cards if card.id in named):
        is_held = card.id in held
        look.uses[card.id] = use
        look.outsiders[card.id] = outsiders = [
            each
            for each in use.processes
            if not (tasks[each.pid] or _OF_THE_SYSTEM.search(each.name))
            and ((known[each.pid] and finder.knows_all) or not is_held)
        ]
        is_filled = bool(use.used and use.total and use.used > max(use.total // 4, _DESKTOP_MB))
        if outsiders or (is_filled and not is_held):
            look.busy[card.id] = outsiders[0].pid if outsiders else None
    return look


class CpuLook(NamedTuple):
    """The cpu seconds that have been used so far."""

    time: float
    cost: float
    """Of the look itself."""
    machine: float
    by_task: dict[TaskKey, float]
    memory: dict[TaskKey, int]
    """Bytes, in which pages that a task's processes share count for each."""


def look_at_cpus(finder: TaskFinder, cpus: Collection[int]) -> CpuLook:
    """`machine` is of these cpus. A task's ended processes count with the parent that waited for them."""
    began, by_task, memory = time.thread_time(), Counter[TaskKey](), Counter[TaskKey]()
    known = {process.pid: process for process in processes.all_processes()}
    for process in known.values():
        if task := finder.task_of(process, known.get):
            by_task[task] += process.ticks
            memory[task] += processes.own_memory(process.pid, divides_shared=False)
    names = {f"cpu{number}" for number in cpus}
    lines = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    ticks = sum(int(line[column]) for line in lines if line[0] in names for column in (1, 2, 3, 6, 7))
    seconds = {task: used / processes.TICKS_PER_SECOND for task, used in by_task.items()}
    return CpuLook(
        time.monotonic(), time.thread_time() - began, ticks / processes.TICKS_PER_SECOND, seconds, memory
    )
