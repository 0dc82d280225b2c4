"""The links to pilots, which the factory's relay brings to a socket. Their output is written here."""

import logging
import os
import socket
from contextlib import suppress
from functools import partial
from typing import Final

from msgspec import DecodeError, msgpack

from slotwise.common.event_loop import EventLoop
from slotwise.queue import sockets
from slotwise.queue.home import Home, output_path
from slotwise.queue.messages import Join, Orders, Printed, Reports
from slotwise.queue.server.dispatch import Dispatcher, Runner
from slotwise.queue.server.fleet import Fleet

_MESSAGE: Final = msgpack.Decoder(Join | Reports)
_log: Final = logging.getLogger(__name__)


class Dock:
    def __init__(self, home: Home, loop: EventLoop, dispatcher: Dispatcher, fleet: Fleet) -> None:
        self._home: Final = home
        self._loop: Final = loop
        self._dispatcher: Final = dispatcher
        self._fleet: Final = fleet
        self._listener: socket.socket | None = None
        self._links: Final[dict[sockets.Channel, Runner | None]] = {}
        self._unwanted: Final[set[sockets.Channel]] = set()
        """To be told to retire."""

    def open(self) -> None:
        if self._listener is None:
            self._listener = sockets.listen(self._home.pilot_socket)
            self._listener.setblocking(False)
            self._loop.watch(self._listener.fileno(), partial(self._accept, self._listener))

    def send_orders(self) -> None:
        """After the commit."""
        for channel, runner in self._links.items():
            if runner is not None and runner not in self._fleet.pilots:
                self._links[channel] = None
                channel.send(Orders(runner.record.heard, retire=True))
            elif runner is not None and (orders := self._fleet.take_orders(runner)) is not None:
                channel.send(orders)
        while self._unwanted:
            self._unwanted.pop().send(Orders(0, retire=True))

    def close(self) -> None:
        for channel in self._links:
            channel.close()
        if self._listener is not None:
            self._loop.forget(self._listener.fileno())
            self._listener.close()

    def _accept(self, listener: socket.socket) -> None:
        if (connection := sockets.accept(listener)) is not None:
            channel = sockets.Channel(connection)
            self._links[channel] = None
            channel.watch(self._loop, partial(self._listen, channel))

    def _listen(self, channel: sockets.Channel) -> None:
        try:
            for message in map(_MESSAGE.decode, channel.receive()):
                self._hear(channel, message)
        except DecodeError as error:
            _log.error("A pilot cannot be understood: %s", error)
            channel.is_closed = True
        if channel.is_closed:
            self._hang_up(channel)

    def _hear(self, channel: sockets.Channel, message: Join | Reports) -> None:
        if isinstance(message, Join):
            self._greet(channel, message)
        elif (runner := self._links[channel]) is not None and runner in self._fleet.pilots:
            self._write_output(runner, message)
            self._fleet.hear(runner, message)

    def _greet(self, channel: sockets.Channel, join: Join) -> None:
        if known := self._dispatcher.runners.get(join.hello.runner):
            for earlier in [c for c, runner in self._links.items() if runner is known and c is not channel]:
                self._hang_up(earlier)
            self._write_output(known, join.hello.unheard)
        self._links[channel] = self._fleet.join(join)
        if self._links[channel] is None:
            self._unwanted.add(channel)

    def _hang_up(self, channel: sockets.Channel) -> None:
        channel.close()
        self._unwanted.discard(channel)
        if (runner := self._links.pop(channel)) is not None:
            self._dispatcher.unlink(runner)

    def _write_output(self, runner: Runner, reports: Reports) -> None:
        """Each piece has its offset, so one that comes twice does no harm."""
        for report in reports.reports:
            seat = runner.seats.get(report.seat) if isinstance(report, Printed) else None
            if isinstance(report, Printed) and seat is not None and report.task in seat.tasks:
                root, attempt = self._home.output(runner.record.uid), seat.tasks[report.task][1]
                path = output_path(root, seat.job, report.task, attempt, report.stream)
                with suppress(*[OSError] * (report.task in seat.doomed)):  # `cancel` works on a full disk
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                        file.seek(report.offset)
                        file.write(report.data)
