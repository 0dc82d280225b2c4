"""Starts a runner that will outlive its caller, with its two files: a socket, and its saved reports."""

import errno
import os
import struct
import subprocess
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Final

from msgspec import msgpack

from slotwise.queue import sockets
from slotwise.queue.home import open_private, sync_to_disk
from slotwise.queue.messages import MARKER, NO_TASK, Hello

_HEADER: Final = struct.Struct("!II")
_DETACHED: Final = ("/bin/sh", "-c", '"$@" &', "sh")
"""The shell exits at once, so the runner is no child of the server's."""


def launch_runner(folder: Path, runner_id: str, output: Path, uid: int | None) -> None:
    """The socket can be connected to on return. It and the saved reports are the caller's to remove."""
    with (
        sockets.listen(socket_path(folder, runner_id)) as listener,
        open(saved_reports_path(folder, runner_id), "wb", opener=open_private) as saved,
        open(folder.parent / "server.log", "ab", opener=open_private) as log,
    ):
        sync_to_disk(folder)
        descriptors = (listener.fileno(), saved.fileno())
        arguments = [runner_id, output.absolute(), *descriptors, *([] if uid is None else [uid])]
        subprocess.run(
            [*_DETACHED, sys.executable, "-P", "-m", "slotwise.queue.runner", *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            cwd="/",
            env={**os.environb, MARKER: NO_TASK},
            pass_fds=descriptors,
            start_new_session=True,
            check=True,
        )


def socket_path(folder: Path, runner_id: str) -> Path:
    return folder / f"{runner_id}.sock"


def saved_reports_path(folder: Path, runner_id: str) -> Path:
    return folder / f"{runner_id}.last"


class SavedReports:
    """The file in which a runner keeps what it would have told the server, while the server is away.

    It is a series of `Hello`s, each after its length and checksum. None is overwritten while it matters, so a
    torn write leaves the one before it. It comes as a descriptor, as a shared queue's runner may not open it.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._size = 0

    def save(self, hello: Hello) -> bool:
        body = msgpack.encode(hello)
        record = _HEADER.pack(len(body), zlib.crc32(body)) + body
        try:
            if os.pwrite(self._descriptor, record, self._size) < len(record):
                raise OSError(errno.ENOSPC, "short write")
            os.fdatasync(self._descriptor)
        except OSError:
            self._cut(self._size)
            return False
        self._size += len(record)
        return True

    def clear(self) -> None:
        """For when the server has heard all of it."""
        if self._size:
            self._cut(0)

    def _cut(self, size: int) -> None:
        with suppress(OSError):
            os.ftruncate(self._descriptor, size)
            self._size = size


def read_saved_reports(folder: Path, runner_id: str) -> Hello | None:
    """Its reports are true. But unless it `is_final`, the runner may have begun other seats since."""
    try:
        rest = memoryview(saved_reports_path(folder, runner_id).read_bytes())
    except FileNotFoundError:
        return None
    latest = None
    while len(rest) > _HEADER.size:
        length, checksum = _HEADER.unpack_from(rest)
        body, rest = rest[_HEADER.size :][:length], rest[_HEADER.size + length :]
        if not body or zlib.crc32(body) != checksum:
            break
        latest = body
    return None if latest is None else msgpack.decode(latest, type=Hello)
