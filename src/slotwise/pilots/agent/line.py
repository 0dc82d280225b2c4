"""The pilot's end of one session: a carrier process, and two sockets to it.

One socket leads, in effect, to the server. On the other the carrier gives `News`, and gets its `Charge`.
"""

import math
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Final

from msgspec import Struct, json, msgpack

from slotwise.pilots.agent.brief import Step
from slotwise.queue import wire
from slotwise.queue.runner.loop import Loop


class Errand(Struct, frozen=True):
    address: str
    key: str
    runner: str
    scratch: str
    pid: int
    """The pilot's."""
    pause: float = 0
    """Seconds before the carrier begins."""
    is_first: bool = True
    """The server has never answered, so a wrong key or version is no passing trouble."""
    files: str = ""
    """The root of the tasks' folders, where none are shared."""


class News(Struct, frozen=True):
    step: Step
    failure: str = ""
    """Empty if the step has been passed."""
    is_hopeless: bool = False


class Charge(Struct, frozen=True):
    """What the carrier needs to end the tasks if the pilot should die or hang."""

    tasks: list[tuple[int, int]] = []
    """The pid and birth of each."""
    lease_end: float = math.inf


class Line:
    def __init__(
        self,
        loop: Loop,
        helpers: set[int],
        errand: Errand,
        on_news: Callable[[News], None],
        on_message: Callable[[bytes], None],
        on_end: Callable[[], None],
    ) -> None:
        """`helpers` holds the carrier's pid until it has been reaped."""
        self._loop, self._helpers, self._on_end = loop, helpers, on_end
        (data, far_data), (control, far_control) = socket.socketpair(), socket.socketpair()
        with far_data, far_control:
            self._pid = _spawn(errand, far_data, far_control)
        helpers.add(self._pid)
        self._data, self._control = wire.Channel(data), wire.Channel(control)
        self._open = [self._data, self._control]
        loop.watch(data.fileno(), partial(self._converse, self._data, on_message))
        loop.watch(
            control.fileno(),
            partial(self._converse, self._control, lambda news: on_news(msgpack.decode(news, type=News))),
        )

    def send(self, message: object) -> None:
        self._send(self._data, message)

    def entrust(self, charge: Charge) -> None:
        self._send(self._control, charge)

    def close(self) -> None:
        if self._pid in self._helpers:
            os.kill(self._pid, signal.SIGKILL)  # first, or it would take the closing for the pilot's death
        for channel in self._open.copy():
            self._drop(channel)
        for channel in (self._data, self._control):
            channel.socket.close()

    def _send(self, channel: wire.Channel, message: object) -> None:
        if channel in self._open:
            channel.send(message)
            if channel.unsent:
                self._loop.watch_for_room(channel.socket.fileno(), True)

    def _converse(self, channel: wire.Channel, on_message: Callable[[bytes], None]) -> None:
        if channel.unsent:
            channel.flush()
            self._loop.watch_for_room(channel.socket.fileno(), bool(channel.unsent))
        for message in channel.receive():
            on_message(message)
        if channel.is_closed and channel in self._open:
            self._drop(channel)
            if not self._open:
                self._on_end()

    def _drop(self, channel: wire.Channel) -> None:
        """Its socket stays open for as long as the carrier lives, which would otherwise end the tasks."""
        self._open.remove(channel)
        self._loop.forget(channel.socket.fileno())


_SEARCH_PATH: Final = os.pathsep.join(map(os.path.abspath, sys.path))
"""Taken before the core leaves the directory."""


def _spawn(errand: Errand, *sockets: socket.socket) -> int:
    """It hears no signal but KILL, since it has the last reports to carry when the site ends the job."""
    descriptors = [each.fileno() for each in sockets]
    arguments = [json.encode(errand).decode(), *map(str, descriptors)]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("DASK_")}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        carrier = subprocess.Popen(
            [sys.executable, "-P", "-m", "slotwise.pilots.agent.carrier", *arguments],
            env=variables | {"PYTHONPATH": _SEARCH_PATH, "OPENBLAS_NUM_THREADS": "1"},
            pass_fds=descriptors,
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    carrier.returncode = 0  # the runner's core reaps all children
    return carrier.pid
