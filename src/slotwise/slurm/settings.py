"""Slurm's `Key=value` settings, and the types of their values.

A setting knows where it was written, for its errors, and whether anything has read it. Those that nothing
reads are reported as ignored.
"""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final, TypeVar

from slotwise.common.quantities import MINUTE, parse_duration, parse_size
from slotwise.common.text import suggestion
from slotwise.errors import InputError
from slotwise.model.resources import LARGEST_AMOUNT, MEMORY
from slotwise.slurm import syntax

T = TypeVar("T")

UNKNOWN: Final = "Slotwise does not know it"
UNREADABLE: Final = "Slotwise does not know its value"
MOST_LINES: Final = 1_000_000
MOST_SETTINGS: Final = 1_000_000


@dataclass(eq=False, slots=True)
class Setting:
    """One `Key=value`, with the place where it was written."""

    key: str
    value: str
    path: str | None = None
    line: int | None = None
    set_key: str = ""
    """The key of --set from which it came."""
    is_live: bool = False
    """A running Slurm showed it. Nobody can correct its value, so one that cannot be read is no error."""
    is_used: bool = False
    reason: str = ""
    """Why it is ignored, where its name alone does not tell."""
    matters: bool = True
    """Whether ignoring it for that reason could change a schedule."""

    @property
    def is_override(self) -> bool:
        """It came from --set."""
        return self.line is None and not self.is_live

    def read(self, parse: Callable[[str], T]) -> T:
        self.is_used = True
        with self.blamed():
            return parse(self.value)

    def read_or(self, parse: Callable[[str], T], default: T) -> T:
        """The default is for a live value that cannot be read."""
        try:
            return self.read(parse)
        except InputError:
            if not self.is_live:
                raise
        self.ignore(UNREADABLE)
        return default

    def ignore(self, reason: str, matters: bool = True) -> None:
        self.reason, self.matters = reason, matters

    def part(self, key: str, value: str) -> "Setting":
        """A setting of the same origin, such as one item of this one's list."""
        return Setting(key, value, self.path, self.line, self.set_key, self.is_live)

    def error(self, problem: str) -> InputError:
        return InputError(
            f"{'--set ' if self.is_override else ''}{self.key}: {problem}", self.path, self.line
        )

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turns a ValueError into an error of this setting."""
        try:
            yield
        except InputError:
            raise
        except ValueError as error:
            raise self.error(str(error)) from None


Statement = list[Setting]
"""One line of slurm.conf. Its first key may say what the others describe, as NodeName does."""


class ConfRecord:
    """The settings of a node, a partition or the whole cluster. Of two with one name, the later counts."""

    def __init__(self, settings: Iterable[Setting] = ()) -> None:
        self.settings = {each.key.lower(): each for each in settings}

    def __contains__(self, key: str) -> bool:
        return self.find(key) is not None

    def __iter__(self) -> Iterator[Setting]:
        return iter(self.settings.values())

    def __or__(self, later: Iterable[Setting]) -> "ConfRecord":
        return ConfRecord([*self, *later])

    def find(self, key: str) -> Setting | None:
        """An empty value stands for none."""
        found = self.settings.get(key.lower())
        return found if found and found.value else None

    def find_all(self, keys: Iterable[str]) -> list[Setting]:
        return [found for key in keys if (found := self.find(key))]

    def text(self, key: str) -> str:
        """The value as it was written. To look at it is not to use it."""
        found = self.find(key)
        return found.value if found else ""

    def get(self, key: str, parse: Callable[[str], T], default: T) -> T:
        found = self.find(key)
        return found.read_or(parse, default) if found else default

    def without(self, *keys: str) -> "ConfRecord":
        dropped = {key.lower() for key in keys}
        return ConfRecord(each for key, each in self.settings.items() if key not in dropped)

    def ignore(self, key: str, reason: str, matters: bool = True) -> None:
        if found := self.find(key):
            found.ignore(reason, matters)


def statement(text: str, path: str | None = None, line: int | None = None) -> Statement:
    try:
        return [Setting(key, value, path, line) for key, value in syntax.conf_pairs(text)]
    except ValueError as error:
        raise InputError(str(error), path or "--set", line) from None


def ignore_unknown(settings: Iterable[Setting], known: Collection[str]) -> None:
    for each in settings:
        if each.key.lower() not in known:
            each.ignore(UNKNOWN)


def require_few(lines: int, settings: int, path: str) -> None:
    if lines > MOST_LINES or settings > MOST_SETTINGS:
        limits = f"{MOST_LINES:,} lines and {MOST_SETTINGS:,} settings"
        raise InputError(f"a configuration may have {limits} at most", path)


# The types of values. Each raises ValueError with advice.

_ENDLESS: Final = ("unlimited", "infinite", "-1")
_YES: Final = ("yes", "up", "true", "1")
_NO: Final = ("no", "down", "false", "0")
_INTEGER: Final = re.compile(r"(?i)\+?(?:0x([0-9a-f]{1,11})|0([0-7]{1,14})|([0-9]{1,13})(?:\.0*)?)(k?)")


def integer(text: str) -> int:
    """As in slurm.conf, a K multiplies by 1024, and 0x and a leading 0 stand for the bases 16 and 8."""
    match = _INTEGER.fullmatch(text)
    if match:
        hexadecimal, octal, decimal, kilo = match.groups()
        number = int(hexadecimal or octal or decimal, 16 if hexadecimal else 8 if octal else 10)
    if not match or (number := number << 10 * len(kilo)) > LARGEST_AMOUNT:
        raise ValueError(f"expected a whole number up to {LARGEST_AMOUNT:,}, not {text!r}")
    return number


def limit(text: str) -> int | None:
    return None if text.lower() in _ENDLESS else integer(text)


def size(text: str) -> int:
    """Megabytes in Slurm's spelling, or else in Slotwise's. 0 for no limit."""
    megabytes = 0 if text.lower() in _ENDLESS else syntax.megabytes(text)
    return parse_size(text) if megabytes is None else megabytes


def memory(text: str) -> int:
    """Megabytes as slurm.conf has them, where 64K is 65,536 of them. Other units are Slotwise's addition."""
    return integer(text) if _INTEGER.fullmatch(text) else size(text)


def seconds(text: str) -> int | None:
    """In Slurm's spelling, or else in Slotwise's. Slurm rounds up to whole minutes. None for UNLIMITED."""
    if text.lower() in _ENDLESS:
        return None
    exact = syntax.duration(text)
    if exact is None and text[-1:].isalpha() and text[0].isdigit():
        exact = parse_duration(text)
    if exact is None:
        raise ValueError(f"{text!r} is not a time; write minutes, 04:00:00, 2-00:00:00 or UNLIMITED")
    return math.ceil(exact / MINUTE) * MINUTE


def real(text: str) -> float:
    if not re.fullmatch(r"[-+]?([0-9]{1,13}\.?[0-9]*|\.[0-9]+)([eE][-+]?0?[0-9])?", text):
        raise ValueError(f"expected a number, not {text!r}")
    return float(text)


def boolean(text: str) -> bool:
    if text.lower() not in _YES + _NO:
        raise ValueError(f"expected YES or NO, not {text!r}")
    return text.lower() in _YES


def one_of(*choices: str) -> Callable[[str], str]:
    """Takes any letter case, and a plugin's name without its kind."""
    meant = {word.lower(): each for each in choices for word in (each, each.partition("/")[2])}

    def choose(text: str) -> str:
        if text.lower() not in meant:
            raise ValueError(f"{text!r} is unknown; {suggestion(text, choices)}")
        return meant[text.lower()]

    return choose


def state_among(*choices: str) -> Callable[[str], str]:
    """Slurm looks only at how a state begins, so DRAINED is DRAIN."""
    choose = one_of(*choices)
    return lambda text: (
        next((each for each in choices if text.upper().startswith(each)), None) or choose(text)
    )


def tres(text: str) -> dict[str, str]:
    """From `cpu=4,mem=8G,gres/gpu:a100=2`, the values by Slotwise's names for the resources."""
    found = {}
    for item in syntax.items(text):
        name, value = syntax.tres_item(item)
        if not (name and value):
            raise ValueError(f"{item!r} is not a resource and its amount, such as cpu=4")
        found[name] = value
    return found


def weights(text: str) -> dict[str, float]:
    """Per unit, which for memory is a megabyte: `mem=0.25G` is a quarter for each gigabyte."""
    found = {}
    for name, written in tres(text).items():
        if unit := re.search(r"(?ai)([KMGTP])(i?B)?$", written):
            per = syntax.multiplier(unit[1]) / (syntax.multiplier("M") if name == MEMORY else 1)
            found[name] = real(written[: unit.start()]) / per
        else:
            found[name] = real(written)
    return found
