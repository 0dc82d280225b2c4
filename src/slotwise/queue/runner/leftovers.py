"""Ends what a dead runner's tasks left running, so that they can be run again without overlap."""

import os
import signal
import time
from collections import defaultdict
from pathlib import Path
from typing import Final

from slotwise.queue.runner import processes
from slotwise.queue.runner.processes import Process

_GRACE: Final = 2.0
_LONGEST_PAUSE: Final = 0.5
_BEFORE_REUSE: Final = 10 * processes.TICKS_PER_SECOND
"""Less than the kernel takes to come round to the same pid."""


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def end_leftovers(runner_id: str, uid: int, known: list[tuple[int, int]], boot: str) -> None:
    """Send TERM, then KILL, and return when none is left. `known` has the pid and birth of each `Began`."""
    identities = set(known) if boot == boot_id() else set()
    prefix = f"{runner_id}:".encode()
    warned: set[tuple[int, int]] = set()
    deadline, pause = time.monotonic() + _GRACE, 0.01
    while found := _find(prefix, uid, identities | warned):
        for process in found:
            if time.monotonic() > deadline:
                processes.send(process, signal.SIGKILL)
            elif process.identity not in warned:
                processes.send(process, signal.SIGTERM, signal.SIGCONT)
        warned.update(process.identity for process in found)
        time.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)


def _find(prefix: bytes, uid: int, known: set[tuple[int, int]]) -> list[Process]:
    # The server carries the marker itself if a task started it.
    others = [process for process in processes.everyone() if process.session not in (0, os.getsid(0))]
    users = {process for process in others if processes.user_of(process.pid) == uid}
    marked = {process for process in users if processes.marker_of(process.pid).startswith(prefix)}
    recognised = {process for process in others if process.identity in known}
    family = _with_kin(marked | recognised | _bereaved(others, dict(known)), others)
    return [process for process in family & users if not process.is_dead]


def _bereaved(everyone: list[Process], births: dict[int, int]) -> set[Process]:
    """Those whose session's known leader has gone, if they are too old to be from a later one of its pid."""
    pids = {process.pid for process in everyone}
    return {
        process
        for process in everyone
        if process.session in births
        and process.session not in pids
        and 0 <= process.born - births[process.session] < _BEFORE_REUSE
    }


def _with_kin(found: set[Process], everyone: list[Process]) -> set[Process]:
    """Add descendants, and the other members of any session that a found process leads or has outlived."""
    pids = {process.pid for process in everyone}
    dependants = defaultdict(list)
    for process in everyone:
        dependants[process.parent].append(process)
        dependants[process.session].append(process)
    pending = list(found)
    for process in pending:
        mates = [] if process.session in pids else dependants.pop(process.session, [])
        pending += dependants.pop(process.pid, []) + mates
    return set(pending)
