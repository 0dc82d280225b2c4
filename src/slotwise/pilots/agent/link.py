"""The agent's link to the server: one session after another, each held by a transport process of its own."""

import math
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Final

from msgspec import DecodeError, json, msgpack
from msgspec.structs import replace

from slotwise.common.event_loop import EventLoop
from slotwise.pilots.agent_args import Progress, TransportConfig, Watchlist, clock, say
from slotwise.queue.messages import Began, Ended, Join, Orders, Report, Reports
from slotwise.queue.sockets import Channel

_ORDERS: Final = msgpack.Decoder(Orders)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0
_LONGEST_SILENCE: Final = 120.0
"""A session in which the server has said nothing for so long is given up for a new one."""
_SEARCH_PATH: Final = os.pathsep.join(map(os.path.abspath, sys.path))
"""Taken before the core leaves the directory."""


class Uplink:
    """Keeps the agent linked: it starts a new session, which opens with a `Join`, whenever one is lost."""

    def __init__(
        self,
        loop: EventLoop,
        helpers: set[int],
        config: TransportConfig,
        join: Callable[[], Join],
        on_orders: Callable[[Orders], None],
    ) -> None:
        self._loop, self._helpers, self._config, self._join, self._on_orders = (
            loop,
            helpers,
            config,
            join,
            on_orders,
        )
        self.is_open = self.is_answered = self.is_hopeless = False
        self.trouble = "the server did not answer"
        self.last_contact: float | None = None
        """When the server last answered or, if it never has, when dialling began."""
        self._tasks: dict[int, tuple[int, int]] = {}
        self._lease_end = math.inf
        self._transport: TransportProcess | None = None
        self._dial()

    @property
    def was_answered(self) -> bool:
        return not self._config.is_first

    def send(self, message: Reports) -> None:
        """With no session it is dropped: the next `Join` makes up for it."""
        if self._transport and self.is_open:
            self._transport.send(message)

    def note_tasks(self, reports: list[Report]) -> None:
        """Tells the transport process the tasks, even those that shed the marker from their environment."""
        before = self._tasks.copy()
        for report in reports:
            if isinstance(report, Began):
                self._tasks[report.seat] = report.pid, report.born
            elif isinstance(report, Ended):
                self._tasks.pop(report.seat, None)
        if not self._tasks.items() <= before.items():
            self._send_watchlist()

    def note_lease(self, end: float) -> None:
        if end != self._lease_end:
            self._lease_end = end
            self._send_watchlist()

    def close(self) -> None:
        if self._transport:
            self._transport.close()
        self._transport, self.is_open, self.is_answered = None, False, False
        self._loop.cancel(self._check_silence)

    def _dial(self) -> None:
        try:
            self._transport = TransportProcess(
                self._loop, self._helpers, self._config, self._on_progress, self._on_message, self._redial
            )
        except OSError as error:
            self.trouble = f"cannot start the process that runs Dask: {error.strerror}"
            self._loop.call_in(_LONGEST_PAUSE, self._dial)
        self._send_watchlist()

    def _send_watchlist(self) -> None:
        if self._transport:
            self._transport.send(Watchlist(list(self._tasks.values()), self._lease_end))

    def _redial(self) -> None:
        """The next transport process does most of the pausing, so that the tasks are not left unwatched."""
        if was_answered := self.is_answered:
            say("slotwise: the link to the server is lost")
        pause = 0 if was_answered else min(max(self._config.pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)
        self._config = replace(self._config, pause=pause)
        self.close()
        self._loop.call_in(min(pause, _FIRST_PAUSE), self._dial)

    def _on_progress(self, progress: Progress) -> None:
        self.last_contact = self.last_contact or clock()
        if progress.failure:
            self.trouble, self.is_hopeless = progress.failure, progress.is_hopeless
        elif progress.step == "joined" and self._transport:
            self.trouble, self.is_open = "the hub was reached, but the server did not answer", True
            self._transport.send(self._join())
            self._loop.call_in(_LONGEST_SILENCE, self._check_silence)

    def _on_message(self, message: bytes) -> None:
        try:
            orders = _ORDERS.decode(message)
        except DecodeError as error:
            self.trouble, self.is_hopeless = f"the server cannot be understood: {error}", True
            return
        if not self.is_answered:
            say("slotwise: joined the queue")
            self.is_answered, self._config = True, replace(self._config, is_first=False)
        self.last_contact = clock()
        self._on_orders(orders)

    def _check_silence(self) -> None:
        left = (self.last_contact or 0) + _LONGEST_SILENCE - clock()
        if left > 0:
            self._loop.call_in(left, self._check_silence)
        else:
            self._redial()


class TransportProcess:
    """The agent's end of one session: a child process, and two sockets to it.

    One leads, in effect, to the server. On the other the child gives `Progress`, and gets its `Watchlist`.
    """

    def __init__(
        self,
        loop: EventLoop,
        helpers: set[int],
        config: TransportConfig,
        on_progress: Callable[[Progress], None],
        on_message: Callable[[bytes], None],
        on_end: Callable[[], None],
    ) -> None:
        """`helpers` holds the transport process's pid until it has been reaped."""
        self._helpers, self._on_end = helpers, on_end
        (data, far_data), (control, far_control) = socket.socketpair(), socket.socketpair()
        with far_data, far_control:
            self._pid = _spawn(config, far_data, far_control)
        helpers.add(self._pid)
        self._data, self._control = Channel(data), Channel(control)
        self._open = [self._data, self._control]

        def on_control(message: bytes) -> None:
            on_progress(msgpack.decode(message, type=Progress))

        self._data.watch(loop, partial(self._receive, self._data, on_message))
        self._control.watch(loop, partial(self._receive, self._control, on_control))

    def send(self, message: Join | Reports | Watchlist) -> None:
        channel = self._control if isinstance(message, Watchlist) else self._data
        if channel in self._open:
            channel.send(message)

    def close(self) -> None:
        if self._pid in self._helpers:
            os.kill(self._pid, signal.SIGKILL)  # first, or it would take the closing for the agent's death
        self._open = []
        self._data.close()
        self._control.close()

    def _receive(self, channel: Channel, on_message: Callable[[bytes], None]) -> None:
        for message in channel.receive():
            on_message(message)
        if channel.is_closed and channel in self._open:
            self._open.remove(channel)
            channel.unwatch()  # closing it would make a process that still lives end the tasks
            if not self._open:
                self._on_end()


def _spawn(config: TransportConfig, *sockets: socket.socket) -> int:
    """It hears no signal but KILL, since it has the last reports to carry when the site ends the job."""
    descriptors = [each.fileno() for each in sockets]
    arguments = [json.encode(config).decode(), *map(str, descriptors)]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("DASK_")}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        process = subprocess.Popen(
            [sys.executable, "-P", "-S", "-m", "slotwise.pilots.agent.transport_process", *arguments],
            env=variables | {"PYTHONPATH": _SEARCH_PATH, "SLOTWISE_INTERPRETED": "1"},
            pass_fds=descriptors,
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    process.returncode = 0  # the runner's core reaps all children
    return process.pid
