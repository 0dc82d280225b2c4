"""A coaster service: a command that runs for as long as the factory does, and tells two ports."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.errors import UnreachableError
from slotwise.pilots.guests.scripts import exports, filled

GRACE: Final = 5
_LOG: Final = "service.log"
_WATCHER: Final = f"trap '' TERM; read -r _; kill -TERM 0; sleep {GRACE}; kill -KILL 0"
"""Leads the service's process group, and ends it if the factory dies."""


class _Port(NamedTuple):
    role: str
    files: tuple[str, str]
    """As Swift's `start-swift-service 1` names them. It writes the second late, with 0 for a failure."""
    line: str


_PORTS: Final = (
    _Port("service", ("service-0.sport", "service.sports"), "Started coaster service"),
    _Port("worker", ("service-0.wport", "service.wports"), "Worker connection URL"),
)


class Ports(NamedTuple):
    service: int
    worker: int


class Service:
    def __init__(self, command: str, site: str, folder: Path) -> None:
        """It runs in `folder`, which no other shares, so whatever ports appear there are its own."""
        self._folder = folder
        self._seen: list[str] = []
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in (name for port in _PORTS for name in port.files):
            (folder / name).unlink(missing_ok=True)
        values = {"site": site} | {f"{port.role}_port_file": str(folder / port.files[0]) for port in _PORTS}
        script = "\n".join([*exports(values), filled(command, values)])
        quiet = subprocess.DEVNULL
        self._watcher = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHER], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
        )
        with (folder / _LOG).open("wb") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", script],
                stdin=quiet,
                stdout=log,
                stderr=log,
                cwd=folder,
                process_group=self._watcher.pid,
            )

    def check(self) -> None:
        if (status := self._process.poll()) is not None:
            raise self.failure(
                f"ended with status {status}" if status >= 0 else f"was killed by signal {-status}"
            )

    def ports(self) -> Ports | None:
        """None until two looks in a row show the same, since a file may be caught half written."""
        self.check()
        before, self._seen = self._seen, [self._told(port) for port in _PORTS]
        if before != self._seen:
            return None
        for port, told in zip(_PORTS, self._seen, strict=True):
            if told and not (re.fullmatch("[0-9]{1,5}", told) and 0 < int(told) < 1 << 16):
                raise self.failure(f"gave {told[:20]!r} as its {port.role} port")
        return Ports(*map(int, self._seen)) if all(self._seen) else None

    def failure(self, what: str) -> UnreachableError:
        log = self._folder / _LOG
        said = " ".join(_text(log, last=300).split())
        return UnreachableError(f"its service {what}" + (f": {said} (see {log})" if said else ""))

    def ask_to_stop(self) -> None:
        self._signal(signal.SIGTERM)

    def stop(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE)
        self._signal(signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._watcher.communicate()

    def _signal(self, number: int) -> None:
        if self._watcher.returncode is None:  # until it is reaped, the group's id can be no other's
            with suppress(ProcessLookupError):
                os.killpg(self._watcher.pid, number)

    def _told(self, port: _Port) -> str:
        printed = re.findall(rf"{port.line}: \S+:(\d+)/?\s", _text(self._folder / _LOG))
        written = (_text(self._folder / name).strip() for name in port.files)
        return next(filter(None, [*written, *printed]), "")


def _text(path: Path, last: int = 1 << 20) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - last))
            return file.read(last).decode(errors="replace")
    except OSError:
        return ""
