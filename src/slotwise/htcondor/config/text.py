"""Numbers, lists and lines, as HTCondor's C code reads them."""

import re
from collections.abc import Iterator
from typing import Final

SPACE: Final = " \t\r\n\f\v"

_NUMBER: Final = (
    r"(?ai)\s*([-+]?(?:(0x[0-9a-f]{1,200}(?:\.[0-9a-f]*)?(?:p[-+]?\d\d?)?)"
    r"|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?))"
)


def leading_number(text: str) -> tuple[float, str]:
    """What `atof` makes of the text, and the rest, which it ignores."""
    if not (match := re.match(_NUMBER, text)):
        return 0.0, text
    return float.fromhex(match[1]) if match[2] else float(match[1]), text[match.end() :]


def split_list(text: str, separators: str = ", \t\r\n") -> list[str]:
    return [item for part in re.split(f"[{separators}]", text) if (item := part.strip(SPACE))]


def substring(text: str, start: int, length: int | None = None) -> str:
    """A negative start or length counts from the end."""
    return text[start:][:length]


def shorten(text: str) -> str:
    """Quoted for a message."""
    return f"`{text if len(text) <= 80 else text[:77] + '...'}`"


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines with their continuations, each with the number of its first. Comments are left out."""
    *ended, last = text.split("\n")
    first, pieces, old_comments = 0, list[str](), False
    for number, written in enumerate(ended, 1):
        line = written.strip(SPACE)
        if line.startswith("#") and not old_comments:
            if not pieces:
                old_comments = line.lower() == "#opt:oldcomment"
                continue
            line = line[-1]  # the last character stays, in case it is a backslash
        first = first if pieces else number
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            whole, pieces = "".join(pieces), []
            old_comments &= whole.lower() != "#opt:newcomment"
            yield from _unless_comment(first, whole)
    # A last line without a line feed is not trimmed.
    yield from _unless_comment(first if pieces else len(ended) + 1, "".join(pieces) + last)


def _unless_comment(number: int, line: str) -> Iterator[tuple[int, str]]:
    if line.strip(SPACE) and not line.startswith("#"):
        yield number, line
