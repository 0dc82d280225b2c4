"""The way to a site's commands: a local shell, or the user's own ssh over one connection that stays open.

Control sockets are named relative to a private folder in which ssh starts, so no path is ever too long.
"""

import hashlib
import math
import shlex
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from slotwise.common.batch import Refused
from slotwise.common.commands import LOCAL_SHELL, run_batch, time_limit
from slotwise.errors import UnreachableError

_ALWAYS: Final = ("ConnectTimeout=15", "RemoteCommand=none")
_MASTER: Final = ("ControlMaster=auto", "ServerAliveInterval=30", "ServerAliveCountMax=4")
_CLIENT: Final = ("BatchMode=yes", "ControlMaster=no", "ClearAllForwardings=yes")
_NEEDS_A_PERSON: Final = ("Permission denied", "Host key verification failed", "authentication failures")

# One line that any login shell, csh too, passes on. A profile that reads its input must not get the script.
_LOGIN_SHELL: Final = (
    'case $SHELL in */bash|*/zsh|*/ksh) login=$SHELL;; *) login=/bin/sh;; esac; export SLOTWISE_PATH="$PATH";'
    ' exec timeout -s KILL {seconds} "$login" -l -c "exec /bin/sh <&9 9<&-" 9<&0 </dev/null'
)
_BOTH_PATHS: Final = "PATH=$PATH:$SLOTWISE_PATH; unset SLOTWISE_PATH\n"


class Connection:
    """To this machine. One call runs at a time."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder, self._turn = folder, threading.Lock()

    def run(self, preamble: str, commands: Sequence[str]) -> list[memoryview]:
        """As `run_batch`. It raises Refused if the site was never asked."""
        with self._turn:
            return self._run(preamble, commands)

    def ask(self, preamble: str, *commands: str) -> list[str]:
        return [str(answer, errors="replace") for answer in self.run(preamble, commands)]

    def close(self) -> None:
        """Ends a connection that can be made again without the user."""

    def _run(self, preamble: str, commands: Sequence[str]) -> list[memoryview]:
        return run_batch(LOCAL_SHELL, preamble, commands, self._folder)


class SshConnection(Connection):
    """Through the first master that lives: the one from `log_in`, its own, or one in the user's config."""

    def __init__(self, folder: Path, host: str) -> None:
        super().__init__(folder)
        self._host = host
        name = hashlib.sha256(host.encode()).hexdigest()[:12]
        self._typed, self._automatic = (f"ControlPath=ssh-{name}-{kind}" for kind in ("typed", "automatic"))

    def log_in(self) -> None:
        """On the terminal, where ssh may ask what it likes."""
        if self._control("check", self._typed) or self._control("check"):
            return
        command = [*self._ssh(self._typed, *_MASTER, "ControlPersist=7d"), "true"]
        try:
            # The master stays, and must not hold a pipe that somebody reads to its end.
            done = subprocess.run(
                command, cwd=self._folder, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
            )
        except OSError as error:
            raise UnreachableError(f"`ssh` could not be run: {error.strerror}") from None
        if done.returncode:
            raise UnreachableError(f"ssh could not log in to {self._host}")

    def log_out(self) -> None:
        self._control("exit", self._typed)
        self.close()

    def close(self) -> None:
        self._control("exit", self._automatic)

    def _run(self, preamble: str, commands: Sequence[str]) -> list[memoryview]:
        # Ending the client here ends nothing there, so the site keeps the time limit too.
        remote = shlex.join(["/bin/sh", "-c", _LOGIN_SHELL.format(seconds=math.ceil(time_limit()) + 1)])
        shell = [*self._ssh(*self._master(), *_CLIENT), remote]
        return run_batch(shell, _BOTH_PATHS + preamble, commands, self._folder)

    def _master(self) -> Sequence[str]:
        """The options that lead to a live one."""
        for options in ([self._typed], [self._automatic], []):
            if self._control("check", *options):
                return options
        opening = self._ssh(self._automatic, *_MASTER, "BatchMode=yes", "ControlPersist=1h")
        try:
            run_batch([*opening, "/bin/sh"], "", [], self._folder)
        except UnreachableError as error:
            needs_person = any(words in str(error) for words in _NEEDS_A_PERSON)
            advice = " Run `slotwise pilots check` in a terminal to log in." if needs_person else ""
            raise Refused(f"{self._host}: {error}{advice}") from None
        return [self._automatic]

    def _control(self, request: str, *options: str) -> bool:
        command = ["ssh", "-O", request, *self._ssh(*options)[1:]]
        with suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(
                command, cwd=self._folder, input=b"", capture_output=True, timeout=time_limit()
            )
            return not done.returncode
        return False

    def _ssh(self, *options: str) -> list[str]:
        return ["ssh", "-T", *(f"-o{option}" for option in (*_ALWAYS, *options)), "--", self._host]


def connect(folder: Path, host: str | None) -> Connection:
    return SshConnection(folder, host) if host else Connection(folder)
