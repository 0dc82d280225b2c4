"""Finds a table's header among title lines, and tells which of Slotwise's names each heading is."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from slotwise.common.quantities import resource_name
from slotwise.formats.history import COLUMNS, REQUIRED, RESOURCE_PREFIX
from slotwise.model.resources import CPUS, GPUS
from slotwise.model.resources import SIZES as RESOURCE_SIZES

FACTS: Final = ("machine_cpus", "epoch", "timezone", "since", "queue_node")
"""Columns that describe the whole history, since CSV has no other place for them."""

TIMES: Final = ("submit", "start", "end", "earliest_start", "queued")
DURATIONS: Final = ("run", "limit", "cpu_seconds", "wait")
SIZES: Final = ("memory_mb", "disk_mb", "swap_mb")

WALLTIME: Final = "walltime"
"""Stands for a name while it is open whether the heading means `run` or `limit`."""

METADATA_PREFIX: Final = "slotwise."
"""Parquet keeps the same facts in its metadata, under this prefix."""

_SYNONYMS: Final = {
    "job_id": ("id", "job"),
    "submit": ("submittime", "submitted"),
    "run": ("runtime", "elapsed", "duration"),
    "cpus": ("cpu", "ncpus", "cores", "procs"),
    "limit": ("timelimit",),
    "start": ("starttime",),
    "end": ("endtime",),
    "user": ("username",),
    "memory_mb": ("memory", "mem"),
    "disk_mb": ("disk",),
    "swap_mb": ("swap",),
    "gpus": ("gpu",),
}
_EXACT: Final = {name.replace("_", ""): name for name in (*COLUMNS, *FACTS, "end")}
_LOOSE: Final = {word: name for name, words in _SYNONYMS.items() for word in words}
_BUILT_IN: Final = {CPUS: "cpus", GPUS: "gpus"} | {size: f"{size}_mb" for size in RESOURCE_SIZES}
_SEPARATORS: Final = ",;\t|"
_SEARCHED_LINES: Final = 100
MOST_COLUMNS: Final = 1000


@dataclass(frozen=True)
class Header:
    headings: list[str]
    separator: str
    line: int


def find_header(head: bytes, missing: Callable[[list[str]], list[str]], least: int = 2) -> Header | None:
    """The first line that names every required column, or else the one that names most, if `least`."""
    best, fewest = None, len(REQUIRED) + 1 - least
    for header in _candidates(head):
        if (count := len(missing(header.headings))) < fewest:
            best, fewest = header, count
        if not fewest:
            break
    return best


def _candidates(head: bytes) -> Iterator[Header]:
    lines = re.split(rb"\r?\n|\r", head, maxsplit=_SEARCHED_LINES)[:_SEARCHED_LINES]
    for number, line in enumerate(lines, 1):
        text = line[: csv.field_size_limit()].decode(errors="replace")
        if not text.startswith("; "):  # an SWF comment may name its fields
            for separator in filter(text.__contains__, _SEPARATORS):
                cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
                yield Header([cell.strip() for cell in cells], separator, number)


def meanings(headings: Sequence[str]) -> list[str | None]:
    """A synonym counts only where the column's own name is absent."""
    exact = own_names(headings)
    free = {word: name for word, name in _LOOSE.items() if name not in exact}
    return [name or free.get(key_of(heading)) for name, heading in zip(exact, headings, strict=True)]


def own_names(headings: Sequence[str]) -> list[str | None]:
    return [_resource(heading) or _EXACT.get(key_of(heading)) for heading in headings]


def key_of(heading: str) -> str:
    """What is left of a heading without its letter case, its marks, and a unit of seconds."""
    return re.sub(r"[(\[](s|secs?|seconds)[)\]]|[\W_]", "", heading.lower())


def _resource(heading: str) -> str | None:
    match = re.fullmatch(rf"{RESOURCE_PREFIX}\s*(\S+)", heading.strip(), re.IGNORECASE)
    if not match:
        return None
    name = resource_name(match[1])
    return _BUILT_IN.get(name, RESOURCE_PREFIX + name)


def lacking(names: Sequence[str | None]) -> list[str]:
    """The required columns that are not among these."""
    derived = ["run"] if "start" in names and "end" in names else []
    return [name for name in REQUIRED if name not in names and name not in derived]
