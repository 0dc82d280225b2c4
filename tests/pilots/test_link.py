"""The pilot's end of a session, with the test in the place of the transport process."""

import select
import socket
from contextlib import ExitStack

from slotwise.common.event_loop import EventLoop
from slotwise.pilots.agent import link


def test_a_transport_process_whose_session_ends_never_sees_its_pilot_hang_up(monkeypatch):
    """It would take that for the pilot's death, and end the tasks."""
    loop, helpers, far, ended = EventLoop(), set(), [], []
    monkeypatch.setattr(link, "_spawn", lambda config, *sockets: far.extend(s.dup() for s in sockets))
    session = link.TransportProcess(loop, helpers, None, None, None, lambda: ended.append(True))
    helpers.clear()  # there is no process to kill
    with ExitStack() as stack:
        for end in far:
            stack.enter_context(end).shutdown(socket.SHUT_WR)
        while not ended:
            loop.turn()
        assert select.select(far, [], [], 0)[0] == []
        session.close()
        assert [end.recv(1) for end in far] == [b"", b""]
