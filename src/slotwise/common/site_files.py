"""What both batch systems share: a private folder at the site, tags, and the verdict on a submission.

Files travel inside the shell's input and through its built-in printf, so no command line holds them.
"""

import base64
import hashlib
import io
import os
import re
import tarfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from shlex import quote
from typing import Final

from slotwise.common.batch import Refused
from slotwise.common.connection import Connection
from slotwise.errors import UnreachableError
from slotwise.formats.settings.pilots import TASK_FILES, USUAL_FOLDER, Site

OUTPUT_BYTES: Final = 8192
_OWN_FILES: Final = (
    r"\./(secrets-[0-9a-f]{16}(\.tar)?|pilot-[0-9a-f]{16}\.sh|new\.[0-9]+|job-names|pilots\.sub"
    r"|[0-9]+\+[0-9]+\.out|[0-9]+\.(out|log))"
)
_KILLED: Final = range(128, 193)
"""The statuses of a command that a signal ended."""

SCRIPT_HEAD: Final = """\
#!/bin/sh
[ -n "$BASH_VERSION" ] || ! command -v bash >/dev/null || exec bash "$0" "$@"
"""
"""Set-up lines are often written for bash: `source`, `module load`."""


@dataclass(frozen=True)
class Verdict:
    """Of a command that was run through `attempt`."""

    status: int
    said: str

    @classmethod
    def read(cls, answer: str) -> "Verdict":
        said, _, status = answer.rstrip("\n").rpartition("\n")
        return cls(int(status) if status.isdecimal() else _KILLED.start, said.strip())

    def error(self, command: str, is_definite: bool = False) -> UnreachableError:
        kind = Refused if is_definite and self.status not in _KILLED else UnreachableError
        return kind(f"`{command}` failed: {' '.join(self.said.split())[-600:] or f'status {self.status}'}")


def attempt(name: str, body: str) -> str:
    """Defines a command that never fails, and prints all that `body` says and then its status."""
    return f"{name}() {{ ( {body}\n) 2>&1; printf '\\n%s\\n' $?; }}\n"


def emit(content: bytes) -> str:
    return f"printf %s '{base64.b64encode(content).decode()}' | base64 -d"


def store(name: str, content: bytes) -> str:
    """A command that writes a private file, whole or not at all."""
    return f"(umask 077; {emit(content)} > new.$$ && mv -f new.$$ {quote(name)})"


class SiteFiles:
    def __init__(self, connection: Connection, name: str, site: Site, factory: str) -> None:
        self.connection, self.factory = connection, factory
        self.site = name if re.fullmatch(r"[\w.-]+", name, re.ASCII) else digest(name.encode())
        """Two sites may be one cluster, so jobs and files bear this too."""
        base = site.folder.removeprefix("~/") or USUAL_FOLDER
        self._base = quote(base) if base.startswith("/") else f'"$HOME"/{quote(base)}'
        self._is_usual = not site.folder
        self._path = f"{self._base}/{quote(f'{factory}-{self.site}')}"
        self._salt = os.urandom(16)

    def number(self, tag: str) -> int | None:
        """None for a tag that is not this factory's."""
        found = re.fullmatch(rf"{re.escape(self.factory)}-([0-9]{{1,18}})", tag)
        return int(found[1]) if found else None

    def numbers(self, tags: Iterable[str]) -> list[int]:
        return [number for tag in tags if (number := self.number(tag)) is not None]

    def tag(self, number: int) -> str:
        return f"{self.factory}-{number}"

    def enter(self) -> str:
        """A command that makes the folder and goes there, if it is the user's own."""
        return f"(umask 077; mkdir -p {self._path}) && cd {self._path} && chmod 700 ."

    def visit(self, command: str) -> str:
        """Runs it in the folder, if there is one."""
        return f"( [ -d {self._path} ] || exit 0; cd {self._path} || exit; {command}\n)"

    def pack(self, secrets: Mapping[str, bytes]) -> tuple[str, bytes]:
        """A name that changes with the secrets but tells nothing of them, and their archive."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, content in sorted(secrets.items()):
                member = tarfile.TarInfo(PurePath(name).name)
                member.size, member.mode = len(content), 0o600
                archive.addfile(member, io.BytesIO(content))
        return f"secrets-{digest(self._salt + packed.getvalue())}", packed.getvalue()

    def collect(self, files: Mapping[str, list[str]]) -> dict[str, str]:
        """By tag, the end of those of its files that are named *.out. All of them are then deleted."""
        show = f'case $f in *.out) [ ! -f "$f" ] || tail -c {OUTPUT_BYTES} "$f";; esac'
        take = f'for f; do {show}; done; rm -f "$@"'
        commands = [f"take_output {' '.join(names)}" for names in files.values()]
        answers = self.connection.ask(f"take_output() {self.visit(take)}", *commands) if files else []
        return dict(zip(files, answers, strict=True))

    def close(self, clean: bool) -> list[str]:
        """Only the factory's own files are removed. It returns the folders that hold others."""
        if not clean:
            return []
        own = f"find . -maxdepth 1 -regextype posix-extended -regex '{_OWN_FILES}' -exec rm -rf {{}} +"
        tasks = f"{self._base}/{TASK_FILES}"
        script = f"""clean_up() {{ {self.visit(own)} || return
            for f in {self._path} {tasks}/{self.factory}-*; do
              [ ! -d "$f" ] || rmdir "$f" 2>/dev/null || printf '%s\\n' "$f"
            done
            rmdir {tasks} {self._base if self._is_usual else ""} 2>/dev/null; true; }}"""
        try:
            return self.connection.ask(script, "clean_up")[0].splitlines()
        finally:
            self.connection.close()


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
