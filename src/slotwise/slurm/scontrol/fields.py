"""The `Key=value` fields of `scontrol -o show`, read in place. Keys are given as " Key=".

Nothing here raises on an odd value, since users write parts of the text.
"""

import re
from typing import Final

from mypy_extensions import i64

from slotwise.common.hostlist import expand_hosts
from slotwise.formats.characters import ZERO
from slotwise.model.resources import FOREVER, GPUS

NO_TIME: Final = -1
_NOTHING: Final = ("(null)", "N/A", "None", "none")
_MOST_DIGITS: Final = 15
_MOST_DEVICES: Final = 1 << 36
_SIZE: Final = re.compile(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)")
_DURATION: Final = re.compile(r"(?:(\d{1,6})-)?(\d{1,6}):(\d\d):(\d\d)")
_GRES: Final = re.compile(
    r"(?:gres[:/])?([\w.-]+)(?::(?!\d+[KMGTP]?$)([^:=]+))?(?::no_consume)?(?:[:=](\d{1,20})([KMGTP]?))?"
)


def word_at(text: str, at: i64, end: i64) -> str:
    stop: i64 = text.find(" ", at, end)
    return text[at : end if stop < 0 else stop]


def field(record: str, key: str) -> str:
    """The key's first value. Empty if it has none."""
    at: i64 = record.find(key)
    if at < 0:
        return ""
    value = word_at(record, at + len(key), len(record))
    return "" if value in _NOTHING else value


def number_at(text: str, at: i64) -> i64:
    value: i64 = 0
    end: i64 = min(i64(len(text)), at + _MOST_DIGITS)
    while at < end:
        digit: i64 = i64(ord(text[at])) - ZERO
        if digit < 0 or digit > 9:
            break
        value = value * 10 + digit
        at += 1
    return value


def is_number_at(text: str, at: i64) -> bool:
    """Whether the word there is all digits."""
    first = at
    while at < len(text) and 0 <= i64(ord(text[at])) - ZERO <= 9:
        at += 1
    return at > first and (at == len(text) or ord(text[at]) == ord(" "))


def number(record: str, key: str) -> i64:
    """The digits with which the key's value begins, or 0."""
    at: i64 = record.find(key)
    return 0 if at < 0 else number_at(record, at + len(key))


def names(value: str) -> frozenset[str]:
    return frozenset(value.split(",")) if value else frozenset()


def hosts(value: str) -> list[str]:
    if "[" in value:
        found: list[str] = expand_hosts(value)
        return found
    return value.split(",") if value and value not in _NOTHING else []


def time_at(text: str, at: i64, mark: str) -> i64:
    """Reads Unix seconds, which follow the mark, or Slurm's usual form, in UTC."""
    at += len(mark)
    first = number_at(text, at)
    if first > 9999:
        return first
    if mark or first < 1970:
        return NO_TIME
    days = _days_since_1970(first, number_at(text, at + 5), number_at(text, at + 8))
    minutes = (days * 24 + number_at(text, at + 11)) * 60 + number_at(text, at + 14)
    return minutes * 60 + number_at(text, at + 17)


def _days_since_1970(year: i64, month: i64, day: i64) -> i64:
    if month <= 2:  # a year that starts in March has its leap day last
        year, month = year - 1, month + 12
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * (month - 3) + 2) // 5 + day - 719469


def duration(value: str) -> int:
    """FOREVER for UNLIMITED, and for any other word."""
    match = _DURATION.fullmatch(value)
    if match is None:
        return FOREVER
    return ((int(match[1] or 0) * 24 + int(match[2])) * 60 + int(match[3])) * 60 + int(match[4])


def megabytes(value: str) -> int:
    match = _SIZE.match(value)
    return int(float(match[1]) * 1024.0 ** ("KMGTP".index(match[2] or "M") - 1)) if match else 0


def generic_resources(value: str) -> dict[str, int]:
    """`gpu:a100:2(IDX:0-1)` counts as two `gpus`, and as two `gpus:a100`."""
    found: dict[str, int] = {}
    for item in _gres_items(value):
        match = _GRES.fullmatch(item)
        if match is None or match[1] == "cpu":
            continue
        count = int(match[3] or 1) << 10 * " KMGTP".index(match[4] or " ")
        name = GPUS if match[1] == "gpu" else match[1]
        for key in [name] if match[2] in (None, "no_consume") else [name, f"{name}:{match[2]}"]:
            if count:
                found[key] = min(found.get(key, 0) + count, _MOST_DEVICES)
    return found


def is_gres(value: str) -> bool:
    """Whether `generic_resources` can read all of it."""
    return all(_GRES.fullmatch(item) for item in _gres_items(value))


def _gres_items(value: str) -> list[str]:
    return re.sub(r":?\([^)]*\)", "", value).split(",") if value else []
