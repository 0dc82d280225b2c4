"""Splits maui.cfg into entries, and keeps account of those that nothing has used."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Final, TypeVar

from slotwise.common.quantities import parse_maui_duration
from slotwise.common.text import TRUTH_WORDS, suggestion
from slotwise.errors import InputError
from slotwise.formats.config_files import Ignored
from slotwise.model.classes import ANYONE
from slotwise.model.resources import LARGEST_AMOUNT

T = TypeVar("T")

EACH: Final = "DEFAULT"
"""As an index: every user, node or the like that has no value of its own."""
CREDENTIALS: Final = ("user", "group", "account", "class", "qos")

_LINE: Final = re.compile(r"([^\s\[=]*)(?:\s*\[([^\]]*)\])?[\s=]*(.*)", re.DOTALL)
_OLDER_NAMES: Final = {
    "SERVWEIGHT": "SERVICEWEIGHT",
    "SERVCAP": "SERVICECAP",
    "RESOURCEWEIGHT": "RESWEIGHT",
    "RESOURCECAP": "RESCAP",
    "XFWEIGHT": "XFACTORWEIGHT",
    "XFCAP": "XFACTORCAP",
    "AFSWEIGHT": "FSACCOUNTWEIGHT",
}
_UNKNOWN: Final = "Slotwise has no counterpart"
_REASONS: Final = {
    r"(ADMIN|SERVER|LOG|RM|AM|STAT|CHECKPOINT|DISPLAY|SCHEDCFG).*": "for the server, not the schedule",
    r"SIM(STOPITERATION|EXITITERATION|AUTOSHUTDOWN)": "a replay runs to the end of its history",
    r"SIM(INITIALQUEUEDEPTH|JOBSUBMISSIONPOLICY)": "jobs arrive at their submit times",
    r"RESDEPTH": "a node may have any number of reservations",
    r"DEFER.*": "a job that can never run is skipped, and no start fails",
}


@dataclass(eq=False)
class Entry:
    """`NAME[INDEX] VALUE`, or one `ATTRIBUTE=VALUE` of a line such as `USERCFG[INDEX] ...`."""

    line: int | None
    """None if it came from --set."""
    name: str
    index: str
    attribute: str
    value: str
    used: bool = False
    reason: str = ""
    """Why it has no effect, where that is known."""

    @property
    def label(self) -> str:
        return f"{self.name}{f'[{self.index}]' if self.index else ''} {self.attribute}".strip()


class Section:
    """The plain parameters, or the attributes of one user, node or reservation. The last line wins."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.entries: dict[str, Entry] = {}
        self.asked: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def get(self, name: str, parse: Callable[[str], T]) -> T | None:
        """`parse` raises ValueError for a value that cannot be read."""
        self.asked.add(name)
        if not (entry := self.entries.get(name)):
            return None
        entry.used = True
        try:
            return parse(entry.value)
        except ValueError as error:
            raise self.error(name, str(error)) from None

    def choice(self, name: str, meanings: Mapping[str, T]) -> T | None:
        """As in Maui, an unknown word leaves the default."""
        word = self.get(name, str.upper)
        if word is not None and word not in meanings:
            self.ignore(name, f"Slotwise follows only {', '.join(meanings)}")
        return meanings.get(word or "")

    def ignore(self, name: str, reason: str) -> None:
        if name in self.entries:
            self.entries[name].reason = reason

    def error(self, name: str, problem: str) -> InputError:
        entry = self.entries[name]
        if entry.line is None:
            return InputError(f"--set {entry.label}: {problem}")
        return InputError(f"{entry.label}: {problem}", self._path, entry.line)


class Parameters(Section):
    """The whole file, with the lines of `--set` after it."""

    def __init__(self, text: str, path: str, overrides: Mapping[str, str]) -> None:
        super().__init__(path)
        self.notices: list[str] = []
        self._all: list[Entry] = []
        self._sections: dict[str, dict[str, Section]] = defaultdict(dict)
        for number, line in _lines(text):
            self._add_line(number, line)
        for key, value in overrides.items():
            self._add_line(None, f"{key}={value}")

    def sections(self, name: str) -> dict[str, Section]:
        """By index, for USERCFG and the like."""
        return self._sections[name]

    def credentials(self) -> Iterator[tuple[str, str, Section]]:
        """The kind, name and section of each USERCFG, GROUPCFG and the like."""
        for kind in CREDENTIALS:
            for name, section in self._sections[f"{kind.upper()}CFG"].items():
                yield kind, ANYONE if name == EACH else name, section

    def ignored(self) -> tuple[Ignored, ...]:
        return tuple(
            Ignored(entry.label, entry.value, entry.line, entry.reason or _reason(entry))
            for entry in self._all
            if entry.reason or not entry.used
        )

    def refuse_unknown_overrides(self) -> None:
        """A file may hold anything, but a misspelt --set must not pass for an experiment."""
        for entry in self._all:
            if entry.line is None and not (entry.used or entry.reason) and _reason(entry) == _UNKNOWN:
                known = self._sections[entry.name][entry.index] if entry.attribute else self
                hint = suggestion(entry.attribute or entry.name, sorted(known.asked))
                raise InputError(f"--set {entry.label}: {_UNKNOWN}; {hint}")

    def _add_line(self, number: int | None, line: str) -> None:
        name, index, value = (part.strip() for part in _LINE.findall(line)[0])
        name = name.upper()
        if name.endswith("CFG") and index:
            section = self._sections[name].setdefault(index, Section(self._path))
            for pair in re.sub(r" ?= ?", "=", " ".join(value.split())).split():
                attribute, _, amount = pair.partition("=")
                self._add(section, attribute.upper(), Entry(number, name, index, attribute.upper(), amount))
        elif index in ("", "0"):  # showconfig gives the whole cluster the index 0
            self._add(self, _OLDER_NAMES.get(name, name), Entry(number, name, index, "", value))
        else:
            self._all.append(Entry(number, name, index, "", value))

    def _add(self, section: Section, key: str, entry: Entry) -> None:
        self._all.append(entry)
        entry.value = entry.value.strip("\"'")
        if entry.value.upper() in ("", "[NONE]") and key != "FSPOLICY" and not key.endswith("FLAGS"):
            entry.reason = "no value is given"
            return
        section.ignore(key, "a later line replaces it" if entry.line else "--set replaces it")
        section.entries[key] = entry


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, and joined where a line ends in a backslash."""
    first, parts = 0, []
    for number, whole in enumerate([*text.split("\n"), ""], 1):
        line = whole.partition("#")[0].strip()
        first = first or number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := " ".join(parts).strip():
                yield first, joined
            first, parts = 0, []


def _reason(entry: Entry) -> str:
    if entry.attribute.startswith("MAXI"):
        return "only running jobs are limited"
    return next((reason for names, reason in _REASONS.items() if re.fullmatch(names, entry.name)), _UNKNOWN)


def number(text: str) -> float:
    if not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)", text) or abs(float(text)) > LARGEST_AMOUNT:
        raise ValueError(f"{text!r} is not a number such as 10 or 0.5, of {LARGEST_AMOUNT:,} at most")
    return float(text)


def not_negative(text: str) -> float:
    if number(text) < 0:
        raise ValueError(f"{text!r} is below 0")
    return number(text)


seconds: Final = parse_maui_duration


def boolean(text: str) -> bool:
    if text.lower() not in TRUTH_WORDS:
        raise ValueError(f"{text!r} is neither TRUE nor FALSE")
    return TRUTH_WORDS[text.lower()]


def words(text: str) -> list[str]:
    return [word for word in re.split(r"[\s,:|\[\]]+", text) if word and word != "NONE"]
