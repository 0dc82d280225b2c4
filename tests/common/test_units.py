import pytest

from slotwise.common import units


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (units.duration, None, "-"),
        (units.duration, 0, "0s"),
        (units.duration, 59.6, "1m 00s"),
        (units.duration, 725, "12m 05s"),
        (units.duration, 7199, "2h 00m"),
        (units.duration, 86399, "1d 00h"),
        (units.duration, 86400 * 1200, "1,200d"),
        (units.brief_duration, 3840, "64m"),
        (units.brief_duration, 7680, "2.1h"),
        (units.brief, 9.96, "10"),
        (units.brief, 999.6, "1k"),
        (units.brief, 38_400_000, "38M"),
        (units.size, 512, "512 MB"),
        (units.size, 3 << 19, "1.5 TB"),
    ],
)
def test_quantities(write, value, text):
    assert write(value) == text
