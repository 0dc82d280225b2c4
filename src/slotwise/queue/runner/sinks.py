"""Where the tasks' output goes."""

import errno
import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Final, Protocol

from slotwise.queue.disk import BLOCK, Disk
from slotwise.queue.messages import Task
from slotwise.queue.outputs import Stream, output_name

_MOST_UNCHECKED: Final = 16 << 20


class Outlet(Protocol):
    def write(self, data: memoryview, /) -> int:
        """How much was taken. After BlockingIOError or a full disk's error, the rest is offered again."""

    def close(self) -> None: ...


class Sink(Protocol):
    def open(self, seat: int, job: int, task: Task, stream: Stream) -> Outlet:
        """Called at the stream's first byte. It may fail as `Outlet.write` does."""


class FileSink:
    """Writes output to files, and never takes the last of the disk.

    In a shared queue, a user may take only half of the room that is left once it is scarce.
    """

    def __init__(self, root: Path, is_shared: bool = False) -> None:
        """It keeps to this very folder: a queue made anew in its place must not get an old task's output."""
        root.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(root, os.O_PATH)
        self._root = Path(f"/proc/self/fd/{descriptor}")
        self._opener = partial(os.open, mode=0o600, dir_fd=descriptor)
        self._is_shared = is_shared
        self._per_file = BLOCK
        self._unchecked = 0
        """Bytes that may be written before the disk is looked at again."""
        self._scarce_bytes: Counter[int] = Counter()
        """By job, what it has written since room became scarce."""

    def open(self, seat: int, job: int, task: Task, stream: Stream) -> Outlet:
        """The runner's umask keeps the files and folders private."""
        self._take_room(job, self._per_file)
        name = output_name(job, task.id, task.attempt, stream)
        try:
            file = FileIO(name, "w", opener=self._opener)
        except FileNotFoundError:
            (self._root / name).parent.mkdir(parents=True, exist_ok=True)
            file = FileIO(name, "w", opener=self._opener)
        return _File(file, partial(self._take_room, job))

    def _take_room(self, job: int, size: int) -> None:
        self._unchecked -= size
        if self._unchecked >= 0:
            return
        disk = Disk.of(self._root)
        self._per_file = disk.per_file
        if size > disk.room and not disk.is_filled_by(self._scarce_bytes.total()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if not self._is_shared or disk.plenty:
            self._unchecked = min((disk.plenty or disk.room) // 16, _MOST_UNCHECKED)
            self._scarce_bytes.clear()
        elif disk.is_hogged(self._scarce_bytes.total(), 2 if self._is_quiet(job, disk) else 1):
            raise OSError(errno.EFBIG, "it would fill the disk that all users share")
        else:
            self._scarce_bytes[job] += size

    def _is_quiet(self, job: int, disk: Disk) -> bool:
        """Such a job should not suffer for another of its user's."""
        return self._scarce_bytes[job] <= max(disk.room // 64, 3 * disk.per_file)


class _File:
    def __init__(self, file: FileIO, take_room: Callable[[int], None]) -> None:
        self._file, self._take_room = file, take_room

    def write(self, data: memoryview, /) -> int:
        self._take_room(len(data))
        return self._file.write(data)

    def close(self) -> None:
        self._file.close()
