import os
import signal
import socket

import pytest

from slotwise.common.event_loop import EventLoop
from slotwise.queue.sockets import Channel


@pytest.fixture
def loop():
    earlier = signal.getsignal(signal.SIGUSR1)
    yield EventLoop()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGUSR1, earlier)


def test_a_callback_has_one_timer_and_the_earlier_stands(loop):
    calls = []

    def kept():
        calls.append("kept")
        loop.cancel(cancelled)

    def cancelled():
        calls.append("cancelled")

    for seconds, callback in [(0, kept), (1e9, kept), (0, cancelled)]:
        loop.call_in(seconds, callback)
    loop.turn()
    assert calls == ["kept"]


def test_a_signal_is_handled_in_the_loop_and_not_where_it_strikes(loop):
    calls = []
    loop.on_signal(signal.SIGUSR1, lambda: calls.append("signal"))
    os.kill(os.getpid(), signal.SIGUSR1)
    assert calls == []
    loop.wait(60)
    assert calls == ["signal"]


def test_the_end_of_background_work_wakes_the_loop(loop):
    future = loop.in_background(lambda: 7)
    assert loop.wait(60)
    assert future.result(0) == 7


def test_a_channel_sends_more_than_its_socket_holds_and_then_lets_the_loop_sleep(loop):
    sender, receiver = map(Channel, socket.socketpair())
    received = []
    sender.watch(loop, lambda: None)
    receiver.watch(loop, lambda: received.extend(receiver.receive()))
    sender.send(bytes(5 << 20))
    assert sender.unsent
    while not received:
        loop.dispatch(loop.wait(60))
    assert (len(received[0]) > 5 << 20, loop.wait(0)) == (True, [])
    sender.close()
    receiver.close()
