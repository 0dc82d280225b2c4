"""Keeps the queue's `srun` and the rest within reach of a batch script whose shell reads no `BASH_ENV`."""

import os
import re
import shlex
from collections.abc import Mapping
from typing import Final

from slotwise.slurm import BASH_ENV, COMMANDS, COMMANDS_FOLDER

_MAY_CHANGE_PATH: Final = re.compile(rb"\b(?:PATH|path)\+?=|(?<![^\s;&|({])(?:\.|source|module|eval)\s")
_LOOKS_UP_OR_DEFINES: Final = rb"\b(?:command -[vV]|which|type|whence|function) +(?:-\w+ +)?%s\b|\b%s *\(\)"
"""An alias would show there."""


def keeping_commands(script: bytes, shell: bytes, is_login: bool, variables: Mapping[bytes, bytes]) -> bytes:
    """What the shell is to run after its profiles and before the script, if anything.

    A login profile may set `BASH_ENV` itself, so bash needs this too. It expands no aliases in a script.
    """
    folder = variables.get(COMMANDS_FOLDER.encode(), b"")
    if not (shell and folder and os.access(folder + b"/srun", os.X_OK)):
        return b""
    first = b"case $PATH in %s:*) ;; *) PATH=%s:$PATH; export PATH;; esac; " % (
        quoted(folder),
        quoted(folder),
    )
    steps = [first] if is_login or shell == b"zsh" else []  # every zsh reads .zshenv
    script = re.sub(rb"(?m)^#.*", b"", script)
    if shell != b"bash" and _MAY_CHANGE_PATH.search(script):
        steps += (
            b"alias %s=%s; " % (name, quoted(quoted(folder + b"/" + name)))
            for name in map(str.encode, COMMANDS)
            if name in script and not re.search(_LOOKS_UP_OR_DEFINES % (name, name), script)
        )
    return b"".join(steps)


def watching_path(shell: bytes, variables: Mapping[bytes, bytes]) -> bytes:
    """What sets the traps of `BASH_ENV` again, at the beginning of a script that bash sources.

    Bash suspends an earlier DEBUG trap there, and a login profile may have set another `BASH_ENV`.
    """
    folder = variables.get(COMMANDS_FOLDER.encode(), b"")
    if not (shell == b"bash" and folder and os.access(file := folder + b"/" + BASH_ENV.encode(), os.R_OK)):
        return b""
    watch = b"1" if variables.get(b"SLOTWISE_WATCH_PATH") else b""
    return b"{ SLOTWISE_BASH_ENV= SLOTWISE_WATCH_PATH=%s . %s; } 2>/dev/null; " % (watch, quoted(file))


def quoted(word: bytes) -> bytes:
    return os.fsencode(shlex.quote(os.fsdecode(word)))
