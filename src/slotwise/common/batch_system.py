"""`BatchSystem`, through which pilots reach a site, and the parts that its implementations share.

Those parts are a private folder at the site, and shell snippets. Files travel inside the shell's input and
through its built-in printf, so no command line holds them.
"""

import base64
import io
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from shlex import quote
from typing import Final, Literal, Protocol

from msgspec import Struct

from slotwise.common.ssh import Connection, Refused, digest
from slotwise.errors import UnreachableError
from slotwise.model.snapshot import Snapshot

Ending = Literal["completed", "failed", "cancelled", "timeout", "preempted", "node lost"]
JobState = Literal["queued", "running", "held", "unknown"] | Ending
MOST_CANCELLED: Final = 100
"""In one call."""


class Size(Struct, frozen=True, order=True):
    """The size of a pilot, or of a hole for one, on one node."""

    cpus: int
    """Its cpus."""
    seconds: int
    """Its walltime."""
    memory: int = 0
    """Its memory in MB. 0 leaves it to the site."""
    gpus: int = 0
    """Its GPUs."""


class Submission(Struct, frozen=True):
    tags: list[str]
    """One job for each. A tag is `FACTORY-NUMBER`, of letters and digits, and the numbers are consecutive."""
    size: Size
    script: str
    """For /bin/sh. It finds its tag in $SLOTWISE_PILOT, and the secrets in the folder $SLOTWISE_SECRETS."""
    secrets: dict[str, bytes] = {}
    """Files that only the user may read, and that no command line or job attribute holds."""
    avoid: frozenset[str] = frozenset()
    """Hosts."""
    archives: tuple[str, ...] = ()
    """Files at the site, for a batch system that can bring them to nodes that do not see them."""


class BatchJob(Struct, frozen=True):
    tag: str
    id: str
    state: JobState
    """An `Ending` only on the site's own word."""
    host: str = ""
    start: int | None = None
    end: int | None = None
    reason: str = ""


class BatchSystem(Protocol):
    """A site's batch system, as far as one factory's jobs go: it sees and touches only those with its tags.

    Each call is one round trip, and may raise UnreachableError. A query that fails never passes for an
    empty queue. After a failed `submit` the jobs may or may not exist, unless the error is a `Refused`.
    """

    def submit(self, submission: Submission) -> dict[str, str]:
        """The ids, by tag."""

    def jobs(self) -> list[BatchJob]:
        """With those that ended lately, as far as the site still tells."""

    def absent(self, tags: list[str]) -> set[str]:
        """Those that a second source, beside `jobs`, positively shows not to be there. It changes nothing."""

    def cancel(self, tags: list[str], only_queued: bool = False) -> None:
        """At most MOST_CANCELLED. With `only_queued`, one that has started meanwhile is spared.

        Queued ones are cancelled even if `jobs` leaves them out.
        """

    def output(self, tags: list[str]) -> dict[str, str]:
        """The end of what each printed. It then deletes their files."""

    def snapshot(self) -> Snapshot | None:
        """None where the site's nodes cannot be seen, as behind a grid resource."""

    def close(self, clean: bool = False) -> list[str]:
        """With `clean`, also remove its own files from the site. It returns the folders that hold others."""


OUTPUT_BYTES: Final = 8192
RELAY_PROGRAM, RELAY_ADDRESSES = "relay.py", "relay"
_OWN_FILES: Final = (
    r"\./(secrets-[0-9a-f]{16}(\.tar)?|pilot-[0-9a-f]{16}\.sh|new\.[0-9]+|job-names|pilots\.sub"
    r"|[0-9]+\+[0-9]+\.out|[0-9]+\.(out|log)|relay(\.py)?)"
)
_KILLED: Final = range(128, 193)
"""The statuses of a command that a signal ended."""

SCRIPT_HEAD: Final = """\
#!/bin/sh
[ -n "$BASH_VERSION" ] || ! command -v bash >/dev/null || exec bash "$0" "$@"
"""
"""Set-up lines are often written for bash: `source`, `module load`."""


@dataclass(frozen=True)
class CommandResult:
    """The exit status and output of a command that was run through `attempt`."""

    status: int
    said: str

    @classmethod
    def read(cls, answer: str) -> "CommandResult":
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


def _expanded(folder: str) -> str:
    """As a word for the site's shell, which fails if one of its variables is not set."""
    pieces = re.split(
        r"\$\{?([A-Za-z_]\w*)\}?", folder if folder.startswith(("/", "$")) else f"$HOME/{folder}"
    )
    return "".join(
        f'"${{{each}:?}}"' if index % 2 else each and quote(each) for index, each in enumerate(pieces)
    )


class SiteFiles:
    """One factory's private folder at a site, and the tags after which the files there are named."""

    def __init__(
        self, connection: Connection, name: str, factory: str, *, base: str, task_files: str, owns_base: bool
    ) -> None:
        """The folder is in `base`, beside `task_files`. With `owns_base`, cleaning removes `base` too."""
        self.connection, self.factory = connection, factory
        self.site = name if re.fullmatch(r"[\w.-]+", name, re.ASCII) else digest(name.encode())
        """Two sites may be one cluster, so jobs and files bear this too."""
        self.base = _expanded(base)
        self._task_files, self._owns_base = f"{self.base}/{task_files}", owns_base
        self._path = f"{self.base}/{quote(f'{factory}-{self.site}')}"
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
        import tarfile  # only a submission needs it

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
        tasks = self._task_files
        script = f"""clean_up() {{ {self.visit(own)} || return
            rm -rf {tasks}/{self.factory}-inputs
            for f in {self._path} {tasks}/{self.factory}-*; do
              [ ! -d "$f" ] || rmdir "$f" 2>/dev/null || printf '%s\\n' "$f"
            done
            rmdir {tasks} {self.base if self._owns_base else ""} 2>/dev/null; true; }}"""
        try:
            return self.connection.ask(script, "clean_up")[0].splitlines()
        finally:
            self.connection.close()
