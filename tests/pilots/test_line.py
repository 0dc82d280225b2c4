"""The pilot's end of a session, with the test in the place of the carrier."""

import select
import socket
from contextlib import ExitStack

from slotwise.pilots.agent import line
from slotwise.queue.runner.loop import Loop


def test_a_carrier_whose_session_ends_never_sees_its_pilot_hang_up(monkeypatch):
    """It would take that for the pilot's death, and end the tasks."""
    loop, helpers, far, ended = Loop(), set(), [], []
    monkeypatch.setattr(line, "_spawn", lambda errand, *sockets: far.extend(s.dup() for s in sockets))
    session = line.Line(loop, helpers, None, None, None, lambda: ended.append(True))
    helpers.clear()  # there is no process to kill
    with ExitStack() as stack:
        for end in far:
            stack.enter_context(end).shutdown(socket.SHUT_WR)
        while not ended:
            loop.turn()
        assert select.select(far, [], [], 0)[0] == []
        session.close()
        assert [end.recv(1) for end in far] == [b"", b""]
