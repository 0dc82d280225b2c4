"""Runs a batch of commands in one shell, here or over one ssh connection, and gives all answers or none."""

import mmap
import os
import re
import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, Final

from slotwise.errors import InputError, UnreachableError

LOCAL_SHELL: Final = ("/bin/sh",)
TIMEOUT_VARIABLE: Final = "SLOTWISE_TIMEOUT"
USUAL_TIMEOUT: Final = 60


def remote_shell(host: str) -> tuple[str, ...]:
    if not re.fullmatch(r"[^\s-]\S*", host):
        raise InputError(f"--ssh takes HOST or USER@HOST, not {host!r}")
    return ("ssh", "-T", "-o", "ConnectTimeout=15", "--", host, "/bin/sh")


def fresh_mark() -> str:
    """A word that no text written earlier can hold."""
    return "m" + os.urandom(6).hex()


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
            said = " ".join(errors.read().decode(errors="replace").split())[-300:]
            problem = f"`{culprit}` {failure or 'was cut short'}"
            raise UnreachableError(f"{problem}: {said}" if said else problem)
    return answers[1:]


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
