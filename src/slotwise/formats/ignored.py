"""The account that a reader gives of the settings that it passed over."""

from typing import NamedTuple


class Ignored(NamedTuple):
    parameter: str
    value: str
    line: int | None
    """None if it came from --set."""
    reason: str
    file: str = ""
    """Where the line is, if not in the cluster file itself."""
    matters: bool = True
    """False if heeding it could not change a schedule."""
