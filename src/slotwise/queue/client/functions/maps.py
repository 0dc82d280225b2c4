"""The results of an `Executor.map`, which is one array with a task for each chunk of calls."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any, Final, TypeVar

from slotwise.errors import InputError, UnreachableError
from slotwise.queue.client.functions.files import CallFiles
from slotwise.queue.client.functions.futures import LONGEST_WAIT
from slotwise.queue.client.session import Session
from slotwise.queue.messages import FAULTS
from slotwise.queue.requests import ENDED, Changes, Cursor, Job, Target, WaitForChanges

T = TypeVar("T")
GiveUp = Callable[[], object] | None
"""Cancels the tasks that wait."""


class Results(Iterator[T]):
    """An iterator over what the calls returned, in their order. Its `job` is their array's id."""

    def __init__(self, job: int | None, results: Generator[T, None, None], give_up: GiveUp = None) -> None:
        self.job: Final = job
        """The array's id in the queue. None if there was nothing to call."""
        self._results, self._give_up = results, give_up

    def __next__(self) -> T:
        return next(self._results)

    def close(self) -> None:
        _call_quietly(self._give_up)
        self._results.close()


class MapReader:
    """Follows the tasks of one array, in the thread that wants their results."""

    def __init__(self, session: Session, job: int, timeout: float | None, retries: int | None) -> None:
        """Where `retries` is unknown, a failure is final only when the job has ended."""
        self._session, self._id, self._retries = session, job, retries
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._cursor: Cursor = ("", 0)
        self._serial = 0
        self._done: set[int] = set()
        self._faults: Counter[int] = Counter()

    def results(self, files: CallFiles, keeps: bool, give_up: GiveUp) -> Generator[Any, None, None]:
        """`give_up` is called if the caller stops early. Results are removed only when all have been read."""
        try:
            job = self._look()
            for task in range(job.tasks):
                while not (task in self._done or job.state in ENDED or self._has_failed(task)):
                    job = self._await_change(task) or job
                if task not in self._done:
                    raise files.failure(job, task)
                self._done.remove(task)
                *earlier, last = files.results(job, task)
                yield from earlier
                if task == job.tasks - 1 and not keeps:  # `zip` would not ask again
                    files.remove_calls(job.id)
                    files.remove_results(job.id, job.tasks)
                yield last
        except GeneratorExit:
            if (
                give_up and not sys.is_finalizing()
            ):  # the collector may have cut into a request of this thread's
                with suppress(RuntimeError):
                    threading.Thread(target=_call_quietly, args=[give_up]).start()
            raise
        except BaseException:
            _call_quietly(give_up)
            raise

    def _has_failed(self, task: int) -> bool:
        return self._retries is not None and self._faults[task] > self._retries

    def _await_change(self, task: int) -> Job | None:
        left = LONGEST_WAIT if self._deadline is None else max(self._deadline - time.monotonic(), 0)
        changes = self._session.ask(WaitForChanges(self._cursor, min(left, LONGEST_WAIT)), Changes)
        self._cursor = changes.cursor
        job = self._look() if changes.jobs is None or self._id in changes.jobs else None
        if not left and task not in self._done and not (job and job.state in ENDED):
            raise TimeoutError(f"job {self._id}_{task} has not ended in time")
        return job

    def _look(self) -> Job:
        for page in self._session.pages(Target(self._id), after=self._serial):
            self._done.update(each.task for each in page.ended if each.outcome == "done")
            self._faults.update(each.task for each in page.ended if each.outcome in FAULTS)
        self._serial = page.serial
        return page.job


def _call_quietly(give_up: GiveUp) -> None:
    if give_up:
        with suppress(InputError, UnreachableError):
            give_up()
