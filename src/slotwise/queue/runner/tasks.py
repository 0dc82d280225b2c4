"""Runs tasks for the server: orders in, reports out. A local runner and a pilot share all of this."""

import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from slotwise import __version__
from slotwise.common.event_loop import Callback, EventLoop
from slotwise.queue.cgroups import TaskCgroup, make_task_cgroup
from slotwise.queue.home import DROPPED, Stream
from slotwise.queue.messages import (
    NO_FILES,
    Began,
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
    Whom,
)
from slotwise.queue.runner import processes
from slotwise.queue.runner.files import OpenFile, StreamFiles
from slotwise.queue.runner.output import OutputTarget, Pipe
from slotwise.queue.runner.spawning import CANNOT_RUN, Spawner, StartError, Streams, TaskLauncher
from slotwise.queue.runner.trees import SETTLING, MemoryWatch, ProcessTracker, ProcessTree, Watched

_LINGER: Final = 0.2
"""Seconds for what a task leaves behind to end by itself, as the `tee` in `> >(tee log)` is about to."""
_FIRST_REPEAT, _LAST_REPEAT = 0.02, 2.0
_LATE_WARNING: Final = 30.0
"""A warning that is due before its task starts comes at Slurm's first check, so that it can be caught."""
_REPORT_DELAY: Final = 0.05
"""Seconds for which a report may wait for others, unless it frees a seat or returns tasks."""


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


class RunnerContext(NamedTuple):
    """What all of a runner's tasks use."""

    loop: EventLoop
    tracker: ProcessTracker
    memory: MemoryWatch
    output: OutputTarget
    cgroup: Path | None


class RunningTask:
    """One attempt at one task: from its start until its whole tree is gone and its output is written."""

    def __init__(
        self,
        context: RunnerContext,
        seat: int,
        launcher: TaskLauncher,
        task: Task,
        on_end: Callable[[Ended], None],
    ) -> None:
        """Starts the task, or raises StartError."""
        self.task: Final = task
        self._context, self._seat, self._program, self._on_end = context, seat, launcher.program, on_end
        self._outcome: Outcome | None = None
        self._note = ""
        self._is_terminating = False
        self._stopped_by: Outcome | None = None
        """Why its end does not wait for room for its output."""
        self._repeat = _FIRST_REPEAT
        self._pipes: dict[Stream, Pipe] = {}
        self._files: StreamFiles | None = None
        self._linked: list[Stream] = []
        """The streams that `slotwise logs` finds in the task's own files."""
        self._is_warned = False
        self._cgroup: TaskCgroup | None = make_task_cgroup(context.cgroup, seat, launcher.program.memory)
        self._start_time, created = time.time(), processes.ticks_now()
        self._started = time.monotonic()
        pid, self._exit_hint = self._spawn(launcher)
        self.tree: Final = ProcessTree(pid, created, launcher.marker, self._pipe_names)
        context.tracker.add(self.tree)
        if launcher.limit is not None:
            self.set_limit(launcher.limit)
        limit = 0 if self._cgroup else self._program.memory
        context.memory.add(self.tree, Watched(seat, task.id, limit, self._exceed_memory))

    def began(self) -> Began:
        main = processes.look_up(self.tree.pid) if self.tree.code is None else None
        born = main.born if main else self.tree.created
        return Began(self._seat, self.task.id, self._start_time, self.tree.pid, born)

    def stop(self, why: Outcome, grace: float | None = None, note: str = "") -> None:
        """Output that has no room is dropped, but not to preempt a task that will never run again."""
        self._interrupt(why, note)
        if why != "preempted" or self._outcome == why:
            self._stopped_by = why
        if grace is not None:
            self._context.loop.call_in(grace, self._kill)
        self._context.loop.call_in(0, self._review)

    def set_limit(self, limit: int | None) -> None:
        """A warning that has been given is given again only if the new limit puts it in the future."""
        loop, warning, age = self._context.loop, self._program.warning, time.monotonic() - self._started
        loop.cancel(self._time_out, self._warn)
        if limit is None:
            return
        loop.call_in(limit - age, self._time_out)
        if warning:
            due = limit - warning.seconds if limit > warning.seconds else min(limit / 2, _LATE_WARNING)
            if due > age or not self._is_warned:
                loop.call_in(due - age, self._warn)

    def signal(self, number: int, whom: Whom) -> None:
        self._context.tracker.trace_orphans()
        self._context.tracker.signal(self.tree, number, whom)

    def retry_output(self) -> None:
        for pipe in self._pipes.values():
            pipe.retry_soon()

    def review(self) -> None:
        """Move on, now that the main process has been reaped and orphans have been traced."""
        if not self._context.tracker.is_gone(self.tree):
            self._end_remaining()
            return
        for pipe in self._pipes.values():
            pipe.drain()
        if self._stopped_by or not any(pipe.awaits_room for pipe in self._pipes.values()):
            self._finish()

    def _spawn(self, launcher: TaskLauncher) -> tuple[int, str]:
        try:
            if self._program.files == NO_FILES:
                streams: Streams = (None, self._connect("out", None), self._connect("err", None))
            else:
                files = self._files = launcher.open_files(self.task)
                out = self._connect("out", files.out)
                err = out if files.are_merged else self._connect("err", files.err)
                streams = (files.input.descriptor if files.input else None, out, err)
            return launcher.start(self.task, streams, self._cgroup.procs_file if self._cgroup else None)
        except StartError:
            self._release()
            raise
        except OSError as error:
            self._release()
            raise StartError(CANNOT_RUN, f"cannot make pipes for the output: {error.strerror}") from None

    def _connect(self, stream: Stream, file: OpenFile | None) -> int:
        """The descriptor to which the task writes the stream."""
        output, source = self._context.output, (self._seat, self._program.job, self.task, stream)
        if file is None:
            pipe = Pipe(self._context.loop, partial(output.open, *source), self._review, self._exceed_output)
            self._pipes[stream] = pipe
            return pipe.write_end
        if file.is_regular:
            self._linked.append(stream)
            output.link(*source, file.path)
        return file.descriptor

    def _pipe_names(self) -> set[str]:
        return {pipe.name for pipe in self._pipes.values()}

    def _review(self) -> None:
        if self.tree.code is not None:
            self._context.tracker.trace_orphans()
            self.review()

    def _end_remaining(self) -> None:
        if self._context.tracker.is_unsure_of(self.tree):
            self._context.loop.call_in(SETTLING, self._review)
        if self._is_terminating:
            self._context.tracker.terminate_new_orphans(self.tree)
        else:
            self._context.loop.call_in(_LINGER, self._terminate)

    def _time_out(self) -> None:
        self._interrupt("timeout")

    def _warn(self) -> None:
        self._is_warned = True
        if self._program.warning and not self.tree.is_ending:
            self.signal(self._program.warning.number, self._program.warning.whom)

    def _exceed_output(self) -> None:
        """As the kernel ends a program that passes its limit on a file's size."""
        self._interrupt("failed")

    def _exceed_memory(self, used: int) -> None:
        self._interrupt("memory", f"used {used} MB, and stated {self._program.memory} MB")

    def _interrupt(self, why: Outcome, note: str = "") -> None:
        if self._outcome is None and not self._has_own_outcome(why):
            self._outcome, self._note = why, note
            if self._files and self._program.runs_copy:
                self._files.tell_of_end(why)
        self._terminate()

    def _has_own_outcome(self, why: Outcome) -> bool:
        if self.tree.code is not None:
            return True
        found = os.waitid(os.P_PID, self.tree.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if found and why == "lost":  # a machine that shuts down signals the tasks along with the runner
            return found.si_code == os.CLD_EXITED and found.si_status != 128 + signal.SIGTERM
        return found is not None

    def _terminate(self) -> None:
        if not self._is_terminating:
            self._is_terminating = self.tree.is_ending = True
            self._context.tracker.trace_orphans()
            self._context.tracker.terminate(self.tree)
            self._context.loop.call_in(self._program.grace, self._kill)

    def _kill(self) -> None:
        """Again and again, since a process may fork between being found and being killed."""
        self._context.tracker.trace_orphans()
        self._context.tracker.kill(self.tree)
        self._context.loop.call_in(self._repeat, self._kill)
        self._repeat = min(self._repeat * 1.5, _LAST_REPEAT)

    def _finish(self) -> None:
        code = self.tree.code
        if code and self._outcome is None and self._cgroup and self._cgroup.has_overflowed:
            self._outcome, self._note = "memory", f"needed more than the stated {self._program.memory} MB"
        self._context.loop.cancel(self._time_out, self._warn, self._terminate, self._kill, self._review)
        self._context.memory.discard(self.tree)
        self._context.tracker.remove(self.tree)
        used = self._used()
        loss, written = self._release(), (self._written("out"), self._written("err"))
        self._pipes.clear()  # they refer back to this attempt
        outcome = self._outcome or ("failed" if code else (self._stopped_by or "failed") if loss else "done")
        ending = (outcome, code, written != (0, 0), self._final_note(loss))
        self._on_end(Ended(self._seat, self.task.id, self._start_time, time.time(), *ending, *written, *used))

    def _used(self) -> tuple[float, int]:
        """Cpu seconds and peak MB. A cgroup also counts the processes that nobody waited for."""
        seconds, peak = self.tree.cpu_seconds, self.tree.peak_memory
        if self._cgroup:
            return max(seconds, self._cgroup.cpu_seconds), min(peak, self._cgroup.most_memory or peak)
        return seconds, peak

    def _written(self, stream: Stream) -> int | None:
        if pipe := self._pipes.get(stream):
            return pipe.written
        return None if stream in self._linked else 0

    def _final_note(self, loss: str) -> str:
        note = self._note or (self._exit_hint if self.tree.code in (126, 127) else "")
        return "; ".join(filter(None, (note, f"{DROPPED}: {loss}"))) if loss else note

    def _release(self) -> str:
        """Why output was dropped, if any was."""
        loss = self._files.close() if self._files else ""
        for pipe in self._pipes.values():
            pipe.close()
            loss = loss or pipe.loss
        if self._cgroup:
            self._cgroup.close()
        return loss


class _Seat:
    def __init__(self, order: Start, launcher: TaskLauncher, close_window: Callable[["_Seat"], None]) -> None:
        self.number, self.launcher = order.seat, launcher
        self.waiting = deque(order.tasks)
        self.window_ends = time.monotonic() + order.window
        self.close_window: Callback = partial(close_window, self)
        self.running: RunningTask | None = None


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
        loop.on_signal(signal.SIGCHLD, self._reap)

    def execute(self, orders: Iterable[Order]) -> None:
        """The orders are those that `RunnerProtocol` has let through."""
        for order in orders:
            if isinstance(order, Start):
                self._open(order)
            elif (seat := self._seats.get(order.seat)) and seat.running:
                self._change(seat, seat.running, order)

    def stop_all(self, grace: float | None = None, why: Outcome = "lost", note: str = "") -> None:
        """End every task, and return the rest. `grace` shortens their own; 0 kills them now."""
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

    def _open(self, order: Start) -> None:
        self.memory.capacity = order.program.node_memory
        marker = f"{self._runner}:{order.seat}".encode()
        launcher = TaskLauncher(self._spawner, order.program, marker, self._scratch)
        seat = self._seats[order.seat] = _Seat(order, launcher, self._return_waiting)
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

    def _proceed(self, seat: _Seat) -> None:
        while not seat.running and seat.waiting and time.monotonic() < seat.window_ends:
            self._start_next(seat)
        if not seat.running:
            self._return_waiting(seat)
            seat.launcher.close()
            del self._seats[seat.number]
        self._loop.call_in(_REPORT_DELAY if seat.running else 0, self._flush)

    def _start_next(self, seat: _Seat) -> None:
        task = seat.waiting.popleft()
        try:
            running = RunningTask(self._context, seat.number, seat.launcher, task, self._on_end)
        except StartError as error:
            now = time.time()
            self._unsent.append(
                Ended(seat.number, task.id, now, now, "failed", error.code, False, error.note)
            )
        else:
            seat.running = self._running[running.tree] = self._unannounced[seat.number] = running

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
        self._proceed(seat)

    def _flush(self) -> None:
        reports = self._unsent + [running.began() for running in self._unannounced.values()]
        self._unsent = []
        self._unannounced.clear()
        if reports:
            self._report(reports)
