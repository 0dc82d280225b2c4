"""Spreads many replays over the cores.

The caller's own process works too, and others join it only once the work has lasted a moment. They are
fresh interpreters: Polars does not survive a fork, and multiprocessing would run the caller's script
again. A task at which one of them fails goes back to the caller, where its error is raised as usual.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Lock, Thread
from typing import IO, Any, Final, Generic, Self, TypeVar

import polars as pl

from slotwise.common.system import physical_memory

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Answer = TypeVar("Answer")
_Task = tuple[Callable[[Any, Any], Any], Any, Future[Any]]

PATIENCE: Final = 0.3
"""Seconds before other processes start, which is about what starting them takes."""
BYTES_A_PROCESS: Final = 150 << 20
BYTES_A_JOB: Final = 600
ASSUMED_MEMORY: Final = 8192
"""In MB, where the system does not tell."""

_PROGRAM: Final = (
    "import sys; sys.path[:] = sys.argv[1:]; from slotwise.simulator.process_pool import serve; serve()"
)


def pool_size(jobs: int) -> int:
    """A process for each core that may be used, as far as half the memory holds a replay for each."""
    memory = (physical_memory() or ASSUMED_MEMORY) << 20
    # Polars has already allowed for affinity and for a container's quota.
    return max(1, min(pl.thread_pool_size(), memory // 2 // (BYTES_A_PROCESS + BYTES_A_JOB * jobs)))


class ProcessPool(Generic[Shared]):
    """`with Crew(history, crew_size(jobs)) as crew: crew.map(function, clusters)`, as often as needed."""

    def __init__(self, shared: Shared, size: int) -> None:
        """`shared` is sent to each process once. `size` counts the caller's."""
        self._shared = shared
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._threads = [Thread(target=self._assist, daemon=True) for _ in range(size - 1)]
        self._processes: list[subprocess.Popen[bytes]] = []
        self._over, self._hiring = Event(), Lock()

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._hiring:
            self._over.set()
        for process in self._processes:
            process.terminate()
        for _thread in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join()

    def map(
        self,
        function: Callable[[Shared, Item], Answer],
        items: Iterable[Item],
        progress: Callable[[int, int], None] | None = None,
    ) -> list[Answer]:
        """`function(shared, item)` for each item, in order. It must be a module's own, and answer briefly."""
        tasks: list[_Task] = [(function, item, Future()) for item in items]
        for task in tasks:
            self._tasks.put(task)
        answers: list[Answer] = []
        for _, item, future in tasks:
            while not future.done() and self._do_next():
                if progress:
                    progress(sum(each.done() for *_, each in tasks), len(tasks))
            answers.append(function(self._shared, item) if future.exception() else future.result())
        if progress:
            progress(len(tasks), len(tasks))
        return answers

    def _do_next(self) -> bool:
        try:
            task = self._tasks.get_nowait()
        except Empty:
            return False
        assert task is not None
        function, item, future = task
        future.set_result(function(self._shared, item))
        return True

    def _assist(self) -> None:
        """Keep one other process busy, until the work is over or the process fails."""
        self._over.wait(PATIENCE)
        with suppress(Exception), self._hire() as process:
            assert process.stdin and process.stdout
            _send(self._shared, process.stdin)
            pickle.load(process.stdout)  # no task waits for a process that is still starting
            for function, item, future in iter(self._tasks.get, None):
                try:
                    _send((function, item), process.stdin)
                    future.set_result(pickle.load(process.stdout))
                except Exception as error:
                    future.set_exception(error)
                    raise

    def _hire(self) -> "subprocess.Popen[bytes]":
        with self._hiring:
            if self._over.is_set():
                raise ChildProcessError("the work is over")
            process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"POLARS_MAX_THREADS": "1"},
                process_group=0,  # Ctrl-C is for the caller, which then ends the others
            )
            self._processes.append(process)
            return process


def serve() -> None:
    """The life of another process. It ends with an error once its input is closed."""
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    shared = pickle.load(requests)
    _send("ready", answers)
    while True:
        function, item = pickle.load(requests)
        _send(function(shared, item), answers)


def _send(message: object, stream: IO[bytes]) -> None:
    stream.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    stream.flush()
