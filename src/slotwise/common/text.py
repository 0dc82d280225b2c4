"""Words: lists and counts as they stand in a sentence, and what to say of a misspelt name."""

from collections.abc import Callable, Iterable
from typing import Final

MOST_NAMED: Final = 5
TRUTH_WORDS: Final = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
"""What every reader takes for a boolean, in lower case."""

Say = Callable[[str], object]
"""Takes a notice for the user."""


def listed(names: Iterable[str], most: int = MOST_NAMED, separator: str = ", ") -> str:
    """The first names and a count of the rest: "a, b and 3 more"."""
    every = list(names)
    return separator.join(every[:most]) + and_more(len(every) - most)


def and_more(count: int, noun: str = "") -> str:
    """The end of a list that leaves so many out: " and 3 more", " and 1 more group", or nothing."""
    if count <= 0:
        return ""
    return f" and {counted(count, f'more {noun}')}" if noun else f" and {count:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(typo: str, known: Iterable[str]) -> str:
    """What to say of a name that is not among the known ones."""
    import difflib

    known = list(known)
    if near := difflib.get_close_matches(typo, known, n=1):
        return f"did you mean {near[0]}?"
    return f"choose from {', '.join(known)}" if known else "there are none to choose from"


def printable(text: str) -> str:
    """With control characters spelt out, so that they cannot move the cursor or forge a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
