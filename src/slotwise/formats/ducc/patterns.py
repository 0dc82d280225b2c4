"""The patterns of `.regex` node files, which are written for Java."""

import re
import warnings
from collections.abc import Collection
from typing import Final

from slotwise.formats.config_files import matching
from slotwise.formats.ducc.draft import Place

LONGEST_PATTERN: Final = 100_000

_RANGES: Final = {"Digit": "0-9", "Lower": "a-z", "Upper": "A-Z", "Alpha": "a-zA-Z", "Alnum": "a-zA-Z0-9"}


def from_java(pattern: str, place: Place) -> str:
    if not 0 < len(pattern) <= LONGEST_PATTERN:
        place.refuse(f"the file must hold a pattern, of {LONGEST_PATTERN:,} characters at most")
    translated = _translated(pattern)
    try:
        with warnings.catch_warnings(action="error"):  # Python only warns of sets that Java reads otherwise
            re.compile(translated)
    except (re.error, Warning, OverflowError, RecursionError) as error:
        place.refuse(f"the pattern cannot be used: {error}")
    return translated


def matching_hosts(pattern: str, names: Collection[str], place: Place) -> set[str]:
    try:
        return matching(pattern, names, "fullmatch")
    except TimeoutError as error:
        place.refuse(str(error))


def _translated(pattern: str) -> str:
    pieces, in_set = [], False
    for piece in re.findall(r"\\Q.*?(?:\\E|$)|\\p\{\w{5}\}|\\.|\(\?<(?=\w)|.", pattern):
        in_set = {"[": True, "]": False}.get(piece, in_set)
        if piece.startswith("\\Q"):
            pieces.append(re.escape(piece[2:].removesuffix("\\E")))
        elif ranges := _RANGES.get(piece[3:-1]):
            pieces.append(ranges if in_set else f"[{ranges}]")
        else:
            pieces.append("(?P<" if piece == "(?<" else piece)
    return "".join(pieces)
