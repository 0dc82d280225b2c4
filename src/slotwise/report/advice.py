"""The pages of `when` and `why`, and the picture that `showbf` adds on a terminal.

Each imports its own part of the advice when it runs, so that `showbf` stays quick to start.
"""

from itertools import groupby
from typing import TYPE_CHECKING, Final

from slotwise.common import units
from slotwise.common.text import counted, listed
from slotwise.model.snapshot import SUSPENDED
from slotwise.report.document import Document, Gap, Heading, Items, Paragraph, Verbatim

if TYPE_CHECKING:
    from slotwise.advice.showbf import Backfill
    from slotwise.advice.when import Advice, When
    from slotwise.advice.why import Why
    from slotwise.advice.windows import Window

BAR_WIDTH: Final = 28
MOST_BARS: Final = 4
MOST_PARTITIONS: Final = 3


def when_document(answer: "When") -> Document:
    yield Heading(_when_verdict(answer))
    yield from _likely(answer)
    yield from _reasons_and_changes(answer, "It starts now with")


def why_document(answer: "Why") -> Document:
    yield Heading(f"Job {answer.job} {_running(answer) if answer.state == 'running' else _waiting(answer)}.")
    yield from _likely(answer)
    yield from _reasons_and_changes(answer, "It would fit now with")


def _likely(answer: "Advice") -> Document:
    if answer.likely_start is not None and answer.likely_start > answer.time:
        soonest, latest = (
            units.duration((each or answer.time) - answer.time)
            for each in (answer.likely_low, answer.likely_high)
        )
        yield Paragraph(
            f"As jobs really run here, it is likely to start {_moment(answer, answer.likely_start)}. Four"
            f" times in five, the wait is between {soonest} and {latest}."
        )


def _when_verdict(answer: "When") -> str:
    if answer.starts_now:
        verb = "starts" if answer.certain else "should start"
        return f"It {verb} now. There is room on {listed(answer.nodes)}."
    if answer.never:
        return "It can never start."
    if answer.start is None and answer.waits_for_pilot:
        return "It does not start now. It would wait for a pilot."
    if answer.start is None:
        return "It does not start now, and no start is in sight."
    start = _moment(answer, answer.start)
    return f"It does not start now. It should start {start}, if jobs run to their limits."


def _running(answer: "Why") -> str:
    where = f" on {listed(answer.nodes)}" if answer.nodes else ""
    if answer.source_reason == SUSPENDED:
        return f"is suspended{where}. When it ends depends on when it resumes"
    elapsed = units.duration(max(0, answer.time - (answer.start or 0)))
    text = f"is not waiting: it has run{where} for {elapsed}"
    if answer.end is None:
        return f"{text}, with no time limit"
    if answer.end <= answer.time:
        return f"{text}, and is past its limit"
    return f"{text}, and ends by {_moment(answer, answer.end)}"


def _waiting(answer: "Why") -> str:
    if answer.never:
        return "can never start as it is"
    if answer.start is None:
        is_only_cause = answer.waits_for_pilot and answer.state == "idle"
        return "waits for a pilot" if is_only_cause else "waits, and no start is in sight"
    start = _moment(answer, answer.start)
    if answer.planned:
        return f"waits. It is planned for {start} on {listed(answer.nodes)}"
    return f"waits. It should start {start}" + ", if jobs run to their limits" * (answer.start > answer.time)


def _moment(answer: "Advice", time: int) -> str:
    from slotwise.advice.reasons import moment

    return moment(answer.snapshot, time)


def _reasons_and_changes(answer: "When | Why", heading_of_changes: str) -> Document:
    yield Items(reason.text for reason in answer.reasons)
    yield Items(dict.fromkeys(reason.fix for reason in answer.reasons if reason.fix), "What to do")
    if answer.changes:
        yield Heading(heading_of_changes + " any one of these" * (len(answer.changes) > 1))
    takes_sbatch = answer.snapshot.traits.is_live and answer.snapshot.traits.submit_command == "sbatch"
    for change in answer.changes:
        is_sbatch = takes_sbatch and change.sbatch.replace("=", " ") not in ("", change.flags)
        how = change.command or (f"sbatch {change.sbatch}" if is_sbatch else change.remark)
        flags = f"slotwise submit {change.submit}" if change.submit else change.flags
        yield Paragraph(flags + (f"   ({how})" if how else ""))
    yield Items(answer.hidden, "This is not certain")
    for notice in answer.snapshot.notices:
        yield Gap()
        yield Paragraph(f"Note: {notice}", indent=0)


def windows_document(answer: "Backfill") -> Document:
    """The widest partitions' windows, with cpus upward and time to the right, and the flags that fit them."""
    by_partition = [list(group) for _, group in groupby(answer.windows, lambda window: window.partition)]
    for windows in sorted(by_partition, key=lambda each: -each[0].cpus)[:MOST_PARTITIONS]:
        shown, name = _spread(windows), windows[0].partition
        yield Heading(f"Starts now in {name}" if name else "Starts now")
        yield Verbatim(_bars(shown))
        yield Gap()
        yield Verbatim([f"sbatch {flags}" for each in shown if (flags := answer.sbatch(each))])
        yield Verbatim([f"slotwise submit {flags}" for each in shown if (flags := answer.submit(each))])


def _spread(windows: "list[Window]") -> "list[Window]":
    """The widest, the longest, and some between them."""
    places = {round(row * (len(windows) - 1) / (MOST_BARS - 1)) for row in range(MOST_BARS)}
    return [windows[place] for place in sorted(places)]


def _bars(windows: "list[Window]") -> list[str]:
    from slotwise.advice.showbf_text import maui_duration

    longest = max(each.seconds or 1 for each in windows)
    room = BAR_WIDTH if windows[-1].seconds else BAR_WIDTH * 3 // 4
    width, lines = len(counted(windows[0].cpus, "cpu")), []
    for window in windows:
        block, caveat = ("█", "") if window.certain else ("░", ", uncertain")
        if window.seconds is None:
            bar, span = block * (BAR_WIDTH - 1) + "▶", "no limit"
        else:
            bar, span = block * max(1, room * window.seconds // longest), maui_duration(window.seconds)
        lines.append(f"{counted(window.cpus, 'cpu'):>{width}} │{bar} {span}{caveat}")
    return lines
