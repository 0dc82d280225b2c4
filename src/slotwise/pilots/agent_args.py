"""What the agent is told: its arguments, and those of its transport process.

The factory, the agent and the transport process all import this, so it needs little itself.
"""

import math
import os
import time
from contextlib import suppress
from typing import Final, Literal

from msgspec import Struct

Step = Literal["python", "imports", "reached", "tls", "joined"]
PROBE_PREFIX: Final = "slotwise-probe:"
KEY_FILE: Final = "pilot.pem"


class Route(Struct, frozen=True, omit_defaults=True):
    """Where a pilot dials the hub."""

    addresses: tuple[str, ...]
    """The first that answers is used."""
    file: str = ""
    """At the site. It has the relay's latest addresses, which change if ssh lands on another login node."""


class AgentArgs(Struct, frozen=True, omit_defaults=True):
    """The agent's command line, as JSON."""

    route: Route
    cpus: int
    seconds: int
    lease: float
    patience: float
    """Seconds for which a pilot with nothing to run or report tries to reach the server."""
    memory: int = 0
    gpus: int = 0
    shared_files: bool | None = None
    warning_signal: str = ""
    """As `signal.Signals` names it."""
    warning_time: float = 0
    is_probe: bool = False
    folder: str = ""
    """The site's."""


class TransportConfig(Struct, frozen=True):
    """The transport process's command line, as JSON."""

    route: Route
    key: str
    runner: str
    scratch: str
    pid: int
    """The pilot's."""
    pause: float = 0
    """Seconds before the transport process begins."""
    is_first: bool = True
    """The server has never answered, so a wrong key or version is no passing trouble."""


class Progress(Struct, frozen=True):
    """How one step of joining the hub went."""

    step: Step
    failure: str = ""
    """Empty if the step has been passed."""
    is_hopeless: bool = False


class Watchlist(Struct, frozen=True):
    """What the transport process needs to end the tasks if the pilot should die or hang."""

    tasks: list[tuple[int, int]] = []
    """The pid and birth of each."""
    lease_end: float = math.inf


def margin(seconds: float) -> float:
    """How long before the end of its walltime a pilot ends its tasks. They get half as grace."""
    return min(seconds / 6, 30)


def clock() -> float:
    """Unlike `time.monotonic`, it runs on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def say(line: str) -> None:
    with suppress(OSError):  # a full disk must not end the tasks
        os.write(1, f"{line}\n".encode(errors="replace"))
