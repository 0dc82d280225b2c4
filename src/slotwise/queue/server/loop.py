"""The server's event loop. It has no tick: with no timeout and no event, it sleeps."""

import selectors
import signal
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Final, TypeVar

from slotwise.queue.wire import Channel

T = TypeVar("T")
Handler = Callable[[], None]

_LONGEST_SLEEP: Final = 86_400.0
"""epoll counts milliseconds in 32 bits."""


class Loop:
    def __init__(self) -> None:
        self._selector: Final = selectors.DefaultSelector()
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._selector.register(self._alarm, selectors.EVENT_READ, (None, self._silence))

    def on_signals(self, handler: Handler, *signals: signal.Signals) -> None:
        signal.set_wakeup_fd(self._bell.fileno(), warn_on_full_buffer=False)
        for each in signals:
            signal.signal(each, lambda *_: handler())

    def accept_on(self, listener: socket.socket, handler: Handler) -> None:
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ, (None, handler))

    def accept(self, listener: socket.socket) -> socket.socket | None:
        try:
            return listener.accept()[0]
        except OSError:
            time.sleep(0.01)  # out of descriptors: it waits in the backlog, and the loop must not spin
            return None

    def stop_accepting(self, listener: socket.socket) -> None:
        self._selector.unregister(listener)
        listener.close()

    def watch(self, channel: Channel, handler: Handler) -> None:
        self._selector.register(channel.socket, selectors.EVENT_READ, (channel, handler))

    def drop(self, channel: Channel) -> None:
        self._selector.unregister(channel.socket)
        channel.socket.close()

    def send(self, channel: Channel, message: object) -> None:
        channel.send(message)
        if channel.unsent:
            self._watch_for_room(channel)

    def in_background(self, work: Callable[[], T]) -> Future[T]:
        """The loop wakes when it is done. The process does not wait for it to exit."""
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            with suppress(BlockingIOError):
                self._bell.send(b"\0")

        threading.Thread(target=run, daemon=True).start()
        return future

    def wait(self, seconds: float | None) -> list[Handler]:
        """The handlers of those that have something to read."""
        handlers = []
        for key, events in self._selector.select(seconds and min(seconds, _LONGEST_SLEEP)):
            channel, handler = key.data
            if events & selectors.EVENT_WRITE:
                channel.flush()
                self._watch_for_room(channel)
            if events & selectors.EVENT_READ:
                handlers.append(handler)
        return handlers

    def _watch_for_room(self, channel: Channel) -> None:
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if channel.unsent else 0)
        self._selector.modify(channel.socket, events, self._selector.get_key(channel.socket).data)

    def _silence(self) -> None:
        self._alarm.recv(4096)
