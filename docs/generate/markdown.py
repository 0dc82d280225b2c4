"""The pieces of a page."""

import re
from collections.abc import Iterable, Sequence


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part.strip() for part in parts if part.strip())


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty without rows. A column without text is left out."""
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    kept = [place for place in range(len(headings)) if any(row[place] for row in cells)]
    lines = [headings, ["---"] * len(headings), *cells] if cells else []
    return "\n".join(f"| {' | '.join(line[place] for place in kept)} |" for line in lines)


def code(words: Iterable[object]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def series(words: Iterable[str], last: str = "and") -> str:
    *others, final = words
    return f"{', '.join(others)} {last} {final}" if others else final


def names(words: Iterable[object]) -> str:
    return series(f"`{word}`" for word in words)


def unwrapped(page: str) -> str:
    """Each paragraph or item on one line, so that a page does not change when a docstring is wrapped anew."""
    parts = re.split(r"(?ms)(^```.*?^```)", page)
    parts[::2] = (re.sub(r"(?<=[^\n])\n *(?![\s|]|- |\d\. |$)", " ", part) for part in parts[::2])
    return "".join(parts)


def anchor(heading: str) -> str:
    """As GitHub makes it."""
    return "#" + re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
