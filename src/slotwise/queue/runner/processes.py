"""What /proc says of processes and of memory, and signals that pass over a reused pid.

Any process may go while it is being read, so each reader has an answer for one that is not there.
"""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Final, NamedTuple

MARKER: Final = b"SLOTWISE_SEAT"
"""The variable, set to RUNNER:SEAT, by which a task's processes are known wherever they move."""
NO_TASK: Final = b"none"
"""The marker of the queue's own processes, which a task may happen to start."""
TICKS_PER_SECOND: Final = os.sysconf("SC_CLK_TCK")
KERNEL_LISTS_CHILDREN: Final = os.access("/proc/thread-self/children", os.R_OK)
_PAGE: Final = os.sysconf("SC_PAGE_SIZE")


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

    @property
    def identity(self) -> tuple[int, int]:
        return self.pid, self.born


def ticks_now() -> int:
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * TICKS_PER_SECOND)


def look_up(pid: int) -> Process | None:
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    parent, group, session = map(int, fields[1:4])
    is_dead = fields[0] in b"ZX" and int(fields[17]) <= 1  # threads may outlive the first
    return Process(pid, int(fields[19]), parent, group, session, int(fields[21]) * _PAGE, is_dead)


def everyone() -> list[Process]:
    return [process for name in _names("/proc") if name.isdigit() and (process := look_up(int(name)))]


def children(pid: int) -> list[int]:
    if not KERNEL_LISTS_CHILDREN:
        return [process.pid for process in everyone() if process.parent == pid]
    threads = f"/proc/{pid}/task"
    return [int(child) for name in _names(threads) for child in _read(f"{threads}/{name}/children").split()]


def with_descendants(pids: Iterable[int]) -> list[Process]:
    found = [process for pid in pids if (process := look_up(pid))]
    for parent in found:
        found += [
            child for pid in children(parent.pid) if (child := look_up(pid)) and child.parent == parent.pid
        ]
    return found


def marker_of(pid: int) -> bytes:
    return (b"\0" + _read(f"/proc/{pid}/environ")).partition(b"\0" + MARKER + b"=")[2].partition(b"\0")[0]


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


def available_memory() -> int:
    """Bytes that the machine can still find. ZFS gives up its cache too, which the kernel does not count."""
    cache = _read("/proc/spl/kstat/zfs/arcstats").partition(b"\nsize ")[2].split()
    return _bytes(_read("/proc/meminfo"), b"MemAvailable", b"SwapFree") + (int(cache[1]) if cache else 0)


def send(process: Process, *signals: int) -> None:
    if (current := look_up(process.pid)) and current.born == process.born:
        with suppress(OSError):
            for number in signals:
                os.kill(process.pid, number)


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
