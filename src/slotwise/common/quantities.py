"""Counts, durations, sizes and custom resources as people type them. Parsers raise ValueError with advice.

## Values

- A duration is seconds, or such as `90s`, `30m`, `1h30m`, `1.5d`, `01:30:00` or `2-00:00:00`. `10:30` is
  refused, since it could begin with hours or with minutes.
- A size is MB, or such as `512M`, `4G`, `4GB` or `1.5 GiB`. Every unit is a power of 1024.
- A time is Unix seconds, or a date such as `2024-03-01 09:00` or `2024-03-01T09:00:00+01:00`.

Durations and sizes round up, and times round down.
"""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Final, TypeVar

from slotwise.model.resources import CLASS_SLOTS, LARGEST_AMOUNT, LATEST_TIME

MINUTE: Final = 60
HOUR: Final = 60 * MINUTE
DAY: Final = 24 * HOUR
WEEK: Final = 7 * DAY


_SECONDS: Final = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("w", "week", "weeks"), WEEK),
}
_MEGABYTES: Final = {"": Fraction(1), "b": Fraction(1, 1024**2)} | {
    prefix + suffix: Fraction(1024) ** power
    for power, prefix in enumerate("kmgtp", start=-1)
    for suffix in ("", "b", "i", "ib")
}

_NUMBER: Final = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_TERM: Final = rf"{_NUMBER}\s*([a-z]+)[\s,]*"
_CLOCK: Final = rf"(?:(\d{{1,9}})(?:[-:]|\s*days?,?\s*))?(\d{{1,9}}):(\d\d?):{_NUMBER}"
_DAYS_AND_HOURS: Final = r"(\d{1,9})-(\d\d?)(?::(\d\d))?()"

T = TypeVar("T")
Devices = int | tuple[str, ...]
"""How many there are of a custom resource, or their ids."""


def parse_count(text: str, most: int = LARGEST_AMOUNT, least: int = 0) -> int:
    if not re.fullmatch(r"\s*\d{1,20}\s*", text) or not least <= int(text) <= most:
        raise ValueError(f"{text!r} is not a whole number from {least} to {most}")
    return int(text)


def parse_size(text: str) -> int:
    """MB, rounded up, from `512`, `512M`, `4GB` or `1.5 GiB`. Every unit is a power of 1024."""
    match = re.fullmatch(rf"{_NUMBER}\s*([a-z]*)", text.strip().lower())
    if not match or match[2] not in _MEGABYTES:
        raise ValueError(f"{text!r} is not a size; write it like 512M or 4G")
    megabytes = math.ceil(Fraction(match[1]) * _MEGABYTES[match[2]])
    if megabytes > LARGEST_AMOUNT:
        raise ValueError(f"{text!r} is too large a size")
    return megabytes


def parse_duration(text: str) -> int:
    """Seconds, rounded up, from `90`, `90s`, `1h30m`, `1.5 days`, `01:30:00` or `2-00:00:00`."""
    seconds = math.ceil(_seconds(text.strip().lower()))
    if seconds > LATEST_TIME:
        raise ValueError(f"{text!r} is too long a duration")
    return seconds


def parse_maui_duration(text: str) -> int:
    """From Maui's `[[[DD:]HH:]MM:]SS`, or from Slotwise's own spellings."""
    if not re.fullmatch(r"\d{1,9}(:\d{1,9}){1,3}", text):
        return parse_duration(text)
    return sum(int(n) * unit for n, unit in zip(text.split(":")[::-1], (1, MINUTE, HOUR, DAY), strict=False))


def _seconds(text: str) -> Fraction | int:
    if re.fullmatch(_NUMBER, text):
        return Fraction(text)
    if clock := re.fullmatch(_CLOCK, text) or re.fullmatch(_DAYS_AND_HOURS, text):
        parts = zip(clock.groups(), (DAY, HOUR, MINUTE, 1), strict=True)
        return sum(Fraction(amount or 0) * unit for amount, unit in parts)
    if pair := re.fullmatch(r"(\d{1,9}):(\d\d)", text):
        readings = (
            "".join(f"{int(n)}{unit}" for n, unit in zip(pair.groups(), units, strict=True) if int(n)) or "0"
            for units in ("hm", "ms")
        )
        raise ValueError(f"{text!r} could be hours or minutes; write {' or '.join(readings)}")
    terms = re.findall(_TERM, text) if re.fullmatch(f"(?:{_TERM})+", text) else []
    if not terms or any(unit not in _SECONDS for _, unit in terms):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 30m, 2h, 1d or 01:30:00")
    return sum(Fraction(amount) * _SECONDS[unit] for amount, unit in terms)


def how_many(devices: Devices) -> int:
    return devices if isinstance(devices, int) else len(devices)


def parse_devices(value: object) -> Devices:
    if not isinstance(value, list):
        if not re.fullmatch(r"[0-9]{1,13}(\.0*)?", str(value)) or float(str(value)) > LARGEST_AMOUNT:
            raise ValueError(f"expected a whole number or a list of device ids, not {value!r}")
        return int(float(str(value)))
    ids = tuple(map(str, value))
    if not all(type(each) in (str, int) and re.fullmatch(r"[^\s,]+", str(each)) for each in value):
        raise ValueError(f'expected device ids such as ["GPU-0", "GPU-1"], not {value!r}')
    if len(set(ids)) < len(ids):
        raise ValueError("an id is listed twice")
    return ids


def resource_name(written: str) -> str:
    """In lower case, so that it matches however it was typed. A class's slots keep the case of the class."""
    return written if written.startswith(CLASS_SLOTS) else written.lower()


def by_resource_name(values: Mapping[str, T]) -> dict[str, T]:
    return {resource_name(written): value for written, value in values.items()}


def clock(seconds: int) -> str:
    """As both Slotwise and sbatch read it."""
    days, rest = divmod(seconds, DAY)
    return f"{f'{days}-' if days else ''}{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
