"""The client's connection to the server."""

import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Final, TypeVar

from msgspec import Raw, msgpack
from msgspec.structs import replace

from slotwise import __version__
from slotwise.errors import InputError, UnreachableError
from slotwise.queue import sockets
from slotwise.queue.home import Home, open_private
from slotwise.queue.messages import MARKER, NO_TASK
from slotwise.queue.requests import (
    LARGEST_REQUEST,
    Change,
    Describe,
    Failure,
    Load,
    Request,
    Server,
    ServerTooLimitedError,
    Shutdown,
    Status,
    Submit,
    View,
    Wait,
)
from slotwise.queue.rlimits import Limits

Answer = TypeVar("Answer")
TIMEOUT: Final = 60.0
"""Seconds for which a server may be starting, or silent on a request that does not wait."""
RESTART_TIMEOUT: Final = 15.0
"""Seconds for which a shared server that has gone away is expected back."""
_PAUSE: Final = 0.005
_RESTART_DELAY: Final = 0.25
"""Seconds for whoever stopped the server to start the next, before a command that was waiting does."""
_MOST_REPLACEMENTS: Final = 3


class Connection:
    """Asks the server, starts one if none runs, and asks again if it dies. For one thread at a time."""

    def __init__(self, home: Home) -> None:
        self.home: Final = home
        self._socket: socket.socket | None = None
        self._pid = os.getpid()
        self._was_served = False
        self._takes_over = False
        """The next server that this starts goes on as the last one was."""

    def ask(self, request: Request, answer: type[Answer]) -> Answer:
        """A private server is replaced if it is of an earlier release, or too limited for a job."""
        limits = Limits.own().encode() if isinstance(request, Submit | Status | Wait | Change) else b""
        for _ in range(_MOST_REPLACEMENTS):
            try:
                return _decode_reply(self._reply_to(replace(request, own_limits=limits)), answer)
            except UnreachableError as error:
                if not (isinstance(error, ServerTooLimitedError) or self._is_outdated(error)):
                    raise
            self.stop()
            self.take_over()
        return _decode_reply(self._reply_to(request), answer)

    def take_over(self) -> None:
        """Unless a server runs, start one that goes on as the last one was."""
        if not self.connect_if_running():
            self._takes_over = True
            self._ensure_server()

    def describe(self) -> Server | None:
        """None if no server runs. It starts none."""
        return self.ask_if_running(Describe(), Server)

    def ask_if_running(self, request: Request, answer: type[Answer]) -> Answer | None:
        for _ in range(2):  # the first connection may be to a server that has ended
            reply = self._exchange(_frame(request), TIMEOUT) if self.connect_if_running() else None
            if reply is not None:
                return _decode_reply(reply, answer)
        return None

    def connect_if_running(self) -> bool:
        if self._pid != os.getpid():  # a child must not read its parent's answers
            self._pid = os.getpid()
            self.close()
        if self._socket is None:
            self._socket = self._connect()
        return self._socket is not None

    def start(self, load: Load, shared: bool = False) -> Server:
        """Start a server that stays, or give the configuration to the one that runs."""
        running, load = self.describe(), replace(load, view=View.own(is_pinned=True))
        is_new = running is None and self._ensure_server(load, shared)
        if is_new:
            return self.ask(Describe(), Server)
        if shared and not self.ask(Describe(), Server).shared:
            raise InputError("a private server is running; end it first with: slotwise server stop")
        return self.ask(load, Server)

    def stop(self) -> Server | None:
        server = self.ask_if_running(Shutdown(), Server)
        if server is not None:
            self._exchange(b"", TIMEOUT)  # the connection closes as the process ends
        else:
            self._cancel_restart()
        return server

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _reply_to(self, request: Request) -> bytes:
        timeout = None if isinstance(request, Wait) else TIMEOUT
        began = time.monotonic()
        for _ in range(200):
            if not self.connect_if_running():
                self._ensure_server()
            reply = self._exchange(_frame(request), timeout)
            if reply is not None:
                return reply
            self._takes_over = self.home.socket.exists()  # a server that is stopped removes it
            if not self._takes_over:
                time.sleep(_RESTART_DELAY)
            if isinstance(request, Wait) and request.timeout is not None:
                now = time.monotonic()
                request, began = replace(request, timeout=max(request.timeout - (now - began), 0)), now
        raise UnreachableError(f"the server keeps ending before it answers; see {self.home.log}")

    def _is_outdated(self, error: UnreachableError) -> bool:
        server = self.describe() if str(error).startswith("the server is Slotwise") else None
        return server is not None and not server.shared and _release(server.version) < _release(__version__)

    def _cancel_restart(self) -> None:
        """The watchdog would bring back a server that has just died."""
        with suppress(UnreachableError):
            lock = self.home.lock() if self.home.socket.exists() else None
            if lock is not None:
                self.home.socket.unlink(missing_ok=True)
                os.close(lock)

    def _connect(self) -> socket.socket | None:
        try:
            connection = sockets.connect(self.home.socket)
        except OSError as error:
            raise UnreachableError(f"cannot reach the queue in {self.home.root}: {error.strerror}") from None
        if connection is not None and sockets.peer(connection)[1] not in (0, os.geteuid()):
            connection.close()  # it would be sent the caller's environment
            raise UnreachableError(f"the server in {self.home.root} is another user's")
        self._was_served |= connection is not None
        return connection

    def _ensure_server(self, load: Load | None = None, shared: bool = False) -> bool:
        """Returns once there is a connection, and says whether it is to a server that this call started."""
        is_expected_back = self._was_served or os.path.exists(self.home.socket)  # noqa: PTH110 - never raises
        if is_expected_back and self.home.is_shared() and os.geteuid():
            self._await_return()
            if self.connect_if_running():
                return False
        self.home.prepare(shared)
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            lock = self.home.lock()
            if lock is None:
                time.sleep(_PAUSE)
            else:
                _launch_server(self.home, lock, load, self._takes_over)
            if self.connect_if_running():
                self._takes_over = False
                return lock is not None
        raise UnreachableError(f"the server did not start within {TIMEOUT:.0f} s; see {self.home.log}")

    def _await_return(self) -> None:
        deadline = time.monotonic() + RESTART_TIMEOUT
        while not self.connect_if_running() and time.monotonic() < deadline:
            time.sleep(10 * _PAUSE)

    def _exchange(self, message: bytes, timeout: float | None) -> bytes | None:
        """None if the server went away."""
        assert self._socket is not None
        reply = None
        try:
            self._socket.settimeout(timeout)
            self._socket.sendall(message, socket.MSG_NOSIGNAL)
            reply = _read_message(self._socket)
        except TimeoutError:
            raise UnreachableError(f"the server has not answered for {TIMEOUT:.0f} s") from None
        except ConnectionError:
            pass
        finally:
            if reply is None:  # also after Ctrl-C, or the next request would get this one's answer
                self.close()
        return reply


def _launch_server(home: Home, lock: int, load: Load | None, takes_over: bool) -> None:
    """The server inherits the lock. With no `load` it goes on as last configured, and leaves when idle."""
    import subprocess  # most commands find a server running
    from fcntl import F_DUPFD_CLOEXEC, fcntl

    with os.fdopen(lock, "rb"):  # it may have the number of a closed stdin, which the server's would replace
        lock = fcntl(lock, F_DUPFD_CLOEXEC, 3)
    try:
        with open(home.log, "ab", opener=open_private) as log:
            ended = subprocess.run(
                [sys.executable, "-P", "-m", "slotwise.queue.server", home.root, str(lock), "1" * takes_over],
                input=msgpack.encode(load),
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                env=_environment(),
                pass_fds=[lock],
                start_new_session=True,
                check=False,
            )
    except OSError as error:
        raise UnreachableError(f"cannot start a server in {home.root}: {error.strerror}") from None
    finally:
        os.close(lock)
    if ended.stdout:
        raise msgpack.decode(ended.stdout, type=Failure).error()
    if ended.returncode > 0:
        raise UnreachableError(f"the server could not start; see {home.log}")


def _environment() -> dict[str, str]:
    """A server that a task starts must not pass for one of that task's orphans."""
    environment = {**os.environ, MARKER.decode(): NO_TASK.decode()}
    if paths := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in paths.split(os.pathsep))
    return environment


def _release(version: str) -> list[int]:
    return [int(each) for each in version.split(".") if each.isdecimal()]


def _frame(request: Request) -> bytes:
    try:
        message = sockets.frame((__version__, request))
    except (OverflowError, UnicodeError) as error:
        raise InputError(f"cannot send this to the queue: {error}") from None
    if len(message) > LARGEST_REQUEST:
        raise InputError(f"a job and its lines may take {LARGEST_REQUEST >> 20} MB at most")
    return message


def _read_message(connection: socket.socket) -> bytes | None:
    with connection.makefile("rb") as stream:
        head = stream.read(sockets.LENGTH.size)
        if len(head) < sockets.LENGTH.size:
            return None
        (length,) = sockets.LENGTH.unpack(head)
        body = stream.read(length)
    return body if len(body) == length else None


def _decode_reply(reply: bytes, answer: type[Answer]) -> Answer:
    failure, body = msgpack.decode(reply, type=tuple[Failure | None, Raw])
    if failure is not None:
        raise failure.error()
    return msgpack.decode(body, type=answer)
