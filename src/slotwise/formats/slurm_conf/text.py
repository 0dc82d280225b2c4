"""The syntax of slurm.conf: comments, continuations, quotes and Include."""

import re
from collections.abc import Iterator
from glob import escape, glob
from os.path import isfile, realpath
from pathlib import Path
from typing import Final

from slotwise.errors import InputError
from slotwise.formats.slurm_conf.records import Setting
from slotwise.formats.source import read_text

MOST_TEXT: Final = 1 << 26
MOST_FILES: Final = 20_000
DEEPEST_INCLUDE: Final = 16

Statement = list[Setting]

_KEY: Final = re.compile(r"([\w.]+)\s*=(\s*)")
_VALUE: Final = re.compile(r'"([^"]*)"(?:\s+|$)|([^\s"]\S*|)(?:\s+|$)')
_HOLDS_PAIRS: Final = ("parameters", "params", "weights", "tres", "info", "frequency")
_INCLUDE: Final = re.compile(r"include\s+([^=\s].*)", re.IGNORECASE)


def statement(text: str, path: str | None = None, line: int | None = None) -> Statement:
    settings, at = [], 0
    while at < len(text):
        key = _KEY.match(text, at)
        if key and key[2] and _KEY.match(text, key.end()) and not key[1].lower().endswith(_HOLDS_PAIRS):
            value, at = "", key.end()  # as in `Nodes= State=UP`
        elif key and (found := _VALUE.match(text, key.end())):
            value, at = found[1] or found[2] or "", found.end()
        else:
            problem = "the quotes do not match in" if key else "expected Key=value, not"
            raise InputError(f"{problem} {text[at : at + 40]!r}", path or "--set", line)
        settings.append(Setting(key[1], value, path, line))
    return settings


class Reader:
    """Reads files of one configuration, whose folder is where relative paths start from."""

    def __init__(self, folder: Path, notices: list[str]) -> None:
        self._folder, self._notices = folder, notices
        self._cluster_name = ""
        self._size = 0
        self.paths: list[str] = []

    def read(self, path: str, within: tuple[str, ...] = ()) -> Iterator[Statement]:
        return self.statements(read_text(path, MOST_TEXT), path, within)

    def statements(self, text: str, path: str, within: tuple[str, ...] = ()) -> Iterator[Statement]:
        self.paths.append(path)
        self._size += len(text)
        if self._size > MOST_TEXT or len(self.paths) > MOST_FILES:
            limits = f"{MOST_TEXT >> 20} MB in {MOST_FILES:,} files"
            raise InputError(f"a configuration may have {limits} at most", path)
        for number, line in _logical_lines(text):
            if included := _INCLUDE.fullmatch(line):
                written = Setting("Include", included[1].strip('"'), path, number)
                yield from self._include(written, (*within, realpath(path)))
                continue
            settings = statement(line, path, number)
            for each in settings:
                if each.key.lower() == "clustername":
                    self._cluster_name = each.value.lower()
            yield settings

    def _include(self, include: Setting, within: tuple[str, ...]) -> Iterator[Statement]:
        if len(within) > DEEPEST_INCLUDE:
            raise include.error(f"files may be nested {DEEPEST_INCLUDE} deep at most")
        for path in include.read(self._find):
            if realpath(path) in within:
                raise include.error(f"{path} includes itself")
            yield from self.read(path, within)

    def _find(self, written: str) -> list[str]:
        """A copy of a site's folder still names /etc/slurm, so the path's tail is tried in the copy too."""
        if "%c" in written and not self._cluster_name:
            raise ValueError("%c needs a ClusterName on an earlier line")
        named = Path(written.replace("%c", self._cluster_name))
        tails = [Path(*named.parts[start:]) for start in range(1, len(named.parts))[-DEEPEST_INCLUDE:]]
        for place in (named, *tails):
            if found := sorted(filter(isfile, glob(str(Path(escape(str(self._folder))) / place)))):  # noqa: PTH207 - may be absolute
                if place != named:
                    self._notices.append(f"Include names {named}, which is not there; {place} is used.")
                return found
        if "*" not in written:
            raise ValueError(f"there is no file {named}; copy it to {self._folder / named.name}")
        self._notices.append(f"Include names {named}, which matches no file.")
        return []


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, and with continuations joined. Each has the number of its first line."""
    pieces: list[str] = []
    for number, whole in enumerate([*re.split(r"\r?\n|\r", text), ""], 1):
        line = re.split(r"(?<!\\)#", whole, maxsplit=1)[0].replace("\\#", "#").rstrip()
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(pieces).strip():
                yield number - len(pieces) + 1, joined
            pieces.clear()
