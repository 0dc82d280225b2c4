"""What the agent is told: the shell text that starts it, its arguments, and those of its transport process.

The factory, the agent and the transport process all import this, so it needs little itself.
"""

import math
import os
import re
import shlex
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Final, Literal

from msgspec import Struct, json

from slotwise.errors import InputError

if TYPE_CHECKING:
    from slotwise.common.batch_system import Size
    from slotwise.formats.settings.pilots import PilotsTable, Site

Step = Literal["python", "imports", "reached", "tls", "joined"]
PROBE_PREFIX: Final = "slotwise-probe:"
KEY_FILE: Final = "pilot.pem"
COMMON: Final = "common"
"""The part of an installation that every Python uses."""
MINOR_VERSIONS: Final = range(11, max(sys.version_info.minor, 15) + 1)
"""Of the Pythons that a node may have."""
_LEAST_PATIENCE: Final = 30
_PYTHON_CHECK: Final = 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed")'


class Route(Struct, frozen=True, omit_defaults=True):
    """Where a pilot dials the hub."""

    addresses: tuple[str, ...]
    """The first that answers is used."""
    file: str = ""
    """At the site. It has the relay's latest addresses, which change if ssh lands on another login node."""


class Installed(Struct, frozen=True):
    """What the factory has installed at a site."""

    folder: str
    parts: tuple[str, ...]
    failure: str = ""
    """Why a Python has no part."""

    @property
    def archives(self) -> tuple[str, ...]:
        return tuple(f"{self.folder}/{part}.tgz" for part in self.parts)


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


def agent_command(
    route: Route,
    site: "Site",
    table: "PilotsTable",
    size: "Size",
    probe: bool = False,
    installed: Installed | None = None,
) -> str:
    """It needs $SLOTWISE_PILOT and $SLOTWISE_SECRETS. With nothing `installed`, the Python has Slotwise."""
    from slotwise.formats.settings.pilots import USUAL_FOLDER  # the agent does without that module

    args = AgentArgs(
        route,
        size.cpus,
        size.seconds,
        table.lease,
        max(table.idle_timeout, _LEAST_PATIENCE),
        size.memory,
        size.gpus,
        site.shared_files,
        site.warning_signal and _signal_name(site.warning_signal),
        site.warning_time,
        probe,
        site.folder or USUAL_FOLDER,
    )
    python, arguments = _python(site), shlex.quote(json.encode(args).decode())
    if installed:
        pythons = (
            [python] if site.python else ["python3", *(f"python3.{n}" for n in reversed(MINOR_VERSIONS))]
        )
        return _start_installed(installed, pythons, arguments, probe)
    checks = [
        _check("python", f"{python} -c {shlex.quote(_PYTHON_CHECK)}"),
        f"echo '{PROBE_PREFIX} python'",
        _check("imports", f"{python} -P -c 'import slotwise.pilots.agent.pilot'"),
    ]
    start = f"exec {python} -P -m slotwise.pilots.agent {arguments}"
    return "\n".join([*(checks if probe else []), start, ""])


def _start_installed(installed: Installed, pythons: list[str], arguments: str, probe: bool) -> str:
    heading = f"{PROBE_PREFIX} failed $1" if probe else "slotwise"
    parts = " ".join(each for each in installed.parts if each != COMMON)
    why = f"Set the site's `architecture` if it is not the login node's. {installed.failure}".strip()
    lines = [
        f"""slotwise_fail() {{ printf '%s\\n' "{heading}: $2"; exit 1; }}""",
        Path(__file__).with_name("agent").joinpath("start.sh").read_text(),
        " ".join(["slotwise_choose", shlex.quote(parts), shlex.quote(why), *pythons]),
        f"echo '{PROBE_PREFIX} python'" * probe,
        f"slotwise_start {shlex.quote(installed.folder)} {arguments}",
    ]
    return "\n".join([*lines, ""])


def _python(site: "Site") -> str:
    """The site's shell expands ~ and variables in a stated path."""
    if site.python:
        return '"' + re.sub(r"^~(?=/)", "$HOME", re.sub(r'["`\\]', r"\\\g<0>", site.python)) + '"'
    return shlex.quote(sys.executable)


def _signal_name(stated: str) -> str:
    word = stated.strip().upper().removeprefix("SIG")
    for each in signal.Signals:
        if word in (each.name.removeprefix("SIG"), str(each.value)):
            return each.name
    raise InputError(f"warning_signal: there is no signal {stated!r}. USR1 is the usual one")


def _check(step: Step, command: str) -> str:
    complaint = f"""printf '{PROBE_PREFIX} failed {step}: %s\\n' "$(printf %s "$why" | tail -n 1)\""""
    return f"why=$({command} 2>&1) || {{ {complaint}; exit 1; }}"
