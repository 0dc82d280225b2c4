"""GPUs and their use as plain data, whoever made them, and the running of a maker's tool."""

import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct


class Card(Struct, frozen=True, omit_defaults=True):
    """A GPU or a MIG device. The store keeps it, so a field may be added only with a default."""

    id: str
    """What the maker's variable calls it: a UUID where there is one."""
    label: str
    """Its number as the maker's tool shows it. A MIG device's is like "0:1"."""
    name: str = ""
    memory: int = 0
    """The MB that jobs may share. 0 if that is not known, or if it admits one process at a time."""
    parts: tuple["Card", ...] = ()
    """Its MIG devices."""
    is_amd: bool = False
    obstacle: str = ""
    """Why it is left out unless it is named."""

    def devices(self) -> tuple["Card", ...]:
        """A split card stands for its MIG devices, and is never given out itself."""
        return self.parts or (self,)


class GpuProcess(NamedTuple):
    pid: int
    name: str
    memory: int | None
    """MB."""


class CardUse(NamedTuple):
    """What is on one card. In a container, processes may be missing or have the host's pids."""

    id: str
    label: str
    used: int | None
    total: int | None
    """MB."""
    busy: int | None
    """The percent of the time in which it computes."""
    processes: list[GpuProcess]


class Tools(NamedTuple):
    """How the makers' tools are run, and where their troubles are noted."""

    environment: Mapping[str, str]
    patience: float
    notices: list[str]

    def output(self, *command: str) -> str | None:
        """None if the tool is not there, or fails and prints nothing."""
        try:
            answer = subprocess.run(
                command,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self.patience,
            )
        except FileNotFoundError:
            return None
        except (OSError, subprocess.TimeoutExpired) as error:
            self.notices.append(f"{command[0]} could not list the GPUs: {error}")
            return None
        said = (answer.stdout + answer.stderr).decode(errors="replace").strip()
        if answer.returncode and "No devices" not in said:
            self.notices.append(f"{command[0]} exited with {answer.returncode}: {said[:200]!r}")
        return answer.stdout.decode(errors="replace") if answer.stdout or not answer.returncode else None

    def quietly(self) -> "Tools":
        """For what an older tool may not know."""
        return self._replace(notices=[])


def whole_number(figure: object) -> int | None:
    """The tools write "N/A" and the like for what they cannot tell."""
    digits = str(figure).strip().partition(" ")[0].partition(".")[0]
    return int(digits) if digits.isascii() and digits.isdecimal() and len(digits) < 20 else None
