"""One attempt at a task: its streams, its limits, the end of its tree, and the report of how it went."""

import os
import signal
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.common.event_loop import EventLoop
from slotwise.queue.cgroups import TaskCgroup, make_task_cgroup
from slotwise.queue.home import DROPPED, Stream
from slotwise.queue.messages import (
    NO_FILES,
    Began,
    Ended,
    Outcome,
    Task,
    Whom,
)
from slotwise.queue.runner import processes
from slotwise.queue.runner.files import OpenFile, StreamFiles
from slotwise.queue.runner.output import OutputTarget, Pipe
from slotwise.queue.runner.spawning import CANNOT_RUN, StartError, TaskLauncher
from slotwise.queue.runner.trees import SETTLING, MemoryWatch, ProcessTracker, ProcessTree, Watched

_LINGER: Final = 0.2
"""Seconds for what a task leaves behind to end by itself, as the `tee` in `> >(tee log)` is about to."""
_FIRST_REPEAT, _LAST_REPEAT = 0.02, 2.0
_LATE_WARNING: Final = 30.0
"""A warning that is due before its task starts comes at Slurm's first check, so that it can be caught."""


class RunnerContext(NamedTuple):
    """What all of a runner's tasks use."""

    loop: EventLoop
    tracker: ProcessTracker
    memory: MemoryWatch
    output: OutputTarget
    cgroup: Path | None


class Started(NamedTuple):
    """A task's main process, before anything watches it."""

    task: Task
    pid: int
    exit_hint: str
    """What to say if it should exit with 126 or 127."""
    time: float
    monotonic: float
    pipes: dict[Stream, Pipe]


class RunningTask:
    """One attempt at one task: from its start until its whole tree is gone and its output is written."""

    def __init__(
        self,
        context: RunnerContext,
        seat: int,
        launcher: TaskLauncher,
        task: Task | Started,
        on_end: Callable[[Ended], None],
    ) -> None:
        """Starts the task if it has not started, or raises StartError."""
        self.task: Final = task.task if isinstance(task, Started) else task
        self._context, self._seat, self._program, self._on_end = context, seat, launcher.program, on_end
        self._fault = launcher.fault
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
        if not isinstance(task, Started):
            now = time.time(), time.monotonic()
            task = Started(task, *self._spawn(launcher), *now, self._pipes)
        _, pid, self._exit_hint, self._start_time, self._started, self._pipes = task
        for pipe in self._pipes.values():
            pipe.on_room, pipe.on_excess = self._review, self._exceed_output
        self.tree: Final = ProcessTree(
            pid, processes.ticks_at(self._started), launcher.marker, self._pipe_names
        )
        context.tracker.add(self.tree)
        if launcher.limit is not None:
            self.set_limit(launcher.limit)
        limit = 0 if self._cgroup else self._program.memory
        context.memory.add(self.tree, Watched(seat, self.task.id, limit, self._exceed_memory))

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
                streams = (launcher.null, self._connect("out", None), self._connect("err", None))
            else:
                files = self._files = launcher.open_files(self.task)
                out = self._connect("out", files.out)
                is_one_pipe = files.are_merged and not files.out
                err = (
                    out if is_one_pipe else self._connect("err", files.out if files.are_merged else files.err)
                )
                streams = (files.input.descriptor if files.input else launcher.null, out, err)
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
            pipe = self._pipes[stream] = Pipe(self._context.loop, partial(output.open, *source))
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
                self._files.tell_of_end(why, note)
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
        if self._outcome is None and (fault := self._fault()):
            self._outcome, self._note = "failed", fault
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
