"""Runs tasks for the server: orders in, reports out. A local runner and a pilot share all of this."""

import signal
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Final

from slotwise import __version__
from slotwise.common.event_loop import Callback, EventLoop
from slotwise.queue.messages import (
    Ended,
    Hello,
    Order,
    Orders,
    Outcome,
    Report,
    Reports,
    Returned,
    SetLimit,
    Signal,
    Start,
    Stop,
    Task,
    Usage,
)
from slotwise.queue.runner.attempts import RunnerContext, RunningTask, Started
from slotwise.queue.runner.held_output import HeldOutput
from slotwise.queue.runner.output import OutputTarget
from slotwise.queue.runner.short_tasks import AfterTask, ShortTasks, was_short
from slotwise.queue.runner.spawning import Spawner, StartError, TaskLauncher
from slotwise.queue.runner.trees import MemoryWatch, ProcessTracker, ProcessTree

_REPORT_DELAY: Final = 0.05
"""Seconds for which a report may wait for others, unless it frees a seat or returns tasks."""
_BATCH_REPORT_DELAY: Final = 0.095
"""The same while a seat has more tasks to start, so that a whole batch takes one message."""


class RunnerProtocol:
    """The runner's end of the protocol, without I/O: each order takes effect once, and no report is lost."""

    def __init__(self, runner: str, pid: int = 0) -> None:
        self._runner, self._pid = runner, pid
        self._unheard: list[Report] = []
        self._heard = 0
        self._last_seat = -1
        self._unreported: dict[int, int] = {}
        """How many of each seat's tasks have neither ended nor been returned."""

    @property
    def has_seats(self) -> bool:
        return bool(self._unreported)

    @property
    def is_all_heard(self) -> bool:
        return not self._unheard

    def hello(self, is_final: bool = False) -> Hello:
        unheard = Reports(self._heard + 1, self._unheard.copy())
        return Hello(self._runner, __version__, list(self._unreported), unheard, self._pid, is_final)

    def receive(self, message: Orders) -> list[Order]:
        """The orders to carry out."""
        newly_heard = min(max(message.heard - self._heard, 0), len(self._unheard))
        del self._unheard[:newly_heard]
        self._heard += newly_heard
        orders = []
        for order in message.orders:
            if self._applies(order):
                orders.append(order)
                if isinstance(order, Start):
                    self._last_seat, self._unreported[order.seat] = order.seat, len(order.tasks)
        return orders

    def record(self, reports: list[Report]) -> Reports:
        """The message to send, if the link is up. If not, the next `hello` makes up for it."""
        message = Reports(self._heard + len(self._unheard) + 1, reports)
        self._unheard += reports
        for report in reports:
            if isinstance(report, Ended):
                self._settle(report.seat, 1)
            elif isinstance(report, Returned):
                self._settle(report.seat, len(report.tasks))
        return message

    def _applies(self, order: Order) -> bool:
        if not isinstance(order, Start):
            return order.seat in self._unreported
        return order.seat > self._last_seat and bool(order.tasks)

    def _settle(self, seat: int, tasks: int) -> None:
        self._unreported[seat] -= tasks
        if not self._unreported[seat]:
            del self._unreported[seat]


class _Seat:
    def __init__(self, order: Start, launcher: TaskLauncher, close_window: Callable[["_Seat"], None]) -> None:
        self.number, self.launcher = order.seat, launcher
        self.waiting = deque(order.tasks)
        self.window_ends = time.monotonic() + order.window
        self.close_window: Callback = partial(close_window, self)
        self.running: RunningTask | None = None
        self.saves_slowly = False
        self.after_task: AfterTask | None = None

    def may_go_on(self, task: int) -> bool:
        """Call when a task's processes are gone."""
        if self.after_task and not self.after_task(task):
            self.window_ends = 0
        return bool(self.window_ends)


class TaskRunner:
    """Carries out orders: runs each seat's tasks in turn, and reports how they began and ended.

    It takes over its process: the children, the directory, the umask and SIGCHLD. There is one thread.
    """

    def __init__(
        self,
        runner: str,
        loop: EventLoop,
        output: OutputTarget,
        scratch: Path,
        report: Callable[[list[Report]], None],
        cgroup: Path | None = None,
        send_usage: Callable[[Usage], None] | None = None,
    ) -> None:
        """Copies of scripts go under `scratch`, in a folder for each job."""
        self._runner, self._loop, self._scratch, self._report = runner, loop, scratch, report
        self._spawner, self._tracker = Spawner(), ProcessTracker()
        self.memory: Final = MemoryWatch(loop, self._tracker, send_usage)
        self._context = RunnerContext(loop, self._tracker, self.memory, output, cgroup)
        self.helpers: Final = self._tracker.helpers
        self._seats: dict[int, _Seat] = {}
        self._running: dict[ProcessTree, RunningTask] = {}
        self._ending: list[RunningTask] = []
        """Their main process has been reaped."""
        self._unannounced: dict[int, RunningTask] = {}
        self._unsent: list[Report] = []
        self._held = HeldOutput(loop, output, partial(self.add_report, is_urgent=False))
        loop.on_signal(signal.SIGCHLD, self._reap)

    def execute(self, orders: Iterable[Order]) -> None:
        """The orders are those that `RunnerProtocol` has let through."""
        for order in orders:
            if isinstance(order, Stop):
                self._held.stop(order.why, order.seat, order.spared)
            if isinstance(order, Start):
                self.open(order)
            elif (seat := self._seats.get(order.seat)) and seat.running:
                self._change(seat, seat.running, order)

    def stop_all(self, grace: float | None = None, why: Outcome = "lost", note: str = "") -> None:
        """End every task, and return the rest. `grace` shortens their own; 0 kills them now."""
        self._held.stop(why)
        for seat in self._seats.values():
            self._return_waiting(seat)
            if seat.running:
                seat.running.stop(why, grace, note)

    def signal_all(self, number: int) -> list[tuple[int, int]]:
        """Signal the running tasks, and return the rest. Gives the seat and id of those signalled."""
        self._tracker.trace_orphans()
        warned = []
        for seat in self._seats.values():
            self._return_waiting(seat)
            if seat.running and not seat.running.tree.is_ending:
                self._tracker.send(seat.running.tree, number)
                warned.append((seat.number, seat.running.task.id))
        return warned

    def add_report(self, report: Report, is_urgent: bool) -> None:
        """Send a report in order with the tasks' own."""
        self._unsent.append(report)
        self._loop.call_in(0 if is_urgent else _REPORT_DELAY, self._flush)

    def retry_output(self) -> None:
        """The output target has room again."""
        for seat in self._seats.values():
            if seat.running:
                seat.running.retry_output()

    def open(self, order: Start, after_task: AfterTask | None = None) -> None:
        self.memory.capacity = order.program.node_memory
        marker = f"{self._runner}:{order.seat}".encode()
        launcher = TaskLauncher(self._spawner, order.program, marker, self._scratch)
        seat = self._seats[order.seat] = _Seat(order, launcher, self._return_waiting)
        seat.after_task = after_task
        if len(order.tasks) > 1:
            self._loop.call_in(order.window, seat.close_window)
        self._start_next(seat)
        self._proceed(seat)

    def _change(self, seat: _Seat, running: RunningTask, order: Stop | Signal | SetLimit) -> None:
        if isinstance(order, SetLimit):
            seat.launcher.limit = order.limit
            running.set_limit(order.limit)
        elif isinstance(order, Signal):
            if running.task.id in order.tasks:
                running.signal(order.number, order.whom)
        else:
            self._return_waiting(seat)
            if running.task.id not in order.spared:
                running.stop(order.why, order.grace, order.note)

    def _proceed(self, seat: _Seat, expects_short: bool = False) -> None:
        if expects_short and seat.waiting and self._is_fit_for_short_tasks(seat):
            self._run_short_tasks(seat)
        while not seat.running and seat.waiting and time.monotonic() < seat.window_ends:
            self._start_next(seat)
        if not seat.running:
            self._return_waiting(seat)
            seat.launcher.close()
            del self._seats[seat.number]
        delay = _BATCH_REPORT_DELAY if seat.waiting else _REPORT_DELAY if seat.running else 0
        self._loop.call_in(delay, self._flush)

    def _is_fit_for_short_tasks(self, seat: _Seat) -> bool:
        program = seat.launcher.program
        is_plain = seat.launcher.can_prepare and not (program.memory and self._context.cgroup)
        return is_plain and not seat.saves_slowly and len(self._seats) == 1 and self._tracker.is_idle()

    def _run_short_tasks(self, seat: _Seat) -> None:
        self._loop.call_in(_BATCH_REPORT_DELAY, self._flush)
        self.memory.pause()
        after_task = seat.after_task and seat.may_go_on
        stretch = ShortTasks(self._context, seat.number, seat.launcher, self._held, self._unsent, after_task)
        started, seat.saves_slowly = stretch.run(seat.waiting), stretch.saves_slowly
        if started:
            self._watch(seat, started)
            self._loop.call_in(0, self._reap)  # its SIGCHLD may have been taken

    def _watch(self, seat: _Seat, task: Task | Started) -> None:
        running = RunningTask(self._context, seat.number, seat.launcher, task, self._on_end)
        seat.running = self._running[running.tree] = self._unannounced[seat.number] = running

    def _start_next(self, seat: _Seat) -> None:
        task = seat.waiting.popleft()
        try:
            self._watch(seat, task)
        except StartError as error:
            now = time.time()
            self._unsent.append(
                Ended(seat.number, task.id, now, now, "failed", error.code, False, error.note)
            )

    def _return_waiting(self, seat: _Seat) -> None:
        self._loop.cancel(seat.close_window)
        if seat.waiting:
            self._unsent.append(Returned(seat.number, [task.id for task in seat.waiting]))
            seat.waiting.clear()
            self._loop.call_in(0, self._flush)

    def _reap(self) -> None:
        self._ending += map(self._running.pop, self._tracker.reap())
        if self._ending:
            self._tracker.trace_orphans()
            for running in self._ending.copy():
                running.review()

    def _on_end(self, ended: Ended) -> None:
        seat = self._seats[ended.seat]
        self._ending = [running for running in self._ending if running is not seat.running]
        self._unannounced.pop(seat.number, None)
        self._unsent.append(ended)
        seat.running = None
        may_go_on = seat.may_go_on(ended.task)
        self._proceed(seat, expects_short=may_go_on and was_short(ended))

    def _flush(self) -> None:
        reports = self._unsent + [running.began() for running in self._unannounced.values()]
        self._unsent = []
        self._unannounced.clear()
        if reports:
            self._report(reports)
