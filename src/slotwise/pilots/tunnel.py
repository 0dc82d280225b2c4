"""`Tunnel`: brings the pilots of a site with `ssh` to the hub, with no port open on this machine.

Pilots dial the `relay` on the login node. That hands each connection to a private Unix socket there, which
the user's one ssh connection forwards to the hub. TLS runs from the pilot to the hub, through both.

## The tunnel

The login node needs `sh`, `tar`, GNU coreutils and Python 3.6 or later. Its sshd must allow forwarding, as it
does by default, and nodes must reach some port from 20000 to 32767 there, or the one in `relay`.

The relay runs while the site has pilots, and ends with the factory or 2 minutes after it last heard from it.
It passes on only connections that open TLS with a name that is derived from the key. After 45 s of silence
the factory logs in again. The relay keeps its port, and if ssh lands on another login node, pilots that see
the site's `folder` find it there.

Slotwise runs your own `ssh`, so keys, ports and jump hosts belong in `~/.ssh/config`. A `ControlMaster` of
yours that is open is used, and never closed. The batch system's commands run in a login shell, and one that
gets no answer in `SLOTWISE_TIMEOUT` is ended on both machines.
"""

import json
import os
import re
import select
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from slotwise.common.batch_system import RELAY_ADDRESSES, RELAY_PROGRAM, SiteFiles, store
from slotwise.common.ssh import ForwardingRefused, SshConnection, fresh_mark, time_limit
from slotwise.common.text import Say
from slotwise.errors import UnreachableError
from slotwise.pilots import relay
from slotwise.pilots.agent_args import Route
from slotwise.pilots.ledger import backoff

HEARTBEAT, LONGEST_SILENCE = 5.0, 45.0
_LONGEST_PAUSE, _LONGEST_PAUSE_FOR_A_PERSON = 20.0, 300.0
"""Sites lock out those who fail to log in too often."""
_FIND_PYTHON: Final = """find_python() {
  for each in /usr/bin/python3 /usr/libexec/platform-python "$(command -v python3)"; do
    [ ! -x "$each" ] || { echo "$each"; return; }
  done; echo "the login node has no python3" >&2; return 1; }"""


class Tunnel:
    """Keeps one site's relay running, on a thread of its own, until it is closed."""

    def __init__(
        self, files: SiteFiles, connection: SshConnection, stated: str, hub: str, name: str, say: Say
    ) -> None:
        """`stated` is the site's `relay`, `hub` the hub's address, and `name` the pilots' server name."""
        self._files, self._connection, self._say = files, connection, say
        self._hub, self._name, self._stated = urlsplit(hub).netloc, name, urlsplit(f"//{stated}")
        self._outcome: Route | UnreachableError | None = None
        """None before the first try has ended."""
        self._changed, self._closing = threading.Condition(), threading.Event()
        self._session: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._keep, name="tunnel", daemon=True)
        self._thread.start()

    def route(self) -> Route:
        """Where pilots dial. It raises UnreachableError while the tunnel is down."""
        with self._changed:
            self._changed.wait_for(lambda: self._outcome is not None)
            if isinstance(self._outcome, Route):
                return self._outcome
            raise UnreachableError(f"there is no tunnel: {self._outcome}")

    def close(self, patience: float = 0) -> None:
        self._closing.set()
        self._note(UnreachableError("it has been closed"))
        if self._session and self._session.stdin:
            with suppress(OSError):
                self._session.stdin.close()
        self._thread.join(patience)

    def _keep(self) -> None:
        failures = 0
        while not self._closing.is_set():
            began = time.monotonic()
            try:
                self._hold()
            except (OSError, ValueError, UnreachableError) as error:  # ValueError: `close` has shut the pipe
                failures = 1 if time.monotonic() > began + LONGEST_SILENCE else failures + 1
                self._note(UnreachableError(error))
                self._pause(failures, self._connection.needs_person or isinstance(error, ForwardingRefused))

    def _pause(self, failures: int, needs_person: bool) -> None:
        """It ends early if the user logs in."""
        longest = _LONGEST_PAUSE_FOR_A_PERSON if needs_person else _LONGEST_PAUSE
        due, was_open = time.monotonic() + backoff(0.5, longest, failures), self._connection.is_open()
        while (left := due - time.monotonic()) > 0 and not self._closing.wait(min(left, 2)):
            if not was_open and self._connection.is_open():
                return

    def _note(self, outcome: Route | UnreachableError) -> None:
        with self._changed:
            self._outcome = outcome
            self._changed.notify_all()
        if not self._closing.is_set():
            self._say("" if isinstance(outcome, Route) else f"the tunnel is down: {outcome}")

    def _hold(self) -> None:
        """From one start of the relay to its end."""
        copy = store(RELAY_PROGRAM, Path(relay.__file__).read_bytes())
        preamble = f"{_FIND_PYTHON}\ncopy_relay() {{ {self._files.enter()} && {copy} && pwd; }}"
        folder, python = (
            each.rstrip("\n") for each in self._connection.ask(preamble, "copy_relay", "find_python")
        )
        forwarded, file = f"/tmp/slotwise-{fresh_mark()}/hub", f"{folder}/{RELAY_ADDRESSES}"
        forwarding = f"{forwarded}:{self._hub}"
        settings = {"host": self._stated.hostname or "", "port": self._stated.port or 0}
        settings |= {"name": self._name, "forwarded": forwarded, "file": file}
        with self._connection.session(
            [python, "-I", "-S", f"{folder}/{RELAY_PROGRAM}"], forwarding
        ) as session:
            assert session.stdin is not None
            self._session = session
            session.stdin.write(json.dumps(settings).encode() + b"\n")
            addresses = _announced(session)
            self._connection.forward(forwarding)
            self._note(Route(addresses, file))
            self._beat(session)

    def _beat(self, session: "subprocess.Popen[bytes]") -> None:
        assert session.stdin is not None
        heard = _output(session, LONGEST_SILENCE)
        while not self._closing.is_set():
            session.stdin.write(b"\n")
            if (echo := next(heard, None)) is None:
                self._connection.drop()  # ssh would take minutes to see that its network has gone
                raise UnreachableError(f"the login node was silent for {LONGEST_SILENCE:g} s")
            if not echo:
                raise UnreachableError("its ssh connection was cut")
            assert session.stdout is not None
            select.select([session.stdout], [], [], HEARTBEAT)


def _announced(session: "subprocess.Popen[bytes]") -> tuple[str, ...]:
    """The relay's addresses. A login script may print before it."""
    said = ""
    for data in _output(session, time_limit()):
        said += data.decode(errors="replace")
        if found := re.search(f"{relay.MARK}(.*)\n", said):
            return tuple(found[1].split())
        if not data:
            break
    raise UnreachableError(" ".join(said.split())[-300:] or "the relay did not start")


def _output(session: "subprocess.Popen[bytes]", patience: float) -> Iterator[bytes]:
    """As it comes, until there is none for `patience` seconds. After the session's end it is empty."""
    assert session.stdout is not None
    while select.select([session.stdout], [], [], patience)[0]:
        yield os.read(session.stdout.fileno(), 4096)
