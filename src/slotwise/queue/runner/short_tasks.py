"""Runs a batch of very short tasks, one after another, outside the event loop.

A task that succeeds within moments and leaves no process behind needs no timer, no tree and no pipes of its
own. Any other is handed over to a `RunningTask` as it is, still unreaped.

Each task evicts the runner from the cpu's caches, which makes Python several times slower. So between two
tasks there is little but system calls: commands are prepared and output is saved many at a time.
"""

import os
import signal
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from resource import struct_rusage
from time import monotonic, time
from typing import Final

from slotwise.queue.home import STREAMS, Stream
from slotwise.queue.messages import Ended, Report, Task
from slotwise.queue.runner.attempts import RunnerContext, Started
from slotwise.queue.runner.held_output import HeldOutput, Unsaved
from slotwise.queue.runner.output import OutputWriter, Pipe
from slotwise.queue.runner.posix_spawn import FileActions, actions_for
from slotwise.queue.runner.spawning import StartError, TaskLauncher

_LONGEST: Final = 0.005
"""Seconds for which the runner waits for one task, and hears nothing else."""
_MOST_PRINTED: Final = 1 << 14
"""Well within what a pipe holds, since nothing reads it meanwhile."""
_NOTHING: Final[dict[Stream, bytes]] = {}
_CHILD: Final = (signal.SIGCHLD,)
AfterTask = Callable[[int], bool]
"""Is given a task whose processes are gone, and says whether the seat may start its next one."""


def was_short(ended: Ended) -> bool:
    is_quiet = max(ended.stdout_bytes or 0, ended.stderr_bytes or 0) < _MOST_PRINTED
    return is_quiet and ended.outcome == "done" and ended.end - ended.start < _LONGEST


class ShortTasks:
    """One stretch of a seat's tasks. It needs a runner that has no other child."""

    def __init__(
        self,
        context: RunnerContext,
        seat: int,
        launcher: TaskLauncher,
        held: HeldOutput,
        reports: list[Report],
        after_task: AfterTask | None = None,
    ) -> None:
        """Ends are added to `reports`, or left to `held` if their output cannot be saved at once."""
        self._context, self._seat, self._launcher = context, seat, launcher
        self._held, self._reports, self._after_task = held, reports, after_task
        self.saves_slowly = False
        """As on NFS, where saving many outputs at once would outlast the seat's window."""
        self._pipes: dict[Stream, Pipe] = {}
        self._streams: dict[int, Stream] = {}
        """By the pipe's read end."""
        self._until = 0 if context.loop.peek() else context.loop.next_due()
        self._task: Task
        self._done: list[tuple[Task, float, float, dict[Stream, bytes], struct_rusage]] = []
        """Each with its monotonic start and end, and what it printed."""
        self._epoch = time() - monotonic()

    def run(self, waiting: deque[Task]) -> Started | None:
        """Until the loop has other work, or a task is handed over. One that cannot start here still waits."""
        started, actions = None, self._connect()
        if actions:
            signal.pthread_sigmask(signal.SIG_BLOCK, _CHILD)
            with suppress(StartError), self._launcher.entered():
                started = self._run(waiting, actions)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _CHILD)
        self._report()
        for pipe in () if started else self._pipes.values():
            pipe.close()
        return started

    def _report(self) -> None:
        began = monotonic()
        epoch, job, write_whole = self._epoch, self._launcher.program.job, self._context.output.write_whole
        for task, start, end, texts, usage in self._done:
            ending = (0, bool(texts), "", len(texts.get("out", b"")), len(texts.get("err", b"")))
            used = self._context.tracker.used_by(usage)
            ended = Ended(self._seat, task.id, epoch + start, epoch + end, "done", *ending, *used)
            if not texts or all(write_whole(job, task, stream, text) for stream, text in texts.items()):
                self._reports.append(ended)
            else:
                self._held.add(Unsaved(ended, job, task, texts))
        self._done.clear()
        if monotonic() - began > _LONGEST:
            self.saves_slowly, self._until = True, 0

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
        directory = self._launcher.program.directory
        while (now := monotonic()) < self._until and (commands := self._launcher.prepare(waiting)):
            for command in commands:
                try:
                    os.chdir(directory)  # an earlier task may have replaced it
                    pid, start = command.spawn(actions), now
                except OSError:
                    return None
                task = self._task = waiting.popleft()
                ended = signal.sigtimedwait(_CHILD, _LONGEST)
                if not (ended and ended.si_pid == pid and not ended.si_status and is_only_child(pid)):
                    return Started(task, pid, "", self._epoch + start, start, self._pipes)
                texts = self._take_output(ready) if (ready := peek()) else _NOTHING
                os.set_blocking(out, True)  # some programs leave their streams otherwise
                os.set_blocking(err, True)
                self._done.append((task, start, now := monotonic(), texts, os.wait4(pid, 0)[2]))
                if self._after_task and not self._after_task(task.id):
                    self._until = 0
                if now >= self._until:
                    break
            self._report()
        return None

    def _take_output(self, ready: list[tuple[int, int]]) -> dict[Stream, bytes]:
        texts = {}
        for descriptor, _ in ready:
            if stream := self._streams.get(descriptor):
                texts[stream] = bytes(self._pipes[stream].take())
            if not stream or len(texts[stream]) >= _MOST_PRINTED:
                self._until = 0
        return texts

    def _open(self, stream: Stream) -> OutputWriter:
        return self._context.output.open(self._seat, self._launcher.program.job, self._task, stream)
