"""Brings back a server that has died.

A server that is stopped removes its socket, and so is left alone.
"""

import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Final

from slotwise.errors import InputError, UnreachableError
from slotwise.queue.client.connection import Connection
from slotwise.queue.home import Home

_PAUSES: Final = (0.5, 2.0, 10.0, 60.0)
"""Seconds before each try."""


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
