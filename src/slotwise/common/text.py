"""Lists and counts as they stand in a sentence."""

from collections.abc import Iterable
from typing import Final

MOST_NAMED: Final = 5


def listed(names: Iterable[str], most: int = MOST_NAMED, separator: str = ", ") -> str:
    """The first names and a count of the rest: "a, b and 3 more"."""
    every = list(names)
    return separator.join(every[:most]) + and_more(len(every) - most)


def and_more(count: int, noun: str = "") -> str:
    """The end of a list that leaves so many out: " and 3 more", " and 1 more group", or nothing."""
    if count <= 0:
        return ""
    return f" and {counted(count, f'more {noun}')}" if noun else f" and {count:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
