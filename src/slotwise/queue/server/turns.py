"""The server. Each turn it listens, decides, commits, and only then speaks.

So whatever a client or a runner has been told is on disk, and the server may be killed at any moment.
When a turn fails, as on a full disk, it does what a restart would: forgets all and reads the store.
"""

import logging
import os
import resource
import shutil
import signal
import sqlite3
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Final

from slotwise.errors import InputError, UnreachableError
from slotwise.queue.config import Config
from slotwise.queue.home import Home
from slotwise.queue.requests import Failure, Load, Survey, Wait
from slotwise.queue.server.crew import Crew
from slotwise.queue.server.desk import Desk
from slotwise.queue.server.dock import Dock
from slotwise.queue.server.loop import Handler, Loop
from slotwise.queue.server.reception import Question, Reception
from slotwise.queue.server.settings import load_config, stored_config
from slotwise.queue.server.store import Store
from slotwise.queue.server.supervisor import Supervisor

PAUSE: Final = 1.0
"""Seconds between tries to go on after a failed turn."""
IDLE_TIME: Final = 3600.0
"""A server that started on demand ends after so long with no job and no client."""
_MOST_FILES: Final = 16_384
_log: Final = logging.getLogger(__name__)


def serve(home: Home, load: Load, shared: bool) -> None:
    """Be the server until it is stopped."""
    home.prepare(shared)
    if (lock := home.lock()) is None:
        raise InputError(f"a server is already running in {home.root}")
    Server(home, lock, load).run()


class Server:
    def __init__(self, home: Home, lock: int, load: Load | None) -> None:
        """With no `load`, it was started on demand."""
        _prepare_process()
        self._home: Final = home
        self._lock: Final = lock
        self._store: Final = Store(home)
        self._loop: Final = Loop()
        self._supervisor: Final = Supervisor(home, self._loop)
        self._stays = load is not None
        self._resume_at = self._last_used = time.time()
        try:
            config = load_config(self._store, home, load) if load else stored_config(self._store, home)
            self._store.commit()
            self._open_desk(config)
            self._reception: Final = Reception(home, self._loop)
        except (sqlite3.Error, OSError) as error:
            raise UnreachableError(self._store.explain(error)) from None
        self._loop.on_signals(self._close, signal.SIGTERM, signal.SIGINT)

    def run(self) -> None:
        handlers: list[Handler] = []
        while True:
            if not self._home.is_locked_by(self._lock):
                self._crew.end_tasks()
                return  # whatever is at the home's path now is another server's
            self._turn(handlers)
            self._supervise()
            if self._desk.is_closing and not self._supervisor.is_running():
                break
            wake = self._wake_time()
            handlers = self._loop.wait(None if wake is None else max(wake - time.time(), 0))
        self._reception.close()
        self._home.socket.unlink(missing_ok=True)
        self._store.close()

    def _open_desk(self, config: Config) -> None:
        self._config = config
        self._desk = Desk(self._home, self._store, config, time.time())
        self._crew = Crew(self._home, self._loop, self._desk.dispatcher)
        self._dock = Dock(self._home, self._loop, self._desk.dispatcher, self._desk.fleet)

    def _supervise(self) -> None:
        """When pilots are switched off, the service stays until those in touch have handed in their tasks."""
        fleet, pilots = self._desk.fleet, self._config.pilots
        is_needed = fleet.is_on or any(runner.is_linked for runner in fleet.pilots)
        is_wanted = pilots is not None and is_needed and not self._desk.is_closing
        self._supervisor.keep(pilots if is_wanted else None, time.time())

    def _close(self) -> None:
        self._desk.is_closing = True

    def _turn(self, handlers: list[Handler]) -> None:
        now = self._desk.book.now = time.time()
        if self._desk.trouble and now >= self._resume_at:
            self._try_to_resume(now)
        if self._desk.trouble:
            for handler in handlers:
                handler()
        else:
            self._attempt(partial(self._work, handlers, now))
        if self._desk.trouble:
            self._answer_one_by_one(now)
        self._note_use(now)

    def _work(self, handlers: list[Handler], now: float) -> None:
        for handler in handlers:
            handler()
        self._crew.tend(now)
        self._desk.fleet.tend()
        answers = self._answers(lambda question: not isinstance(question.request, Wait | Survey))
        if not self._desk.is_closing:
            self._desk.dispatcher.schedule()
        answers += self._answers(lambda question: isinstance(question.request, Survey))
        answers += self._answers(lambda question: self._is_done_waiting(question, now))
        self._desk.commit()
        self._crew.send_orders()
        self._dock.send_orders()
        if self._desk.dispatcher.config.pilots is not None:
            self._dock.open()
        self._publish(answers)

    def _answer_one_by_one(self, now: float) -> None:
        """Those that only look then succeed, whatever becomes of the others."""
        for question in list(self._reception.questions.values()):
            is_due = not isinstance(question.request, Wait) or self._is_done_waiting(question, now)
            if is_due and not self._attempt(partial(self._answer_alone, question)):
                self._reception.reply(question, Failure(self._desk.trouble, False))

    def _answer_alone(self, question: Question) -> None:
        answer = self._answer(question)
        self._desk.commit()
        self._publish([(question, answer)])

    def _answers(self, is_due: Callable[[Question], bool]) -> list[tuple[Question, object]]:
        return [(each, self._answer(each)) for each in self._reception.questions.values() if is_due(each)]

    def _answer(self, question: Question) -> object:
        try:
            return self._desk.answer(question.request, question.uid)
        except InputError as error:
            return Failure(str(error), True)

    def _is_done_waiting(self, question: Question, now: float) -> bool:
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
        return not awaited or (question.deadline is not None and now >= question.deadline)

    def _publish(self, answers: list[tuple[Question, object]]) -> None:
        self._config = self._desk.dispatcher.config
        for question, answer in answers:
            self._stays |= isinstance(question.request, Load)
            self._reception.reply(question, answer)
        if folders := self._desk.rubbish[:]:
            self._desk.rubbish.clear()
            self._loop.in_background(partial(_delete, folders))

    def _attempt(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except (sqlite3.Error, OSError) as error:
            self._pause(self._store.explain(error))
        except Exception as error:  # one request must not end everyone's queue
            _log.exception("A turn failed")
            self._pause(f"the server met a fault of its own ({error!r}); see {self._home.log}")
        else:
            return True
        return False

    def _pause(self, trouble: str) -> None:
        """The runners keep their reports, and repeat them when they are linked again."""
        _log.error("Paused: %s", trouble)
        is_closing = self._desk.is_closing
        self._store.roll_back()
        self._crew.close()
        self._dock.close()
        self._open_desk(self._config)
        self._desk.trouble, self._resume_at = trouble, time.time() + PAUSE
        self._desk.is_closing = is_closing and not self._reception.questions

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

    def _wake_time(self) -> float | None:
        times = [question.deadline for question in self._reception.questions.values()]
        times.append(self._supervisor.wake_time)
        if self._desk.trouble:
            times.append(self._resume_at)
        elif not self._desk.is_closing:
            times += [self._desk.allocator.wake_time(), self._crew.wake_time(), self._desk.fleet.wake_time()]
        if not (self._is_in_use() or self._desk.is_closing):
            times.append(self._last_used + IDLE_TIME)
        return min((each for each in times if each is not None), default=None)


def _delete(folders: list[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _prepare_process() -> None:
    os.umask(0o077)
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    logging.raiseExceptions = False  # the log may be on the disk that is full
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_FILES)), hard))
