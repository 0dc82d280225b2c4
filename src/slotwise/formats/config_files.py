"""What the readers of other programs' configuration files share.

That is: where a setting stands, the account of those that have no effect, the search for the files that a
config names, and the matching of its regular expressions.
"""

import os
import re
import sys
from collections.abc import Collection, Sequence
from itertools import product
from os.path import exists, isfile, islink, realpath
from pathlib import Path
from typing import Final, Literal, NamedTuple

from slotwise.errors import InputError


class Place(NamedTuple):
    """Where a setting was written."""

    path: str | None = None
    line: int | None = None

    def error(self, problem: str) -> InputError:
        return InputError(problem, self.path, self.line)

    def note(self, text: str) -> str:
        return str(self.error(text))


class Ignored(NamedTuple):
    """A setting that a reader passed over."""

    parameter: str
    """Its key."""
    value: str
    """Its value."""
    line: int | None
    """Its line, or None if it came from `--set`."""
    reason: str
    """Why it has no effect."""
    file: str = ""
    """Where the line is, if not in the cluster file itself."""
    matters: bool = True
    """False if heeding it could not change a schedule."""


# Files that a config names

# ruff: noqa: PTH110, PTH113, PTH114, PTH115 - unlike Path's methods, these never raise

_LONGEST_TAIL: Final = 8
_OF_PACKAGES: Final = (Path("/usr/share"), Path("/usr/lib"), Path("/usr/libexec"))


class _Copy(NamedTuple):
    folder: Path
    tail: Path
    origin: Path
    """The folder on the original machine that `folder` stands for."""

    @property
    def path(self) -> Path:
        return self.folder / self.tail


class Locator:
    """Finds the files that a config names. A copy of a machine's config still has the original's paths."""

    def __init__(self, config: Path, main: str, notices: list[str]) -> None:
        """`main` is the usual name of a machine's config."""
        self._main = main
        self._root, self._notices = config.parent, notices
        self._mains = {main, config.name} if isfile(config) else {main}
        self._located: dict[str, Path] = {}
        self._originals: dict[str, Path] = {}
        """By its real path, what a file here stands for. None stands for two."""
        self._origins: dict[Path, Path] = {}
        """The folders of which copies were read, and those copies."""

    def locate_all(self, names: Sequence[str], place: Place, reading: Collection[str]) -> list[Path]:
        """Of several folders called config.d, the copy is of the likeliest, or else of the last."""

        def likelihood(name: str) -> tuple[bool, ...]:
            path = Path(name)
            is_known = self._in_known_origin(path) is not None
            return self._is_here(name), is_known, self._has_main(path.parent), "etc" in path.parts

        found = {name: self.locate(name, place, reading) for name in sorted(names, key=likelihood)[::-1]}
        return [found[name] for name in names]

    def locate(self, name: str, place: Place, reading: Collection[str]) -> Path:
        """`reading` has the real paths of the files that are open."""
        path = Path(name)
        if path.root:
            if name not in self._located:
                self._located[name] = self._absolute(path, place, reading)
            return self._located[name]
        # The startd's working folder is unknown, so a relative name is first sought beside its mention.
        beside = (Path(place.path).parent if place.path else self._root) / name
        return path if exists(path) and not exists(beside) else beside

    def followed(self, path: Path, reading: Collection[str]) -> Path:
        """A copied link still points into the original."""
        target = Path(os.readlink(path)) if islink(path) else Path()
        return self._absolute(target, Place(str(path)), reading) if target.root else path

    def _absolute(self, path: Path, place: Place, reading: Collection[str]) -> Path:
        if "\0" in str(path):
            return path
        if self._is_here(path):
            self._originals.setdefault(realpath(path), path)
            return path
        open_configs = filter(self._has_main, (Path(file).parent for file in reading))
        if exists(path) and any(map(path.is_relative_to, open_configs)):
            return path  # this machine's config was included whole, and names its own files
        copy = self._in_known_origin(path) or self._copy_of(path, reading)
        if copy and (not exists(path) or self._has_main(copy.origin)):
            self._originals[realpath(copy.path)] = path
            self._origins[copy.origin] = copy.folder
            if exists(copy.path):
                self._notices.append(place.note(f"{copy.path} was read in place of {path}"))
            return copy.path
        if exists(path) and (copy or any(map(self._has_main, path.parents))):
            instead = f", and not {copy.path}" if copy else ", since there is no copy of it"
            self._notices.append(place.note(f"this machine's own {path} was read{instead}"))
        return path

    def _in_known_origin(self, path: Path) -> _Copy | None:
        """What was left out of a folder's copy is absent, whatever this machine has."""
        for origin, folder in self._origins.items():
            if path.is_relative_to(origin) and origin != origin.parent:
                return _Copy(folder, path.relative_to(origin), origin)
        return None

    def _copy_of(self, path: Path, reading: Collection[str]) -> _Copy | None:
        """The longest end of the path that is in the config's folder, or else in one of the three above."""
        above = [each for each in Path(realpath(self._root)).parents[:3] if each != each.parent]
        for folder, start in product([self._root, *above], range(1, len(path.parts))[-_LONGEST_TAIL:]):
            copy = _Copy(folder, Path(*path.parts[start:]), Path(*path.parts[:start]))
            if not exists(copy.path):
                continue
            is_packaged = any(map(copy.origin.is_relative_to, _OF_PACKAGES))
            is_likely = folder == self._root or len(copy.tail.parts) > 1 or isfile(folder / self._main)
            real = realpath(copy.path)
            is_free = real not in (*reading, realpath(path)) and self._originals.get(real, path) == path
            if is_likely and is_free and not is_packaged:
                return copy
        return None

    def _is_here(self, path: Path | str) -> bool:
        return "\0" not in str(path) and Path(realpath(path)).is_relative_to(realpath(self._root))

    def _has_main(self, folder: Path) -> bool:
        return any(isfile(folder / name) for name in self._mains)


# Regular expressions, with a limit on their time

SECONDS_ALLOWED: Final = 2.0
TEXTS_PER_EXTRA_SECOND: Final = 20_000
_MATCHER: Final = """
import json, re, sys
pattern, method, texts = json.load(sys.stdin)
json.dump(list(filter(getattr(re.compile(pattern), method), texts)), sys.stdout)
"""


def matching(pattern: str, texts: Collection[str], method: Literal["search", "fullmatch"]) -> set[str]:
    """A match cannot be interrupted, and may take years, so it runs in a process that can be ended.

    Raises re.error for a faulty pattern, and TimeoutError for a slow one.
    """
    compiled = re.compile(pattern)
    if _is_quick(pattern, max(map(len, texts), default=0)):
        return set(filter(getattr(compiled, method), texts))
    import json
    import subprocess

    seconds = SECONDS_ALLOWED + len(texts) / TEXTS_PER_EXTRA_SECOND
    command = [sys.executable, "-I", "-S", "-c", _MATCHER]
    try:
        question = json.dumps([pattern, method, list(texts)])
        return set(json.loads(subprocess.check_output(command, input=question, text=True, timeout=seconds)))
    except (subprocess.TimeoutExpired, subprocess.CalledProcessError):
        problem = f"the pattern is not done after {seconds:.0f} s; avoid nested repeats such as (a+)+"
        raise TimeoutError(problem) from None


def _is_quick(pattern: str, longest: int) -> bool:
    """With no repeated group, each repeat or alternative can at most multiply the steps by so much."""
    if re.search(r"\)\s*[*+{]|\(\?[a-zA-Z]*x", pattern):
        return False
    repeats, choices = sum(map(pattern.count, "*+{")), sum(map(pattern.count, "?|"))
    return repeats < 9 and choices < 20 and len(pattern) * (longest + 1) ** (repeats + 1) << choices < 1 << 24
