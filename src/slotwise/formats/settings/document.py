"""A TOML file with `--set` overrides laid over it, which knows where each key was written."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final

from slotwise.errors import InputError
from slotwise.formats.settings.decoding import Key, SettingError

_PART: Final = r"""[\w-]+|\*|"[^"]*"|'[^']*'"""
_DOTTED: Final = rf"\s*((?:{_PART})(?:\s*\.\s*(?:{_PART}))*)\s*"
LONGEST_KEY: Final = 32
LARGEST_FILE: Final = 1 << 26


class Document:
    def __init__(self, text: str = "", path: str | None = None) -> None:
        self._text, self._path = text, path
        self.overridden: list[Key] = []
        self.notices: list[str] = []
        self.tables = _parse(text, path)

    def override(self, overrides: Mapping[str, str]) -> None:
        for dotted, text in overrides.items():
            if not re.fullmatch(_DOTTED, dotted):
                raise InputError(f"--set {dotted!r}: write the key like policy.name")
            key, table = _split(dotted), self.tables
            for part in key[:-1]:
                table = table.setdefault(part, {})
                if not isinstance(table, dict):
                    raise InputError(f"--set {dotted}: {part} is not a table")
            is_toml = text.lstrip().startswith(("[", "{", '"', "'"))
            table[key[-1]] = _parse(f"v = {text}", f"--set {dotted}")["v"] if is_toml else text.strip()
            self.overridden.append(key)

    def underlay(self, tables: Mapping[str, Any], under: dict[str, Any] | None = None) -> None:
        """Add the keys that are not written. Tables come in the order of those added."""
        written = self.tables if under is None else under
        own = written.copy()
        written.clear()
        written |= dict(tables) | own
        for key in tables.keys() & own.keys():
            if isinstance(tables[key], dict) and isinstance(own[key], dict):
                self.underlay(tables[key], own[key])

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except SettingError as error:
            if any(0 < _shared(key, error.key) == min(len(key), len(error.key)) for key in self.overridden):
                raise InputError(f"--set {error}") from None
            raise InputError(str(error), self._path, self._nearest_line(error.key)) from None

    def _nearest_line(self, key: Key) -> int | None:
        """The first line that spells most of the key."""
        depths = {
            number: depth for number, written in self._written_keys() if (depth := _shared(written, key))
        }
        return max(depths, key=depths.__getitem__, default=None)

    def _written_keys(self) -> Iterator[tuple[int, Key]]:
        table: Key = ()
        for number, line in enumerate(self._text.split("\n"), 1):
            if match := re.match(rf"\s*\[+{_DOTTED}\]", line):
                table = _split(match[1])
                yield number, table
            elif match := re.match(f"{_DOTTED}=", line):
                yield number, table + _split(match[1])


def _parse(text: str, path: str | None) -> dict[str, Any]:
    if re.search(rf"(?m)^[ \t\[]*(?:(?:{_PART})[ \t]*\.[ \t]*){{{LONGEST_KEY}}}", text):
        raise InputError(f"a key has more than {LONGEST_KEY} parts", path)  # tomllib's time is quadratic
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("values are nested too deeply", path) from None
    except ValueError as error:
        problem, _, place = str(error).partition(" (at ")
        line = int(found[1]) if (found := re.match(r"line (\d+)", place)) else text.rstrip().count("\n") + 1
        if re.search(r"""=\s*[^\s"'\[{]""", text.split("\n")[line - 1]) and "overwrite" not in problem:
            problem += '; text, sizes and durations need quotes, as in memory = "4G"'
        raise InputError(f"this is not TOML: {problem[0].lower()}{problem[1:]}", path, line) from None


def _split(dotted: str) -> Key:
    return tuple(part.strip("\"'") for part in re.findall(_PART, dotted))


def _shared(one: Key, other: Key) -> int:
    """How many leading parts two keys have in common."""
    differences = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a.lower() != b.lower())
    return next(differences, min(len(one), len(other)))
