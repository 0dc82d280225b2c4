"""The patterns of `.regex` node files, which are written for Java."""

import re
import sys
import warnings
from collections.abc import Collection
from typing import Final

from slotwise.formats.ducc.draft import Place

LONGEST_PATTERN: Final = 100_000
SECONDS_ALLOWED: Final = 2.0
NAMES_PER_EXTRA_SECOND: Final = 20_000

_RANGES: Final = {"Digit": "0-9", "Lower": "a-z", "Upper": "A-Z", "Alpha": "a-zA-Z", "Alnum": "a-zA-Z0-9"}
_MATCHER: Final = """
import re, sys
pattern, *names = sys.stdin.read().split("\\n")
print(*filter(re.compile(pattern).fullmatch, names), sep="\\n")
"""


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


def matching(pattern: str, names: Collection[str], place: Place) -> set[str]:
    """A match cannot be interrupted, and may take years, so it runs in a process that can be ended."""
    import subprocess

    seconds = SECONDS_ALLOWED + len(names) / NAMES_PER_EXTRA_SECOND
    command = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _MATCHER]
    try:
        found = subprocess.check_output(
            command, input="\n".join([pattern, *names]), encoding="utf-8", timeout=seconds
        )
    except (subprocess.TimeoutExpired, subprocess.CalledProcessError):
        place.refuse(f"the pattern is not done after {seconds:.0f} s; avoid nested repeats such as (a+)+")
    return set(found.split("\n"))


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
