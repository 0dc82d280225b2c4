"""A config's macros: their values, with `$(NAME)` and functions such as `$INT(NAME)` expanded.

Names ignore case. A macro binds late, except where it refers to itself. A knob is one that the startd reads.
"""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Final, NamedTuple

from slotwise.errors import InputError
from slotwise.formats.config_files import Place
from slotwise.formats.slots import Surprise
from slotwise.htcondor.classad import Unsupported, as_number, evaluate, spell, split_list, substring
from slotwise.htcondor.config.versions import Release

SUBSYSTEM: Final = "startd."
LARGEST_INT: Final = 2**31 - 1
OWN_LINE: Final = "put the comment on a line of its own"
LONGEST_VALUE: Final = 1 << 20
MOST_SUBSTITUTIONS: Final = 20_000
"""In one value."""
MOST_TEXT: Final = 1 << 27
"""The characters that all substitutions together may write."""

_FUNCTION_NAMES: Final = (
    "INT|REAL|STRING|EVAL|ENV|SUBSTR|CHOICE|RANDOM_CHOICE|RANDOM_INTEGER|BASENAME|DIRNAME|F(?i:[pnxdqabfwu]*)"
)
# A default may hold few characters. With any other, such as % or =, the reference stays as it is.
_REFERENCE: Final = re.compile(
    r"(?<!\$)\$(?:\((?!(?i:dollar)\))(?P<name>[\w./]*+)"
    r"(?::(?P<default>(?:[\w./$ ,\\:]|\([^)]{0,999}+\)){0,999}+))?\)"
    rf"|(?P<function>{_FUNCTION_NAMES})\((?P<body>[^)]{{0,9999}}+)\))",
    re.ASCII,
)


class Macro(NamedTuple):
    name: str
    text: str
    place: Place


class Macros:
    """The macros of one reading of a config, with what is to be said about it."""

    def __init__(self, defaults: Mapping[str, str], release: Release) -> None:
        self.release = release
        self.tests_version = False
        """The config has an `if version`."""
        self.has_recent_syntax = False
        """The config names a version, template or operator that came after the oldest startd."""
        self._defaults = {name.lower(): Macro(name, text, Place()) for name, text in defaults.items()}
        self._defined: dict[str, Macro] = {}
        self._written = 0
        self.consulted: set[str] = set()
        self.notices: list[str] = []
        self.surprises: list[Surprise] = []

    def __iter__(self) -> Iterator[Macro]:
        """Those that were defined, by name."""
        return (self._defined[key] for key in sorted(self._defined))

    def __contains__(self, name: str) -> bool:
        """Whether this very name was defined, without a prefix."""
        return name.lower() in self._defined

    def define(self, name: str, text: str, place: Place) -> None:
        key = name.lower()
        own_names = (key, key.removeprefix(SUBSYSTEM))

        def bind_own(match: re.Match[str]) -> str:
            if (match["name"] or "").lower() not in own_names:
                return match[0]
            return self._within_limits(self._replacement(match, place), place)

        text = self._within_limits(_REFERENCE.sub(bind_own, text), place)
        self._defined[key] = Macro(self._defined[key].name if key in self._defined else name, text, place)

    def find(self, name: str) -> Macro | None:
        key = name.lower()
        self.consulted.add(key)
        return self._defined.get(SUBSYSTEM + key) or self._defined.get(key) or self._defaults.get(key)

    def raw(self, name: str) -> str | None:
        return macro.text if (macro := self.find(name)) else None

    def place(self, name: str) -> Place:
        return macro.place if (macro := self.find(name)) else Place()

    def value(self, name: str) -> str:
        """Expanded. An undefined macro is empty."""
        return self.expand(self.raw(name) or "", self.place(name))

    def number(self, name: str) -> float | None:
        """None if it is not set, or is no number."""
        try:
            return as_number(self.value(name), self.release.has_tight_elvis)
        except Unsupported as error:
            raise self.error(name, f"{name}: {error}") from None

    def integer(self, name: str, default: int = 0, least: int = -LARGEST_INT) -> int:
        number = self._required_number(name, default, "a whole number")
        if not least <= int(number) <= LARGEST_INT:
            bound = f"at least {least:,}" if number < least else f"at most {LARGEST_INT:,}"
            raise self.error(name, f"{name} is {int(number):,}, but must be {bound}")
        return int(number)

    def flag(self, name: str, default: bool) -> bool:
        return bool(self._required_number(name, default, "true or false"))

    def error(self, name: str, problem: str) -> InputError:
        return self.place(name).error(problem)

    def surprise(self, where: str | Place, problem: str, fix: str) -> None:
        self.surprises.append(Surprise(self._place_of(where), problem, fix))

    def notice(self, where: str | Place, text: str) -> None:
        self.notices.append(self._place_of(where).note(text))

    def _place_of(self, where: str | Place) -> Place:
        return self.place(where) if isinstance(where, str) else where

    def _required_number(self, name: str, default: int, kind: str) -> float:
        if not (text := self.value(name)):
            return default
        if (number := self.number(name)) is None:
            advice = f"; {OWN_LINE}" if "#" in text else ""
            raise self.error(name, f"{name} must be {kind}, not {quoted(text)}{advice}")
        return number

    def expand(self, text: str, place: Place) -> str:
        try:
            return self._expand(text, place)
        except RecursionError:
            raise place.error("macros refer to each other without end") from None

    def _expand(self, text: str, place: Place) -> str:
        position = 0
        for _ in range(MOST_SUBSTITUTIONS):
            if not (match := _REFERENCE.search(text, position)):
                return re.sub(r"(?i)\$\(dollar\)", "$", text)
            position = max(text.rfind("$", 0, match.start()), 0)  # an enclosing reference may now be whole
            replacement = self._replacement(match, place)
            text = self._within_limits(text[: match.start()] + replacement + text[match.end() :], place)
        raise place.error(f"macros refer to each other without end, or over {MOST_SUBSTITUTIONS:,} times")

    def _replacement(self, match: re.Match[str], place: Place) -> str:
        if not match["function"]:
            return self.raw(match["name"]) or match["default"] or ""
        if match["function"].startswith("RANDOM"):
            self.notice(place, f"{match[0]} differs at each start; its first value was used")

        def resolve(word: str) -> str | None:
            text = self.raw(word)
            return None if text is None else self._expand(text, place)

        try:
            return _Functions(resolve, self.release.has_tight_elvis).apply(match["function"], match["body"])
        except (ValueError, Unsupported) as error:
            raise place.error(f"${match['function']}(): {error}") from None

    def _within_limits(self, text: str, place: Place) -> str:
        self._written += len(text) + 1000  # so that many short substitutions count too
        if len(text) > LONGEST_VALUE:
            raise place.error(f"a value grows to more than {LONGEST_VALUE >> 20} MB")
        if self._written > MOST_TEXT:
            raise place.error("macros are expanded far more often than any real config needs")
        return text


class _Functions:
    """`$INT(NAME)` and its kin. An argument is a macro's name, or else stands for itself.

    Each raises ValueError where the startd would stop.
    """

    def __init__(self, resolve: Callable[[str], str | None], has_tight_elvis: bool) -> None:
        self._resolve = resolve
        """Gives a macro's expanded value, or None if there is no such macro."""
        self._has_tight_elvis = has_tight_elvis

    def apply(self, function: str, body: str) -> str:
        name, _, pattern = body.partition(",")
        match function:
            case "INT":
                return _formatted(pattern or "%d", int(self._number(name)), "diuxXo")
            case "REAL":
                text = _formatted(pattern or "%.16G", self._number(name), "eEfFgG")
                return f"{text}.0" if pattern and "." not in text else text
            case "STRING":
                value = evaluate(text := self._text(name), self._has_tight_elvis)
                return _formatted(pattern or "%s", value if isinstance(value, str) else text, "s")
            case "EVAL":
                value = evaluate(self._text(body), self._has_tight_elvis)
                return "" if value is None else spell(value)
            case "ENV":
                name, colon, default = body.partition(":")
                return os.environ.get(name, default if colon else "UNDEFINED")
            case "SUBSTR":
                return self._substr(*body.split(",", 2))
            case "CHOICE":
                return self._choice(*(item.strip() for item in body.split(",")))
            case "RANDOM_CHOICE":
                return self._random_choice(split_list(body, ","))
            case "RANDOM_INTEGER":
                return _random_integer(body)
        letters = {"BASENAME": "nx", "DIRNAME": "p"}.get(function, function[1:].lower())
        return _file_parts(letters, self._text(body))

    def _text(self, argument: str) -> str:
        value = self._resolve(argument)
        return argument if value is None else value

    def _number(self, argument: str) -> float:
        text = self._text(argument)
        if (number := as_number(text, self._has_tight_elvis)) is None:
            advice = "; put the expression in a macro, and give that macro's name" if "(" in argument else ""
            raise ValueError(f"{quoted(text)} is not a number{advice}")
        return number

    def _substr(self, name: str, *bounds: str) -> str:
        if not bounds:
            raise ValueError("it needs a macro's name and a start")
        return substring(self._resolve(name) or "", *(int(self._number(bound)) for bound in bounds))

    def _choice(self, selector: str, *listed: str) -> str:
        items = split_list(self._resolve(listed[0]) or "", ",") if len(listed) == 1 else listed
        if not 0 <= (index := int(self._number(selector))) < len(items):
            raise ValueError(f"there is no item {index} in a list of {len(items)}")
        return items[index]

    def _random_choice(self, items: list[str]) -> str:
        if len(items) == 1:
            items = split_list(self._text(items[0]))
        if not items:
            raise ValueError("there is nothing to choose from")
        return items[0]


def _random_integer(body: str) -> str:
    match = re.match(r"\s*(-?\d{1,18})\s*,\s*(-?\d{1,18})", body)
    if not match or int(match[1]) > int(match[2]):
        raise ValueError("it needs a lowest and a highest whole number")
    return match[1]


def _formatted(pattern: str, value: float | str, conversions: str) -> str:
    match = re.fullmatch(
        rf"([^%]*%[-+ #0]*\d{{0,3}}(?:\.\d{{0,3}})?)l*([{conversions}](?:[^%]|%%)*)", pattern
    )
    if not match:
        raise ValueError(f"{quoted(pattern)} is not a format for it")
    return (match[1] + match[2]) % value


def _file_parts(letters: str, path: str) -> str:
    """f is the full path, p its folder, d one level of that, n the name and x the extension."""
    path = path.strip("\"'")
    folder, slash, file = (posixpath.abspath(path) if "f" in letters else path).rpartition("/")
    name, extension = posixpath.splitext(file)
    if levels := letters.count("d"):
        folder = "/".join(folder.split("/")[-levels:])
    parts = {"pd": folder + slash, "n": name, "x": extension}
    text = "".join([part for key, part in parts.items() if set(key) & set(letters)] or parts.values())
    if "b" in letters:
        text = text.removesuffix("/") if "x" not in letters else text.removeprefix(".")
    quote = "" if "q" not in letters else "'" if "a" in letters else '"'
    return quote + text + quote


def quoted(text: str) -> str:
    """For a message, and cut short if it is long."""
    return f"`{text if len(text) <= 80 else text[:77] + '...'}`"
