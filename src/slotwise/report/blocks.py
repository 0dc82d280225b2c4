"""What a report is made of. All of it is plain text or numbers: only the templates know HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal

Tone = Literal["", "good", "bad", "doubt", "quiet"]

LONGEST_NAME: Final = 100


def name_of(name: str | None) -> str:
    """Of a user, account or the like."""
    if name is None:
        return "(none)"
    return name if len(name) <= LONGEST_NAME else f"{name[:LONGEST_NAME]}…"


@dataclass(frozen=True)
class Text:
    words: str
    tone: Tone = ""


@dataclass(frozen=True)
class Callout:
    title: str
    words: str
    tone: Tone = ""


@dataclass(frozen=True)
class Items:
    title: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Code:
    """To be pasted."""

    title: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Cell:
    text: str
    remark: str = ""
    tone: Tone = ""
    bar: float | None = None
    """From 0 to 1, as are `mark`, which is a tick on the bar, and `heat`, which is a shade."""
    mark: float | None = None
    heat: float | None = None


@dataclass(frozen=True)
class Figures:
    """The few numbers that matter, by name."""

    cells: dict[str, Cell]


@dataclass(frozen=True)
class Table:
    """Each row's first cell names it."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    is_grid: bool = False


@dataclass(frozen=True)
class Chart:
    """Drawn in the browser, by the function of page/*.js that `kind` names."""

    kind: Literal["load", "waits", "differences", "schedule"]
    description: str
    data: dict[str, Any]


Block = Text | Callout | Items | Code | Figures | Table | Chart


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    subject: str = ""
    """Which schedule it shows, in a report that has several."""


@dataclass(frozen=True)
class Report:
    command: str
    title: str
    scope: str
    """Which jobs, when and on what."""
    headline: str
    answer: Sequence[Block]
    sections: Sequence[Section]
    """Those without blocks are left out."""
