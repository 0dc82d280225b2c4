"""Control groups: the limits that bind this process, and a cgroup for each task that states its memory.

The kernel enforces a task's memory only where systemd has delegated a cgroup v2:

    UNIT                   Delegate=yes
      slotwise             DelegateSubgroup=slotwise: the server
      runner-ID            the runner's user owns this
        self, seat-N

A cgroup that hands a controller down may hold no process. So if systemd put the server in UNIT itself, it
could not start it there again while a runner lives. Such a unit is left alone.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

_SERVER_GROUP: Final = "slotwise"


def own_cgroups(controller: str, proc: Path = Path("/proc/self")) -> list[tuple[Path, Path]]:
    """Each mount point of the controller's v1 hierarchy, with our folder under it. "" asks for v2."""
    try:
        memberships, mounts = (_lines(proc / name) for name in ("cgroup", "mountinfo"))
    except OSError:
        return []
    entries = (line.split(":", 2) for line in memberships)
    paths = [Path(path) for _, controllers, path in entries if controller in controllers.split(",")]
    return [
        (point, point / path.relative_to(root))
        for root, point in _mounts(mounts, controller)
        for path in paths
        if path.is_relative_to(root) and ".." not in path.parts
    ]


def cpu_quotas(proc: Path) -> Iterator[int]:
    """Rounded down, since tasks that together exceed a quota are all throttled."""
    pairs = [_numbers(folder, "cpu.max") for folder in _lineage("", proc)]
    pairs += [_numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us") for folder in _lineage("cpu", proc)]
    return (max(quota // period, 1) for quota, period in filter(None, pairs) if quota > 0)


def memory_limits(proc: Path) -> Iterator[int]:
    for folder in _lineage("", proc):
        yield from _numbers(folder, "memory.max") + _numbers(folder, "memory.high")
    for folder in _lineage("memory", proc):
        yield from _numbers(folder, "memory.limit_in_bytes")


def claim_cgroup(runner: str, uid: int | None) -> Path | None:
    """Move this process into a cgroup under which it can make its tasks', even after it has become `uid`."""
    for mount, own in own_cgroups(""):
        with suppress(OSError):
            if own != mount and own.name == _SERVER_GROUP and _is_delegated(own.parent):
                return _enter_runner_cgroup(own.parent, runner, uid)
    return None


class TaskCgroup:
    """The cgroup of one task."""

    def __init__(self, folder: Path, megabytes: int) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)
        (folder / "memory.max").write_bytes(b"%d" % (megabytes << 20))
        (folder / "memory.oom.group").write_bytes(b"1")
        with suppress(OSError):  # there only if the kernel accounts for swap
            (folder / "memory.swap.max").write_bytes(b"0")
        self._kills_before = self._figure("memory.events", b"oom_kill")
        self._microseconds_before = self._figure("cpu.stat", b"usage_usec")
        self.procs_file: Final = os.open(folder / "cgroup.procs", os.O_WRONLY)

    @property
    def has_overflowed(self) -> bool:
        return self._figure("memory.events", b"oom_kill") > self._kills_before

    @property
    def cpu_seconds(self) -> float:
        return (self._figure("cpu.stat", b"usage_usec") - self._microseconds_before) / 1e6

    @property
    def most_memory(self) -> int | None:
        """MB. It counts the cache of all files that the task has read or written. Linux 5.19 added it."""
        return next((-(-peak >> 20) for peak in _numbers(self._folder, "memory.peak")), None)

    def close(self) -> None:
        os.close(self.procs_file)
        _remove(self._folder)

    def _figure(self, file: str, name: bytes) -> int:
        with suppress(OSError, ValueError):
            words = (self._folder / file).read_bytes().split()
            return int(words[words.index(name) + 1])
        return 0


def make_task_cgroup(home: Path | None, seat: int, megabytes: int) -> TaskCgroup | None:
    """None if the task's memory has to be watched instead."""
    if not home or not megabytes:
        return None
    folder = home / f"seat-{seat}"
    try:
        return TaskCgroup(folder, megabytes)
    except OSError:
        _remove(folder)
        return None


def _mounts(lines: list[str], controller: str) -> list[tuple[Path, Path]]:
    """A container sees only a part of the hierarchy, so each mount comes with the cgroup at its top."""
    found = []
    for fields in (line.split(" ") for line in lines):
        kind, options = fields[-3], fields[-1].split(",")
        if (kind == "cgroup" and controller in options) if controller else kind == "cgroup2":
            found.append((_unescaped(fields[3]), _unescaped(fields[4])))
    return found


def _lines(path: Path) -> list[str]:
    return [os.fsdecode(line) for line in path.read_bytes().splitlines()]


def _unescaped(field: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field))


def _lineage(controller: str, proc: Path) -> Iterator[Path]:
    """Our cgroup and those above it, whose limits bind it too."""
    for mount, own in own_cgroups(controller, proc):
        yield from (folder for folder in (own, *own.parents) if folder.is_relative_to(mount))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Empty if a file is missing or says "max"."""
    with suppress(OSError, ValueError):
        return [int(word) for name in names for word in (folder / name).read_bytes().split()]
    return []


def _is_delegated(unit: Path) -> bool:
    """Being allowed to write is not enough: root always is, and so is a user under their own systemd."""
    marks = {"user.delegate", "trusted.delegate"}.intersection(os.listxattr(unit))
    is_marked = any(os.getxattr(unit, mark) == b"1" for mark in marks)
    return is_marked and b"memory" in (unit / "cgroup.controllers").read_bytes().split()


def _enter_runner_cgroup(unit: Path, runner: str, uid: int | None) -> Path:
    for earlier in unit.glob("runner-*"):
        if b"populated 0" in (earlier / "cgroup.events").read_bytes():
            _remove(earlier)
    home = unit / f"runner-{runner}"
    (home / "self").mkdir(parents=True)
    (home / "self" / "cgroup.procs").write_bytes(b"0")
    for folder in (unit, home):
        (folder / "cgroup.subtree_control").write_bytes(b"+memory")
    if uid is not None:
        for path in (home, home / "cgroup.procs"):
            os.chown(path, uid, -1)
    return home


def _remove(cgroup: Path) -> None:
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with suppress(OSError):
            Path(folder).rmdir()
