"""The way of the tasks' output: through a pipe, to a file or another target."""

import errno
import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Final, Protocol

from slotwise.common.event_loop import Callback, EventLoop
from slotwise.queue.home import BLOCK, NO_ROOM, PRIVATE, Disk, Stream, link_output, output_name
from slotwise.queue.messages import Task

_MOST_UNCHECKED: Final = 16 << 20
TRANSIENT_ERRORS: Final = (*NO_ROOM, errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
RETRY: Final = 0.25
_NEW_FILE: Final = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_BUFFER: Final = memoryview(bytearray(1 << 20))
"""As large as a user may make a pipe, so that one read empties it."""


class OutputWriter(Protocol):
    def write(self, data: memoryview, /) -> int:
        """How much was taken. After BlockingIOError or a full disk's error, the rest is offered again."""

    def close(self) -> None: ...


class OutputTarget(Protocol):
    """Where output goes: files on the server's machine, and the link to the server on a pilot."""

    def open(self, seat: int, job: int, task: Task, stream: Stream) -> OutputWriter:
        """Called at the stream's first byte. It may fail as `OutputWriter.write` does."""

    def write_whole(self, job: int, task: Task, stream: Stream, data: bytes) -> bool:
        """A quicker way for all of a stream. If it says that it could not, the stream is opened as usual."""

    def link(self, seat: int, job: int, task: Task, stream: Stream, path: bytes) -> None:
        """The task writes the stream to this file itself."""


class Pipe:
    """Carries one stream of a task to its target. While that has no room, the pipe fills and the task waits.

    The runner keeps the write end open too: the output ends when the tree is gone, whoever else holds it.
    """

    def __init__(self, loop: EventLoop, open_writer: Callable[[], OutputWriter]) -> None:
        self.read_end, self.write_end = os.pipe()
        self.written = 0
        self.loss = ""
        """Why output was dropped."""
        self.on_room: Callback = lambda: None
        self.on_excess: Callback = self.on_room
        self._loop, self._open_writer = loop, open_writer
        self._writer: OutputWriter | None = None
        self._unwritten = b""
        self._write_error = ""
        self._is_drained = False
        os.set_blocking(self.read_end, False)
        loop.watch(self.read_end, self._read)

    @property
    def name(self) -> str:
        """As /proc shows it."""
        return f"pipe:[{os.fstat(self.read_end).st_ino}]"

    @property
    def awaits_room(self) -> bool:
        return bool(self._unwritten)

    def drain(self) -> None:
        """Take the last of the output."""
        if not self._unwritten and not self._is_drained:
            self._is_drained = True
            self._read()

    def take(self) -> memoryview:
        """All that it holds, until the next `take` from any pipe. With nothing, it raises BlockingIOError."""
        return _BUFFER[: os.readv(self.read_end, (_BUFFER,))]

    def retry_soon(self) -> None:
        if self._unwritten:
            self._loop.call_in(0, self._retry)

    def close(self) -> None:
        if self._unwritten:
            self.loss = self._write_error
            self._loop.cancel(self._retry)
        if self.loss:
            self._loop.cancel(self.on_excess)
        self._loop.forget(self.read_end)
        os.close(self.read_end)
        os.close(self.write_end)
        if self._writer:
            try:
                self._writer.close()
            except OSError as error:  # NFS reports a failed write only now
                self.loss = str(error.strerror)

    def _read(self) -> None:
        """One read in a turn, so that a chatty task starves no other."""
        try:
            data = self.take()
        except BlockingIOError:
            return
        if not self.loss:
            self._write(data)
        if self._unwritten:
            self._loop.forget(self.read_end)

    def _retry(self) -> None:
        self._write(memoryview(self._unwritten))
        if not self._unwritten:
            self._loop.watch(self.read_end, self._read)
            self.on_room()

    def _write(self, data: memoryview) -> None:
        self._unwritten = b""
        try:
            self._writer = self._writer or self._open_writer()
            while data:
                taken = self._writer.write(data)
                data, self.written = data[taken:], self.written + taken
        except OSError as error:
            if error.errno in TRANSIENT_ERRORS:
                self._unwritten, self._write_error = bytes(data), str(error.strerror)
                self._loop.call_in(RETRY, self._retry)
            else:
                self.loss = str(error.strerror)
                if error.errno == errno.EFBIG:
                    self._loop.call_in(0, self.on_excess)


class OutputFiles:
    """Writes output to files, and never takes the last of the disk.

    In a shared queue, a user may take only half of the room that is left once it is scarce.
    """

    def __init__(self, root: Path, is_shared: bool = False) -> None:
        """It keeps to this very folder: a queue made anew in its place must not get an old task's output."""
        root.mkdir(parents=True, exist_ok=True)
        self.folder: Final = root
        descriptor = os.open(root, os.O_PATH)
        self._root = Path(f"/proc/self/fd/{descriptor}")
        self._opener = partial(os.open, mode=0o600, dir_fd=descriptor)
        self._is_shared = is_shared
        self._per_file = BLOCK
        self._unchecked = 0
        """Bytes that may be written before the disk is looked at again."""
        self._scarce_bytes: Counter[int] = Counter()
        """By job, what it has written since room became scarce."""

    def open(self, seat: int, job: int, task: Task, stream: Stream) -> OutputWriter:
        self._take_room(job, self._per_file)
        name = output_name(job, task.id, task.attempt, stream)
        try:
            file = FileIO(name, "w", opener=self._opener)
        except FileNotFoundError:
            for folder in (self._root / name).parents[1::-1]:
                folder.mkdir(PRIVATE, exist_ok=True)
            file = FileIO(name, "w", opener=self._opener)
        return _File(file, partial(self._take_room, job))

    def write_whole(self, job: int, task: Task, stream: Stream, data: bytes) -> bool:
        cost = self._per_file + len(data)
        if cost > self._unchecked:
            return False
        self._unchecked -= cost
        try:
            descriptor = self._opener(output_name(job, task.id, task.attempt, stream), _NEW_FILE)
            try:
                return os.write(descriptor, data) == len(data)
            finally:
                os.close(descriptor)
        except OSError:
            return False

    def link(self, seat: int, job: int, task: Task, stream: Stream, path: bytes) -> None:
        with suppress(OSError):  # only `slotwise logs` needs it
            self._take_room(job, self._per_file)
            link_output(self._root / output_name(job, task.id, task.attempt, stream), path)

    def _take_room(self, job: int, size: int) -> None:
        self._unchecked -= size
        if self._unchecked >= 0:
            return
        disk = Disk.of(self._root)
        self._per_file = disk.per_file
        if size > disk.room and not disk.is_filled_by(self._scarce_bytes.total()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if not self._is_shared or disk.ample_room:
            self._unchecked = min((disk.ample_room or disk.room) // 16, _MOST_UNCHECKED)
            self._scarce_bytes.clear()
        elif disk.is_over_share(self._scarce_bytes.total(), 2 if self._is_quiet(job, disk) else 1):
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
