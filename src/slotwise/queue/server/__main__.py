"""The server as a background process: a client runs this module when it finds none.

It reads what to load from stdin. It closes stdout when it is ready, or writes there why it cannot start.
"""

import os
import subprocess
import sys
from pathlib import Path

from msgspec import msgpack

from slotwise.errors import InputError, UnreachableError
from slotwise.queue.home import Home
from slotwise.queue.requests import Failure, Load
from slotwise.queue.server.daemon import ServerDaemon


def main(root: str, lock: str, takes_over: str = "") -> None:
    load = msgpack.decode(sys.stdin.buffer.read(), type=Load | None)
    if os.fork():  # so that it is nobody's child to reap
        os._exit(0)
    os.set_inheritable(int(lock), False)
    home = Home(Path(root))
    try:
        server = ServerDaemon(home, int(lock), load, bool(takes_over))
        _watchdog = _start_watchdog(home)
    except Exception as error:
        is_expected = isinstance(error, InputError | UnreachableError)
        problem = str(error) if is_expected else f"the server could not start: {error!r}"
        os.write(1, msgpack.encode(Failure(problem, isinstance(error, InputError))))
        if is_expected:
            return
        raise
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    server.run()
    os._exit(0)


def _start_watchdog(home: Home) -> "subprocess.Popen[bytes]":
    """A shell that sleeps on a pipe from this process, which must keep it for life."""
    revive = [sys.executable, "-P", "-m", "slotwise.queue.watchdog", str(home.root)]
    return subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; [ -S "$0" ] && exec "$@"', home.socket, *revive],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
