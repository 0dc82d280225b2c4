"""A pool of processes, which spreads many replays over the cores.

A ThreadPoolExecutor hands out the tasks, and each of its threads passes them to a process of its own.
The caller works too, and the others start only once the work has lasted a moment. A task at which a worker
fails goes back to the caller, where its error is raised as usual.

Workers are plain subprocesses. Polars does not survive a fork, and ProcessPoolExecutor's other ways to
start a process run the caller's script again. loky's helper processes import from the working directory,
and print warnings when the caller is terminated.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, Final, Generic, Self, TypeVar

import polars as pl

from slotwise.common.system import physical_memory

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Answer = TypeVar("Answer")

START_DELAY: Final = 0.3
"""Seconds before workers start, which is about what starting them takes."""
BYTES_A_PROCESS: Final = 150 << 20
BYTES_A_JOB: Final = 600
ASSUMED_MEMORY: Final = 8192
"""In MB, where the system does not tell."""

_PROGRAM: Final = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def pool_size(jobs: int) -> int:
    """A process for each core that may be used, as far as half the memory holds a replay for each."""
    memory = (physical_memory() or ASSUMED_MEMORY) << 20
    # Polars has already allowed for affinity and for a container's quota.
    return max(1, min(pl.thread_pool_size(), memory // 2 // (BYTES_A_PROCESS + BYTES_A_JOB * jobs)))


class ProcessPool(Generic[Shared]):
    """Processes that share one value: `with ProcessPool(shared, size) as pool: pool.map(function, items)`."""

    def __init__(self, shared: Shared, size: int) -> None:
        """`shared` is sent to each worker once. `size` counts the caller's process."""
        self._shared, self._workers = shared, size - 1
        self._threads = ThreadPoolExecutor(max(self._workers, 1), initializer=self._prepare_thread)
        self._thread = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._closed, self._starting = threading.Event(), threading.Lock()

    def __enter__(self) -> Self:
        for _ in range(self._workers):
            self._threads.submit(lambda: None)  # an executor starts a thread only for a task
        return self

    def __exit__(self, *_: object) -> None:
        self._end_workers()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            process.communicate()

    def map(
        self,
        function: Callable[[Shared, Item], Answer],
        items: Iterable[Item],
        progress: Callable[[int, int], None] | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> list[Answer]:
        """`function(shared, item)` for each item, in order. It must be importable, and answer briefly.

        `meanwhile` is other work of the caller's, which it does before it joins in.
        """
        tasks = [(item, self._threads.submit(self._run_in_worker, function, item)) for item in items]
        if meanwhile:
            meanwhile()
        answers: dict[int, Answer] = {}
        for place, (item, future) in enumerate(tasks):
            future.cancel()  # has no effect once a worker has taken it
            if future.cancelled():
                answers[place] = function(self._shared, item)
                if progress:
                    progress(sum(each.done() for _, each in tasks), len(tasks))
        for place, (item, future) in enumerate(tasks):
            if place not in answers:
                answers[place] = function(self._shared, item) if future.exception() else future.result()
        if progress:
            progress(len(tasks), len(tasks))
        return [answers[place] for place in range(len(tasks))]

    def within(self, seconds: float, function: Callable[[Shared, Item], Answer], item: Item) -> Answer:
        """`function(shared, item)` from a new worker. After so long the pool closes, with a TimeoutError."""
        alarm = threading.Timer(seconds, self._end_workers)
        alarm.start()
        try:
            answer: Answer = _ask(self._start_worker(), (function, item))
        except Exception:
            if self._closed.is_set():
                raise TimeoutError from None
            raise
        finally:
            alarm.cancel()
        return answer

    def _end_workers(self) -> None:
        with self._starting:
            self._closed.set()
        for process in self._processes:
            process.terminate()

    def _prepare_thread(self) -> None:
        """A thread takes no task before this returns, so none waits for a worker that is still starting."""
        self._thread.worker = None
        self._closed.wait(START_DELAY if self._workers else None)
        with suppress(Exception):
            self._thread.worker = self._start_worker()

    def _run_in_worker(self, function: Callable[[Shared, Item], Answer], item: Item) -> Answer:
        if self._thread.worker is None or self._thread.worker.returncode is not None:
            self._thread.worker = self._start_worker()
        answer: Answer = _ask(self._thread.worker, (function, item))
        return answer

    def _start_worker(self) -> "subprocess.Popen[bytes]":
        with self._starting:
            if self._closed.is_set():
                raise ChildProcessError("the pool is closed")
            worker = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"POLARS_MAX_THREADS": "1"},
                process_group=0,  # Ctrl-C is for the caller, which then ends the workers
            )
            self._processes.append(worker)
        _ask(worker, self._shared)
        return worker


def serve() -> None:
    """A worker's program. It ends at its first error, which includes the end of its input."""
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    shared = pickle.load(requests)
    _send("ready", answers)
    while True:
        function, item = pickle.load(requests)
        _send(function(shared, item), answers)


def _ask(worker: "subprocess.Popen[bytes]", request: object) -> Any:
    """After a failure the worker is ended, since half a message may be left in its pipes."""
    assert worker.stdin and worker.stdout
    try:
        _send(request, worker.stdin)
        return pickle.load(worker.stdout)
    except Exception:
        worker.terminate()
        worker.wait()
        raise


def _send(message: object, stream: IO[bytes]) -> None:
    stream.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    stream.flush()
