"""Draws the hole that a job could fill, with cpus upward and time to the right, and the flags that fit it."""

from itertools import groupby
from typing import Final

from slotwise.advice.showbf import Backfill
from slotwise.advice.showbf_text import maui_duration
from slotwise.advice.windows import Window
from slotwise.cli.page import INDENT, Page
from slotwise.common.text import counted

WIDTH: Final = 28
MOST_ROWS: Final = 4
MOST_PARTITIONS: Final = 3


def add_holes(page: Page, answer: Backfill) -> None:
    """For the partitions with the widest ones."""
    holes = [list(group) for _, group in groupby(answer.windows, lambda window: window.partition)]
    for windows in sorted(holes, key=lambda each: -each[0].cpus)[:MOST_PARTITIONS]:
        rows, name = _spread(windows), windows[0].partition
        page.heading(f"Starts now in {name}" if name else "Starts now")
        page.verbatim(_bars(rows))
        page.gap()
        page.verbatim(f"{INDENT}sbatch {flags}" for each in rows if (flags := answer.sbatch(each)))
        page.verbatim(f"{INDENT}slotwise submit {flags}" for each in rows if (flags := answer.submit(each)))


def _spread(windows: list[Window]) -> list[Window]:
    """The widest, the longest, and some between them."""
    places = {round(row * (len(windows) - 1) / (MOST_ROWS - 1)) for row in range(MOST_ROWS)}
    return [windows[place] for place in sorted(places)]


def _bars(rows: list[Window]) -> list[str]:
    longest = max(each.seconds or 1 for each in rows)
    room = WIDTH if rows[-1].seconds else WIDTH * 3 // 4
    width, lines = len(counted(rows[0].cpus, "cpu")), []
    for window in rows:
        block, doubt = ("█", "") if window.certain else ("░", ", uncertain")
        if window.seconds is None:
            bar, span = block * (WIDTH - 1) + "▶", "no limit"
        else:
            bar, span = block * max(1, room * window.seconds // longest), maui_duration(window.seconds)
        lines.append(f"{INDENT}{counted(window.cpus, 'cpu'):>{width}} │{bar} {span}{doubt}")
    return lines
