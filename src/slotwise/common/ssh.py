"""Runs shell commands on this machine or over ssh, a batch at a time, and gives all answers or none.

`run_batch` is one round trip. A `Connection` makes many, over one ssh master connection that stays open.
"""

import math
import mmap
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, Final

from slotwise.errors import InputError, UnreachableError

LOCAL_SHELL: Final = ("/bin/sh",)
TIMEOUT_VARIABLE: Final = "SLOTWISE_TIMEOUT"
USUAL_TIMEOUT: Final = 60
LONGEST_QUOTED: Final = 100

_ALWAYS: Final = ("ConnectTimeout=15", "RemoteCommand=none")
_NO_FORWARDINGS: Final = "ClearAllForwardings=yes"
"""Those in the user's configuration are for the user's own logins, which would find their ports taken."""
_MASTER: Final = ("ControlMaster=auto", "ServerAliveInterval=30", "ServerAliveCountMax=4", _NO_FORWARDINGS)
_CLIENT: Final = ("BatchMode=yes", "ControlMaster=no", _NO_FORWARDINGS)
_NEEDS_A_PERSON: Final = ("Permission denied", "Host key verification failed", "authentication failures")

# One line that any login shell, csh too, passes on. A profile that reads its input must not get the script.
_LOGIN_SHELL: Final = (
    'case $SHELL in */bash|*/zsh|*/ksh) login=$SHELL;; *) login=/bin/sh;; esac; export SLOTWISE_PATH="$PATH";'
    ' exec timeout -s KILL {seconds} "$login" -l -c "exec /bin/sh <&9 9<&-" 9<&0 </dev/null'
)
_RECEIVE: Final = (
    'new=$0.$$; cat > "$new" && [ "$(wc -c < "$new")" = "$1" ] && mv -f "$new" "$0"'
    ' || { rm -f "$new"; exit 1; }'
)
_SLOWEST_UPLOAD: Final = 10_000
"""Bytes a second."""
_TIME_TO_PART: Final = 3.0
_BOTH_PATHS: Final = "PATH=$PATH:$SLOTWISE_PATH; unset SLOTWISE_PATH\n"
_logins: Final[dict[str, threading.Lock]] = {}


class Refused(UnreachableError):
    """The site said no, or was never asked, so the call has certainly had no effect."""


class ForwardingRefused(Refused):
    """The site's sshd would not listen for ssh."""


def remote_shell(host: str) -> tuple[str, ...]:
    if not re.fullmatch(r"[^\s-]\S*", host):
        raise InputError(f"--ssh takes HOST or USER@HOST, not {host!r}")
    return ("ssh", "-T", "-o", "ConnectTimeout=15", "--", host, "/bin/sh")


def fresh_mark() -> str:
    """A word that no text written earlier can hold."""
    return "m" + os.urandom(6).hex()


def digest(content: bytes) -> str:
    import hashlib  # it loads OpenSSL, which `showbf` does without

    return hashlib.sha256(content).hexdigest()[:16]


def run_batch(
    shell: Sequence[str],
    preamble: str,
    commands: Sequence[str],
    unattended_in: Path | None = None,
    patience: int = 1,
) -> list[memoryview]:
    """The output of each command, in order. The first that fails ends the batch.

    No error quotes the preamble. With `unattended_in`, the shell starts in that folder and cannot prompt.
    The batch may take `patience` times the usual time limit.
    """
    mark = fresh_mark()
    # The first mark sets the answers apart from whatever a login prints.
    steps = [preamble, f"echo {mark}", *(f"{each} </dev/null || exit; echo {mark}" for each in commands)]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        failure = _run(shell, "\n".join([*steps, "exit", ""]), output, errors, unattended_in, patience)
        answers = _split(output, f"{mark}\n".encode(), len(commands) + 1)
        if failure or len(answers) <= len(commands):
            culprit = commands[min(len(answers), len(commands)) - 1] if answers else shell[0]
            errors.seek(0)
            said = _last_words(errors.read())
            ending = "was cut short" if answers else "ended before it ran any command"
            problem = f"`{_short_name(culprit)}` {failure or ending}"
            raise UnreachableError(f"{problem}: {said}" if said else problem)
    return answers[1:]


def _short_name(command: str) -> str:
    """A long command goes by its program, so that its flags and shell syntax do not bury what it said."""
    program = re.search(r"(?<![\w$-])[a-z][\w-]*(?= [-a-z])", command)
    return program[0] if program and len(command) > LONGEST_QUOTED else command


def _run(
    shell: Sequence[str],
    script: str,
    output: IO[bytes],
    errors: IO[bytes],
    folder: Path | None,
    patience: int,
) -> str:
    """What went wrong, if anything. Large output reaches a file much faster than it crosses a pipe."""
    seconds = time_limit() * patience
    # ssh stays in the terminal's group, where it may ask for a password.
    is_apart = shell[0] != "ssh" or folder is not None
    env = os.environ | {"SSH_ASKPASS_REQUIRE": "never"} if folder else None
    try:
        process = subprocess.Popen(
            shell,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=errors,
            start_new_session=is_apart,
            cwd=folder,
            env=env,
        )
    except OSError as error:
        return f"could not be run: {error.strerror}"
    # Waiting with a time limit would poll, and notice the end up to 50 ms late.
    waiter = threading.Thread(target=process.communicate, args=(script.encode(),), daemon=True)
    waiter.start()
    try:
        waiter.join(seconds)
    finally:
        if is_late := process.returncode is None:
            with suppress(ProcessLookupError):
                (os.killpg if is_apart else os.kill)(process.pid, signal.SIGKILL)
            waiter.join()
    if is_late:
        return f"gave no answer in {seconds:g} s ({TIMEOUT_VARIABLE} sets the limit)"
    return "failed" if process.returncode else ""


def _last_words(output: bytes) -> str:
    return " ".join(output.decode(errors="replace").split())[-300:]


def time_limit() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or str(USUAL_TIMEOUT)
    if not re.fullmatch(r"\d{1,6}(\.\d+)?", text) or not float(text):
        raise InputError(f"{TIMEOUT_VARIABLE} must be a number of seconds, not {text!r}")
    return float(text)


def _split(output: IO[bytes], mark: bytes, most: int) -> list[memoryview]:
    """What stands before each mark, without copying it. The first answer may be vast, and is not searched."""
    if not os.fstat(output.fileno()).st_size:
        return []
    whole = mmap.mmap(output.fileno(), 0, access=mmap.ACCESS_READ)
    first, end = whole.find(mark), len(whole)
    ends: list[int] = []
    while len(ends) < most - 1 and (end := whole.rfind(mark, first + 1, end)) >= 0:
        ends.insert(0, end)
    bounds = pairwise([-len(mark), first, *ends]) if first >= 0 else ()
    return [memoryview(whole)[before + len(mark) : after] for before, after in bounds]


class Connection:
    """Runs a site's commands in a shell on this machine, one batch at a time."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder, self._lock = folder, threading.Lock()

    def run(self, preamble: str, commands: Sequence[str]) -> list[memoryview]:
        """As `run_batch`. It raises Refused if the site was never asked."""
        with self._lock:
            return self._run(preamble, commands)

    def ask(self, preamble: str, *commands: str) -> list[str]:
        return [str(answer, errors="replace") for answer in self.run(preamble, commands)]

    def upload(self, source: Path, target: str) -> None:
        """Copies a file to the site, whole or not at all."""
        size = source.stat().st_size
        command = self._command(["/bin/sh", "-c", _RECEIVE, target, str(size)])
        seconds = time_limit() + size / _SLOWEST_UPLOAD
        with source.open("rb") as content:
            try:
                done = subprocess.run(
                    command, cwd=self._folder, stdin=content, capture_output=True, timeout=seconds
                )
            except subprocess.TimeoutExpired:
                raise Refused(f"{target} had not arrived after {seconds:.0f} s") from None
        if done.returncode:
            raise Refused(f"cannot write {target}: {_last_words(done.stderr)}")

    def close(self) -> None:
        """Ends a connection that can be made again without the user."""

    def _command(self, words: Sequence[str]) -> list[str]:
        """What runs them at the site."""
        return list(words)

    def _run(self, preamble: str, commands: Sequence[str]) -> list[memoryview]:
        return run_batch(LOCAL_SHELL, preamble, commands, self._folder)


class SshConnection(Connection):
    """Runs them through the first live master: the one from `log_in`, its own, or one in the user's config.

    Control sockets are named relative to the private folder in which ssh starts, so no path is too long.
    """

    def __init__(self, folder: Path, host: str) -> None:
        super().__init__(folder)
        self._host = host
        self.needs_person = False
        """The last try to log in lacked a password or a code."""
        name = digest(host.encode())[:12]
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
        self.drop()

    def close(self) -> None:
        """What still uses it, such as another site's tunnel, may finish."""
        self._control("stop", self._automatic)

    def drop(self) -> None:
        """As `close`, but at once."""
        self._control("exit", self._automatic)

    def is_open(self) -> bool:
        return self._live_master() is not None

    @contextmanager
    def session(self, words: Sequence[str], forwarding: str) -> "Iterator[subprocess.Popen[bytes]]":
        """Runs a program at the site, with pipes for its input and all its output.

        `forwarding` is cancelled when it ends, even if this process is killed, or the master would keep it.
        """
        cancel = shlex.join(self._forwarding("cancel", forwarding))
        command = [
            "/bin/sh",
            "-c",
            f'trap : TERM; "$@"; exec {cancel} >/dev/null 2>&1',
            "-",
            *self._command(words),
        ]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command,
            0,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT,
            cwd=self._folder,
            start_new_session=True,
        ) as process:
            assert process.stdin is not None
            try:
                yield process
            finally:
                process.stdin.close()
                try:
                    process.wait(_TIME_TO_PART)
                except subprocess.TimeoutExpired:
                    os.killpg(process.pid, signal.SIGTERM)

    def forward(self, forwarding: str) -> None:
        """As `ssh -R` does, over the connection that is open."""
        if (done := self._call(self._forwarding("forward", forwarding))) is None or done.returncode:
            said = _last_words(done.stderr) if done else "it gave no answer"
            raise ForwardingRefused(f"{self._host} does not let ssh forward a Unix socket: {said}")

    def _forwarding(self, request: str, forwarding: str) -> list[str]:
        """It reads no configuration, or the request would cover the user's own forwardings too."""
        path = self._master()
        if not path:
            shown = self._call(["ssh", "-G", "--", self._host])
            found = re.findall(r"^controlpath (.+)", os.fsdecode(shown.stdout) if shown else "", re.MULTILINE)
            path = [f'ControlPath="{each.replace("%", "%%")}"' for each in found]
        return ["ssh", "-F", os.devnull, "-O", request, "-R", forwarding, *self._ssh(*path)[1:]]

    def _command(self, words: Sequence[str]) -> list[str]:
        return [*self._ssh(*self._master(), *_CLIENT), shlex.join(words)]

    def _run(self, preamble: str, commands: Sequence[str]) -> list[memoryview]:
        # Ending the client here ends nothing there, so the site keeps the time limit too.
        shell = self._command(["/bin/sh", "-c", _LOGIN_SHELL.format(seconds=math.ceil(time_limit()) + 1)])
        return run_batch(shell, _BOTH_PATHS + preamble, commands, self._folder)

    def _live_master(self) -> Sequence[str] | None:
        """The options that lead to one."""
        choices: tuple[list[str], ...] = ([self._typed], [self._automatic], [])
        return next((options for options in choices if self._control("check", *options)), None)

    def _master(self) -> Sequence[str]:
        """It logs in if need be. Of two threads, only one does."""
        with _logins.setdefault(self._automatic, threading.Lock()):
            self.needs_person = False
            if (options := self._live_master()) is not None:
                return options
            opening = self._ssh(self._automatic, *_MASTER, "BatchMode=yes", "ControlPersist=1h")
            try:
                run_batch([*opening, "/bin/sh"], "", [], self._folder)
            except UnreachableError as error:
                self.needs_person = any(words in str(error) for words in _NEEDS_A_PERSON)
                advice = " Run `slotwise pilots check` in a terminal to log in." * self.needs_person
                raise Refused(f"{self._host}: {error}{advice}") from None
            return [self._automatic]

    def _control(self, request: str, *options: str) -> bool:
        done = self._call(["ssh", "-O", request, *self._ssh(*options)[1:]])
        return done is not None and not done.returncode

    def _call(self, command: list[str]) -> "subprocess.CompletedProcess[bytes] | None":
        with suppress(OSError, subprocess.TimeoutExpired):
            return subprocess.run(
                command, cwd=self._folder, input=b"", capture_output=True, timeout=time_limit()
            )
        return None

    def _ssh(self, *options: str) -> list[str]:
        return ["ssh", "-T", *(f"-o{option}" for option in (*_ALWAYS, *options)), "--", self._host]


def log_out_everywhere(folder: Path) -> None:
    """Ends the masters that connections in this folder have opened, to whatever host."""
    for socket in folder.glob("ssh-*"):
        command = ["ssh", "-F", os.devnull, "-O", "exit", "-S", socket.name, "any"]
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, cwd=folder, input=b"", capture_output=True, timeout=time_limit())


def connect(folder: Path, host: str | None) -> Connection:
    return SshConnection(folder, host) if host else Connection(folder)
