"""Unix sockets, and the messages on them: MessagePack, each after its length."""

import os
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Final

from msgspec import msgpack

if TYPE_CHECKING:
    from slotwise.common.event_loop import Callback, EventLoop

LENGTH: Final = struct.Struct("!I")
_CREDENTIALS: Final = struct.Struct("iII")
_READ_SIZE: Final = 1 << 18


def frame(message: object) -> bytes:
    body = msgpack.encode(message)
    return LENGTH.pack(len(body)) + body


class Channel:
    """One end of a connection, which sends and receives whole messages. No call waits."""

    def __init__(self, connection: socket.socket, largest: int = 1 << 31) -> None:
        connection.setblocking(False)
        self.socket: Final = connection
        self.is_closed = False
        """The other end has gone, or has announced a message that is too large."""
        self.unsent: Final = bytearray()
        self._received: Final = bytearray()
        self._largest: Final = largest
        self._loop: EventLoop | None = None
        self._awaits_room = False

    def watch(self, loop: "EventLoop", on_ready: "Callback") -> None:
        """The loop calls back when there may be something to `receive`, and sends what is `unsent`."""
        self._loop = loop
        loop.watch(self.socket.fileno(), partial(self._serve, on_ready))

    def unwatch(self) -> None:
        if self._loop is not None:
            self._loop.forget(self.socket.fileno())
            self._loop = None

    def close(self) -> None:
        self.unwatch()
        self.socket.close()

    def receive(self) -> list[bytes]:
        """The messages that have arrived whole."""
        try:
            data = self.socket.recv(_READ_SIZE)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        self.is_closed |= not data
        self._received.extend(data)
        return list(iter(self._next_message, None))

    def send(self, message: object) -> None:
        self.unsent.extend(frame(message))
        self.flush()

    def flush(self) -> None:
        try:
            del self.unsent[: self.socket.send(self.unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()  # `receive` finds the end, after what the other side had still to say
        if self._loop is not None and self._awaits_room != bool(self.unsent):
            self._awaits_room = bool(self.unsent)
            self._loop.watch_for_room(self.socket.fileno(), self._awaits_room)

    def _serve(self, on_ready: "Callback") -> None:
        if self.unsent:
            self.flush()
        on_ready()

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


def accept(listener: socket.socket) -> socket.socket | None:
    """The listener must not block."""
    try:
        return listener.accept()[0]
    except BlockingIOError:
        return None
    except OSError:
        time.sleep(0.01)  # out of descriptors: it waits in the backlog, and the loop must not spin
        return None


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
