"""The files of slurm.conf as statements, with comments dropped, lines joined and Includes followed."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from glob import escape, glob
from os.path import dirname, isdir, isfile, realpath
from pathlib import Path
from typing import Final

from slotwise.common.files import read_text
from slotwise.errors import InputError
from slotwise.slurm import listings
from slotwise.slurm.settings import Setting, Statement, ignore_unknown, require_few, statement
from slotwise.slurm.vocabulary import CONFIG_KEYS, LINES

MOST_TEXT: Final = 1 << 26
MOST_FILES: Final = 20_000
DEEPEST_INCLUDE: Final = 16
MOST_READINGS: Final = 1000
"""Of any one file."""

_INCLUDE: Final = re.compile(r"include\s+([^=\s].*)", re.IGNORECASE)
_ALIASES: Final = {"procs": "CPUs", "feature": "Features", "shared": "OverSubscribe"}


@dataclass(frozen=True)
class ParsedConf:
    """A slurm.conf, or a saved listing of scontrol. It can be pickled, and nothing changes it."""

    path: str
    is_listing: bool
    paths: tuple[str, ...]
    """Every file that was read."""
    notices: tuple[str, ...]
    _statements: tuple[Statement, ...]
    replaces: tuple[str, ...] = ()
    """Files whose place it takes. The tables that it lacks are looked for beside them."""

    def statements(self) -> Iterator[Statement]:
        """Fresh copies, since settings note how they are used."""
        for line in self._statements:
            yield [Setting(each.key, each.value, each.path, each.line, reason=each.reason) for each in line]


def parse_conf(text: str, path: str) -> ParsedConf:
    reader, is_listing = _ConfReader(Path(path).parent), listings.is_listing(text)
    statements = tuple(listings.statements(text, path) if is_listing else reader.statements(text, path))
    for line in statements:
        head, *rest = line
        for each in rest:
            each.key = _ALIASES.get(each.key.lower(), each.key)
        if own_keys := LINES.get(head.key.lower()):
            ignore_unknown(rest, own_keys)
        else:
            ignore_unknown(line, CONFIG_KEYS)
    return ParsedConf(path, is_listing, tuple(reader.paths), tuple(reader.notices), statements)


class _ConfReader:
    """Reads files of one configuration, whose folder is where relative paths start from."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cluster_name = ""
        self._size = self._lines = self._settings = 0
        self._readings: Counter[str] = Counter()
        self.paths: list[str] = []
        self.notices: list[str] = []

    def statements(self, text: str, path: str, within: tuple[str, ...] = ()) -> Iterator[Statement]:
        self.paths.append(path)
        self._count(text, path)
        for number, line in logical_lines(text):
            if included := _INCLUDE.fullmatch(line):
                written = Setting("Include", included[1].strip('"'), path, number)
                yield from self._include(written, (*within, realpath(path)))
                continue
            settings = statement(line, path, number)
            for each in settings:
                if each.key.lower() == "clustername":
                    self._cluster_name = each.value.lower()
            yield settings

    def _count(self, text: str, path: str) -> None:
        self._size += len(text)
        self._lines += max(text.count("\n"), text.count("\r"))
        self._settings += text.count("=")
        self._readings[realpath(path)] += 1
        if self._size > MOST_TEXT or len(self.paths) > MOST_FILES:
            limits = f"{MOST_TEXT >> 20} MB in {MOST_FILES:,} files"
            raise InputError(f"a configuration may have {limits} at most", path)
        require_few(self._lines, self._settings, path)
        if self._readings[realpath(path)] > MOST_READINGS:
            raise InputError(f"a file may be included {MOST_READINGS:,} times at most", path)

    def _include(self, include: Setting, within: tuple[str, ...]) -> Iterator[Statement]:
        if len(within) > DEEPEST_INCLUDE:
            raise include.error(f"files may be nested {DEEPEST_INCLUDE} deep at most")
        for path in include.read(lambda written: self._find(written, within)):
            if realpath(path) in within:
                raise include.error(f"{path} includes itself")
            yield from self.statements(read_text(path, MOST_TEXT), path, within)

    def _find(self, written: str, within: tuple[str, ...]) -> list[str]:
        """A copy of a site's folder still names /etc/slurm, so the path's tail is sought in the copy."""
        if "%c" in written and not self._cluster_name:
            raise ValueError("%c needs a ClusterName on an earlier line")
        named = Path(written.replace("%c", self._cluster_name))
        found = self._matches(named)
        for start in range(1, len(named.parts))[-DEEPEST_INCLUDE:]:
            origin, tail = Path(*named.parts[:start]), Path(*named.parts[start:])
            is_copied = named.is_absolute() and self._is_copy_of(origin, within)
            if found and not is_copied:
                continue
            copies = self._matches(tail)
            has_its_folder = is_copied and "*" in tail.name and isdir(self._folder / tail.parent)  # noqa: PTH112
            if (copies or has_its_folder) and not set(within).intersection(map(realpath, copies)):
                self.notices.append(
                    f"Include names {named}; {tail} in {self._folder.resolve()} is read instead."
                )
                return copies
            if found:
                self.notices.append(f"Include names {named}, of which there is no copy beside this file.")
                break
        if not found and "*" not in written:
            raise ValueError(f"there is no file {named}; copy it to {self._folder / named.name}")
        if not found:
            self.notices.append(f"Include names {named}, which matches no file.")
        return found

    def _matches(self, pattern: Path) -> list[str]:
        return sorted(filter(isfile, glob(str(Path(escape(str(self._folder))) / pattern))))  # noqa: PTH207 - may be absolute

    def _is_copy_of(self, folder: Path, within: tuple[str, ...]) -> bool:
        """The folder has a slurm.conf of its own, and no file that is being read lies in it."""
        mains = {"slurm.conf", Path(self.paths[0]).name}
        is_being_read = realpath(folder) in (realpath(self._folder), *map(dirname, within[1:]))
        return not is_being_read and any(isfile(folder / name) for name in mains)  # noqa: PTH113 - never raises


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, and with continuations joined. Each has the number of its first line."""
    pieces: list[str] = []
    for number, whole in enumerate([*re.split(r"\r?\n|\r", text), ""], 1):
        line, is_continued = _unescaped(whole)
        pieces.append(line)
        if not is_continued:
            if joined := "".join(pieces).strip():
                yield number - len(pieces) + 1, joined
            pieces.clear()


def _unescaped(line: str) -> tuple[str, bool]:
    """A line without its comment, and whether it goes on. A backslash makes the next character plain."""
    if "\\" not in line:
        return line.partition("#")[0].rstrip(), False
    kept = re.sub(r"(\\.)|#.*", r"\1", line).rstrip()
    is_continued = (len(kept) - len(kept.rstrip("\\"))) % 2 == 1
    return re.sub(r"\\(.)", r"\1", kept[:-1] if is_continued else kept), is_continued
