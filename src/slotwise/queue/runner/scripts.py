"""A job's script: its tasks run the text that was submitted, whatever has become of the file since.

A shell reads its script as it goes, so it is given a copy. But scripts find their files and their own name
through `$0` and `BASH_SOURCE`, so a task takes the first of these ways that is open to it:

1. A shell is given the script's own relative path, but starts in a private folder where that path leads to
   the copy. The copy's first line goes to the job's directory, where it leads to the script.
2. A shell sources the copy and is told the script's name, if the script would not notice.
3. A hidden copy lies beside the script.
4. The script runs in place, and the task fails if it is edited meanwhile. This comes before 3 for a script
   that uses its own name.
"""

import os
import re
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from slotwise.queue.messages import LARGEST_SCRIPT, Program
from slotwise.queue.runner.slurm_path import keeping_commands, quoted, watching_path

_INTERPRETER: Final = re.compile(rb"#![ \t]*([^ \t\n]+)[ \t]*(.*?)[ \t]*(?:\n|\Z)")
"""The kernel passes all that follows the program as one argument."""
_SHELL: Final = re.compile(rb"(?:/\S*/env +|(?:/\S*)?/)((?:ba|da|z|m?k)?sh)(?: +-([aeflux]+|-login))?")
_KEEP_NAME_WHEN_SOURCING: Final = (b"sh", b"bash", b"dash")
_MINDS_SOURCING: Final = re.compile(
    rb"BASH_SOURCE|FUNCNAME|ZSH_EVAL_CONTEXT|\.sh\.file|\bcaller\b|\breturn\b[ 0-9]*(?:\)|2>|&>|> ?/dev/null)"
)
_USES_ITS_NAME: Final = re.compile(
    rb"""basename[ -]+["']?\$\{?(?:0|BASH_SOURCE)|\$\{(?:0|BASH_SOURCE(?:\[0\])?)##\*/|\$\{?0(?::[aA])?:t"""
)
_SETTLED_SECONDS: Final = 60
"""A file that was written since may be one that a loop rewrites for each job."""
_SLURMS_NAME: Final = "slurm_script"
_SOURCED_NAME: Final = ".slurm_script"


class Script:
    """The script of one seat, and the copies that have been made of it."""

    def __init__(
        self, program: Program, scratch: Path, seat: bytes, variables: Mapping[bytes, bytes]
    ) -> None:
        """`seat` is unique among all runners' seats. The `variables` are those that its tasks share."""
        self._text, self._runs_copy, self._variables = program.script, program.runs_copy, variables
        self._tag = os.fsdecode(seat).replace(":", "-")
        self._folder = scratch / str(program.job) / f"script-{self._tag}"
        self._start = self._folder / "start"
        self._copies: set[Path] = set()
        self._in_place: tuple[Path, tuple[int, ...]] | None = None
        named = _INTERPRETER.match(self._text)
        self.interpreter: Final[list[bytes]] = list(filter(None, named.groups())) if named else []
        shell = _SHELL.fullmatch(b" ".join(self.interpreter) or b"/bin/bash")
        self._shell = shell[1] if shell else b""
        self._is_login = bool(shell and b"l" in (shell[2] or b""))
        self._may_source = bool(shell) and not _MINDS_SOURCING.search(self._text)
        self._prologue = keeping_commands(self._text, self._shell, self._is_login, variables)

    def command(self, name: bytes, found: bytes | None, default_shell: list[bytes]) -> list[bytes]:
        """The words in the place of `name`, which was `found` on the path.

        Call it in the job's directory. It returns in the one where the words are to run.
        """
        shell, self._in_place = self.interpreter or default_shell, None
        if self._runs_copy:
            copy = self._copy(self._folder / _SLURMS_NAME)
            return (
                self._sourcing(shell, _SOURCED_NAME, copy) if self._prologue and self._may_source else [copy]
            )
        here = name if b"/" in name else b"./" + name
        places = [each for each in (found, here) if each and _holds(Path(os.fsdecode(each)), self._text)]
        place = places[0] if places else found or here
        path = Path(os.fsdecode(place))
        if not path.is_absolute() and self._may_start_elsewhere():
            self._enter_start(path)
            return [*shell, place]
        if self._may_source and self._shell in _KEEP_NAME_WHEN_SOURCING:
            return self._sourcing(shell, path.name, place)
        return [self._near(path.absolute())]

    def fault(self) -> str:
        """Why the task that has just ended cannot be trusted, if it cannot."""
        with suppress(OSError):
            if self._in_place and _version(self._in_place[0]) != self._in_place[1]:
                return "its script was edited while it ran in place, so it may have run some of the new text"
        return ""

    def remove_copies(self) -> None:
        for copy in self._copies:
            with suppress(OSError):
                copy.unlink()
        shutil.rmtree(self._start, ignore_errors=True)
        with suppress(OSError):
            self._folder.rmdir()

    def _may_start_elsewhere(self) -> bool:
        """Profiles run before the first line, and ksh makes `.sh.file` absolute before it."""
        profiles = filter(None, map(self._variables.get, (b"BASH_ENV", b"SLOTWISE_BASH_ENV")))
        would_notice = self._is_login or b".sh.file" in self._text
        return bool(self._shell) and not would_notice and all(each.startswith(b"/") for each in profiles)

    def _enter_start(self, path: Path) -> None:
        start = self._start.joinpath(*["_"] * path.parts.count(".."))
        last = self._variables.get(b"OLDPWD")
        restore = b"unset OLDPWD; export OLDPWD" if last is None else b"OLDPWD=" + quoted(last)
        back = b"cd %s >/dev/null || exit; %s; " % (quoted(self._variables[b"PWD"]), restore)
        # It shares the first line, to keep the script's line numbers. `sh -x` does not show it.
        self._copy(start / path, b"{ %s%s} 2>/dev/null; " % (back, self._prologue))
        os.chdir(start)

    def _sourcing(self, shell: list[bytes], file: str, name: bytes) -> list[bytes]:
        copy = self._copy(self._folder / file, watching_path(self._shell, self._variables))
        return [*shell, b"-c", self._prologue + b". " + quoted(copy), name]

    def _near(self, path: Path) -> bytes:
        """A file with the text, in the script's folder if there is one."""
        version = None
        with suppress(OSError):
            version = _version(path) if _holds(path, self._text) else None
        is_settled = version and version[0] < time.time_ns() - _SETTLED_SECONDS * 10**9
        if not (is_settled and _USES_ITS_NAME.search(self._text)):
            with suppress(OSError):
                return self._hide_beside(path)
        if version and _holds(path, self._text):  # again, now that a later edit will be noticed
            self._in_place = path, version
            return bytes(path)
        if os.path.lexists(path):
            why = "it has changed since it was submitted, and its folder takes no copy of the old text"
            raise OSError(0, f"{why}; `slotwise retry` runs the new one")
        return self._copy(self._folder / path.name)

    def _hide_beside(self, path: Path) -> bytes:
        """A link gets a hidden link, as a script may look for its files beside either end."""
        original = Path(os.path.realpath(path))  # `resolve` raises on a loop of links
        hidden, copy = (each.with_name(f".slotwise-{self._tag}-{each.name}") for each in (path, original))
        self._copy(copy)
        if not hidden.exists():
            self._copies.add(hidden)
            hidden.symlink_to(copy)
        return bytes(hidden)

    def _copy(self, path: Path, first: bytes = b"") -> bytes:
        """An earlier task of the seat may have changed or removed it."""
        if not (path in self._copies and _holds(path, first + self._text)):
            self._copies.add(path)
            try:
                if path.is_relative_to(self._folder):
                    self._folder.parent.mkdir(0o700, exist_ok=True)
                    self._folder.mkdir(0o700, exist_ok=True)
                    path.parent.mkdir(0o700, parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
                    file.write(first + self._text)
            except OSError as error:
                raise OSError(0, f"it cannot be copied to {path.parent}: {error.strerror}") from None
        return bytes(path)


def with_current_script(program: Program) -> Program:
    """A retry runs the file as it now is, and a later edit must not reach that either."""
    with suppress(OSError, ValueError):
        if program.rereads_script and b"/" in program.command[0]:
            path = Path(*map(os.fsdecode, (program.directory, program.command[0])))
            if (
                path.is_file()
                and path.stat().st_size <= LARGEST_SCRIPT
                and _INTERPRETER.match(text := path.read_bytes())
            ):
                return replace(program, script=text)
    return program


def _holds(path: Path, text: bytes) -> bool:
    with suppress(OSError):
        return path.is_file() and path.stat().st_size == len(text) and path.read_bytes() == text
    return False


def _version(path: Path) -> tuple[int, int, int]:
    """What an edit changes, beginning with its time."""
    found = path.stat()
    return found.st_mtime_ns, found.st_size, found.st_ino
