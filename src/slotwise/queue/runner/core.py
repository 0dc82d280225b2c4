"""Orders in, reports out: runs each seat's tasks in turn, whatever link the orders came by.

It takes over its process: the children, the directory, the umask and SIGCHLD. That process has one thread.
"""

import signal
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Final

from slotwise.common.event_loop import Callback, EventLoop
from slotwise.queue.messages import Ended, Outcome, Report, Returned, Start, Stop, Usage
from slotwise.queue.runner.attempt import Attempt, Facilities
from slotwise.queue.runner.memory import MemoryWatch
from slotwise.queue.runner.sinks import Sink
from slotwise.queue.runner.spawning import Recipe, Spawner, StartError
from slotwise.queue.runner.trees import Forest, Tree

_GATHERING: Final = 0.05
"""Seconds for which a report may wait for others, unless it frees a seat or returns tasks."""


class _Seat:
    def __init__(self, order: Start, recipe: Recipe, close_window: Callable[["_Seat"], None]) -> None:
        self.number, self.recipe = order.seat, recipe
        self.waiting = deque(order.tasks)
        self.window_ends = time.monotonic() + order.window
        self.close_window: Callback = partial(close_window, self)
        self.attempt: Attempt | None = None


class Core:
    def __init__(
        self,
        runner: str,
        loop: EventLoop,
        sink: Sink,
        report: Callable[[list[Report]], None],
        cgroup: Path | None = None,
        tell_usage: Callable[[Usage], None] | None = None,
    ) -> None:
        self._runner, self._loop, self._report = runner, loop, report
        self._spawner, self._forest = Spawner(), Forest()
        self.memory: Final = MemoryWatch(loop, self._forest, tell_usage)
        self._shared = Facilities(loop, self._forest, self.memory, sink, cgroup)
        self.helpers: Final = self._forest.helpers
        self._seats: dict[int, _Seat] = {}
        self._running: dict[Tree, Attempt] = {}
        self._ending: list[Attempt] = []
        """Their main process has been reaped."""
        self._unannounced: dict[int, Attempt] = {}
        self._gathered: list[Report] = []
        loop.on_signal(signal.SIGCHLD, self._reap)

    def obey(self, orders: Iterable[Start | Stop]) -> None:
        """The orders are those that a `Link` has let through."""
        for order in orders:
            if isinstance(order, Start):
                self._open(order)
            elif seat := self._seats.get(order.seat):
                self._return_waiting(seat)
                if seat.attempt and seat.attempt.task.id not in order.spared:
                    seat.attempt.stop(order.why, order.grace, order.note)

    def abandon(self, grace: float | None = None, why: Outcome = "lost", note: str = "") -> None:
        """End every task, and return the rest. `grace` shortens their own; 0 kills them now."""
        for seat in self._seats.values():
            self._return_waiting(seat)
            if seat.attempt:
                seat.attempt.stop(why, grace, note)

    def forewarn(self, number: int) -> list[tuple[int, int]]:
        """Signal the running tasks, and return the rest. Gives the seat and id of those signalled."""
        self._forest.trace_strays()
        warned = []
        for seat in self._seats.values():
            self._return_waiting(seat)
            if seat.attempt and not seat.attempt.tree.is_ending:
                self._forest.send(seat.attempt.tree, number)
                warned.append((seat.number, seat.attempt.task.id))
        return warned

    def tell(self, report: Report, is_urgent: bool) -> None:
        """Send a report in order with the core's own."""
        self._gathered.append(report)
        self._loop.call_in(0 if is_urgent else _GATHERING, self._flush)

    def offer_output(self) -> None:
        """The sink has room again."""
        for seat in self._seats.values():
            if seat.attempt:
                seat.attempt.offer_output()

    def _open(self, order: Start) -> None:
        self.memory.capacity = order.program.node_memory
        recipe = Recipe(self._spawner, order.program, f"{self._runner}:{order.seat}".encode())
        seat = self._seats[order.seat] = _Seat(order, recipe, self._return_waiting)
        if len(order.tasks) > 1:
            self._loop.call_in(order.window, seat.close_window)
        self._start_next(seat)
        self._proceed(seat)

    def _proceed(self, seat: _Seat) -> None:
        while not seat.attempt and seat.waiting and time.monotonic() < seat.window_ends:
            self._start_next(seat)
        if not seat.attempt:
            self._return_waiting(seat)
            del self._seats[seat.number]
        self._loop.call_in(_GATHERING if seat.attempt else 0, self._flush)

    def _start_next(self, seat: _Seat) -> None:
        task = seat.waiting.popleft()
        try:
            attempt = Attempt(self._shared, seat.number, seat.recipe, task, self._on_end)
        except StartError as error:
            now = time.time()
            self._gathered.append(
                Ended(seat.number, task.id, now, now, "failed", error.code, False, error.note)
            )
        else:
            seat.attempt = self._running[attempt.tree] = self._unannounced[seat.number] = attempt

    def _return_waiting(self, seat: _Seat) -> None:
        self._loop.cancel(seat.close_window)
        if seat.waiting:
            self._gathered.append(Returned(seat.number, [task.id for task in seat.waiting]))
            seat.waiting.clear()
            self._loop.call_in(0, self._flush)

    def _reap(self) -> None:
        self._ending += map(self._running.pop, self._forest.reap())
        if self._ending:
            self._forest.trace_strays()
            for attempt in self._ending.copy():
                attempt.review()

    def _on_end(self, ended: Ended) -> None:
        seat = self._seats[ended.seat]
        self._ending = [attempt for attempt in self._ending if attempt is not seat.attempt]
        self._unannounced.pop(seat.number, None)
        self._gathered.append(ended)
        seat.attempt = None
        self._proceed(seat)

    def _flush(self) -> None:
        reports = self._gathered + [attempt.began() for attempt in self._unannounced.values()]
        self._gathered = []
        self._unannounced.clear()
        if reports:
            self._report(reports)
