"""The futures of an `Executor`, and the thread that follows their jobs.

A future is open while it is in the watcher's table. Whoever takes it out, under the lock, settles it, and
does so outside the lock, since that runs the caller's callbacks.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, Final, TypeVar

from slotwise.errors import InputError, JobError, UnreachableError
from slotwise.queue.client.functions.files import CallFiles
from slotwise.queue.client.session import Session, Verb
from slotwise.queue.requests import (
    ENDED,
    Attempts,
    Change,
    Changed,
    Changes,
    Cursor,
    FindJobs,
    Job,
    ListAttempts,
    Listing,
    Spec,
    Status,
    Target,
    Update,
    WaitForChanges,
)
from slotwise.queue.task_ids import Span

T = TypeVar("T")
LONGEST_WAIT: Final = 30.0
"""Of one request. A client gives up on a server that is silent for a minute."""
_RETRY_PAUSE: Final = 1.0
_REST_PER_FUTURE, _LONGEST_REST = 0.0002, 0.05
"""With many futures open, changes are left to gather, so that one request serves several."""
Lane = list["JobFuture[Any]"]
"""Open futures whose jobs each wait for the one before."""


class Lanes:
    """How separate jobs keep to `max_running`, even when their submitter has gone."""

    def __init__(self, most: int) -> None:
        self._most: Final = most
        self._lanes: Final[dict[int, list[Lane]]] = {}
        """By pid, since a forked child does not follow its parent's jobs."""

    def shortest(self) -> Lane:
        lanes = self._lanes.setdefault(os.getpid(), [])
        if len(lanes) < self._most and all(lanes):
            lanes.append([])
        return min(lanes, key=len, default=[])


class JobFuture(Future[T]):
    """The future of a function that runs as a job, whose id is `job`. It has `result`, `cancel` and
    `terminate`.
    """

    def __init__(self, watcher: "Watcher", job: int, keeps_result: bool, is_map: bool = False) -> None:
        super().__init__()
        self.job: Final = job
        """Its id in the queue."""
        self._watcher: Final = watcher
        self._keeps_result = keeps_result
        self._is_map: Final = is_map
        self._lane: Lane = []
        self._after_any: list[int] = []

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]} job={self.job}>"

    def result(self, timeout: float | None = None) -> T:
        """The function's result, which the queue then no longer keeps.

        An exception of the function's is raised with the task's traceback as its `__cause__`. JobError is
        raised if the job reaches a limit, crashes, exits or is skipped, or if a value cannot be pickled or
        loaded. While no server can be reached, it waits for one.
        """
        result = super().result(timeout)
        if not self._keeps_result:
            self._keeps_result = True
            self._watcher.files.remove_results(self.job, 1)
        return result

    def cancel(self) -> bool:
        """Cancel the job, unless it has started."""
        self._watcher.cancel_waiting([self])
        return self.cancelled()

    def terminate(self) -> None:
        """Cancel the job even if it runs. `result` raises CancelledError once its processes are gone."""
        self._watcher.terminate([self])

    def _settle(self, job: Job | None) -> None:
        """The job has ended, or with None has been forgotten."""
        files = self._watcher.files
        if job is None:
            self.set_exception(JobError(str(self.job), "is no longer in the queue", "forgotten", None))
            return
        if job.state == "done":
            files.remove_calls(job.id)
        if job.state == "cancelled" and not (job.reason or self.running()):
            self._set_cancelled()
            return
        try:
            error = None if job.state == "done" or self._is_map else files.failure(job, 0)
            result: Any = None if error is not None or self._is_map else files.results(job, 0)[0]
        except BaseException as caught:  # loading runs the caller's code
            error = caught
        if error is None:
            self.set_result(result)
        else:
            self.set_exception(error)

    def _set_cancelled(self) -> None:
        super().cancel()
        self.set_running_or_notify_cancel()  # `wait` and `as_completed` hear of it only so


class Watcher:
    """Follows the jobs of one executor in one process. Its thread lives while any is open."""

    def __init__(self, session: Session) -> None:
        self.pid: Final = os.getpid()
        self.files: Final = CallFiles(session)
        self._session: Final = session
        self._lock: Final = threading.RLock()
        self._open: Final[dict[int, JobFuture[Any]]] = {}
        self._thread: threading.Thread | None = None
        self._cursor: Cursor = ("", 0)

    def futures(self) -> list[JobFuture[Any]]:
        with self._lock:
            return list(self._open.values())

    def add(
        self, submit: Callable[[list[int]], JobFuture[T]], lanes: Lanes, after_any: list[int]
    ) -> JobFuture[T]:
        """`submit` is given the jobs to wait for. It runs under the lock, so no change comes too early."""
        with self._lock:
            lane = lanes.shortest()
            future = submit(after_any + [each.job for each in lane[-1:]])
            future._lane, future._after_any = lane, after_any
            self._register(future)
        return future

    def follow(self, job: int, keeps_result: bool) -> JobFuture[Any]:
        """The future of a job that exists."""
        with self._lock:
            if (known := self._open.get(job)) and not known._is_map:
                return known
            found = self._session.ask(ListAttempts(Target(job), latest=True), Attempts).job  # if it is ours
            if found.array:
                raise InputError(f"job {job} is a map, so ask for its results({job})")
            future = JobFuture[Any](self, job, keeps_result)
            if found.state not in ENDED:
                self._register(future)
                self._note_start(future, found)
                return future
        future._settle(found)
        return future

    def cancel_waiting(self, futures: list[JobFuture[Any]]) -> None:
        """What has started goes on. The jobs are held meanwhile, so none starts while this decides."""
        if os.getpid() != self.pid:
            return
        with self._lock:
            ids = [f.job for f in futures if f.job in self._open and (f._is_map or not f.running())]
            with self._held(ids) as jobs:
                waiting = [self._open[job.id] for job in jobs if job.start is None and job.end is None]
                self._close_gaps(waiting)
                targets = [Target(future.job) for future in waiting]
                for job in (job for job in jobs if job.start):
                    self._note_start(self._open[job.id], job)
                    if job.array and job.waiting:
                        targets.append(Target(job.id, self._not_running(job)))
                self._change("cancel", targets)
                for future in waiting:
                    self._take(future)
        for future in waiting:
            future._set_cancelled()

    def terminate(self, futures: list[JobFuture[Any]]) -> None:
        self.cancel_waiting(futures)
        with self._lock:
            ids = self._existing([future.job for future in futures if future.job in self._open])
            self._change("cancel", list(map(Target, ids)))

    def join(self) -> None:
        """Until all futures are settled and their callbacks have run. A callback cannot wait for that."""
        with self._lock:  # a job may be on its way in
            thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join()

    def _register(self, future: JobFuture[Any]) -> None:
        self._open[future.job] = future
        future._lane.append(future)
        if self._thread is None:
            # The jobs outlive the process, so it need not wait for them.
            thread = threading.Thread(target=self._watch, name="slotwise.Executor", daemon=True)
            thread.start()
            self._thread = thread

    def _take(self, future: JobFuture[Any]) -> None:
        del self._open[future.job]
        future._lane.remove(future)

    def _note_start(self, future: JobFuture[Any], job: Job) -> None:
        if job.start and not future.running():
            future.set_running_or_notify_cancel()

    def _watch(self) -> None:
        trouble = ""
        while self._goes_on():
            try:
                self._look()
                trouble = ""
            except UnreachableError as error:  # the jobs are safe, and a server may come back
                if trouble != (trouble := str(error)):
                    with suppress(Warning):
                        self._session.on_notice(f"The executor waits for the queue: {trouble}")
                time.sleep(_RETRY_PAUSE)
            except BaseException as error:  # nothing must wait for a thread that has died
                self._fail_all(error)

    def _goes_on(self) -> bool:
        with self._lock:
            if not self._open:
                self._thread = None
            return bool(self._open)

    def _look(self) -> None:
        changes = self._session.ask(WaitForChanges(self._cursor, LONGEST_WAIT), Changes)
        with self._lock:
            ids = [job for job in (self._open if changes.jobs is None else changes.jobs) if job in self._open]
        jobs = {job.id: job for job in self._status(ids)}
        self._cursor = changes.cursor
        for number in ids:
            job = jobs.get(number)
            with self._lock:
                if (future := self._open.get(number)) is None:
                    continue
                if job and job.state not in ENDED:
                    self._note_start(future, job)
                    continue
                self._take(future)
            future._settle(job)
        time.sleep(min(len(self._open) * _REST_PER_FUTURE, _LONGEST_REST))

    def _fail_all(self, error: BaseException) -> None:
        with self._lock:
            for future in (futures := self.futures()):
                self._take(future)
        for future in futures:
            future.set_exception(error)

    def _status(self, ids: list[int]) -> list[Job]:
        """Without those that have been forgotten."""
        while ids:
            try:
                return self._session.ask(Status(ids), Listing).jobs
            except InputError:
                if ids == (ids := self._existing(ids)):
                    raise
        return []

    def _existing(self, ids: list[int]) -> list[int]:
        found = set(self._session.ask(FindJobs(min(ids), max(ids)), list[int]) if ids else ())
        return [job for job in ids if job in found]

    @contextmanager
    def _held(self, ids: list[int]) -> Iterator[list[Job]]:
        ids = self._existing(ids)
        held = self._change("hold", list(map(Target, ids)))
        try:
            yield self._status(ids)
        finally:
            self._change("release", [Target(job) for job in held if job in self._open])

    def _change(self, verb: Verb, targets: list[Target]) -> list[int]:
        """No target would mean all of the user's jobs."""
        return self._session.ask(Change(verb, targets), Changed).jobs if targets else []

    def _not_running(self, job: Job) -> list[Span]:
        page = self._session.ask(ListAttempts(Target(job.id), which="unsuccessful", latest=True), Attempts)
        return list(_gaps(sorted(attempt.task for attempt in page.running), job.tasks))

    def _close_gaps(self, leaving: list[JobFuture[Any]]) -> None:
        """A job whose lane loses the one before it must wait for the one before that."""
        gone = set(leaving)
        for lane in {id(future._lane): future._lane for future in leaving}.values():
            earlier: list[int] = []
            has_gap = False
            for future in lane:
                if future not in gone:
                    if has_gap and earlier:
                        spec = Spec(after_any=future._after_any + earlier)
                        with suppress(InputError):  # it has been cancelled by other means
                            self._session.ask(Update([future.job], spec, ["after_any"]), Changed)
                    earlier = [future.job]
                has_gap = future in gone


def _gaps(tasks: Iterable[int], count: int) -> Iterator[Span]:
    """The ids from 0 up to `count` that are not among these rising ones."""
    first = 0
    for task in (*tasks, count):
        if first < task:
            yield first, task - 1, 1
        first = task + 1
