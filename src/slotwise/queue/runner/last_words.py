"""What a runner would have told the server, kept on disk while the server is away.

The file is a series of `Hello`s, each after its length and checksum. None is overwritten while it matters, so
a torn write leaves the one before it.
"""

import errno
import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Final

from msgspec import msgpack

from slotwise.queue.messages import Hello

_HEADER: Final = struct.Struct("!II")


def last_words_path(folder: Path, runner_id: str) -> Path:
    return folder / f"{runner_id}.last"


def last_words(folder: Path, runner_id: str) -> Hello | None:
    """Its reports are true. But unless it `is_final`, the runner may have begun other seats since."""
    try:
        rest = memoryview(last_words_path(folder, runner_id).read_bytes())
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


class Testament:
    """Writes through a descriptor, since a shared queue's runner may not open the file."""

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
