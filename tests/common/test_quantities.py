import pytest

from slotwise.common.quantities import parse_count, parse_duration, parse_size

DURATIONS = {
    "90": 90,
    "90s": 90,
    " 30M ": 1800,
    "1h30m": 5400,
    "1 hour, 30 minutes": 5400,
    "1.5d": 129600,
    "0.1h": 360,
    "0.2s": 1,
    "100:00:01": 360001,
    "2-00:00:00": 172800,
    "2-12": 216000,
    "2-12:30": 217800,
    "1:02:00:00": 93600,
    "1 day, 2:00:00": 93600,
}
SIZES = {"512": 512, "512M": 512, "4g": 4096, "4GB": 4096, "1.5 GiB": 1536, "1T": 1 << 20, "1K": 1, "0": 0}


@pytest.mark.parametrize(("text", "seconds"), DURATIONS.items())
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(("text", "megabytes"), SIZES.items())
def test_sizes(text, megabytes):
    assert parse_size(text) == megabytes


@pytest.mark.parametrize("parse", [parse_duration, parse_size])
@pytest.mark.parametrize("text", ["", "-1", "soon", "4 parsecs", "1h30", "nan", "9" * 19, "9" * 5000])
def test_nonsense_is_refused(parse, text):
    with pytest.raises(ValueError, match=r"is not a|is too"):
        parse(text)


def test_a_clock_of_two_parts_is_ambiguous():
    with pytest.raises(ValueError, match="10h30m or 10m30s"):
        parse_duration("10:30")


def test_a_count_may_lie_on_its_bounds():
    assert [parse_count(text, most=9, least=1) for text in ("1", " 9 ", "007")] == [1, 9, 7]


@pytest.mark.parametrize("text", ["0", "10", "-1", "1.0", "", pytest.param("9" * 5000, id="long")])
def test_a_refused_count_names_its_bounds(text):
    with pytest.raises(ValueError, match=r"is not a whole number from 1 to 9$"):
        parse_count(text, most=9, least=1)
