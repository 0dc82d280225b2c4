"""Reads DUCC's files as text, and names places in them."""

import os
import re
from pathlib import Path
from typing import Final, NamedTuple, NoReturn

from slotwise.common.files import open_source
from slotwise.errors import InputError

LARGEST_FILE: Final = 1 << 24


class GrammarError(InputError):
    """A fault that the other grammar might let pass."""


class Line(NamedTuple):
    path: Path
    number: int | None
    subject: str = ""

    def about(self, subject: str) -> "Line":
        return self._replace(subject=subject)

    def refuse(self, problem: str, error: type[InputError] = InputError) -> NoReturn:
        raise error(f"{self.subject}: {problem}" if self.subject else problem, self.path, self.number)


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises if the name is too long


def read_text(path: Path) -> str:
    """Like Java, it lets bytes that are not UTF-8 pass, since they are mostly in comments."""
    with open_source(path) as source:
        content = source.read(LARGEST_FILE)
    if b"\0" in content:
        raise InputError("this is not UTF-8 text; save the file as UTF-8", path)
    return re.sub(r"\r\n?", "\n", content.decode(errors="replace"))


def without_comment(text: str) -> str:
    return text.partition("#")[0].strip()


def is_toml(text: str) -> bool:
    """DUCC's older file of properties has keys too, but they all start alike."""
    first = next(filter(None, map(without_comment, text.split("\n"))), "")
    return bool(re.match(r"""\[|(?!scheduling\.)[\w"'.-]+\s*=""", first))
