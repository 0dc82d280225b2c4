"""The stdin, stdout and stderr of a step's tasks. A task has the file itself, unless srun must come between.

It does to label lines, to keep several tasks' lines whole, and to give them all the same input. It also does
before a regular file, which a task would empty by writing to `> /dev/stderr`.
"""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Lock, Thread
from typing import Final

from slotwise.queue.patterns import Names, expand, open_expanded
from slotwise.queue.sbatch.options import OptionError, Options

_CHUNK: Final = 1 << 16
_LAST_OUTPUT: Final = 2.0
"""Seconds for which a process that has left its task may keep a pipe open without writing."""


class StepStreams:
    def __init__(self, options: Options, names: Names, tasks: int) -> None:
        self._options, self._names, self._tasks = options, names, tasks
        is_unbuffered = tasks == 1 or "unbuffered" in options or "pty" in options
        self._keeps_lines: Final = "label" in options or not is_unbuffered
        self._opened: Final[dict[bytes, int]] = {}
        self._relays: Final[list[Callable[[], None]]] = []
        self._threads: Final[list[Thread]] = []
        self._listeners: Final[list[int]] = []
        self._ends_of_tasks: Final[list[int]] = []
        self._writing: Final = Lock()
        self._chunks = 0

    def of(self, rank: int) -> tuple[int, int, int]:
        """The descriptors of one task."""
        options = self._options
        out = self._destination("stdout", options.get("output", "all"), rank, 1)
        err = self._destination("stderr", options.get("error", options.get("output", "all")), rank, 2)
        label = f"{rank:{len(str(self._tasks - 1))}}: ".encode() if "label" in options else b""
        relays_out, relays_err = (self._keeps_lines or _is_regular(each) for each in (out, err))
        is_one = relays_out and relays_err and os.path.sameopenfile(out, err)
        out = self._relayed(out, label) if relays_out else out
        err = out if is_one else self._relayed(err, label) if relays_err else err
        return self._source(rank), out, err

    def start(self) -> None:
        """Once all tasks have started."""
        for descriptor in self._ends_of_tasks:
            os.close(descriptor)
        self._threads.extend(Thread(target=relay, daemon=True) for relay in self._relays)
        for thread in self._threads + [Thread(target=self._broadcast, daemon=True)] * bool(self._listeners):
            thread.start()

    def finish(self) -> None:
        for thread in self._threads:
            chunks = -1
            while thread.is_alive() and (chunks != self._chunks or self._writing.locked()):
                chunks = self._chunks
                thread.join(_LAST_OUTPUT)

    def _destination(self, stream: str, pattern: str, rank: int, own: int) -> int:
        """A pattern that is a task's number sends only that task's output to srun's own."""
        if pattern.lower() == "all" or pattern == str(rank):
            return own
        is_dropped = pattern.lower() == "none" or (pattern.isdecimal() and int(pattern) < self._tasks)
        path = self._path(os.devnull if is_dropped else pattern, rank)
        if path not in self._opened:
            empties = not self._options.get("open-mode", "").lower().startswith("a")
            self._opened[path] = _open(
                stream, path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC * empties
            )
        return self._opened[path]

    def _source(self, rank: int) -> int:
        pattern = self._options.get("input", "0" if "pty" in self._options else "all")
        if pattern == str(rank) or (pattern.lower() == "all" and (self._tasks == 1 or _has_no_input())):
            return 0
        if pattern.lower() == "all":
            descriptor, listener = os.pipe()
            self._listeners.append(listener)
        else:
            is_empty = pattern.lower() == "none" or (pattern.isdecimal() and int(pattern) < self._tasks)
            descriptor = _open("stdin", self._path(os.devnull if is_empty else pattern, rank), os.O_RDONLY)
        self._ends_of_tasks.append(descriptor)
        return descriptor

    def _path(self, pattern: str, rank: int) -> bytes:
        path = expand(os.fsencode(pattern), self._names._replace(rank=rank))
        return path if path.startswith(b"/") else os.fsencode(self._options.get("chdir", ".")) + b"/" + path

    def _relayed(self, destination: int, label: bytes) -> int:
        source, descriptor = os.pipe()
        self._relays.append(partial(self._relay, source, destination, label))
        self._ends_of_tasks.append(descriptor)
        return descriptor

    def _relay(self, source: int, destination: int, label: bytes) -> None:
        rest = b""
        with suppress(OSError):  # the task then finds its pipe closed, as it would have the file
            while chunk := os.read(source, _CHUNK):
                if not self._keeps_lines:
                    self._write(destination, chunk)
                    continue
                lines, newline, rest = (rest + chunk).rpartition(b"\n")
                if newline:
                    self._write(destination, label + lines.replace(b"\n", b"\n" + label) + newline)
                if len(rest) > _CHUNK:
                    rest = self._write(destination, label + rest + b"\n" * bool(label))
            if rest:
                self._write(destination, label + rest + b"\n" * bool(label))
        os.close(source)

    def _write(self, destination: int, data: bytes) -> bytes:
        with self._writing:
            self._chunks += 1
            return _write_all(destination, data)

    def _broadcast(self) -> None:
        with suppress(OSError):
            while self._listeners and (chunk := os.read(0, _CHUNK)):
                for listener in list(self._listeners):
                    try:
                        _write_all(listener, chunk)
                    except BrokenPipeError:
                        self._listeners.remove(listener)
        for listener in self._listeners:
            os.close(listener)


def _write_all(descriptor: int, data: bytes) -> bytes:
    """Gives what is left, which is nothing."""
    while data:
        data = data[os.write(descriptor, data) :]
    return data


def _open(stream: str, path: bytes, flags: int) -> int:
    try:
        return open_expanded(path, flags)
    except OSError as error:
        raise OptionError(f"Could not open {stream} file: {error.strerror}") from None


def _is_regular(descriptor: int) -> bool:
    try:
        return stat.S_ISREG(os.fstat(descriptor).st_mode)
    except OSError:
        return False


def _has_no_input() -> bool:
    try:
        return stat.S_ISCHR(os.fstat(0).st_mode) and not os.isatty(0)
    except OSError:
        return True
