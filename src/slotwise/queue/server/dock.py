"""The links to pilots, which the factory's relay brings to a socket. Their output is written here."""

import logging
import os
import socket
from contextlib import suppress
from functools import partial
from typing import Final

from msgspec import DecodeError, msgpack

from slotwise.queue import wire
from slotwise.queue.home import Home
from slotwise.queue.messages import Join, Orders, Printed, Reports
from slotwise.queue.outputs import output_path
from slotwise.queue.server.dispatch import Dispatcher, Runner
from slotwise.queue.server.fleet import Fleet
from slotwise.queue.server.loop import Loop

_MESSAGE: Final = msgpack.Decoder(Join | Reports)
_log: Final = logging.getLogger(__name__)


class Dock:
    def __init__(self, home: Home, loop: Loop, dispatcher: Dispatcher, fleet: Fleet) -> None:
        self._home: Final = home
        self._loop: Final = loop
        self._dispatcher: Final = dispatcher
        self._fleet: Final = fleet
        self._listener: socket.socket | None = None
        self._links: Final[dict[wire.Channel, Runner | None]] = {}
        self._unwanted: Final[set[wire.Channel]] = set()
        """To be told to retire."""

    def open(self) -> None:
        if self._listener is None:
            self._listener = wire.listen(self._home.pilot_socket)
            self._loop.accept_on(self._listener, partial(self._accept, self._listener))

    def send_orders(self) -> None:
        """After the commit."""
        for channel, runner in self._links.items():
            if runner is not None and runner not in self._fleet.pilots:
                self._links[channel] = None
                self._loop.send(channel, Orders(runner.record.heard, retire=True))
            elif runner is not None and (orders := self._fleet.take_orders(runner)) is not None:
                self._loop.send(channel, orders)
        while self._unwanted:
            self._loop.send(self._unwanted.pop(), Orders(0, retire=True))

    def close(self) -> None:
        for channel in self._links:
            self._loop.drop(channel)
        if self._listener is not None:
            self._loop.stop_accepting(self._listener)

    def _accept(self, listener: socket.socket) -> None:
        if (connection := self._loop.accept(listener)) is not None:
            channel = wire.Channel(connection)
            self._links[channel] = None
            self._loop.watch(channel, partial(self._listen, channel))

    def _listen(self, channel: wire.Channel) -> None:
        if channel not in self._links:  # its pilot has come again by another in this very turn
            return
        try:
            for message in map(_MESSAGE.decode, channel.receive()):
                self._hear(channel, message)
        except DecodeError as error:
            _log.error("A pilot cannot be understood: %s", error)
            channel.is_closed = True
        if channel.is_closed:
            self._hang_up(channel)

    def _hear(self, channel: wire.Channel, message: Join | Reports) -> None:
        if isinstance(message, Join):
            self._greet(channel, message)
        elif (runner := self._links[channel]) is not None and runner in self._fleet.pilots:
            self._write_output(runner, message)
            self._fleet.hear(runner, message)

    def _greet(self, channel: wire.Channel, join: Join) -> None:
        if known := self._dispatcher.runners.get(join.hello.runner):
            for earlier in [c for c, runner in self._links.items() if runner is known and c is not channel]:
                self._hang_up(earlier)
            self._write_output(known, join.hello.unheard)
        self._links[channel] = self._fleet.join(join)
        if self._links[channel] is None:
            self._unwanted.add(channel)

    def _hang_up(self, channel: wire.Channel) -> None:
        self._loop.drop(channel)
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
