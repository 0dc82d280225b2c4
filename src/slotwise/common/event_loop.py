"""The event loop of the queue's server, its runners and the pilots, and a clock that never jumps.

The loop has no tick: with no timer and no event, it sleeps. It needs Linux.
"""

import os
import select
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Final, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

_LEAST_STEP: Final = 2.0
T = TypeVar("T")
Callback = Callable[[], None]
_LONGEST_WAIT: Final = 1e6  # epoll counts milliseconds in 32 bits


class EventLoop:
    """Calls back when a descriptor is ready, a timer is due or a signal has come. A process has one.

    A descriptor's callback must bear a call when nothing is ready. A callback has at most one timer.
    """

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._watchers: dict[int, Callback] = {}
        self._timers: dict[Callback, float] = {}
        self._signal_handlers: dict[int, Callback] = {}
        self._wakeups, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        self._epoll.register(self._wakeups, select.EPOLLIN)

    def watch(self, descriptor: int, callback: Callback) -> None:
        self._epoll.register(descriptor, select.EPOLLIN)
        self._watchers[descriptor] = callback

    def watch_for_room(self, descriptor: int, is_wanted: bool) -> None:
        self._epoll.modify(descriptor, select.EPOLLIN | (select.EPOLLOUT if is_wanted else 0))

    def forget(self, descriptor: int) -> None:
        if self._watchers.pop(descriptor, None):
            self._epoll.unregister(descriptor)

    def call_in(self, seconds: float, callback: Callback) -> None:
        """An earlier timer for the same callback stands."""
        due = time.monotonic() + seconds
        self._timers[callback] = min(due, self._timers.get(callback, due))

    def cancel(self, *callbacks: Callback) -> None:
        for callback in callbacks:
            self._timers.pop(callback, None)

    def on_signal(self, number: int, callback: Callback) -> None:
        self._signal_handlers[number] = callback
        ignore_signal(number)

    def in_background(self, work: Callable[[], T]) -> "Future[T]":
        """Works in a thread, and wakes the loop at the end. The process does not wait for it to exit."""
        from concurrent.futures import Future  # it imports `logging`, which a runner does without

        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            with suppress(BlockingIOError):
                os.write(self._waker, b"\0")

        threading.Thread(target=run, daemon=True).start()
        return future

    def next_due(self) -> float:
        """The monotonic time of the first timer."""
        return min(self._timers.values(), default=float("inf"))

    def peek(self) -> list[tuple[int, int]]:
        """Up to three of the descriptors that are ready, with their events. A signal makes one so."""
        return self._epoll.poll(0, 3)

    def turn(self) -> None:
        """Wait until something is due, and call it."""
        due = min(self._timers.values(), default=None)
        self.dispatch(self.wait(None if due is None else due - time.monotonic()))
        if due is not None and due <= (now := time.monotonic()):
            self._fire_timers(now)

    def wait(self, seconds: float | None) -> list[int]:
        """Handles signals, and returns the descriptors that are ready. They stay so until they are served."""
        timeout = None if seconds is None else min(max(seconds, 0), _LONGEST_WAIT)
        ready = [descriptor for descriptor, _ in self._epoll.poll(timeout)]
        if self._wakeups in ready:
            for number in sorted(set(os.read(self._wakeups, 256))):  # TERM comes before CHLD
                if handler := self._signal_handlers.get(number):
                    handler()
        return ready

    def dispatch(self, ready: list[int]) -> None:
        for descriptor in ready:
            if callback := self._watchers.get(descriptor):  # an earlier one may have forgotten it
                callback()

    def _fire_timers(self, now: float) -> None:
        for callback in [callback for callback, due in self._timers.items() if due <= now]:
            if self._timers.get(callback, now + 1) <= now:  # an earlier one may have cancelled it
                del self._timers[callback]
                callback()


def ignore_signal(number: int) -> None:
    """Tasks would inherit SIG_IGN, but not a handler that does nothing."""
    signal.signal(number, lambda *_: None)


class SteadyClock:
    """Unix seconds that run steadily, whatever is done to the machine's clock."""

    def __init__(self) -> None:
        self._boot = _boot_time()

    def now(self) -> float:
        return self._boot + time.clock_gettime(time.CLOCK_BOOTTIME)

    def catch_up(self) -> float:
        """Follow the machine's clock if that has been set. Returns the seconds by which this moves."""
        step = _boot_time() - self._boot
        if abs(step) < _LEAST_STEP:
            return 0.0
        self._boot += step
        return step


def _boot_time() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
