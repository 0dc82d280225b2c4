"""Runs a batch of very short tasks, one after another, outside the event loop.

A task that succeeds within moments and leaves no process behind needs no timer, no tree and no pipes of its
own. Any other is handed over to a `RunningTask` as it is, still unreaped.

Each task evicts the runner from the cpu's caches, which makes Python several times slower. So between two
tasks there is little but system calls: commands are prepared before, and reports made after, many at a time.
"""

import os
import signal
from collections import deque
from contextlib import suppress
from functools import partial
from resource import struct_rusage
from time import monotonic, time
from typing import Final

from slotwise.queue.home import STREAMS, Stream
from slotwise.queue.messages import Ended, Task
from slotwise.queue.runner.attempts import RunnerContext, Started
from slotwise.queue.runner.output import OutputWriter, Pipe
from slotwise.queue.runner.posix_spawn import FileActions, actions_for
from slotwise.queue.runner.spawning import StartError, TaskLauncher

_LONGEST: Final = 0.005
"""Seconds for which the runner waits for one task, and hears nothing else."""
_MOST_PRINTED: Final = 1 << 14
"""Well within what a pipe holds, since nothing reads it meanwhile."""
_NOTHING: Final[dict[Stream, int]] = {}
_CHILD: Final = (signal.SIGCHLD,)


def was_short(ended: Ended) -> bool:
    is_quiet = max(ended.stdout_bytes or 0, ended.stderr_bytes or 0) < _MOST_PRINTED
    return is_quiet and ended.outcome == "done" and ended.end - ended.start < _LONGEST


class ShortTasks:
    """One stretch of a seat's tasks. It needs a runner that has no other child."""

    def __init__(self, context: RunnerContext, seat: int, launcher: TaskLauncher) -> None:
        self._context, self._seat, self._launcher = context, seat, launcher
        self._pipes: dict[Stream, Pipe] = {}
        self._streams: dict[int, Stream] = {}
        """By the pipe's read end."""
        self._until = 0 if context.loop.peek() else context.loop.next_due()
        self._task: Task
        self._done: list[tuple[Task, float, float, dict[Stream, int], struct_rusage]] = []
        """Each with its monotonic start and end, and the bytes that it printed."""
        self._epoch = time() - monotonic()

    def run(self, waiting: deque[Task]) -> Started | None:
        """Until the loop has other work, or a task is handed over. One that cannot start here still waits."""
        started, actions = None, self._connect()
        if actions:
            signal.pthread_sigmask(signal.SIG_BLOCK, _CHILD)
            with suppress(StartError), self._launcher.entered():
                started = self._run(waiting, actions)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _CHILD)
        for pipe in () if started else self._pipes.values():
            pipe.close()
        return started

    def reports(self) -> list[Ended]:
        reports, epoch = [], self._epoch
        for task, start, end, sizes, usage in self._done:
            ending = (0, bool(sizes), "", sizes.get("out", 0), sizes.get("err", 0))
            used = self._context.tracker.used_by(usage)
            reports.append(Ended(self._seat, task.id, epoch + start, epoch + end, "done", *ending, *used))
        return reports

    def _connect(self) -> FileActions | None:
        with suppress(OSError):
            for stream in STREAMS:
                self._pipes[stream] = Pipe(self._context.loop, partial(self._open, stream))
                self._streams[self._pipes[stream].read_end] = stream
            return actions_for(
                (self._launcher.null, self._pipes["out"].write_end, self._pipes["err"].write_end)
            )
        return None

    def _run(self, waiting: deque[Task], actions: FileActions) -> Started | None:
        peek, is_only_child = self._context.loop.peek, self._context.tracker.is_only_child
        out, err = (pipe.write_end for pipe in self._pipes.values())
        directory, now = self._launcher.program.directory, monotonic()
        while now < self._until and (commands := self._launcher.prepare(waiting)):
            for command in commands:
                try:
                    os.chdir(directory)  # an earlier task may have replaced it
                    pid, start = command.spawn(actions), now
                except OSError:
                    return None
                task = self._task = waiting.popleft()
                ended = signal.sigtimedwait(_CHILD, _LONGEST)
                sizes = None
                if ended and ended.si_pid == pid and not ended.si_status and is_only_child(pid):
                    sizes = self._save_output(ready) if (ready := peek()) else _NOTHING
                if sizes is None:
                    return Started(task, pid, "", self._epoch + start, start, self._pipes)
                os.set_blocking(out, True)  # some programs leave their streams otherwise
                os.set_blocking(err, True)
                self._done.append((task, start, now := monotonic(), sizes, os.wait4(pid, 0)[2]))
                if now >= self._until:
                    break
        return None

    def _save_output(self, ready: list[tuple[int, int]]) -> dict[Stream, int] | None:
        """The bytes of each stream. None if the pipes have had to take over."""
        sizes: dict[Stream, int] = {}
        for descriptor, _ in ready:
            if not (stream := self._streams.get(descriptor)):
                self._until = 0
                continue
            data = self._pipes[stream].take()
            if not self._context.output.write_whole(self._launcher.program.job, self._task, stream, data):
                self._pipes[stream].write(data)
                for saved, size in sizes.items():
                    self._pipes[saved].written = size
                return None
            sizes[stream] = len(data)
            if len(data) >= _MOST_PRINTED:
                self._until = 0
        return sizes

    def _open(self, stream: Stream) -> OutputWriter:
        return self._context.output.open(self._seat, self._launcher.program.job, self._task, stream)
