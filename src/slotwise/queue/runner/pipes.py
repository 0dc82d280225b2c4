"""Carries one stream of a task to the sink. While the sink has no room, the pipe fills and the task waits."""

import errno
import os
from collections.abc import Callable
from typing import Final

from slotwise.common.event_loop import Callback, EventLoop
from slotwise.queue.disk import NO_ROOM
from slotwise.queue.runner.sinks import Outlet

_PASSING: Final = (*NO_ROOM, errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_RETRY: Final = 0.25
_BUFFER: Final = memoryview(bytearray(1 << 20))
"""As large as a user may make a pipe, so that one read empties it."""


class Pipe:
    """The runner keeps the inlet open too: the output ends when the tree is gone, whoever else holds it."""

    def __init__(
        self, loop: EventLoop, open_outlet: Callable[[], Outlet], on_room: Callback, on_excess: Callback
    ) -> None:
        self._source, self.inlet = os.pipe()
        self.written = 0
        self.loss = ""
        """Why output was dropped."""
        self._loop, self._open_outlet, self._on_room = loop, open_outlet, on_room
        self._on_excess = on_excess
        self._outlet: Outlet | None = None
        self._held = b""
        self._obstacle = ""
        self._is_drained = False
        os.set_blocking(self._source, False)
        loop.watch(self._source, self._pump)

    @property
    def name(self) -> str:
        """As /proc shows it."""
        return f"pipe:[{os.fstat(self._source).st_ino}]"

    def drain(self) -> bool:
        """Take the last of the output. False if some of it must wait for room."""
        if not self._held and not self._is_drained:
            self._is_drained = True
            self._pump()
        return not self._held

    def offer_again(self) -> None:
        if self._held:
            self._loop.call_in(0, self._retry)

    def close(self) -> None:
        if self._held:
            self.loss = self._obstacle
            self._loop.cancel(self._retry)
        if self.loss:
            self._loop.cancel(self._on_excess)
        self._loop.forget(self._source)
        os.close(self._source)
        os.close(self.inlet)
        if self._outlet:
            try:
                self._outlet.close()
            except OSError as error:  # NFS reports a failed write only now
                self.loss = str(error.strerror)

    def _pump(self) -> None:
        """One read in a turn, so that a chatty task starves no other."""
        try:
            size = os.readv(self._source, (_BUFFER,))
        except BlockingIOError:
            return
        if not self.loss and not self._deliver(_BUFFER[:size]):
            self._loop.forget(self._source)

    def _retry(self) -> None:
        if self._deliver(memoryview(self._held)):
            self._loop.watch(self._source, self._pump)
            self._on_room()

    def _deliver(self, data: memoryview) -> bool:
        self._held = b""
        try:
            self._outlet = self._outlet or self._open_outlet()
            while data:
                taken = self._outlet.write(data)
                data, self.written = data[taken:], self.written + taken
        except OSError as error:
            if error.errno in _PASSING:
                self._held, self._obstacle = bytes(data), str(error.strerror)
                self._loop.call_in(_RETRY, self._retry)
            else:
                self.loss = str(error.strerror)
                if error.errno == errno.EFBIG:
                    self._loop.call_in(0, self._on_excess)
        return not self._held
