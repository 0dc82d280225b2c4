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
_CHILD: Final = (signal.SIGCHLD,)


def was_short(ended: Ended) -> bool:
    is_quiet = max(ended.stdout_bytes or 0, ended.stderr_bytes or 0) < _MOST_PRINTED
    return is_quiet and ended.outcome == "done" and ended.end - ended.start < _LONGEST


class ShortTasks:
    """One stretch of a seat's tasks. It needs a runner that has no other child."""

    def __init__(self, context: RunnerContext, seat: int, launcher: TaskLauncher) -> None:
        self._context, self._seat, self._launcher = context, seat, launcher
        self._pipes: dict[Stream, Pipe] = {}
        self._task: Task
        self._done: list[tuple[Task, float, float, tuple[int, int], struct_rusage]] = []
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
        epoch, used = self._epoch, self._context.tracker.used_by
        return [
            Ended(
                self._seat,
                task.id,
                epoch + start,
                epoch + end,
                "done",
                0,
                any(sizes),
                "",
                *sizes,
                *used(usage),
            )
            for task, start, end, sizes, usage in self._done
        ]

    def _connect(self) -> FileActions | None:
        with suppress(OSError):
            for stream in STREAMS:
                self._pipes[stream] = Pipe(self._context.loop, partial(self._open, stream))
            return actions_for(
                (self._launcher.null, self._pipes["out"].write_end, self._pipes["err"].write_end)
            )
        return None

    def _run(self, waiting: deque[Task], actions: FileActions) -> Started | None:
        loop, is_only_child = self._context.loop, self._context.tracker.is_only_child
        out, err = self._pipes.values()
        directory, until = self._launcher.program.directory, 0 if loop.has_events() else loop.next_due()
        now = monotonic()
        while now < until and (commands := self._launcher.prepare(waiting)):
            for command in commands:
                try:
                    os.chdir(directory)  # an earlier task may have replaced it
                    pid, start, sizes = command.spawn(actions), now, (0, 0)
                except OSError:
                    return None
                task = self._task = waiting.popleft()
                ended = signal.sigtimedwait(_CHILD, _LONGEST)
                is_done = ended and ended.si_pid == pid and not ended.si_status and is_only_child(pid)
                if is_done and loop.has_events():
                    if is_done := out.finish() and err.finish():
                        sizes = out.renew(), err.renew()
                    until = 0 if max(sizes) >= _MOST_PRINTED or loop.has_events() else until
                if not is_done:
                    return Started(task, pid, "", self._epoch + start, start, self._pipes)
                os.set_blocking(out.write_end, True)  # some programs leave their streams otherwise
                os.set_blocking(err.write_end, True)
                self._done.append((task, start, now := monotonic(), sizes, os.wait4(pid, 0)[2]))
                if now >= until:
                    break
        return None

    def _open(self, stream: Stream) -> OutputWriter:
        return self._context.output.open(self._seat, self._launcher.program.job, self._task, stream)
