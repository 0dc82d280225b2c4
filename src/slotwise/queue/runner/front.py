"""Joins the core to a server on a Unix socket, and decides when the runner has no more reason to live.

The final words are on disk before the socket closes. So a server that finds the socket dead, or is cut off
just as it connects, finds them.
"""

import os
import signal
import socket
from functools import partial
from pathlib import Path
from typing import Final

from msgspec import DecodeError, msgpack

from slotwise.common.event_loop import EventLoop, ignore_signal
from slotwise.queue import sockets
from slotwise.queue.messages import Orders, Report
from slotwise.queue.runner.core import Core
from slotwise.queue.runner.last_words import Testament
from slotwise.queue.runner.link import Link
from slotwise.queue.runner.sinks import Sink

_ORDERS: Final = msgpack.Decoder(Orders)
_FIRST_CALL: Final = 5.0
"""Seconds to wait for the server that launched the runner."""
_RETRY: Final = 1.0


class Front:
    def __init__(
        self, runner: str, listener: socket.socket, testament: Testament, sink: Sink, cgroup: Path | None
    ) -> None:
        self._listener, self._testament = listener, testament
        self._loop = EventLoop()
        self._link = Link(runner, os.getpid())
        self._core = Core(runner, self._loop, sink, self._report, cgroup, self._send)
        self._channel: sockets.Channel | None = None
        self._is_closing = self._is_done = False

    def serve(self) -> None:
        ignore_signal(signal.SIGHUP)
        ignore_signal(signal.SIGINT)
        self._loop.on_signal(signal.SIGTERM, self._close)
        self._listener.setblocking(False)
        self._loop.watch(self._listener.fileno(), self._accept)
        self._loop.call_in(_FIRST_CALL, self._save)
        while not self._is_done:
            self._loop.turn()

    def _accept(self) -> None:
        connection = sockets.accept(self._listener)
        if connection is None:
            return
        if sockets.peer(connection)[1] not in (0, os.getuid()):
            connection.close()
            return
        self._hang_up()
        self._channel = sockets.Channel(connection)
        self._channel.watch(self._loop, partial(self._receive, self._channel))
        self._send(self._link.hello())
        self._core.memory.tell_again()
        if not self._is_closing:
            self._loop.cancel(self._save)

    def _hang_up(self) -> None:
        """Orders that were not read are dropped. The next `Hello` shows the server which they were."""
        if self._channel:
            self._channel.close()
            self._channel = None

    def _receive(self, channel: sockets.Channel) -> None:
        try:
            for message in channel.receive():
                self._obey(_ORDERS.decode(message))
        except DecodeError:
            channel.is_closed = True
        if channel.is_closed:
            self._hang_up()
            self._loop.call_in(0, self._save)

    def _obey(self, message: Orders) -> None:
        self._core.obey(self._link.receive(Orders(message.heard) if self._is_closing else message))
        if self._link.is_all_heard:
            self._testament.clear()

    def _report(self, reports: list[Report]) -> None:
        self._send(self._link.record(reports))
        if not self._channel or self._is_closing:
            self._loop.call_in(0, self._save)

    def _send(self, message: object) -> None:
        if self._channel:
            self._channel.send(message)

    def _close(self) -> None:
        self._is_closing = True
        self._core.abandon()
        self._loop.call_in(0, self._save)

    def _save(self) -> None:
        """And exit, if no seat is left. Only TERM makes a runner exit with words that it could not save."""
        is_final = not self._link.has_seats
        is_saved = self._testament.save(self._link.hello(is_final))
        self._is_done = is_final and (is_saved or self._is_closing)
        if not is_saved:
            self._loop.call_in(_RETRY, self._save)
