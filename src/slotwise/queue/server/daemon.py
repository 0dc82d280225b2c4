"""The server's main loop, and its connections to clients.

In each turn it reads what has come, decides, commits, and only then answers and sends orders. So whatever a
client or a runner has been told is on disk, and the server may be killed at any moment. When a turn fails, as
on a full disk, it does what a restart would: forgets all and reads the store.
"""

import logging
import os
import shutil
import signal
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final, TypeVar

from msgspec import DecodeError, Raw, msgpack, structs

from slotwise import __version__
from slotwise.common.event_loop import EventLoop, SteadyClock
from slotwise.errors import InputError, UnreachableError
from slotwise.queue import sockets
from slotwise.queue.config import Config
from slotwise.queue.home import Disk, Home
from slotwise.queue.requests import (
    LARGEST_REQUEST,
    AnyRequest,
    Change,
    DemandQuery,
    Describe,
    Failure,
    Load,
    Shutdown,
    View,
    Wait,
    WaitForChanges,
)
from slotwise.queue.rlimits import lift_limits
from slotwise.queue.server.configuration import load_config, stored_config, stored_view
from slotwise.queue.server.handler import RequestHandler
from slotwise.queue.server.jobs import JobTable
from slotwise.queue.server.links import FactorySupervisor, LocalRunners, PilotLinks
from slotwise.queue.server.store import Store

MOST_CONNECTIONS: Final = 4000
"""Of one user."""
_ENVELOPE: Final = msgpack.Decoder(tuple[str, Raw])
_REQUEST: Final = msgpack.Decoder(AnyRequest)
T = TypeVar("T")
PAUSE: Final = 1.0
"""Seconds between tries to go on after a failed turn."""
IDLE_TIME: Final = 3600.0
"""A server that started on demand ends after so long with no job and no client."""
_log: Final = logging.getLogger(__name__)


def serve(home: Home, load: Load, shared: bool) -> None:
    """Be the server until it is stopped, as a service that its manager restarts."""
    home.prepare(shared)
    lock = home.lock()
    if lock is None:
        raise InputError(f"a server is already running in {home.root}")
    ServerDaemon(home, lock, structs.replace(load, view=View.own(is_pinned=True)), is_service=True).run()


class PendingRequest:
    """A request that has no answer yet."""

    def __init__(self, channel: sockets.Channel, uid: int, request: AnyRequest) -> None:
        self.channel: Final = channel
        self.uid: Final = uid
        self.request: Final = request
        timeout = request.timeout if isinstance(request, Wait | WaitForChanges) else None
        self.deadline: Final = None if timeout is None else time.monotonic() + timeout
        """By the monotonic clock."""
        self.is_due = not isinstance(request, Wait | WaitForChanges)
        """Whether it can be answered, as of the last `update`."""
        self._awaited: list[int] | None = None
        """The jobs of a `Wait` that have not been seen to end, the earliest last."""

    def update(self, table: JobTable) -> None:
        """Notes which jobs of a `Wait` have ended. That costs little while the first is still open."""
        request = self.request
        if isinstance(request, WaitForChanges):
            self.is_due = table.changes.has_news(self.uid, request.since) or self._is_late()
        if not isinstance(request, Wait):
            return
        if self._awaited is None:
            if not all(map(table.find, request.jobs)):
                self.is_due = True  # the answer is an error
                return
            self._awaited = sorted(request.jobs, reverse=True)
        while self._awaited and not table.is_awaited(self._awaited[-1], request.started):
            self._awaited.pop()
        if not self._awaited:  # one that had ended may have been retried
            self._awaited = [job for job in request.jobs if table.is_awaited(job, request.started)]
        self.is_due = not self._awaited or self._is_late()

    def _is_late(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline


class ClientConnections:
    """The clients' connections: who each is, what it has asked, and the answers on their way back."""

    def __init__(self, home: Home, loop: EventLoop) -> None:
        self.pending: Final[dict[sockets.Channel, PendingRequest]] = {}
        """Those that have no answer yet. A connection asks one at a time."""
        self.connections: Final[Counter[int]] = Counter()
        self._loop: Final = loop
        self._is_shared: Final = home.is_shared()
        self._listener: Final = sockets.listen(home.socket, 0o666 if self._is_shared else 0o600)
        self._listener.setblocking(False)
        loop.watch(self._listener.fileno(), self._accept)

    def reply(self, pending: PendingRequest, answer: object) -> None:
        del self.pending[pending.channel]
        self._send(pending.channel, answer)

    def close(self) -> None:
        self._listener.close()

    def _send(self, channel: sockets.Channel, answer: object) -> None:
        channel.send((answer, None) if isinstance(answer, Failure) else (None, answer))

    def _accept(self) -> None:
        connection = sockets.accept(self._listener)
        if connection is None:
            return
        channel, (_, uid) = sockets.Channel(connection, LARGEST_REQUEST), sockets.peer(connection)
        self.connections[uid] += 1
        channel.watch(self._loop, partial(self._receive, channel, uid))

    def _receive(self, channel: sockets.Channel, uid: int) -> None:
        for message in channel.receive():
            if channel in self.pending or channel.unsent:
                channel.is_closed = True
            elif isinstance(request := self._decode(message, uid), Failure):
                self._send(channel, request)
            else:
                self.pending[channel] = PendingRequest(channel, uid, request)
        if channel.is_closed or self.connections[uid] > 2 * MOST_CONNECTIONS:
            self.pending.pop(channel, None)
            self.connections[uid] -= 1
            channel.close()

    def _decode(self, message: bytes, uid: int) -> AnyRequest | Failure:
        if not self._is_shared and uid != os.geteuid():
            return Failure("this queue is another user's, and private", bad_input=False)
        if self.connections[uid] > MOST_CONNECTIONS:
            return Failure(
                f"a user may have {MOST_CONNECTIONS:,} commands talking to the queue at a time",
                bad_input=False,
            )
        version = __version__
        try:
            version, body = _ENVELOPE.decode(message)
            request: AnyRequest = _REQUEST.decode(body)
        except (DecodeError, RecursionError) as error:
            if version == __version__:
                return Failure(f"the server cannot use this request: {error}", bad_input=True)
        else:
            if version == __version__ or isinstance(request, Describe | Shutdown):
                return request
        return Failure(
            f"the server is Slotwise {__version__}, and this is {version[:20]}. "
            "Replace it with: slotwise server stop; slotwise server start. Running jobs go on",
            bad_input=False,
        )


class ServerDaemon:
    """The server's process: its store, its event loop, and the turn that joins them to all the rest."""

    def __init__(
        self, home: Home, lock: int, load: Load | None, takes_over: bool = False, is_service: bool = False
    ) -> None:
        """With no `load`, it was started on demand, or `takes_over` from one that died or gave way."""
        _prepare_process(is_service)
        self._home: Final = home
        self._lock: Final = lock
        self._is_service: Final = is_service
        self._clock: Final = SteadyClock()
        self._store: Final = Store(home)
        self._loop: Final = EventLoop()
        self._factory: Final = FactorySupervisor(home, self._loop)
        self._resume_at = self._relink_at = self._last_used = self._clock.now()
        self._reservation_ends: float | None = None
        self._is_disk_full = False
        try:
            self._new_handler(self._with_room(partial(self._first_config, load, takes_over)))
            self._stays = bool(
                load or home.is_shared() or (takes_over and stored_view(self._store).is_pinned)
            )
            self._clients: Final = self._with_room(partial(ClientConnections, home, self._loop))
        except (sqlite3.Error, OSError) as error:
            raise UnreachableError(self._store.explain(error)) from None
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.on_signal(number, self._close)

    def run(self) -> None:
        ready: list[int] = []
        while True:
            if not self._home.is_locked_by(self._lock):
                self._local_runners.end_tasks()
                return  # whatever is at the home's path now is another server's
            self._turn(ready)
            self._supervise_factory()
            if self._handler.is_closing and not self._factory.is_running():
                break
            ready = self._loop.wait(self._seconds_to_sleep())
        self._home.socket.unlink(missing_ok=True)
        self._clients.close()
        self._store.close()
        os.close(self._lock)  # before the connections, whose end tells `stop` that the store is free

    def _first_config(self, load: Load | None, takes_over: bool) -> Config:
        store, home = self._store, self._home
        config = load_config(store, home, load) if load else stored_config(store, home, takes_over)
        store.commit()
        return config

    def _with_room(self, step: Callable[[], T]) -> T:
        """A server must start on a full disk too, or nothing could be cancelled or forgotten."""
        while True:
            try:
                return step()
            except (sqlite3.Error, OSError) as error:
                self._store.roll_back()
                made_room = self._store.make_room() if self._store.is_full(error) else False
                if not made_room:
                    raise

    def _new_handler(self, config: Config) -> None:
        self._config = config
        self._handler = RequestHandler(self._home, self._store, config, self._clock.now(), self._is_service)
        self._local_runners = LocalRunners(self._home, self._loop, self._handler.dispatcher)
        handler = self._handler
        self._pilot_links = PilotLinks(
            self._home, self._loop, handler.table, handler.dispatcher, handler.pool
        )

    def _supervise_factory(self) -> None:
        """When pilots are switched off, the service stays until those in touch have handed in their tasks."""
        pool, pilots = self._handler.pool, self._config.pilots
        is_needed = pool.is_on or any(runner.is_linked for runner in pool.pilots)
        is_wanted = pilots is not None and is_needed and not self._handler.is_closing
        self._factory.keep(pilots if is_wanted else None, time.monotonic())

    def _close(self) -> None:
        self._handler.is_closing = True

    def _turn(self, ready: list[int]) -> None:
        step = self._clock.catch_up()
        if step:
            self._attempt(partial(self._move_times, step))
            ready = []  # of links that have been closed; what else is ready will be so again
        now = self._handler.table.now = self._clock.now()
        if (self._handler.pause_reason or self._store.is_short_of_room) and now >= self._resume_at:
            self._try_to_resume(now)
        if self._handler.pause_reason:
            self._work_while_paused(ready, now)
        else:
            self._attempt(partial(self._work, ready, now))
        if self._handler.pause_reason:
            self._answer_one_by_one()
        self._note_use(now)

    def _move_times(self, step: float) -> None:
        """The machine's clock has been set. A pilot keeps the time that it had left, and its lease."""
        self._resume_at, self._relink_at, self._last_used = 0.0, 0.0, self._last_used + step
        for runner, pilot in self._handler.pool.pilots.items():
            runner.record.pilot = structs.replace(pilot, end=pilot.end + step)
            self._handler.table.database.save(runner.record)
        self._store.commit()
        self._reload()

    def _work(self, ready: list[int], now: float) -> None:
        self._loop.dispatch(ready)
        self._local_runners.update(now)
        self._pilot_links.files.update()
        self._handler.table.now = self._clock.now()  # what starts in this turn is later than what has ended
        self._handler.pool.update()
        answers = self._answers(
            lambda pending: not isinstance(pending.request, Wait | WaitForChanges | DemandQuery)
        )
        if not self._handler.is_closing:
            self._reservation_ends = self._handler.expire_reservations()
            self._handler.dispatcher.schedule()
            self._handler.monitor.gpus.start_look(self._loop.in_background)
            self._handler.overviews.start_look(self._loop.in_background)
        answers += self._answers(lambda pending: isinstance(pending.request, DemandQuery))
        self._handler.table.apply_changes()
        for pending in self._clients.pending.values():
            pending.update(self._handler.table)
        answers += self._answers(
            lambda pending: isinstance(pending.request, Wait | WaitForChanges) and pending.is_due
        )
        self._commit_and_order(admits_pilots=True)
        self._publish(answers)

    def _work_while_paused(self, ready: list[int], now: float) -> None:
        succeeded = self._attempt(partial(self._finish_cancelling, ready, now))
        if not succeeded:
            made_room = self._store.make_room() if self._is_disk_full else False
            self._relink_at = now if made_room else now + PAUSE

    def _finish_cancelling(self, ready: list[int], now: float) -> None:
        """While the queue is paused, runners are linked only to end the tasks that have been cancelled."""
        self._loop.dispatch(ready)
        is_due = self._handler.dispatcher.is_cancelling() and now >= self._relink_at
        if is_due:
            self._local_runners.update(now)
            self._pilot_links.files.update()
        self._commit_and_order(admits_pilots=is_due)

    def _commit_and_order(self, admits_pilots: bool) -> None:
        self._pilot_links.files.review_starts()
        self._handler.commit()
        self._local_runners.send_orders()
        self._pilot_links.send_orders()
        if admits_pilots and self._handler.dispatcher.config.pilots is not None:
            self._pilot_links.open()

    def _answer_one_by_one(self) -> None:
        """Those that only look then succeed, whatever becomes of the others."""
        for pending in list(self._clients.pending.values()):
            pending.update(self._handler.table)
            if pending.is_due:
                self._answer_while_paused(pending)

    def _answer_while_paused(self, pending: PendingRequest) -> None:
        request = pending.request
        frees_room = isinstance(request, Change) and request.verb in ("cancel", "forget", "hold")
        while True:
            is_answered = self._attempt(partial(self._answer_alone, pending))
            if is_answered:
                return
            made_room = self._store.make_room() if frees_room and self._is_disk_full else False
            if not made_room:
                self._clients.reply(pending, Failure(self._handler.pause_reason, bad_input=False))
                return

    def _answer_alone(self, pending: PendingRequest) -> None:
        answer = self._answer(pending)
        self._handler.commit()
        self._publish([(pending, answer)])

    def _answers(self, is_due: Callable[[PendingRequest], bool]) -> list[tuple[PendingRequest, object]]:
        return [(each, self._answer(each)) for each in self._clients.pending.values() if is_due(each)]

    def _answer(self, pending: PendingRequest) -> object:
        try:
            return self._handler.answer(pending.request, pending.uid)
        except (InputError, UnreachableError) as error:
            return Failure.of(error)

    def _publish(self, answers: list[tuple[PendingRequest, object]]) -> None:
        self._config = self._handler.dispatcher.config
        for pending, answer in answers:
            self._stays |= isinstance(pending.request, Load)
            self._clients.reply(pending, answer)
        if folders := self._handler.folders_to_delete[:]:
            self._handler.folders_to_delete.clear()
            self._loop.in_background(partial(_delete, folders))
            with suppress(sqlite3.Error):
                if not Disk.of(self._home.folder).ample_room:
                    self._store.compact()

    def _attempt(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except (sqlite3.Error, OSError) as error:
            self._pause(self._store.explain(error), self._store.is_full(error))
        except Exception as error:  # one request must not end everyone's queue
            _log.exception("A turn failed")
            self._pause(
                f"the server met a fault of its own ({error!r}); see {self._home.log}", is_disk_full=False
            )
        else:
            return True
        return False

    def _pause(self, pause_reason: str, is_disk_full: bool) -> None:
        _log.error("Paused: %s", pause_reason)
        self._store.roll_back()
        self._reload()
        self._handler.pause_reason, self._resume_at = pause_reason, self._clock.now() + PAUSE
        self._handler.is_closing &= not self._clients.pending
        self._is_disk_full = is_disk_full

    def _reload(self) -> None:
        """The runners keep their reports, and repeat them when they are linked again."""
        earlier = self._handler
        self._local_runners.close()
        self._pilot_links.close()
        self._new_handler(self._config)
        self._handler.pause_reason, self._handler.is_closing = earlier.pause_reason, earlier.is_closing

    def _try_to_resume(self, now: float) -> None:
        self._resume_at = now + PAUSE
        has_room = self._store.regain_room()
        if has_room:
            self._handler.pause_reason = ""

    def _note_use(self, now: float) -> None:
        if self._is_in_use():
            self._last_used = float("inf")
        else:
            self._last_used = min(self._last_used, now)
            self._handler.is_closing |= now >= self._last_used + IDLE_TIME

    def _is_in_use(self) -> bool:
        handler = self._handler
        clients = self._clients.connections.total() - self._factory.is_running()
        return self._stays or bool(handler.table.open or handler.pool.pilots) or clients > 0

    def _seconds_to_sleep(self) -> float | None:
        deadlines = [pending.deadline for pending in self._clients.pending.values()]
        waits = [
            each - time.monotonic() for each in (*deadlines, self._factory.wake_time) if each is not None
        ]
        waits += [each - self._clock.now() for each in self._wake_times() if each is not None]
        return max(min(waits), 0) if waits else None

    def _wake_times(self) -> list[float | None]:
        handler, times = self._handler, []
        if handler.pause_reason:
            relink = self._local_runners.wake_time() if handler.dispatcher.is_cancelling() else None
            times += [self._resume_at, None if relink is None else max(relink, self._relink_at)]
        elif not handler.is_closing:
            parts = (
                handler.table,
                handler.allocator,
                self._local_runners,
                self._pilot_links.files,
                handler.pool,
                handler.monitor.memory,
                handler.monitor.gpus,
            )
            times += [self._reservation_ends, *(each.wake_time() for each in parts)]
        if not (self._is_in_use() or handler.is_closing):
            times.append(self._last_used + IDLE_TIME)
        return times


def _delete(folders: list[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _prepare_process(is_service: bool) -> None:
    os.umask(0o077)
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    logging.raiseExceptions = False  # the log may be on the disk that is full
    lift_limits(is_service)
