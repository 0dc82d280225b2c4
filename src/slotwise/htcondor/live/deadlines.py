"""Runs calls side by side, each in a process that is ended when its time is up.

The bindings keep the interpreter's lock while they wait, and give a hung schedd 20 s for each
message whatever the settings, so threads can neither overlap nor limit them.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing import get_context
from multiprocessing.connection import Connection, wait
from typing import Any, Final, NamedTuple

AT_ONCE: Final = 16


class Silence(NamedTuple):
    """Stands for the result of a call that failed."""

    cause: str


class _Call:
    def __init__(self, function: Callable[[], object], seconds: int) -> None:
        context = get_context("fork")
        self.pipe, far_end = context.Pipe(duplex=False)
        self._process = context.Process(target=_answer, args=(function, far_end))
        self._process.start()
        far_end.close()
        self._seconds = seconds
        self.deadline = time.monotonic() + seconds

    def result(self) -> object:
        try:
            return self.pipe.recv() if self.pipe.poll() else Silence(f"no answer in {self._seconds} s")
        except (EOFError, OSError):
            return Silence("the bindings crashed")
        finally:
            self.end()

    def end(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def call_all(functions: Sequence[Callable[[], object]], seconds: int) -> list[Any]:
    """What each returns, or a Silence."""
    results: list[Any] = [None] * len(functions)
    waiting = deque(enumerate(functions))
    running: dict[int, _Call] = {}
    try:
        while waiting or running:
            while waiting and len(running) < AT_ONCE:
                index, function = waiting.popleft()
                running[index] = _Call(function, seconds)
            first_deadline = min(call.deadline for call in running.values())
            ready = wait([call.pipe for call in running.values()], first_deadline - time.monotonic())
            for index, call in list(running.items()):
                if call.pipe in ready or call.deadline <= time.monotonic():
                    results[index] = running.pop(index).result()
    finally:
        for call in running.values():
            call.end()
    return results


def _answer(function: Callable[[], object], pipe: Connection) -> None:
    try:
        pipe.send(function())
    except (Exception, KeyboardInterrupt) as error:
        pipe.send(Silence(str(error).rstrip(".") or type(error).__name__))
