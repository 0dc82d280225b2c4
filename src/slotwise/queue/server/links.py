"""The server's I/O with the processes that work for it: local runners, pilots, and the pilots' factory."""

import logging
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from subprocess import SubprocessError
from typing import Final

from msgspec import DecodeError, msgpack

from slotwise.common.event_loop import EventLoop
from slotwise.formats.settings.pilots import PilotSettings
from slotwise.queue import sockets
from slotwise.queue.home import NO_ROOM, Home, link_output, output_path
from slotwise.queue.messages import Hello, Join, Orders, Printed, Redirected, Reports, Results, Usage
from slotwise.queue.runner.launch import launch_runner, read_saved_reports, socket_path
from slotwise.queue.runner.processes import kill_orphans, user_of
from slotwise.queue.server.dispatch import Dispatcher, Runner
from slotwise.queue.server.jobs import JobTable
from slotwise.queue.server.pilot_files import PilotFiles
from slotwise.queue.server.pilot_pool import PilotPool
from slotwise.queue.server.stream_files import write_stream_files

RUNNER_IDLE_TIME: Final = 60.0
"""A runner with nothing to do is let go, so the next one has the installed code and its user's groups."""
_FROM_RUNNER: Final = msgpack.Decoder(Hello | Reports | Usage)
_LARGEST_MESSAGE: Final = 64 << 20
_log: Final = logging.getLogger(__name__)
_FROM_PILOT: Final = msgpack.Decoder(Join | Reports)
_TIME_TO_STOP: Final = 30.0
"""Seconds that the factory has to stop in."""
_LONGEST_RESTART_DELAY: Final = 60.0


class LocalRunners:
    """The links to the runners on this machine. Starts them, finds them again, and cleans up after them."""

    def __init__(self, home: Home, loop: EventLoop, dispatcher: Dispatcher) -> None:
        self._home: Final = home
        self._loop: Final = loop
        self._dispatcher: Final = dispatcher
        self._channels: Final[dict[Runner, sockets.Channel]] = {}
        self._cleanups: Final[dict[Runner, Future[str]]] = {}
        self._has_stale_files = True

    def update(self, now: float) -> None:
        """Before a pass: let the dispatcher know which runners there are."""
        for runner in self._dispatcher.local_runners():
            if runner in self._cleanups:
                self._finish_cleanup(runner)
            elif runner not in self._channels:
                self._connect(runner)
            elif not runner.seats and now >= runner.idle_since + RUNNER_IDLE_TIME:
                self._channels.pop(runner).close()
                self._remove(runner, None)

    def send_orders(self) -> None:
        """After the commit."""
        for runner in self._dispatcher.local_runners():
            if runner in self._channels:
                orders = runner.take_orders()
                if orders is not None:
                    self._channels[runner].send(orders)
            elif runner.is_new and runner not in self._cleanups and not runner.record.greeted:
                self._start(runner)
        if self._has_stale_files:
            self._remove_stale_files()

    def wake_time(self) -> float | None:
        """At once if a runner has still to be linked or cleaned up after."""
        runners = self._dispatcher.local_runners()
        if any(runner not in self._channels and runner not in self._cleanups for runner in runners):
            return 0.0
        return min((r.idle_since + RUNNER_IDLE_TIME for r in self._channels if not r.seats), default=None)

    def end_tasks(self) -> None:
        """For a queue that has been deleted, whose tasks nobody could see or cancel."""
        for runner in self._channels:
            if runner.pid and user_of(runner.pid) == runner.record.uid:
                os.kill(runner.pid, signal.SIGTERM)

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()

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

    def _connect(self, runner: Runner) -> None:
        connection = sockets.connect(socket_path(self._home.runners, runner.record.id))
        if connection is None:
            self._clean_up_after(runner)
        else:
            self._channels[runner] = channel = sockets.Channel(connection, _LARGEST_MESSAGE)
            channel.watch(self._loop, partial(self._receive, runner, channel))

    def _receive(self, runner: Runner, channel: sockets.Channel) -> None:
        try:
            for message in map(_FROM_RUNNER.decode, channel.receive()):
                if isinstance(message, Hello):
                    self._dispatcher.on_hello(runner, message)
                elif isinstance(message, Usage):
                    self._dispatcher.monitor.on_usage(runner, message)
                else:
                    self._dispatcher.on_reports(runner, message)
        except DecodeError as error:
            _log.error("Runner %s cannot be understood: %s", runner.record.id, error)
            self._channels.pop(runner).close()
            self._clean_up_after(runner)
            return
        if channel.is_closed:
            self._channels.pop(runner).close()
            self._dispatcher.disconnect(runner)

    def _clean_up_after(self, runner: Runner) -> None:
        """Its tasks may run again only when none of their processes is left."""
        record = runner.record
        self._dispatcher.disconnect(runner)
        saved = read_saved_reports(self._home.runners, record.id)
        if saved is not None:
            self._dispatcher.on_reports(runner, saved.unheard)
        if (saved and saved.is_final) or not (record.greeted or runner.is_new):
            self._remove(runner, None)
            return
        loss = _cause_of_loss(runner, self._dispatcher.boot, self._home)
        _log.warning("Runner %s had %d seats when %s", record.id, len(runner.seats), loss)
        known = [(seat.began.pid, seat.began.born) for seat in runner.seats.values() if seat.began]

        def clean_up() -> str:
            kill_orphans(record.id, record.uid, known, record.boot)
            return loss

        self._cleanups[runner] = self._loop.in_background(clean_up)

    def _finish_cleanup(self, runner: Runner) -> None:
        if self._cleanups[runner].done():
            self._remove(runner, self._cleanups.pop(runner).result())

    def _remove(self, runner: Runner, loss: str | None) -> None:
        self._dispatcher.remove_runner(runner, loss)
        self._has_stale_files = True

    def _remove_stale_files(self) -> None:
        self._has_stale_files = False
        for file in self._home.runners.iterdir():
            if file.stem not in self._dispatcher.runners:
                file.unlink(missing_ok=True)


class PilotLinks:
    """The links to pilots, which the factory's relay brings to a socket. Their output is written here."""

    def __init__(
        self, home: Home, loop: EventLoop, table: JobTable, dispatcher: Dispatcher, pool: PilotPool
    ) -> None:
        self.files: Final = PilotFiles(home, loop, table, dispatcher, pool)
        self._table: Final = table
        self._home: Final = home
        self._loop: Final = loop
        self._dispatcher: Final = dispatcher
        self._pool: Final = pool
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
            if runner is not None and runner not in self._pool.pilots:
                self._links[channel] = None
                channel.send(Orders(runner.record.heard, retire=True))
            elif runner is not None:
                orders = self._pool.take_orders(runner)
                if orders is not None:
                    channel.send(orders)
                for transfer in self.files.take_transfers(runner):  # singly, so that no message is large
                    channel.send(Orders(runner.record.heard, transfers=[transfer]))
        while self._unwanted:
            self._unwanted.pop().send(Orders(0, retire=True))
        self.files.start_work()

    def close(self) -> None:
        for channel in self._links:
            channel.close()
        if self._listener is not None:
            self._loop.forget(self._listener.fileno())
            self._listener.close()

    def _accept(self, listener: socket.socket) -> None:
        """All that wait: after a cut they come together, and each turn with a join rebuilds the engine."""
        while (connection := sockets.accept(listener)) is not None:
            channel = sockets.Channel(connection)
            self._links[channel] = None
            channel.watch(self._loop, partial(self._receive, channel))

    def _receive(self, channel: sockets.Channel) -> None:
        try:
            for message in map(_FROM_PILOT.decode, channel.receive()):
                self._on_message(channel, message)
        except DecodeError as error:
            _log.error("A pilot cannot be understood: %s", error)
            channel.is_closed = True
        if channel.is_closed:
            self._disconnect(channel)

    def _on_message(self, channel: sockets.Channel, message: Join | Reports) -> None:
        if isinstance(message, Join):
            self._on_join(channel, message)
        elif (runner := self._links[channel]) is not None and runner in self._pool.pilots:
            self._write_output(runner, message)
            self._pool.on_reports(runner, message)
            self.files.on_transfers(runner, message.transfers)

    def _on_join(self, channel: sockets.Channel, join: Join) -> None:
        if known := self._dispatcher.runners.get(join.hello.runner):
            for earlier in [c for c, runner in self._links.items() if runner is known and c is not channel]:
                self._disconnect(earlier)
            self._write_output(known, join.hello.unheard)
        joined = self._links[channel] = self._pool.join(join)
        if joined is None:
            self._unwanted.add(channel)
        else:
            self.files.connect(joined, join.shared_files)

    def _disconnect(self, channel: sockets.Channel) -> None:
        channel.close()
        self._unwanted.discard(channel)
        runner = self._links.pop(channel)
        if runner is not None:
            self._dispatcher.disconnect(runner)
            self.files.disconnect(runner)

    def _write_output(self, runner: Runner, reports: Reports) -> None:
        """Each piece has its offset, so one that comes twice does no harm."""
        ends = [each.ended for each in reports.transfers if isinstance(each, Results)]
        for report in (*reports.reports, *ends):
            seat = runner.seats.get(report.seat)
            if seat is not None and seat.copies_files:
                write_stream_files(self._home, self._table.open[seat.job].record, seat, report)
            if isinstance(report, Printed | Redirected) and seat is not None and report.task in seat.tasks:
                root, attempt = self._home.output(runner.record.uid), seat.tasks[report.task][1]
                path = output_path(root, seat.job, report.task, attempt, report.stream)
                with suppress(*[OSError] * (report.task in seat.cancelled)):  # `cancel` works on a full disk
                    if isinstance(report, Redirected):
                        link_output(path, report.path)
                        continue
                    path.parent.mkdir(parents=True, exist_ok=True)
                    if path.is_symlink():  # a pilot must not write through a link that it has asked for
                        continue
                    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                        file.seek(report.offset)
                        file.write(report.data)


class FactorySupervisor:
    """Keeps the pilots' factory running while it is wanted. It has its own process, as Dask is large."""

    def __init__(self, home: Home, loop: EventLoop) -> None:
        self._home: Final = home
        self._loop: Final = loop
        self._process: subprocess.Popen[bytes] | None = None
        self._settings: PilotSettings | None = None
        self._started = 0.0
        self._restart_delay = 0.0
        self.wake_time: float | None = None
        """When to start it again, or to kill one that does not stop."""

    def is_running(self) -> bool:
        return self._process is not None

    def keep(self, settings: PilotSettings | None, now: float) -> None:
        """Have it run with these settings, or with none not at all."""
        if self._process is not None and self._process.returncode is not None:
            self._note_exit(self._process, now)
        if self._process is not None:
            if settings != self._settings or self.wake_time is not None:
                self._stop(self._process, now)
        elif settings is None:
            self.wake_time = None
        elif settings != self._settings or now >= (self.wake_time or 0):
            self._start(settings, now)

    def _start(self, settings: PilotSettings, now: float) -> None:
        self._settings, self._started, self.wake_time = settings, now, None
        command = [sys.executable, "-P", "-m", "slotwise.pilots.service", str(self._home.root)]
        process = self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=sys.stderr, cwd="/", start_new_session=True
        )

        def feed_and_wait() -> None:
            assert process.stdin is not None
            with suppress(BrokenPipeError), process.stdin:  # it stays open, as its end tells of ours
                process.stdin.write(msgpack.encode(settings))
                process.stdin.flush()
                process.wait()
            process.wait()

        self._loop.in_background(feed_and_wait)

    def _stop(self, process: "subprocess.Popen[bytes]", now: float) -> None:
        if self.wake_time is None:
            process.terminate()
            self.wake_time = now + _TIME_TO_STOP
        elif now >= self.wake_time:
            process.kill()
            self.wake_time = now + 1

    def _note_exit(self, process: "subprocess.Popen[bytes]", now: float) -> None:
        was_asked = self.wake_time is not None
        if not was_asked:
            _log.error("The pilots' service ended with status %s", process.returncode)
        is_fresh_start = was_asked or now > self._started + _LONGEST_RESTART_DELAY
        self._restart_delay = (
            0.0 if is_fresh_start else min(2 * self._restart_delay + 0.5, _LONGEST_RESTART_DELAY)
        )
        self._process, self.wake_time = None, now + self._restart_delay


def _cause_of_loss(runner: Runner, boot: str, home: Home) -> str:
    if not runner.record.greeted:
        return f"its runner could not start (see {home.log})"
    return "its runner ended" if runner.record.boot == boot else "the machine restarted"
