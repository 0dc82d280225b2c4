"""The runner's only thread waits here for descriptors, timers and signals."""

import os
import select
import signal
from collections.abc import Callable
from time import monotonic
from typing import Final

Callback = Callable[[], None]
_LONGEST_WAIT: Final = 1e6  # epoll counts milliseconds in 32 bits


class Loop:
    """A descriptor's callback must bear a call when nothing is ready. A callback has at most one timer."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._watchers: dict[int, Callback] = {}
        self._timers: dict[Callback, float] = {}
        self._handlers: dict[int, Callback] = {}
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        self.watch(self._signals, self._handle_signals)
        _reset_inherited_signals()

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
        due = monotonic() + seconds
        self._timers[callback] = min(due, self._timers.get(callback, due))

    def cancel(self, *callbacks: Callback) -> None:
        for callback in callbacks:
            self._timers.pop(callback, None)

    def on_signal(self, number: int, callback: Callback) -> None:
        self._handlers[number] = callback
        shrug_off(number)

    def turn(self) -> None:
        """Wait until something is due, and call it."""
        due = min(self._timers.values(), default=None)
        wait = None if due is None else min(max(due - monotonic(), 0), _LONGEST_WAIT)
        for descriptor, _ in self._epoll.poll(wait, 64):
            if callback := self._watchers.get(descriptor):
                callback()
        if due is not None and due <= (now := monotonic()):
            self._ring(now)

    def _ring(self, now: float) -> None:
        for callback in [callback for callback, due in self._timers.items() if due <= now]:
            if self._timers.get(callback, now + 1) <= now:  # an earlier one may have cancelled it
                del self._timers[callback]
                callback()

    def _handle_signals(self) -> None:
        for number in sorted(set(os.read(self._signals, 256))):  # TERM comes before CHLD
            if handler := self._handlers.get(number):
                handler()


def shrug_off(number: int) -> None:
    """Tasks would inherit SIG_IGN, but not a handler that does nothing."""
    signal.signal(number, lambda *_: None)


def _reset_inherited_signals() -> None:
    for number in signal.valid_signals():
        if signal.getsignal(number) == signal.SIG_IGN:
            shrug_off(number)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
