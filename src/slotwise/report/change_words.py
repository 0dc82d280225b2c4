"""A change in words. Some take it as a mapping, since a row of groups has the fields of a `Change`."""

from slotwise.common import units
from slotwise.inputs.job_groups import NEEDS
from slotwise.report.tables import Row
from slotwise.simulator.figures import MEAN_WAIT, Figure
from slotwise.simulator.significance import Change


def wait_words(seconds: float | None) -> str:
    """With the fractions of a second that a change between two short waits needs."""
    return f"{round(seconds, 3):.3g}s" if seconds and seconds < 59.5 else units.duration(seconds)


def figure_words(value: float | None, figure: Figure) -> str:
    return wait_words(value) if figure.is_wait else units.ratio(value)


def from_to(before: float, after: float, figure: Figure = MEAN_WAIT) -> str:
    return f"from {figure_words(before, figure)} to {figure_words(after, figure)}"


def course_words(change: Change, figure: Figure = MEAN_WAIT) -> str:
    """What follows the figure's name in a sentence."""
    old, new = (figure_words(each, figure) for each in (change.baseline, change.scenario))
    if is_unchanged(change._asdict()):
        return f"stays at {old}"
    return (
        f"{f'stays at {old}' if old == new else f'goes from {old} to {new}'} ({size_words(change, figure)})"
    )


def verdict_words(change: Change, figure: Figure = MEAN_WAIT) -> str:
    """The same, which first says if there is no clear change."""
    if is_unchanged(change._asdict()):
        return "does not change"
    course = course_words(change, figure)
    return f"does not clearly change: it {course}" if change.verdict == "same" else course


def change_words(change: Row, figure: Figure = MEAN_WAIT) -> str:
    if _is_absolute(change, figure):
        return _signed_duration(change["difference"])
    return units.change(change["relative"])


def size_words(change: Change, figure: Figure = MEAN_WAIT) -> str:
    return f"{change_words(change._asdict(), figure)}, likely {interval_words(change._asdict(), figure)}"


def interval_words(change: Row, figure: Figure = MEAN_WAIT) -> str:
    if _is_absolute(change, figure):
        return f"{_signed_duration(change['low'])} to {_signed_duration(change['high'])}"
    return f"{units.change(change['relative_low'])} to {units.change(change['relative_high'])}"


def _is_absolute(change: Row, figure: Figure) -> bool:
    """A percentage says nothing where the baseline has no wait, or hardly any beside the change."""
    return change["relative"] is None or (figure.is_wait and change["relative_high"] >= units.MOST_CHANGE)


def _signed_duration(seconds: float) -> str:
    return ("" if not round(seconds, 3) else "+" if seconds > 0 else "-") + wait_words(abs(seconds))


def is_unchanged(change: Row) -> bool:
    """Whether no replay differs at all."""
    return bool(change["low"] == change["high"] == 0)


def group_words(group: Row) -> str:
    kind, name = group["by"], group["name"]
    if kind == "need":
        return NEEDS[name]
    if kind == "size":
        return f"jobs of {name} cpu{'' if name == '1' else 's'}"
    return f"jobs with no {kind}" if name is None else f"{kind} {name}"
