"""One run of one task: from its start until its whole tree is gone and its output is written."""

import os
import signal
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.common.event_loop import EventLoop
from slotwise.queue.messages import Began, Ended, Outcome, Task
from slotwise.queue.outputs import DROPPED, STREAMS
from slotwise.queue.runner import processes
from slotwise.queue.runner.cgroups import Cell, make_cell
from slotwise.queue.runner.memory import MemoryWatch, Watched
from slotwise.queue.runner.pipes import Pipe
from slotwise.queue.runner.sinks import Sink
from slotwise.queue.runner.spawning import CANNOT_RUN, Recipe, StartError
from slotwise.queue.runner.trees import SETTLING, Forest, Tree

_LINGER: Final = 0.2
"""Seconds for what a task leaves behind to end by itself, as the `tee` in `> >(tee log)` is about to."""
_FIRST_REPEAT, _LAST_REPEAT = 0.02, 2.0


class Facilities(NamedTuple):
    """What all of a runner's attempts use."""

    loop: EventLoop
    forest: Forest
    memory: MemoryWatch
    sink: Sink
    cgroup: Path | None


class Attempt:
    def __init__(
        self, shared: Facilities, seat: int, recipe: Recipe, task: Task, on_end: Callable[[Ended], None]
    ) -> None:
        """Starts the task, or raises StartError."""
        self.task: Final = task
        self._shared, self._seat, self._program, self._on_end = shared, seat, recipe.program, on_end
        self._verdict: Outcome | None = None
        self._note = ""
        self._is_warned = False
        self._hurried_by: Outcome | None = None
        """Why its end does not wait for room for its output."""
        self._repeat = _FIRST_REPEAT
        self._pipes: list[Pipe] = []
        self._cell: Cell | None = make_cell(shared.cgroup, seat, recipe.program.memory)
        self._start, planted = time.time(), processes.ticks_now()
        pid, self._doubt = self._spawn(recipe)
        self.tree: Final = Tree(pid, planted, recipe.marker, self._pipe_names)
        shared.forest.add(self.tree)
        if self._program.limit is not None:
            shared.loop.call_in(self._program.limit, self._time_out)
        limit = 0 if self._cell else self._program.memory
        shared.memory.add(self.tree, Watched(seat, task.id, limit, self._overflow))

    def began(self) -> Began:
        main = processes.look_up(self.tree.pid) if self.tree.code is None else None
        born = main.born if main else self.tree.planted
        return Began(self._seat, self.task.id, self._start, self.tree.pid, born)

    def stop(self, why: Outcome, grace: float | None = None, note: str = "") -> None:
        """Output that has no room is dropped, but not to preempt a task that will never run again."""
        self._interrupt(why, note)
        if why != "preempted" or self._verdict == why:
            self._hurried_by = why
        if grace is not None:
            self._shared.loop.call_in(grace, self._kill)
        self._shared.loop.call_in(0, self._review)

    def offer_output(self) -> None:
        for pipe in self._pipes:
            pipe.offer_again()

    def review(self) -> None:
        """Move on, now that the main process has been reaped and strays have been traced."""
        if not self._shared.forest.is_gone(self.tree):
            self._pursue()
        elif all([pipe.drain() for pipe in self._pipes]) or self._hurried_by:  # noqa: C419
            self._finish()

    def _spawn(self, recipe: Recipe) -> tuple[int, str]:
        try:
            for stream in STREAMS:
                open_outlet = partial(
                    self._shared.sink.open, self._seat, self._program.job, self.task, stream
                )
                self._pipes.append(Pipe(self._shared.loop, open_outlet, self._review, self._print_too_much))
            out, err = self._pipes
            return recipe.start(self.task, out.inlet, err.inlet, self._cell.door if self._cell else None)
        except StartError:
            self._release()
            raise
        except OSError as error:
            self._release()
            raise StartError(CANNOT_RUN, f"cannot make pipes for the output: {error.strerror}") from None

    def _pipe_names(self) -> set[str]:
        return {pipe.name for pipe in self._pipes}

    def _review(self) -> None:
        if self.tree.code is not None:
            self._shared.forest.trace_strays()
            self.review()

    def _pursue(self) -> None:
        if self._shared.forest.is_unsure_of(self.tree):
            self._shared.loop.call_in(SETTLING, self._review)
        if self._is_warned:
            self._shared.forest.warn_new_strays(self.tree)
        else:
            self._shared.loop.call_in(_LINGER, self._warn)

    def _time_out(self) -> None:
        self._interrupt("timeout")

    def _print_too_much(self) -> None:
        """As the kernel ends a program that passes its limit on a file's size."""
        self._interrupt("failed")

    def _overflow(self, used: int) -> None:
        self._interrupt("memory", f"used {used} MB, and stated {self._program.memory} MB")

    def _interrupt(self, why: Outcome, note: str = "") -> None:
        if self._verdict is None and not self._has_own_outcome(why):
            self._verdict, self._note = why, note
        self._warn()

    def _has_own_outcome(self, why: Outcome) -> bool:
        if self.tree.code is not None:
            return True
        found = os.waitid(os.P_PID, self.tree.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if found and why == "lost":  # a machine that shuts down signals the tasks along with the runner
            return found.si_code == os.CLD_EXITED and found.si_status != 128 + signal.SIGTERM
        return found is not None

    def _warn(self) -> None:
        if not self._is_warned:
            self._is_warned = self.tree.is_ending = True
            self._shared.forest.trace_strays()
            self._shared.forest.warn(self.tree)
            self._shared.loop.call_in(self._program.grace, self._kill)

    def _kill(self) -> None:
        """Again and again, since a process may fork between being found and being killed."""
        self._shared.forest.trace_strays()
        self._shared.forest.kill(self.tree)
        self._shared.loop.call_in(self._repeat, self._kill)
        self._repeat = min(self._repeat * 1.5, _LAST_REPEAT)

    def _finish(self) -> None:
        code = self.tree.code
        if code and self._verdict is None and self._cell and self._cell.has_overflowed:
            self._verdict, self._note = "memory", f"needed more than the stated {self._program.memory} MB"
        self._shared.loop.cancel(self._time_out, self._warn, self._kill, self._review)
        self._shared.memory.discard(self.tree)
        self._shared.forest.remove(self.tree)
        self._release()
        out, err = self._pipes
        self._pipes.clear()  # they refer back to this attempt
        loss, written = out.loss or err.loss, (out.written, err.written)
        outcome = self._verdict or ("failed" if code else (self._hurried_by or "failed") if loss else "done")
        ending = (outcome, code, any(written), self._final_note(loss))
        self._on_end(Ended(self._seat, self.task.id, self._start, time.time(), *ending, *written))

    def _final_note(self, loss: str) -> str:
        note = self._note or (self._doubt if self.tree.code in (126, 127) else "")
        return "; ".join(filter(None, (note, f"{DROPPED}: {loss}"))) if loss else note

    def _release(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        if self._cell:
            self._cell.close()
