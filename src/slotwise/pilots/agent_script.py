"""The shell text with which a pilot starts the agent, from a Python that has Slotwise or an installation."""

import os
import re
import shlex
import signal
import sys
from pathlib import Path
from typing import Final

from msgspec import Struct, json

from slotwise.common.batch_system import Size
from slotwise.errors import InputError
from slotwise.formats.settings.pilots import USUAL_FOLDER, PilotsTable, Site
from slotwise.pilots.agent_args import PROBE_PREFIX, AgentArgs, Route, Step

COMMON: Final = "common"
"""The part of an installation that every Python uses."""
MINOR_VERSIONS: Final = range(11, max(sys.version_info.minor, 15) + 1)
"""Of the Pythons that a node may have."""
_LEAST_PATIENCE: Final = 30
_PYTHON_CHECK: Final = 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed")'


class Installed(Struct, frozen=True):
    """What the factory has installed at a site."""

    folder: str
    parts: tuple[str, ...]
    failure: str = ""
    """Why a Python has no part."""

    @property
    def archives(self) -> tuple[str, ...]:
        return tuple(f"{self.folder}/{part}.tgz" for part in self.parts)


def agent_command(
    route: Route,
    site: Site,
    table: PilotsTable,
    size: Size,
    probe: bool = False,
    installed: Installed | None = None,
) -> str:
    """It needs $SLOTWISE_PILOT and $SLOTWISE_SECRETS. With nothing `installed`, the Python has Slotwise."""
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
        _folder(site, installed),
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


def _folder(site: Site, installed: Installed | None) -> str:
    """A node may lack the variables that the site's shell has expanded in it."""
    if installed and "$" in site.folder:
        return str(Path(installed.folder).parents[1])
    return os.path.expandvars(site.folder) or USUAL_FOLDER


def _python(site: Site) -> str:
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
