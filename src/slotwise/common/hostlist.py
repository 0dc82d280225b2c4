"""Host lists in Slurm's notation: `login,g[01-16,20],rack[1-2]n[1-4]`."""

import math
import re
from itertools import product
from typing import Final

MOST_HOSTS: Final = 1_000_000
LONGEST_NAME: Final = 255
ITEM: Final = r"(?:[^,\s\[]|\[[^\[\]]*\]?)+"
"""One of a list's items, whose brackets may hold commas."""

_Span = tuple[range, int]
"""Numbers, and the digits to which each is filled with zeros."""


def expand_hosts(expression: str) -> list[str]:
    """The names in their written order. Raises ValueError."""
    hosts: list[str] = []
    for parts in _parse(expression)[0]:
        choices = ([part] if isinstance(part, str) else _numbers(part) for part in parts)
        hosts.extend(map("".join, product(*choices)))
    return hosts


def count_listed(expression: str) -> int:
    """How many names `expand_hosts` gives, without making them. Raises ValueError."""
    return _parse(expression)[1]


def numbered(stem: str, number: int) -> str:
    """With a dash after a digit, so that v1's nodes or slots are not taken for v's."""
    return f"{stem}-{number}" if stem[-1:].isdigit() else f"{stem}{number}"


def _parse(expression: str) -> tuple[list[list[str | list[_Span]]], int]:
    """The texts and brackets of each item, and how many names they stand for."""
    items, count = [], 0
    for item in re.findall(ITEM, expression):
        texts = re.split(r"\[([^\[\]]*)\]", item)
        if re.search(r"[\[\]]", "".join(texts)):
            raise ValueError(f"the brackets in {item!r} do not match")
        if sum(map(len, texts[::2])) + len(texts) > LONGEST_NAME:
            raise ValueError(f"a host's name is longer than {LONGEST_NAME} characters")
        parts = [_spans(text) if index % 2 else text for index, text in enumerate(texts)]
        count += math.prod(sum(len(span[0]) for span in part) for part in parts if isinstance(part, list))
        if count > MOST_HOSTS:
            raise ValueError(f"the list has more than {MOST_HOSTS:,} hosts")
        items.append(parts)
    return items, count


def _spans(ranges: str) -> list[_Span]:
    spans = []
    for span in ranges.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", span)
        if not match or (first := int(match[1])) > (last := int(match[2] or match[1])):
            raise ValueError(f"[{ranges}] is not a list of rising ranges such as [01-16,20]")
        spans.append((range(first, last + 1), len(match[1])))
    return spans


def _numbers(spans: list[_Span]) -> list[str]:
    return [str(number).zfill(digits) for numbers, digits in spans for number in numbers]
