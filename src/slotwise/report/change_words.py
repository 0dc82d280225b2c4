"""A change in words. Some take it as a mapping, since a row of groups has the fields of a `Change`."""

from slotwise.common import units
from slotwise.report.tables import Row
from slotwise.simulator.significance import Change


def wait_words(seconds: float | None) -> str:
    """With the fractions of a second that a change between two short waits needs."""
    return f"{round(seconds, 3):.3g}s" if seconds and seconds < 59.5 else units.duration(seconds)


def from_to(before: float, after: float) -> str:
    return f"from {wait_words(before)} to {wait_words(after)}"


def change_words(change: Row) -> str:
    """Relative, unless the baseline has no wait."""
    if change["relative"] is None:
        return _signed_duration(change["difference"])
    return units.change(change["relative"])


def size_words(change: Change) -> str:
    return f"{change_words(change._asdict())}, likely {interval_words(change._asdict())}"


def interval_words(change: Row) -> str:
    if change["relative"] is None:
        return f"{_signed_duration(change['low'])} to {_signed_duration(change['high'])}"
    return f"{units.change(change['relative_low'])} to {units.change(change['relative_high'])}"


def _signed_duration(seconds: float) -> str:
    return ("" if not round(seconds, 3) else "+" if seconds > 0 else "-") + wait_words(abs(seconds))


def is_unchanged(change: Row) -> bool:
    """Whether no replay differs at all."""
    return bool(change["low"] == change["high"] == 0)


def group_words(group: Row) -> str:
    kind, name = group["by"], group["name"]
    if kind == "size":
        return f"jobs of {name} cpu{'' if name == '1' else 's'}"
    return f"jobs with no {kind}" if name is None else f"{kind} {name}"
