"""`slotwise.Executor`: run Python functions as jobs of the queue."""

import concurrent.futures
import copy
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import islice
from os import PathLike
from types import TracebackType
from typing import Any, Final, ParamSpec, Self, TypeVar, Unpack

from msgspec.structs import replace

from slotwise.errors import InputError
from slotwise.queue.client.functions.files import Call
from slotwise.queue.client.functions.futures import JobFuture, Lanes, Watcher
from slotwise.queue.client.functions.maps import MapReader, Results
from slotwise.queue.client.session import Id, Session
from slotwise.queue.client.submit import Options, command_request, send_job
from slotwise.queue.home import Home
from slotwise.queue.requests import NeverRunsError, Submit

P = ParamSpec("P")
T = TypeVar("T")
_LONGEST_NAME: Final = 200


class Executor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` that runs each call as a job, with the `options` of `Queue.submit`.

    A result stays in the queue's folder until it has been fetched, or with `keep_results` until its job is
    forgotten. `pilots` says whether pilots see that folder and this Python. By default they do if it is on a
    network file system. `home` and `on_notice` are as for `Queue`.

    A function runs in your Python, with the `sys.path`, directory and environment that you had at the call.
    Values travel by cloudpickle, so lambdas and the functions of a script are sent as they are, and those of
    a module are imported when the task starts. An exception fails the job, so `retries` repeats it.

    `max_running` holds for each `map` by itself, and for all calls of `submit` together. Those form chains of
    dependent jobs, so to `slotwise cancel` one from the middle lets one more run. A `with` block waits for
    all jobs, and Ctrl-C in it cancels them. The futures work with `wait`, `as_completed` and asyncio's
    `run_in_executor`. Threads may share an executor. A forked child may submit to it, but its parent's
    futures do not complete there.
    """

    def __init__(
        self,
        *,
        home: str | PathLike[str] | None = None,
        keep_results: bool = False,
        pilots: bool | None = None,
        on_notice: Callable[[str], object] = warnings.warn,
        **options: Unpack[Options],
    ) -> None:
        self._shared: Final = _Shared(Session(Home.find(home), cache(on_notice)))  # each notice once
        self._session: Final = self._shared.session
        self._keeps_results: Final = keep_results
        self._is_local: Final = not (self._session.home.is_remote if pilots is None else pilots)
        self._configure(options)

    def with_options(self, **options: Unpack[Options]) -> Self:
        """This executor with some options changed. The two are shut down together."""
        other = copy.copy(self)
        other._configure(self._options | options)
        if "max_running" not in options:
            other._lanes = self._lanes
        return other

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> JobFuture[T]:
        """Run one call, which is on disk when its future returns.

        Its file is removed when the job is done, or after a week if its submitter was killed before it had an
        id.
        """
        future = self._submit(fn, [[(args, kwargs)]], is_map=False)
        assert future is not None
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Results[T]:
        """Run one array, in which each task makes `chunksize` calls.

        If the iteration stops early, by an exception or by `close`, the tasks that wait are cancelled.
        """
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        calls: Iterator[Call] = ((args, {}) for args in zip(*iterables, strict=False))
        future = self._submit(fn, iter(lambda: list(islice(calls, chunksize)), []), is_map=True)
        if future is None:
            return Results(None, (each for each in list[T]()))
        reader = MapReader(self._session, future.job, timeout, self._options.get("retries", 0))
        files = self._shared.watcher().files
        return Results(future.job, reader.results(files, self._keeps_results, future.cancel), future.cancel)

    def future(self, job: Id) -> JobFuture[Any]:
        """The future of a call that any process of this user's has submitted."""
        return self._shared.watcher().follow(self._one_job(job), self._keeps_results)

    def results(self, job: Id, timeout: float | None = None) -> Results[Any]:
        """The results of a `map` that any process of this user's has submitted. To stop early cancels
        nothing.
        """
        reader = MapReader(self._session, number := self._one_job(job), timeout, None)
        return Results(number, reader.results(self._shared.watcher().files, self._keeps_results, None))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` cancels what has not started, and other jobs go on."""
        if watcher := self._shared.close():
            if cancel_futures:
                watcher.cancel_waiting(watcher.futures())
            if wait:
                watcher.join()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Waits for all jobs. KeyboardInterrupt cancels them, the running ones too."""
        try:
            if not isinstance(error, KeyboardInterrupt):
                self.shutdown()
        except KeyboardInterrupt as interrupt:
            error = interrupt
            raise
        finally:
            if isinstance(error, KeyboardInterrupt) and (watcher := self._shared.close()):
                watcher.terminate(watcher.futures())

    def _configure(self, options: Options) -> None:
        most = command_request(self._session, "python", options).spec.max_running  # a mistake shows at once
        self._options = options
        self._lanes = Lanes(most)

    def _one_job(self, job: Id) -> int:
        number, *others = self._session.whole_jobs(job, "an executor")
        if others:
            raise InputError(f"{job!r} is several jobs; name one")
        return number

    def _submit(
        self, function: Callable[..., object], tasks: Iterable[list[Call]], is_map: bool
    ) -> JobFuture[Any] | None:
        """None if there is no task."""
        if not callable(function):
            raise TypeError(f"{type(function).__name__!r} object is not callable")
        self._shared.check_open()
        watcher, request = self._shared.watcher(), command_request(self._session, "python", self._options)
        files, token = watcher.files, request.token
        try:
            if not (count := files.write(token, function, tasks)):
                files.withdraw(token)
                return None
            spec = replace(
                request.spec,
                command=[_name_of(function).encode(errors="replace")],
                wrapper=files.wrapper(token),
                array=[(0, count - 1, 1)] if is_map else [],
                is_local=request.spec.is_local or (self._is_local and not request.spec.site),
            )
            send = partial(self._send, watcher, replace(request, spec=spec))
            future = watcher.add(send, Lanes(0) if is_map else self._lanes, spec.after_any)
        except BaseException:
            files.withdraw(token)
            raise
        files.move_to_job(token, future.job)
        return future

    def _send(self, watcher: Watcher, request: Submit, after_any: list[int]) -> JobFuture[Any]:
        self._shared.check_open()
        try:
            job = send_job(
                self._session, replace(request, spec=replace(request.spec, after_any=after_any))
            ).job
        except NeverRunsError as error:
            if self._is_local:
                error.add_note(
                    "Pilots run functions only with pilots=True, which needs them to see the queue's folder."
                )
            raise
        return JobFuture(watcher, job, self._keeps_results, is_map=bool(request.spec.array))


class _Shared:
    """What an executor has in common with those that `with_options` makes of it."""

    def __init__(self, session: Session) -> None:
        self.session: Final = session
        self._is_closed = False
        self._watchers: Final[dict[int, Watcher]] = {}
        """By pid: a forked child has neither its parent's thread nor any use for its locks."""

    def watcher(self) -> Watcher:
        pid = os.getpid()
        return self._watchers.get(pid) or self._watchers.setdefault(pid, Watcher(self.session))

    def check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def close(self) -> Watcher | None:
        self._is_closed = True
        return self._watchers.get(os.getpid())


def _name_of(function: object) -> str:
    """What `status` shows in place of a command."""
    while isinstance(function, partial):
        function = function.func
    name = str(getattr(function, "__name__", type(function).__name__))
    return name.strip("<>").replace("\0", "")[:_LONGEST_NAME] or "function"
