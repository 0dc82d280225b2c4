"""Checks of the API's arguments, and the ids of an array's tasks as people type them.

A message names the flag, since the command line passes the arguments on.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import chain, compress, count, pairwise
from operator import ne, sub
from typing import Any, Final

from slotwise.common.quantities import parse_size
from slotwise.errors import InputError

MOST_ON_A_NODE: Final = 1 << 32
"""So that a job's total fits the engine's integers."""


def parsed(flag: str, value: Any, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(value) if isinstance(value, str) else value
    except ValueError as error:
        raise InputError(f"--{flag}: {error}") from None


def number(flag: str, value: int, least: int, most: int = MOST_ON_A_NODE) -> int:
    if not (isinstance(value, int) and least <= value <= most):
        raise InputError(f"--{flag} must be a whole number from {least} to {most:,}, not {value!r}")
    return value


def size_of(name: str, size: int | str, least: int = 0) -> int:
    """In MB, from MB or from text such as "64G"."""
    try:
        megabytes = parse_size(str(size))
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    if megabytes < least:
        raise InputError(f"{name}: it must be more than 0")
    return megabytes


# The ids of an array's tasks: `1-100`, `1-100:2`, `1,5,9-12`. They are kept as rising, disjoint ranges.

LARGEST_ID: Final = 10**15 - 1
_ITEM: Final = r"\s*([0-9]{1,15})(?:\s*-\s*([0-9]{1,15})(?::([0-9]{1,15}))?)?\s*"


def parse_ranges(text: str, most: int) -> list[range]:
    """In any order. An id that is named twice counts once. Raises ValueError with advice."""
    ranges = sorted(map(_range, text.split(",")), key=lambda each: each.start)
    if (total := sum(map(len, ranges))) > most:
        raise ValueError(f"that is {total:,} tasks, and a job may have {most:,}")
    if any(before[-1] >= after.start for before, after in pairwise(ranges)):
        return as_ranges(sorted(set(chain.from_iterable(ranges))))
    return ranges


def as_ranges(rising: Sequence[int]) -> list[range]:
    steps = [*map(sub, rising[1:], rising), 1]
    turns = [*compress(count(1), map(ne, steps, steps[1:])), len(rising) - 1, len(rising) - 1]
    ranges, first = [], 0
    while first < len(rising):
        last = turns[bisect_right(turns, first, hi=len(turns) - 1)]
        ranges.append(range(rising[first], rising[last] + 1, steps[first]))
        first = last + 1
    return ranges


def _range(item: str) -> range:
    if not (match := re.fullmatch(_ITEM, item)):
        raise ValueError(f"{item!r} is not a range of tasks; write it like 1-100, 1-100:2 or 1,5,9-12")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first:
        raise ValueError(f"{item!r} runs backwards; write {last}-{first}")
    if not step:
        raise ValueError(f"{item!r} has a step of 0")
    return range(first, last + 1, step)


ONLY_ONE: Final = "must name one cluster, since Slotwise works on one at a time"


def one_cluster(name: str, where: str) -> str:
    """The name of a Slurm cluster, which may be empty. `where` is what gave it."""
    if name.lower() == "all" or re.search(r"[,\s]", name):
        raise InputError(f"{where} is {name!r}, but it {ONLY_ONE}")
    return name
