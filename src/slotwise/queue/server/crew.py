"""The server's links to the runners on this machine: starts them, finds them again, and buries them."""

import logging
import os
import signal
from concurrent.futures import Future
from functools import partial
from subprocess import SubprocessError
from typing import Final

from msgspec import DecodeError, msgpack

from slotwise.common.event_loop import EventLoop
from slotwise.queue import sockets
from slotwise.queue.home import NO_ROOM, Home
from slotwise.queue.messages import Hello, Reports, Usage
from slotwise.queue.runner.launch import launch_runner, read_saved_reports, socket_path
from slotwise.queue.runner.processes import kill_orphans, user_of
from slotwise.queue.server.dispatch import Dispatcher, Runner

IDLE_TIME: Final = 60.0
"""A runner with nothing to do is let go, so the next one has today's code and its user's present groups."""
_MESSAGE: Final = msgpack.Decoder(Hello | Reports | Usage)
_LARGEST_MESSAGE: Final = 64 << 20
_log: Final = logging.getLogger(__name__)


class Crew:
    def __init__(self, home: Home, loop: EventLoop, dispatcher: Dispatcher) -> None:
        self._home: Final = home
        self._loop: Final = loop
        self._dispatcher: Final = dispatcher
        self._channels: Final[dict[Runner, sockets.Channel]] = {}
        self._burials: Final[dict[Runner, Future[str | None]]] = {}
        self._has_litter = True

    def tend(self, now: float) -> None:
        """Before a pass: let the dispatcher know which runners there are."""
        for runner in self._runners():
            if runner in self._burials:
                self._finish_burial(runner)
            elif runner not in self._channels:
                self._link(runner)
            elif not runner.seats and now >= runner.idle_since + IDLE_TIME:
                self._channels.pop(runner).close()
                self._dismiss(runner, None)

    def send_orders(self) -> None:
        """After the commit."""
        for runner in self._runners():
            if runner in self._channels:
                if (orders := runner.take_orders()) is not None:
                    self._channels[runner].send(orders)
            elif runner.is_new and runner not in self._burials and not runner.record.greeted:
                self._start(runner)
        if self._has_litter:
            self._sweep()

    def wake_time(self) -> float | None:
        """At once if a runner has still to be linked or buried."""
        runners = self._runners()
        if any(runner not in self._channels and runner not in self._burials for runner in runners):
            return 0.0
        return min((r.idle_since + IDLE_TIME for r in self._channels if not r.seats), default=None)

    def end_tasks(self) -> None:
        """For a queue that has been deleted, whose tasks nobody could see or cancel."""
        for runner in self._channels:
            if runner.pid and user_of(runner.pid) == runner.record.uid:
                os.kill(runner.pid, signal.SIGTERM)

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()

    def _runners(self) -> list[Runner]:
        return [runner for runner in self._dispatcher.runners.values() if runner.record.pilot is None]

    def _start(self, runner: Runner) -> None:
        record = runner.record
        try:
            output = self._home.prepare_output(record.uid)
            launch_runner(
                self._home.runners, record.id, output, record.uid if record.uid != os.geteuid() else None
            )
        except (OSError, SubprocessError) as error:
            if getattr(error, "errno", 0) in NO_ROOM:
                raise  # the queue pauses, and the tasks lose nothing
            _log.error("Cannot start a runner: %s", error)

    def _link(self, runner: Runner) -> None:
        connection = sockets.connect(socket_path(self._home.runners, runner.record.id))
        if connection is None:
            self._bury(runner)
        else:
            self._channels[runner] = channel = sockets.Channel(connection, _LARGEST_MESSAGE)
            channel.watch(self._loop, partial(self._listen, runner, channel))

    def _listen(self, runner: Runner, channel: sockets.Channel) -> None:
        try:
            for message in map(_MESSAGE.decode, channel.receive()):
                if isinstance(message, Hello):
                    self._dispatcher.greet(runner, message)
                elif isinstance(message, Usage):
                    self._dispatcher.monitor.hear(runner, message)
                else:
                    self._dispatcher.hear(runner, message)
        except DecodeError as error:
            _log.error("Runner %s cannot be understood: %s", runner.record.id, error)
            self._channels.pop(runner).close()
            self._bury(runner)
            return
        if channel.is_closed:
            self._channels.pop(runner).close()
            self._dispatcher.unlink(runner)

    def _bury(self, runner: Runner) -> None:
        """Its tasks may run again only when none of their processes is left."""
        record = runner.record
        self._dispatcher.unlink(runner)
        if (words := read_saved_reports(self._home.runners, record.id)) is not None:
            self._dispatcher.hear(runner, words.unheard)
        if (words and words.is_final) or not (record.greeted or runner.is_new):
            self._dismiss(runner, None)
            return
        loss = _loss(runner, self._dispatcher.boot, self._home)
        _log.warning("Runner %s had %d seats when %s", record.id, len(runner.seats), loss)
        known = [(seat.began.pid, seat.began.born) for seat in runner.seats.values() if seat.began]

        def clear_up() -> str:
            kill_orphans(record.id, record.uid, known, record.boot)
            return loss

        self._burials[runner] = self._loop.in_background(clear_up)

    def _finish_burial(self, runner: Runner) -> None:
        if self._burials[runner].done():
            self._dismiss(runner, self._burials.pop(runner).result())

    def _dismiss(self, runner: Runner, loss: str | None) -> None:
        self._dispatcher.dismiss(runner, loss)
        self._has_litter = True

    def _sweep(self) -> None:
        self._has_litter = False
        for file in self._home.runners.iterdir():
            if file.stem not in self._dispatcher.runners:
                file.unlink(missing_ok=True)


def _loss(runner: Runner, boot: str, home: Home) -> str:
    if not runner.record.greeted:
        return f"its runner could not start (see {home.log})"
    return "its runner ended" if runner.record.boot == boot else "the machine restarted"
