"""Words the answer of a comparison."""

from collections.abc import Mapping
from typing import Any, Final

from slotwise.views import units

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


def change_words(change: Mapping[str, Any]) -> str:
    """Relative, unless the baseline has no wait."""
    if change["relative"] is None:
        return _signed_duration(change["difference"])
    return units.change(change["relative"])


def interval_words(change: Mapping[str, Any]) -> str:
    if change["relative"] is None:
        return f"{_signed_duration(change['low'])} to {_signed_duration(change['high'])}"
    return f"{units.change(max(-1, change['relative_low']))} to {units.change(change['relative_high'])}"


def group_words(group: Mapping[str, Any]) -> str:
    kind, name = group["by"], group["name"]
    if kind == "size":
        return f"jobs of {name} cpu{'' if name == '1' else 's'}"
    return f"jobs with no {kind}" if name is None else f"{kind} {name}"


def _signed_duration(seconds: float) -> str:
    return ("" if not round(seconds) else "+" if seconds > 0 else "-") + units.duration(abs(seconds))
