"""A config's macros. They bind late, except where one refers to itself, and names ignore case."""

import re
from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from slotwise.formats.slots import Place, Surprise
from slotwise.htcondor.config.classad_functions import Unsupported
from slotwise.htcondor.config.macro_functions import FUNCTION_NAMES, Scope, apply_function
from slotwise.htcondor.config.versions import Release

SUBSYSTEM: Final = "startd."
LONGEST_VALUE: Final = 1 << 20
MOST_SUBSTITUTIONS: Final = 20_000
"""In one value."""
MOST_TEXT: Final = 1 << 27
"""The characters that all substitutions together may write."""

# A default may hold few characters. With any other, such as % or =, the reference stays as it is.
_REFERENCE: Final = re.compile(
    r"(?<!\$)\$(?:\((?!(?i:dollar)\))(?P<name>[\w./]*+)"
    r"(?::(?P<default>(?:[\w./$ ,\\:]|\([^)]{0,999}+\)){0,999}+))?\)"
    rf"|(?P<function>{FUNCTION_NAMES})\((?P<body>[^)]{{0,9999}}+)\))",
    re.ASCII,
)


class Macro(NamedTuple):
    name: str
    text: str
    place: Place


class Macros:
    def __init__(self, defaults: Mapping[str, str], release: Release) -> None:
        self.release = release
        self.tests_version = False
        self.knows_newer = False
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
            return self._charged(self._replacement(match, place), place)

        text = self._charged(_REFERENCE.sub(bind_own, text), place)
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
            text = self._charged(text[: match.start()] + replacement + text[match.end() :], place)
        raise place.error(f"macros refer to each other without end, or over {MOST_SUBSTITUTIONS:,} times")

    def _replacement(self, match: re.Match[str], place: Place) -> str:
        if not match["function"]:
            return self.raw(match["name"]) or match["default"] or ""
        if match["function"].startswith("RANDOM"):
            self.notices.append(place.note(f"{match[0]} differs at each start; its first value was used"))

        def resolve(word: str) -> str | None:
            text = self.raw(word)
            return None if text is None else self._expand(text, place)

        try:
            return apply_function(
                match["function"], match["body"], Scope(resolve, self.release.has_tight_elvis)
            )
        except (ValueError, Unsupported) as error:
            raise place.error(f"${match['function']}(): {error}") from None

    def _charged(self, text: str, place: Place) -> str:
        self._written += len(text) + 1000  # so that many short substitutions count too
        if len(text) > LONGEST_VALUE:
            raise place.error(f"a value grows to more than {LONGEST_VALUE >> 20} MB")
        if self._written > MOST_TEXT:
            raise place.error("macros are expanded far more often than any real config needs")
        return text
