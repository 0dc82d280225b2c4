"""What a pilot is told on its command line, and how it speaks in its output."""

import os
from contextlib import suppress
from typing import Final, Literal

from msgspec import Struct

Step = Literal["python", "imports", "reached", "tls", "joined"]
PROBE_PREFIX: Final = "slotwise-probe:"


class Brief(Struct, frozen=True, omit_defaults=True):
    address: str
    cpus: int
    seconds: int
    lease: float
    patience: float
    """Seconds for which a pilot with nothing to run or report tries to reach the server."""
    memory: int = 0
    gpus: int = 0
    shared_files: bool = True
    warning_signal: str = ""
    """As `signal.Signals` names it."""
    warning_time: float = 0
    is_probe: bool = False
    folder: str = ""
    """The site's."""


def margin(seconds: float) -> float:
    """How long before the end of its walltime a pilot ends its tasks. They get half as grace."""
    return min(seconds / 6, 30)


def say(line: str) -> None:
    with suppress(OSError):  # a full disk must not end the tasks
        os.write(1, f"{line}\n".encode(errors="replace"))
