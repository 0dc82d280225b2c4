"""Messages on a Unix socket: MessagePack, each after its length."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from msgspec import msgpack

LENGTH: Final = struct.Struct("!I")
_CREDENTIALS: Final = struct.Struct("iII")
_GULP: Final = 1 << 18


def frame(message: object) -> bytes:
    body = msgpack.encode(message)
    return LENGTH.pack(len(body)) + body


class Channel:
    """One end of a connection, for an event loop: no call waits."""

    def __init__(self, connection: socket.socket, largest: int = 1 << 31) -> None:
        connection.setblocking(False)
        self.socket: Final = connection
        self.is_closed = False
        """The other end has gone, or has announced a message that is too large."""
        self.unsent: Final = bytearray()
        self._received: Final = bytearray()
        self._largest: Final = largest

    def receive(self) -> list[bytes]:
        """The messages that have arrived whole."""
        try:
            data = self.socket.recv(_GULP)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        self.is_closed |= not data
        self._received.extend(data)
        return list(iter(self._next_message, None))

    def send(self, message: object) -> None:
        """Call `flush` when the socket has room, while anything is `unsent`."""
        self.unsent.extend(frame(message))
        self.flush()

    def flush(self) -> None:
        try:
            del self.unsent[: self.socket.send(self.unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()  # `receive` finds the end, after what the other side had still to say

    def _next_message(self) -> bytes | None:
        if len(self._received) < LENGTH.size:
            return None
        end = LENGTH.size + LENGTH.unpack_from(self._received)[0]
        self.is_closed |= end > self._largest
        if len(self._received) < end:
            return None
        message = bytes(memoryview(self._received)[LENGTH.size : end])
        del self._received[:end]
        return message


def listen(path: Path, mode: int = 0o600) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    path.unlink(missing_ok=True)
    with _short(path) as address:
        listener.bind(address)
    path.chmod(mode)
    listener.listen(socket.SOMAXCONN)
    return listener


def connect(path: Path) -> socket.socket | None:
    """None if nothing listens there."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _short(path) as address:
            connection.connect(address)
    except (FileNotFoundError, ConnectionError):
        connection.close()
        return None
    return connection


def peer(connection: socket.socket) -> tuple[int, int]:
    """The pid and uid of the other end, as the kernel vouches for them."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(credentials)
    return pid, uid


@contextmanager
def _short(path: Path) -> Iterator[str]:
    """A socket's address may have only 107 bytes."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
