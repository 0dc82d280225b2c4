"""The spellings that workload and resource traces share. Parsers raise ValueError with the cause."""

import re
from typing import Final

from slotwise.model.resources import CPUS, GPUS, LARGEST_AMOUNT, SIZES

VERSION: Final = 230
NONE: Final = "[NONE]"
DEFAULT: Final = "[DEFAULT]"
ALL: Final = "[ALL]"
NEVER: Final = 2140000000
DEFAULT_CLASS: Final = "DEFAULT"

LOST_UNIT: Final = "A size such as 1.5G was read as Maui reads it, as 1 MB, and should be 1536M"

_SIZE: Final = re.compile(r"(\d{1,20})(?:([bkmgt])(w|i?b)?|(\.\d*[a-z]{0,3}))?", re.IGNORECASE)


def parse_version(line: str) -> int:
    """The version that a VERSION line sets. An unreadable one is the usual one."""
    stated = re.search(r"\d{3,9}", line)
    return int(stated[0]) if stated else VERSION


def parse_count(text: str, largest: int = LARGEST_AMOUNT) -> int:
    if not re.fullmatch(r"\d{1,20}", text) or int(text) > largest:
        raise ValueError(f"{text!r} is not a whole number from 0 to {largest}")
    return int(text)


def parse_size(text: str) -> int:
    """MB, rounded down. As in Maui, nothing after a decimal point counts, not even the unit."""
    if text.upper() in (NONE, "-1"):
        return 0
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a size such as 512 or 4G")
    unit = 1 << 10 * "bkmgt".index((match[2] or "m").lower())
    word = 8 if match[3] in ("w", "W") else 1
    megabytes = int(match[1]) * unit * word >> 20
    if megabytes > LARGEST_AMOUNT:
        raise ValueError(f"{text!r} is too large a size")
    return megabytes


def loses_unit(size: str) -> bool:
    return bool(re.search(r"\.\d*[bkgt]", size, re.IGNORECASE))


def parse_name(text: str) -> str:
    """`linux` or `[linux]`. No name gives an empty string."""
    return "" if text.upper() == NONE else text.strip("[]")


def parse_list(text: str) -> list[str]:
    """`[a][b]` or `a,b`."""
    return [item for item in re.split(r"[\[\],]", text) if item and item.upper() != "NONE"]


def parse_counted(text: str) -> dict[str, int]:
    """`[batch:2][debug]` or `tape,matlab@2`. A count is 1 unless it is given."""
    pairs = (re.split("[:@]", item, maxsplit=1) for item in parse_list(text))
    return {name: parse_count(count[0]) if count else 1 for name, *count in pairs if name}


def parse_generic_resources(text: str) -> dict[str, int]:
    """Counts by Slotwise's name for each resource."""
    counts = {GPUS if name == "gpu" else name: n for name, n in parse_counted(text.lower()).items()}
    if clash := counts.keys() & {CPUS, *SIZES}:
        raise ValueError(f"{min(clash)!r} cannot be a generic resource")
    return {name: count for name, count in counts.items() if count}


def speed_among(features: list[str], prefix: str) -> int:
    """The number in the first feature such as `s500`, or 0."""
    numbers = (feature.removeprefix(prefix) for feature in features if prefix and feature.startswith(prefix))
    return next((parse_count(number) for number in numbers if number.isdecimal()), 0)
