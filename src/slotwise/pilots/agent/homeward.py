"""The sink that sends output to the server as reports. A task waits while too much is unacknowledged."""

import errno
from collections import deque
from collections.abc import Callable
from typing import Final

from slotwise.queue.messages import Printed, Reports, Task
from slotwise.queue.outputs import Stream
from slotwise.queue.runner.sinks import Outlet

WINDOW: Final = 4 << 20
_OVERHEAD: Final = 128
"""Bytes that a report takes beside its data."""
_WORTH_A_MESSAGE: Final = 256 << 10


class Homeward:
    def __init__(self, tell: Callable[[Printed, bool], None]) -> None:
        """`tell` is also told whether to send at once."""
        self._tell = tell
        self._unheard = self._unsent = 0
        self._sent: deque[tuple[int, int]] = deque()
        """The number and weight of each report that awaits its acknowledgement."""

    def open(self, seat: int, job: int, task: Task, stream: Stream) -> Outlet:
        return _Outlet(self.take, seat, task.id, stream)

    def take(self, report: Printed) -> None:
        if self._unheard >= WINDOW:
            raise BlockingIOError(errno.EAGAIN, "the server had not yet taken what came before")
        self._unheard += _weight(report)
        self._unsent += _weight(report)
        self._tell(report, self._unsent >= _WORTH_A_MESSAGE)

    def note_sent(self, message: Reports) -> None:
        for number, report in enumerate(message.reports, message.first):
            if isinstance(report, Printed):
                self._sent.append((number, _weight(report)))
                self._unsent -= _weight(report)

    def note_heard(self, heard: int) -> bool:
        """Whether that made room where there was none."""
        before = self._unheard
        while self._sent and self._sent[0][0] <= heard:
            self._unheard -= self._sent.popleft()[1]
        return before >= WINDOW > self._unheard


class _Outlet:
    def __init__(self, take: Callable[[Printed], None], seat: int, task: int, stream: Stream) -> None:
        self._take, self._seat, self._task, self._offset = take, seat, task, 0
        self._stream: Stream = stream

    def write(self, data: memoryview, /) -> int:
        self._take(Printed(self._seat, self._task, self._stream, self._offset, bytes(data)))
        self._offset += len(data)
        return len(data)

    def close(self) -> None:
        pass


def _weight(report: Printed) -> int:
    return len(report.data) + _OVERHEAD
