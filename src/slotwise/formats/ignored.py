"""The account that a reader gives of the settings that it passed over."""

from typing import NamedTuple


class Ignored(NamedTuple):
    parameter: str
    value: str
    line: int | None
    """None if it came from --set."""
    reason: str
