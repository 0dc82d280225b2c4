"""Host lists in Slurm's notation: `login,g[01-16,20],rack[1-2]n[1-4]`."""

import math
import re
from itertools import product
from typing import Final

MOST_HOSTS: Final = 1_000_000
LONGEST_NAME: Final = 255


def expand_hosts(expression: str) -> list[str]:
    """The names in their written order. Raises ValueError."""
    hosts: list[str] = []
    for item in re.findall(r"(?:[^,\s\[]|\[[^\[\]]*\]?)+", expression):
        parts = re.split(r"\[([^\[\]]*)\]", item)
        if re.search(r"[\[\]]", "".join(parts)):
            raise ValueError(f"the brackets in {item!r} do not match")
        if sum(map(len, parts[::2])) + len(parts) > LONGEST_NAME:
            raise ValueError(f"a host's name is longer than {LONGEST_NAME} characters")
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        _require_room(len(hosts) + math.prod(map(len, choices)))
        hosts.extend(map("".join, product(*choices)))
    return hosts


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for span in ranges.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", span)
        if not match or (first := int(match[1])) > (last := int(match[2] or match[1])):
            raise ValueError(f"[{ranges}] is not a list of rising ranges such as [01-16,20]")
        _require_room(len(numbers) + last - first + 1)
        numbers.extend(str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return numbers


def _require_room(count: int) -> None:
    if count > MOST_HOSTS:
        raise ValueError(f"the list has more than {MOST_HOSTS:,} hosts")
