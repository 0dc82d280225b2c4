"""The server. Each turn it listens, decides, commits, and only then speaks.

So whatever a client or a runner has been told is on disk, and the server may be killed at any moment.
When a turn fails, as on a full disk, it does what a restart would: forgets all and reads the store.
"""

import logging
import os
import shutil
import signal
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final, TypeVar

from msgspec import structs

from slotwise.common.event_loop import EventLoop, SteadyClock
from slotwise.errors import InputError, UnreachableError
from slotwise.queue.config import Config
from slotwise.queue.home import Disk, Home
from slotwise.queue.requests import Change, DemandQuery, Failure, Load, View, Wait
from slotwise.queue.rlimits import lift_limits
from slotwise.queue.server.crew import Crew
from slotwise.queue.server.desk import Desk
from slotwise.queue.server.dock import Dock
from slotwise.queue.server.reception import Question, Reception
from slotwise.queue.server.settings import load_config, stored_config, stored_view
from slotwise.queue.server.store import Store
from slotwise.queue.server.supervisor import Supervisor

T = TypeVar("T")

PAUSE: Final = 1.0
"""Seconds between tries to go on after a failed turn."""
IDLE_TIME: Final = 3600.0
"""A server that started on demand ends after so long with no job and no client."""
_log: Final = logging.getLogger(__name__)


def serve(home: Home, load: Load, shared: bool) -> None:
    """Be the server until it is stopped, as a service that its manager restarts."""
    home.prepare(shared)
    if (lock := home.lock()) is None:
        raise InputError(f"a server is already running in {home.root}")
    Server(home, lock, structs.replace(load, view=View.own(is_pinned=True)), is_service=True).run()


class Server:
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
        self._supervisor: Final = Supervisor(home, self._loop)
        self._resume_at = self._relink_at = self._last_used = self._clock.now()
        self._reservation_ends: float | None = None
        self._is_disk_full = False
        try:
            self._open_desk(self._with_room(partial(self._first_config, load, takes_over)))
            self._stays = bool(
                load or home.is_shared() or (takes_over and stored_view(self._store).is_pinned)
            )
            self._reception: Final = self._with_room(partial(Reception, home, self._loop))
        except (sqlite3.Error, OSError) as error:
            raise UnreachableError(self._store.explain(error)) from None
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.on_signal(number, self._close)

    def run(self) -> None:
        ready: list[int] = []
        while True:
            if not self._home.is_locked_by(self._lock):
                self._crew.end_tasks()
                return  # whatever is at the home's path now is another server's
            self._turn(ready)
            self._supervise()
            if self._desk.is_closing and not self._supervisor.is_running():
                break
            ready = self._loop.wait(self._seconds_to_sleep())
        self._home.socket.unlink(missing_ok=True)
        self._reception.close()
        self._store.close()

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
                if not (self._store.is_full(error) and self._store.make_room()):
                    raise

    def _open_desk(self, config: Config) -> None:
        self._config = config
        self._desk = Desk(self._home, self._store, config, self._clock.now(), self._is_service)
        self._crew = Crew(self._home, self._loop, self._desk.dispatcher)
        self._dock = Dock(self._home, self._loop, self._desk.dispatcher, self._desk.fleet)

    def _supervise(self) -> None:
        """When pilots are switched off, the service stays until those in touch have handed in their tasks."""
        fleet, pilots = self._desk.fleet, self._config.pilots
        is_needed = fleet.is_on or any(runner.is_linked for runner in fleet.pilots)
        is_wanted = pilots is not None and is_needed and not self._desk.is_closing
        self._supervisor.keep(pilots if is_wanted else None, time.monotonic())

    def _close(self) -> None:
        self._desk.is_closing = True

    def _turn(self, ready: list[int]) -> None:
        if step := self._clock.catch_up():
            self._attempt(partial(self._move_times, step))
            ready = []  # of links that have been closed; what else is ready will be so again
        now = self._desk.book.now = self._clock.now()
        if (self._desk.trouble or self._store.is_short_of_room) and now >= self._resume_at:
            self._try_to_resume(now)
        if not self._desk.trouble:
            self._attempt(partial(self._work, ready, now))
        elif not self._attempt(partial(self._finish_cancelling, ready, now)):
            self._relink_at = now if self._is_disk_full and self._store.make_room() else now + PAUSE
        if self._desk.trouble:
            self._answer_one_by_one()
        self._note_use(now)

    def _move_times(self, step: float) -> None:
        """The machine's clock has been set. A pilot keeps the time that it had left, and its lease."""
        self._resume_at, self._relink_at, self._last_used = 0.0, 0.0, self._last_used + step
        for runner, pilot in self._desk.fleet.pilots.items():
            runner.record.pilot = structs.replace(pilot, end=pilot.end + step)
            self._desk.book.archive.save(runner.record)
        self._store.commit()
        self._reopen_desk()

    def _work(self, ready: list[int], now: float) -> None:
        self._loop.dispatch(ready)
        self._crew.tend(now)
        self._desk.fleet.tend()
        answers = self._answers(lambda question: not isinstance(question.request, Wait | DemandQuery))
        if not self._desk.is_closing:
            self._reservation_ends = self._desk.expire_reservations()
            self._desk.dispatcher.schedule()
            self._desk.monitor.gpus.start_look(self._loop.in_background)
        answers += self._answers(lambda question: isinstance(question.request, DemandQuery))
        answers += self._answers(self._is_done_waiting)
        self._commit_and_order(True)
        self._publish(answers)

    def _finish_cancelling(self, ready: list[int], now: float) -> None:
        """While the queue is paused, runners are linked only to end the tasks that have been cancelled."""
        self._loop.dispatch(ready)
        is_due = self._desk.dispatcher.is_cancelling() and now >= self._relink_at
        if is_due:
            self._crew.tend(now)
        self._commit_and_order(is_due)

    def _commit_and_order(self, admits_pilots: bool) -> None:
        self._desk.commit()
        self._crew.send_orders()
        self._dock.send_orders()
        if admits_pilots and self._desk.dispatcher.config.pilots is not None:
            self._dock.open()

    def _answer_one_by_one(self) -> None:
        """Those that only look then succeed, whatever becomes of the others."""
        for question in list(self._reception.questions.values()):
            request = question.request
            if isinstance(request, Wait) and not self._is_done_waiting(question):
                continue
            frees_room = isinstance(request, Change) and request.verb in ("cancel", "forget", "hold")
            while not self._attempt(partial(self._answer_alone, question)):
                if not (frees_room and self._is_disk_full and self._store.make_room()):
                    self._reception.reply(question, Failure(self._desk.trouble, False))
                    break

    def _answer_alone(self, question: Question) -> None:
        answer = self._answer(question)
        self._desk.commit()
        self._publish([(question, answer)])

    def _answers(self, is_due: Callable[[Question], bool]) -> list[tuple[Question, object]]:
        return [(each, self._answer(each)) for each in self._reception.questions.values() if is_due(each)]

    def _answer(self, question: Question) -> object:
        try:
            return self._desk.answer(question.request, question.uid)
        except (InputError, UnreachableError) as error:
            return Failure.of(error)

    def _is_done_waiting(self, question: Question) -> bool:
        request, awaited = question.request, question.awaited
        if not isinstance(request, Wait):
            return False
        if question.is_new and not self._desk.knows(request.jobs):
            return True
        question.is_new = False
        while awaited and not self._desk.is_awaited(awaited[-1], request.started):
            awaited.pop()
        if not awaited:  # one that had ended may have been retried
            awaited += [job for job in request.jobs if self._desk.is_awaited(job, request.started)]
        return not awaited or (question.deadline is not None and time.monotonic() >= question.deadline)

    def _publish(self, answers: list[tuple[Question, object]]) -> None:
        self._config = self._desk.dispatcher.config
        for question, answer in answers:
            self._stays |= isinstance(question.request, Load)
            self._reception.reply(question, answer)
        if folders := self._desk.rubbish[:]:
            self._desk.rubbish.clear()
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
            self._pause(f"the server met a fault of its own ({error!r}); see {self._home.log}", False)
        else:
            return True
        return False

    def _pause(self, trouble: str, is_disk_full: bool) -> None:
        _log.error("Paused: %s", trouble)
        self._store.roll_back()
        self._reopen_desk()
        self._desk.trouble, self._resume_at = trouble, self._clock.now() + PAUSE
        self._desk.is_closing &= not self._reception.questions
        self._is_disk_full = is_disk_full

    def _reopen_desk(self) -> None:
        """The runners keep their reports, and repeat them when they are linked again."""
        earlier = self._desk
        self._crew.close()
        self._dock.close()
        self._open_desk(self._config)
        self._desk.trouble, self._desk.is_closing = earlier.trouble, earlier.is_closing

    def _try_to_resume(self, now: float) -> None:
        self._resume_at = now + PAUSE
        if self._store.has_room():
            self._desk.trouble = ""

    def _note_use(self, now: float) -> None:
        if self._is_in_use():
            self._last_used = float("inf")
        else:
            self._last_used = min(self._last_used, now)
            self._desk.is_closing |= now >= self._last_used + IDLE_TIME

    def _is_in_use(self) -> bool:
        desk = self._desk
        clients = self._reception.connections.total() - self._supervisor.is_running()
        return self._stays or bool(desk.book.open or desk.fleet.pilots) or clients > 0

    def _seconds_to_sleep(self) -> float | None:
        deadlines = [question.deadline for question in self._reception.questions.values()]
        waits = [
            each - time.monotonic() for each in (*deadlines, self._supervisor.wake_time) if each is not None
        ]
        waits += [each - self._clock.now() for each in self._wake_times() if each is not None]
        return max(min(waits), 0) if waits else None

    def _wake_times(self) -> list[float | None]:
        desk, times = self._desk, []
        if desk.trouble:
            relink = self._crew.wake_time() if desk.dispatcher.is_cancelling() else None
            times += [self._resume_at, None if relink is None else max(relink, self._relink_at)]
        elif not desk.is_closing:
            parts = (desk.allocator, self._crew, desk.fleet, desk.monitor.memory, desk.monitor.gpus)
            times += [self._reservation_ends, *(each.wake_time() for each in parts)]
        if not (self._is_in_use() or desk.is_closing):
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
