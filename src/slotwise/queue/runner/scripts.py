"""A job's script: its tasks run the text that was submitted, whatever has become of the file since."""

import os
import re
import shlex
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

from slotwise.queue.messages import Program

_INTERPRETER: Final = re.compile(rb"#![ \t]*([^ \t\n]+)[ \t]*(.*?)[ \t]*(?:\n|\Z)")
"""The kernel passes all that follows the program as one argument."""
_SHELL: Final = re.compile(rb"(?:\S*/env +|\S*/)(?:ba|da)?sh(?: +-[aeflux]+)?")
_MINDS_SOURCING: Final = re.compile(rb"BASH_SOURCE|\breturn\b[ 0-9]*(?:2>|&>|> ?/dev/null)")
_SETTLED_SECONDS: Final = 60
"""A file that was written since may be one that a loop rewrites for each job."""
_SLURMS_NAME: Final = "slurm_script"


class Script:
    """The script of one seat, and the copies that have been made of it."""

    def __init__(self, program: Program, scratch: Path, seat: bytes) -> None:
        """`seat` is unique among all runners' seats."""
        self._text, self._runs_copy = program.script, program.runs_copy
        self._tag = os.fsdecode(seat).replace(":", "-")
        self._folder = scratch / str(program.job) / f"script-{self._tag}"
        self._copies: set[Path] = set()
        named = _INTERPRETER.match(self._text)
        self.interpreter: Final[list[bytes]] = list(filter(None, named.groups())) if named else []

    def command(self, name: bytes, found: bytes | None, shell: list[bytes]) -> list[bytes]:
        """The words in the place of `name`, which was `found` on the path. Call in the job's directory.

        A shell reads its script as it goes, so it is given a copy, and told the script's name. Where that
        would show, the copy lies beside the script, so that it finds the same files.
        """
        if self._runs_copy:
            return [self._copy(self._folder / _SLURMS_NAME)]
        here = name if b"/" in name else b"./" + name
        places = [each for each in (found, here) if each and self._is_in(Path(os.fsdecode(each)))]
        place = places[0] if places else found or here
        original = Path(os.path.realpath(os.fsdecode(place)))  # `resolve` raises on a loop of links
        is_shell = not self.interpreter or _SHELL.fullmatch(b" ".join(self.interpreter))
        if is_shell and not _MINDS_SOURCING.search(self._text):
            copy = shlex.quote(os.fsdecode(self._copy(self._folder / original.name)))
            return [*(self.interpreter or shell), b"-c", b". " + os.fsencode(copy), place]
        with suppress(OSError):
            if places and original.stat().st_mtime < time.time() - _SETTLED_SECONDS:
                return [place]
            return [self._copy(original.with_name(f".slotwise-{self._tag}-{original.name}"))]
        return [self._copy(self._folder / original.name)]

    def remove_copies(self) -> None:
        for copy in self._copies:
            with suppress(OSError):
                copy.unlink()
        with suppress(OSError):
            self._folder.rmdir()

    def _is_in(self, path: Path) -> bool:
        with suppress(OSError):
            return (
                path.is_file() and path.stat().st_size == len(self._text) and path.read_bytes() == self._text
            )
        return False

    def _copy(self, path: Path) -> bytes:
        """An earlier task of the seat may have changed or removed it."""
        if not (path in self._copies and self._is_in(path)):
            self._copies.add(path)
            try:
                if path.parent == self._folder:
                    self._folder.parent.mkdir(0o700, exist_ok=True)
                    self._folder.mkdir(0o700, exist_ok=True)
                path.unlink(missing_ok=True)
                with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
                    file.write(self._text)
            except OSError as error:
                raise OSError(0, f"it cannot be copied to {path.parent}: {error.strerror}") from None
        return bytes(path)
