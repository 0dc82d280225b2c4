import random

import pytest

from slotwise.common.arguments import as_ranges, parse_ranges


def ids(ranges):
    return [each for some in ranges for each in some]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7", [7]),
        ("0-3", [0, 1, 2, 3]),
        ("1-8:3", [1, 4, 7]),
        ("9-10, 1 ,5", [1, 5, 9, 10]),
        ("1-5:2,2-4,4", [1, 2, 3, 4, 5]),
    ],
)
def test_ids_rise_and_count_once(text, expected):
    assert ids(parse_ranges(text, 100)) == expected


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        *((text, "not a range") for text in ("", "a", "1,,2", "-1", "1-", "1..5", "3:2", "9" * 5000)),
        ("5-1", "write 1-5"),
        ("1-5:0", "step of 0"),
        ("1-999999999999", "999,999,999,999 tasks, and a job may have 100"),
    ],
)
def test_a_bad_range_is_explained(text, problem):
    with pytest.raises(ValueError, match=problem):
        parse_ranges(text, 100)


def test_ranges_hold_exactly_the_ids():
    chance = random.Random(5)
    for _ in range(500):
        rising = sorted(chance.sample(range(20), chance.randint(0, 20)))
        assert ids(as_ranges(rising)) == rising


def test_evenly_spaced_ids_are_one_range():
    assert as_ranges(list(range(1, 1000, 2))) == [range(1, 1000, 2)]
