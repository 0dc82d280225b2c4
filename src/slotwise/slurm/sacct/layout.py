"""Tells from an export's first lines which fields it has, and how they are set apart."""

import re
from dataclasses import dataclass
from typing import Final

from slotwise.slurm.sacct.fields import EXPORTED, IN_DATABASE, KNOWN, TIMES, XDMOD

SEARCHED_LINES: Final = 100
LONGEST_HEADER: Final = 1 << 14
RULER: Final = r"^ *-+( +-+)+ *$"

_TIME: Final = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d|\d{10}"
_HEADERLESS: Final = (
    XDMOD,
    tuple(name for name in XDMOD if name != "qos"),  # before XDMoD 10
    (*XDMOD[:4], *XDMOD[5:21], "reqgres", *XDMOD[21:]),  # before Slurm 20.11
    (*XDMOD[:4], *XDMOD[5:21], "reqgres", "reqtres", *XDMOD[23:]),
    tuple(EXPORTED.lower().split(",")),
)
_TELLING: Final = {
    "submit": _TIME,
    **dict.fromkeys(TIMES[1:], f"{_TIME}|None|Unknown"),
    **dict.fromkeys(("reqtres", "alloctres"), r"(\S+=\S+)?"),
    **dict.fromkeys(("timelimit", "timelimitraw"), r"[\d:-]+|UNLIMITED|Partition_Limit|INVALID"),
    "jobid": r"\d\S*",
    "state": "[A-Z].*",
}
_UNUSABLE: Final = {
    rb"\s*\d[\w.+]*(\||  )[^\n]*\b(COMPLETED|FAILED|CANCELLED|TIMEOUT|RUNNING|PENDING)\b": (
        "this looks like the output of sacct, but no header names its columns"
    ),
    rb"\s*JobId=\d+ .*JobName=": "this is the output of scontrol, which forgets jobs soon after they end",
    rb"\s*JOBID +PARTITION ": "this is the output of squeue, which lists no past jobs",
}


@dataclass(frozen=True)
class Layout:
    fields: tuple[str, ...]
    separator: str
    """Empty for fixed width."""
    header: str = ""
    """At a fixed width, the same fields may be set out differently."""
    is_database: bool = False
    """It is slurmdbd's own table."""


def parse_header(text: str) -> Layout | None:
    """A line is a header if sacct's field names make up much of it."""
    text = text[:LONGEST_HEADER].strip("\ufeff\r").removeprefix("#")
    between = re.search(r"[A-Za-z]\"? *([^\w\s\"%]+|[\t\x1c-\x1f]) *\"?[A-Za-z]", text)
    separator = between[1] if between else ""
    return layout_of(text.split(separator) if separator else text.split(), separator, text)


def layout_of(headings: list[str], separator: str, header: str) -> Layout | None:
    fields = tuple(re.sub(r'[ "_]|%.*', "", cell).lower() for cell in headings)
    if is_database := "idjob" in fields and "timesubmit" in fields:
        fields = tuple(IN_DATABASE.get(field, field) for field in fields)
    are_words = all(re.fullmatch(r"[\w +()/:-]*", field) for field in fields)
    if not are_words or len(KNOWN.intersection(fields)) < max(2, len(set(fields)) // 8):
        return None
    return Layout(fields, separator, header, is_database)


def find_layout(head: bytes) -> tuple[Layout, int] | None:
    """The layout, and how many lines stand above the rows."""
    lines = [line.decode(errors="replace") for line in head.splitlines()[:SEARCHED_LINES]]
    for index, line in enumerate(lines):
        layout = parse_header(line)
        if layout and (layout.separator or re.match(RULER, "".join(lines[index + 1 : index + 2]))):
            return layout, index + 1
        if layout := _headerless(line):
            return layout, index
    return None


def why_unusable(head: bytes) -> str | None:
    """For other output of Slurm's, which may be taken for a history."""
    return next((why for sign, why in _UNUSABLE.items() if re.match(sign, head[:LONGEST_HEADER])), None)


def _headerless(line: str) -> Layout | None:
    cells = line.split("|")
    for fields in _HEADERLESS:
        pairs = zip(fields, cells, strict=False)
        if len(cells) >= len(fields) and all(re.fullmatch(_TELLING.get(f, ".*"), cell) for f, cell in pairs):
            return Layout(fields, "|")
    return None
