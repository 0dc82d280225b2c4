"""The files that a job names for its tasks' streams. A task reads and writes them itself."""

import ctypes
import os
import stat
import time
from contextlib import suppress
from typing import Final, NamedTuple

from slotwise.queue import patterns
from slotwise.queue.messages import REQUEUED_NOTE, Files, Outcome

_ANY_FILE: Final = os.O_NOCTTY | os.O_NONBLOCK
"""The runner must not wait for a named pipe's other end, nor take a terminal for its own."""
_SPLICE_NONBLOCK: Final = 2
STDOUT: Final = b"/dev/stdout"
OWN_STREAMS: Final = (b"", STDOUT, b"/dev/stderr")
"""The queue keeps these. Opened by the runner, they would be the runner's."""
_DUE_TO: Final[dict[Outcome, str]] = {
    "cancelled": "",
    "timeout": " DUE TO TIME LIMIT",
    "memory": " DUE TO MEMORY LIMIT",
    "preempted": " DUE TO PREEMPTION",
    "lost": " DUE TO NODE FAILURE",
}


class OpenFile(NamedTuple):
    descriptor: int
    path: bytes
    """Absolute."""
    is_regular: bool


class StreamFiles:
    """The open files of one attempt. A stream that has None is left to the queue."""

    def __init__(self, files: Files, directory: bytes, names: patterns.Names) -> None:
        """Raises an OSError whose `strerror` names the file."""
        self._directory, self._names = directory, names
        self._opened: list[OpenFile] = []
        self._joins_error = files.error == STDOUT
        # As in Slurm, every write goes to the end, so that all who share a file keep their order.
        writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if files.appends else os.O_TRUNC)
        try:
            self.input = self._open(files.input, os.O_RDONLY, "read") if files.input else None
            self.out = None if files.output in OWN_STREAMS else self._open(files.output, writing, "write")
            self.err = self.out if files.error in OWN_STREAMS[:2] else None
            if files.error not in OWN_STREAMS:
                self.err = self._open(files.error, writing, "write")
        except OSError:
            self.close()
            raise

    @property
    def are_merged(self) -> bool:
        if not (self.out and self.err):
            return self._joins_error
        return os.path.sameopenfile(self.out.descriptor, self.err.descriptor)

    def tell_of_end(self, why: Outcome, note: str) -> None:
        if self.err and self.err.is_regular:
            with suppress(OSError):
                os.write(self.err.descriptor, line_of_end(why, note, self._names))

    def close(self) -> str:
        """Why output was lost, if it was. NFS reports a failed write only now."""
        loss = ""
        while self._opened:
            try:
                os.close(self._opened.pop().descriptor)
            except OSError as error:
                loss = str(error.strerror)
        return loss

    def _open(self, pattern: bytes, flags: int, verb: str) -> OpenFile:
        path = os.path.join(self._directory, patterns.expand(pattern, self._names))  # noqa: PTH118
        try:
            descriptor = patterns.open_expanded(path, flags | _ANY_FILE)
        except (OSError, ValueError) as error:
            raise _refusal(verb, path, getattr(error, "strerror", str(error))) from None
        mode = os.fstat(descriptor).st_mode
        self._opened.append(OpenFile(descriptor, path, stat.S_ISREG(mode)))
        if stat.S_ISDIR(mode):
            raise _refusal(verb, path, "Is a directory")
        if stat.S_ISFIFO(mode) and flags == os.O_RDONLY and not _has_writer(descriptor):
            raise _refusal(verb, path, "nothing writes to this named pipe")
        os.set_blocking(descriptor, True)
        return self._opened[-1]


def line_of_end(why: Outcome, note: str, names: patterns.Names) -> bytes:
    """Scripts search their stderr for the line that slurmstepd writes. A task's own end has none."""
    if why not in _DUE_TO:
        return b""
    subject = patterns.expand(b"JOB %j ON %N", names).decode()
    cause = " DUE TO JOB REQUEUE" if note == REQUEUED_NOTE else _DUE_TO[why]
    line = f"*** {subject} CANCELLED AT {time.strftime('%Y-%m-%dT%H:%M:%S')}{cause} ***"
    return f"slotwise: error: {line}\n".encode()


def _has_writer(pipe: int) -> bool:
    """Without one, the task would take it for empty. Only `tee` tells without taking a byte."""
    read_end, write_end = os.pipe()
    copied = ctypes.CDLL(None).tee(pipe, write_end, ctypes.c_size_t(1), _SPLICE_NONBLOCK)
    os.close(read_end)
    os.close(write_end)
    return bool(copied)


def _refusal(verb: str, path: bytes, why: str) -> OSError:
    return OSError(0, f"cannot {verb} {path[:1000].decode(errors='replace')!r}: {why}")
