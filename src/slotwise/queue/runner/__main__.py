"""The process of a runner on the server's machine, as `launch_runner` starts it."""

import os
import pwd
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

from msgspec import DecodeError, msgpack

from slotwise.common.event_loop import EventLoop, ignore_signal
from slotwise.queue import sockets
from slotwise.queue.cgroups import claim_cgroup
from slotwise.queue.messages import Orders, Report
from slotwise.queue.runner.launch import SavedReports
from slotwise.queue.runner.output import OutputFiles
from slotwise.queue.runner.tasks import RunnerProtocol, TaskRunner

_ORDERS: Final = msgpack.Decoder(Orders)
_FIRST_CONNECTION: Final = 5.0
"""Seconds to wait for the server that launched the runner."""
_RETRY: Final = 1.0
_NO_GROUP: Final = 65534


def main(runner: str, output: str, listening: str, saved_reports: str, user: str = "") -> None:
    with suppress(PermissionError):  # it leads a session already
        os.setsid()
    for descriptor in (listening, saved_reports):
        os.set_inheritable(int(descriptor), False)
    uid = int(user) if user else None
    cgroup = claim_cgroup(runner, uid)
    if uid is not None:
        _become(uid)
    listener = socket.socket(fileno=int(listening))
    saved = SavedReports(int(saved_reports))
    RunnerDaemon(runner, listener, saved, OutputFiles(Path(output), uid is not None), cgroup).serve()


class RunnerDaemon:
    """Serves the server on a Unix socket, and exits when it has neither tasks nor a server.

    Its last reports are on disk before the socket closes. So a server that finds the socket dead, or is cut
    off just as it connects, finds them.
    """

    def __init__(
        self,
        runner: str,
        listener: socket.socket,
        saved: SavedReports,
        output: OutputFiles,
        cgroup: Path | None,
    ) -> None:
        self._listener, self._saved = listener, saved
        self._loop = EventLoop()
        self._protocol = RunnerProtocol(runner, os.getpid())
        self._tasks = TaskRunner(runner, self._loop, output, output.folder, self._report, cgroup, self._send)
        self._channel: sockets.Channel | None = None
        self._is_closing = self._is_done = False

    def serve(self) -> None:
        ignore_signal(signal.SIGHUP)
        ignore_signal(signal.SIGINT)
        self._loop.on_signal(signal.SIGTERM, self._close)
        self._listener.setblocking(False)
        self._loop.watch(self._listener.fileno(), self._accept)
        self._loop.call_in(_FIRST_CONNECTION, self._save)
        while not self._is_done:
            self._loop.turn()

    def _accept(self) -> None:
        connection = sockets.accept(self._listener)
        if connection is None:
            return
        if sockets.peer(connection)[1] not in (0, os.getuid()):
            connection.close()
            return
        self._disconnect()
        self._channel = sockets.Channel(connection)
        self._channel.watch(self._loop, partial(self._receive, self._channel))
        self._send(self._protocol.hello())
        self._tasks.memory.report_again()
        if not self._is_closing:
            self._loop.cancel(self._save)

    def _disconnect(self) -> None:
        """Orders that were not read are dropped. The next `Hello` shows the server which they were."""
        if self._channel:
            self._channel.close()
            self._channel = None

    def _receive(self, channel: sockets.Channel) -> None:
        try:
            for message in channel.receive():
                self._execute(_ORDERS.decode(message))
        except DecodeError:
            channel.is_closed = True
        if channel.is_closed:
            self._disconnect()
            self._loop.call_in(0, self._save)

    def _execute(self, message: Orders) -> None:
        self._tasks.execute(self._protocol.receive(Orders(message.heard) if self._is_closing else message))
        if self._protocol.is_all_heard:
            self._saved.clear()

    def _report(self, reports: list[Report]) -> None:
        self._send(self._protocol.record(reports))
        if not self._channel or self._is_closing:
            self._loop.call_in(0, self._save)

    def _send(self, message: object) -> None:
        if self._channel:
            self._channel.send(message)

    def _close(self) -> None:
        self._is_closing = True
        self._tasks.stop_all()
        self._loop.call_in(0, self._save)

    def _save(self) -> None:
        """And exit, if no seat is left. Only TERM makes it exit with reports that it could not save."""
        is_final = not self._protocol.has_seats
        is_saved = self._saved.save(self._protocol.hello(is_final))
        self._is_done = is_final and (is_saved or self._is_closing)
        if not is_saved:
            self._loop.call_in(_RETRY, self._save)


def _become(uid: int) -> None:
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        os.setgroups([])
        os.setgid(_NO_GROUP)
    else:
        os.initgroups(account.pw_name, account.pw_gid)
        os.setgid(account.pw_gid)
    os.setuid(uid)


if __name__ == "__main__":
    main(*sys.argv[1:])
