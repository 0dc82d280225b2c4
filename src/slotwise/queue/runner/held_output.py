"""Keeps what short tasks printed until there is room for it, and reports their ends only then."""

from collections.abc import Callable, Container
from contextlib import closing
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.common.event_loop import EventLoop
from slotwise.queue.home import DROPPED, Stream
from slotwise.queue.messages import Ended, Outcome, Report, Task
from slotwise.queue.runner.output import RETRY, TRANSIENT_ERRORS, OutputTarget


class Unsaved(NamedTuple):
    ended: Ended
    job: int
    task: Task
    texts: dict[Stream, bytes]


class HeldOutput:
    """It treats output that cannot be written as a `RunningTask` does whose processes have gone."""

    def __init__(self, loop: EventLoop, output: OutputTarget, report: Callable[[Report], None]) -> None:
        self._loop, self._output, self._report = loop, output, report
        self._held: list[Unsaved] = []

    def add(self, unsaved: Unsaved) -> None:
        if not self._save(unsaved, None):
            self._held.append(unsaved)
            self._loop.call_in(RETRY, self._retry)

    def stop(self, why: Outcome, seat: int | None = None, spared: Container[int] = ()) -> None:
        """Output that has no room is dropped, but not to preempt a task that will never run again."""
        if why != "preempted":
            self._held = [
                each
                for each in self._held
                if seat not in (None, each.ended.seat) or each.task.id in spared or not self._save(each, why)
            ]

    def _retry(self) -> None:
        held, self._held = self._held, []
        for unsaved in held:
            self.add(unsaved)

    def _save(self, unsaved: Unsaved, stopped_by: Outcome | None) -> bool:
        """Whether its end has been reported."""
        ended, job, task, texts = unsaved
        try:
            for stream, text in texts.items():
                with closing(self._output.open(ended.seat, job, task, stream)) as writer:
                    rest = memoryview(text)
                    while rest:
                        rest = rest[writer.write(rest) :]
        except OSError as error:
            if error.errno in TRANSIENT_ERRORS and not stopped_by:
                return False
            ended = replace(ended, outcome=stopped_by or "failed", note=f"{DROPPED}: {error.strerror}")
        self._report(ended)
        return True
