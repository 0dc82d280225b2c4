"""How the size of a change is worded."""

from slotwise.report.change_words import size_words
from slotwise.simulator.figures import SLOWDOWN, Figure
from slotwise.simulator.significance import Change

MEDIAN = Figure(name="median_wait")


def change(old, new, low, high):
    return Change(old, new, new - old, low, high, new / old - 1, low / old, high / old, "worse", None)


def test_the_growth_of_a_tiny_wait_is_a_time():
    assert size_words(change(0.1, 40.1, 20, 50), MEDIAN) == "+40s, likely +20s to +50s"


def test_other_changes_are_percentages():
    assert size_words(change(10, 50, 20, 50), MEDIAN) == "+400%, likely +200% to +500%"
    assert size_words(change(1, 41, 20, 50), SLOWDOWN) == "+4,000%, likely +2,000% to +5,000%"
