"""Brings back a server that has died. Until then it is a shell that sleeps on a pipe from the server.

A server that is stopped removes its socket, and so is left alone.
"""

import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Final

from slotwise.errors import InputError, UnreachableError
from slotwise.queue.client.connection import Connection
from slotwise.queue.home import Home

_SCRIPT: Final = 'read -r _; [ -S "$0" ] && exec "$@"'
_PAUSES: Final = (0.5, 2.0, 10.0, 60.0)
"""Seconds before each try."""


def start_watchdog(home: Home) -> "subprocess.Popen[bytes]":
    """The caller keeps it for life."""
    revive = [sys.executable, "-P", "-m", __spec__.name, str(home.root)]
    return subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, home.socket, *revive],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )


def main(root: str) -> None:
    home = Home(Path(root))
    with closing(Connection(home)) as connection:
        for pause in _PAUSES:
            time.sleep(pause)
            with suppress(InputError, UnreachableError):  # the next command will say what is wrong
                if home.socket.exists():
                    connection.take_over()
                return


if __name__ == "__main__":
    main(*sys.argv[1:])
