"""Lets the kernel enforce stated memory, where systemd has delegated a cgroup v2 for that.

    UNIT                   Delegate=yes
      slotwise             DelegateSubgroup=slotwise: the server
      runner-ID            the runner's user owns this
        self, seat-N

A cgroup that hands a controller down may hold no process. So if systemd put the server in UNIT itself, it
could not start it there again while a runner lives. Such a unit is left alone.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Final

from slotwise.queue.control_groups import own_cgroups

_SERVER_GROUP: Final = "slotwise"


class Cell:
    """The cgroup of one task."""

    def __init__(self, folder: Path, megabytes: int) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)
        (folder / "memory.max").write_bytes(b"%d" % (megabytes << 20))
        (folder / "memory.oom.group").write_bytes(b"1")
        with suppress(OSError):  # there only if the kernel accounts for swap
            (folder / "memory.swap.max").write_bytes(b"0")
        self._kills_before = self._kills()
        self.door: Final = os.open(folder / "cgroup.procs", os.O_WRONLY)

    @property
    def has_overflowed(self) -> bool:
        return self._kills() > self._kills_before

    def close(self) -> None:
        os.close(self.door)
        _remove(self._folder)

    def _kills(self) -> int:
        with suppress(OSError, ValueError):
            words = (self._folder / "memory.events").read_bytes().split()
            return int(words[words.index(b"oom_kill") + 1])
        return 0


def make_cell(home: Path | None, seat: int, megabytes: int) -> Cell | None:
    """None if the task's memory has to be watched instead."""
    if not home or not megabytes:
        return None
    folder = home / f"seat-{seat}"
    try:
        return Cell(folder, megabytes)
    except OSError:
        _remove(folder)
        return None


def claim_cgroup(runner: str, uid: int | None) -> Path | None:
    """Move this process into a cgroup under which it can make cells, even after it has become `uid`."""
    for mount, own in own_cgroups(""):
        with suppress(OSError):
            if own != mount and own.name == _SERVER_GROUP and _is_delegated(own.parent):
                return _settle(own.parent, runner, uid)
    return None


def _is_delegated(unit: Path) -> bool:
    """Being allowed to write is not enough: root always is, and so is a user under their own systemd."""
    marks = {"user.delegate", "trusted.delegate"}.intersection(os.listxattr(unit))
    is_marked = any(os.getxattr(unit, mark) == b"1" for mark in marks)
    return is_marked and b"memory" in (unit / "cgroup.controllers").read_bytes().split()


def _settle(unit: Path, runner: str, uid: int | None) -> Path:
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
