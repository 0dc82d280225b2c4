"""Words the answer of a comparison."""

from collections.abc import Mapping
from typing import Any, Final

from slotwise.common import units

FIGURES: Final = {
    "mean_wait": "mean wait",
    "median_wait": "median wait",
    "p95_wait": "95% wait",
    "p99_wait": "99% wait",
    "max_wait": "longest wait",
    "mean_bounded_slowdown": "bounded slowdown",
}
VERDICTS: Final = {
    "better": "better",
    "worse": "worse",
    "same": "no clear change",
    "incomparable": "other jobs run",
}
NO_CHANGE: Final = "no change"
"""In place of `same`, where no replay differs at all."""


def is_still(change: Mapping[str, Any]) -> bool:
    return bool(change["low"] == change["high"] == 0)


def verdict_words(verdict: str, change: Mapping[str, Any] | None) -> str:
    return NO_CHANGE if verdict == "same" and change and is_still(change) else VERDICTS[verdict]


def wait_words(seconds: float | None) -> str:
    """With the fractions of a second that a change between two short waits needs."""
    return f"{round(seconds, 3):.3g}s" if seconds and seconds < 59.5 else units.duration(seconds)


def writer_of(figure: str) -> units.Formatter:
    return wait_words if figure.endswith("wait") else units.ratio


def change_words(change: Mapping[str, Any]) -> str:
    """Relative, unless the baseline has no wait."""
    if change["relative"] is None:
        return _signed_duration(change["difference"])
    return units.change(change["relative"])


def interval_words(change: Mapping[str, Any]) -> str:
    if change["relative"] is None:
        return f"{_signed_duration(change['low'])} to {_signed_duration(change['high'])}"
    return f"{units.change(change['relative_low'])} to {units.change(change['relative_high'])}"


def group_words(group: Mapping[str, Any]) -> str:
    kind, name = group["by"], group["name"]
    if kind == "size":
        return f"jobs of {name} cpu{'' if name == '1' else 's'}"
    return f"jobs with no {kind}" if name is None else f"{kind} {name}"


def _signed_duration(seconds: float) -> str:
    return ("" if not round(seconds, 3) else "+" if seconds > 0 else "-") + wait_words(abs(seconds))
