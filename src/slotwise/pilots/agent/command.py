"""The shell text that turns a batch job into a pilot."""

import re
import shlex
import signal
import sys
from typing import TYPE_CHECKING, Final

from msgspec import json

from slotwise.errors import InputError
from slotwise.pilots.agent.brief import PROBE_PREFIX, Brief, Step

if TYPE_CHECKING:
    from slotwise.common.batch_system import Size
    from slotwise.formats.settings.pilots import PilotsTable, Site

_LEAST_PATIENCE: Final = 30
_PYTHON_CHECK: Final = 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed")'


def agent_command(address: str, site: "Site", table: "PilotsTable", size: "Size", probe: bool = False) -> str:
    """It needs $SLOTWISE_PILOT and $SLOTWISE_SECRETS."""
    brief = Brief(
        address,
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
        site.folder,
    )
    python = _python(site)
    checks = [
        _check("python", f"{python} -c {shlex.quote(_PYTHON_CHECK)}"),
        f"echo '{PROBE_PREFIX} python'",
        _check("imports", f"{python} -P -c 'import slotwise.pilots.agent.pilot'"),
    ]
    start = f"exec {python} -P -m slotwise.pilots.agent {shlex.quote(json.encode(brief).decode())}"
    return "\n".join([*(checks if probe else []), start, ""])


def _python(site: "Site") -> str:
    """The site's shell expands ~ and variables in a stated path."""
    if site.python:
        return '"' + re.sub(r"^~(?=/)", "$HOME", re.sub(r'["`\\]', r"\\\g<0>", site.python)) + '"'
    return "python3" if site.is_remote else shlex.quote(sys.executable)


def _signal_name(stated: str) -> str:
    word = stated.strip().upper().removeprefix("SIG")
    for each in signal.Signals:
        if word in (each.name.removeprefix("SIG"), str(each.value)):
            return each.name
    raise InputError(f"warning_signal: there is no signal {stated!r}. USR1 is the usual one")


def _check(step: Step, command: str) -> str:
    complaint = f"""printf '{PROBE_PREFIX} failed {step}: %s\\n' "$(printf %s "$why" | tail -n 1)\""""
    return f"why=$({command} 2>&1) || {{ {complaint}; exit 1; }}"
