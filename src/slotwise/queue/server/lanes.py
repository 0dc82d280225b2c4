"""Threads for the server's work in users' folders, which may be slow. The loop only hears how it went."""

import logging
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial
from typing import Any, Final, NamedTuple, TypeVar

from slotwise.common.event_loop import EventLoop

T = TypeVar("T")
_MOST_THREADS: Final = 8
_log: Final = logging.getLogger(__name__)


class _Step(NamedTuple):
    work: Callable[[], Any]
    then: Callable[[Any], None] | None


class Lanes:
    """The work of one lane is done in order, and that of different lanes side by side."""

    def __init__(self, loop: EventLoop) -> None:
        self._loop: Final = loop
        self._waiting: Final[dict[Hashable, list[_Step]]] = {}
        self._ready: Final[deque[Hashable]] = deque()
        """The lanes that wait only for a thread."""
        self._running: Final[dict[Hashable, tuple[list[_Step], Future[list[Any]]]]] = {}

    def add(
        self, lane: Hashable, work: Callable[[], T], then: Callable[[T | OSError], None] | None = None
    ) -> None:
        """`finish` calls `then` with what the work has returned or raised."""
        if lane not in self._waiting and lane not in self._running:
            self._ready.append(lane)
        self._waiting.setdefault(lane, []).append(_Step(work, then))

    def start(self) -> None:
        """Call at the end of a turn, so that all that the turn has added to a lane takes one thread."""
        while self._ready and len(self._running) < _MOST_THREADS:
            steps = self._waiting.pop(lane := self._ready.popleft())
            self._running[lane] = steps, self._loop.in_background(partial(_outcomes, steps))

    def finish(self) -> None:
        for lane in [lane for lane, (_, future) in self._running.items() if future.done()]:
            steps, future = self._running.pop(lane)
            if lane in self._waiting:
                self._ready.append(lane)
            for step, outcome in zip(steps, future.result(), strict=True):
                if step.then:
                    step.then(outcome)


def _outcomes(steps: list[_Step]) -> list[Any]:
    return [_outcome(step.work) for step in steps]


def _outcome(work: Callable[[], T]) -> T | OSError:
    try:
        return work()
    except OSError as error:
        return error
    except Exception as error:  # one task's files must not stop the queue
        _log.exception("Work on a task's files failed")
        return OSError(0, repr(error))
