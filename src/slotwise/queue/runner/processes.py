"""Processes as /proc shows them, signals that pass over a reused pid, and the end of a dead runner's orphans.

Any process may go while it is being read, so each reader has an answer for one that is not there.
"""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.queue.messages import MARKER

TICKS_PER_SECOND: Final = os.sysconf("SC_CLK_TCK")
KERNEL_LISTS_CHILDREN: Final = os.access("/proc/thread-self/children", os.R_OK)
PAGE: Final = os.sysconf("SC_PAGE_SIZE")
_ORPHANS_GRACE: Final = 2.0
_LONGEST_PAUSE: Final = 0.5
_BEFORE_REUSE: Final = 10 * TICKS_PER_SECOND
"""Less than the kernel takes to come round to the same pid."""


class Process(NamedTuple):
    pid: int
    born: int
    """Ticks since boot."""
    parent: int
    group: int
    session: int
    resident: int
    """Bytes."""
    is_dead: bool
    ticks: int = 0
    """Of cpu time, with that of the children that it has waited for."""

    @property
    def identity(self) -> tuple[int, int]:
        return self.pid, self.born


def ticks_at(monotonic: float) -> int:
    """Since boot, and never later than that moment."""
    return int((time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic() + monotonic) * TICKS_PER_SECOND)


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def look_up(pid: int) -> Process | None:
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    parent, group, session = map(int, fields[1:4])
    is_dead = fields[0] in b"ZX" and int(fields[17]) <= 1  # threads may outlive the first
    return Process(
        pid,
        int(fields[19]),
        parent,
        group,
        session,
        int(fields[21]) * PAGE,
        is_dead,
        sum(map(int, fields[11:15])),
    )


def all_processes() -> list[Process]:
    return [process for name in _names("/proc") if name.isdigit() and (process := look_up(int(name)))]


def children(pid: int) -> list[int]:
    if not KERNEL_LISTS_CHILDREN:
        return [process.pid for process in all_processes() if process.parent == pid]
    threads = f"/proc/{pid}/task"
    return [int(child) for name in _names(threads) for child in _read(f"{threads}/{name}/children").split()]


def with_descendants(pids: Iterable[int]) -> list[Process]:
    found = [process for pid in pids if (process := look_up(pid))]
    for parent in found:
        found += [
            child for pid in children(parent.pid) if (child := look_up(pid)) and child.parent == parent.pid
        ]
    return found


def marker_of(pid: int, variable: bytes = MARKER) -> bytes:
    return (b"\0" + _read(f"/proc/{pid}/environ")).partition(b"\0" + variable + b"=")[2].partition(b"\0")[0]


def user_of(pid: int) -> int | None:
    return _figure(_read(f"/proc/{pid}/status"), b"Uid")


def open_files(pid: int) -> set[str]:
    targets = set()
    for name in _names(f"/proc/{pid}/fd"):
        with suppress(OSError):
            targets.add(os.readlink(f"/proc/{pid}/fd/{name}"))  # noqa: PTH115
    return targets


def own_memory(pid: int, divides_shared: bool) -> int:
    """Bytes that the kernel cannot just drop. To divide a page among its sharers takes far longer."""
    rollup = _read(f"/proc/{pid}/smaps_rollup") if divides_shared else b""
    if b"Pss_Anon" in rollup:  # not before Linux 5.3, nor of a process that forbids tracing
        return _bytes(rollup, b"Pss_Anon", b"Pss_Shmem")
    return _bytes(_read(f"/proc/{pid}/status"), b"RssAnon", b"RssShmem")


def available_memory(with_swap: bool = True) -> int:
    """Bytes that the machine can still find. ZFS gives up its cache too, which the kernel does not count."""
    cache = _read("/proc/spl/kstat/zfs/arcstats").partition(b"\nsize ")[2].split()
    names = (b"MemAvailable", b"SwapFree")[: 1 + with_swap]
    return _bytes(_read("/proc/meminfo"), *names) + (int(cache[1]) if cache else 0)


def send(process: Process, *signals: int) -> None:
    if (current := look_up(process.pid)) and current.born == process.born:
        with suppress(OSError):
            for number in signals:
                os.kill(process.pid, number)


def kill_orphans(runner_id: str, uid: int, known: list[tuple[int, int]], boot: str) -> None:
    """Ends what a dead runner's tasks left running, so that they can run again without overlap.

    It sends TERM, then KILL, and returns when none is left. `known` has the pid and birth of each `Began`.
    """
    identities = set(known) if boot == boot_id() else set()
    prefix = f"{runner_id}:".encode()
    terminated: set[tuple[int, int]] = set()
    deadline, pause = time.monotonic() + _ORPHANS_GRACE, 0.01
    while found := _find_orphans(prefix, uid, identities | terminated):
        for process in found:
            if time.monotonic() > deadline:
                send(process, signal.SIGKILL)
            elif process.identity not in terminated:
                send(process, signal.SIGTERM, signal.SIGCONT)
        terminated.update(process.identity for process in found)
        time.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)


def _find_orphans(prefix: bytes, uid: int, known: set[tuple[int, int]]) -> list[Process]:
    # The server carries the marker itself if a task started it.
    others = [process for process in all_processes() if process.session not in (0, os.getsid(0))]
    users = {process for process in others if user_of(process.pid) == uid}
    marked = {process for process in users if marker_of(process.pid).startswith(prefix)}
    recognised = {process for process in others if process.identity in known}
    related = _with_relatives(marked | recognised | _without_leader(others, dict(known)), others)
    return [process for process in related & users if not process.is_dead]


def _without_leader(others: list[Process], births: dict[int, int]) -> set[Process]:
    """Those whose session's known leader has gone, if they are too old to be from a later one of its pid."""
    pids = {process.pid for process in others}
    return {
        process
        for process in others
        if process.session in births
        and process.session not in pids
        and 0 <= process.born - births[process.session] < _BEFORE_REUSE
    }


def _with_relatives(found: set[Process], others: list[Process]) -> set[Process]:
    """Add descendants, and the other members of any session that a found process leads or has outlived."""
    pids = {process.pid for process in others}
    dependents = defaultdict(list)
    for process in others:
        dependents[process.parent].append(process)
        dependents[process.session].append(process)
    pending = list(found)
    for process in pending:
        same_session = [] if process.session in pids else dependents.pop(process.session, [])
        pending += dependents.pop(process.pid, []) + same_session
    return set(pending)


def _bytes(text: bytes, *names: bytes) -> int:
    return 1024 * sum(_figure(text, name) or 0 for name in names)


def _figure(text: bytes, name: bytes) -> int | None:
    rest = text.partition(b"\n" + name + b":")[2]
    return int(rest.split(None, 1)[0]) if rest else None


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()
    except OSError:
        return b""


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []
