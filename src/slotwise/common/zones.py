"""Time zones as text: a name from the tz database, or a fixed offset."""

import os
import re
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone, tzinfo
from pathlib import Path
from typing import Final
from zoneinfo import ZoneInfo

from slotwise.common.quantities import DAY

CHANGING_ZONES: Final = (
    *("Europe/Berlin", "Europe/London", "Europe/Helsinki", "America/New_York", "America/Chicago"),
    *("America/Denver", "America/Los_Angeles", "Australia/Sydney", "Pacific/Auckland", "America/Santiago"),
)
"""One for each common rule of daylight saving."""

READ_AS_UTC: Final = (
    "The times name no zone, and are read as UTC. If the site's clocks changed in this period, a wait"
    " through the change is an hour off: give --set timezone=NAME."
)


def changes_clock(zone: tzinfo, first: int, last: int) -> bool:
    """Whether it does between two times on its wall clock, in seconds since 1970."""
    if not 0 <= first <= last < 1 << 32:
        return False
    times = (*range(first, min(last, first + 400 * DAY), 30 * DAY), last)
    return len({zone.utcoffset(datetime(1970, 1, 1) + timedelta(seconds=time)) for time in times}) > 1


def clocks_may_change(first: int, last: int) -> bool:
    return any(changes_clock(ZoneInfo(name), first, last) for name in CHANGING_ZONES)


def parse_zone(text: str) -> tzinfo:
    """From `Europe/Stockholm`, `UTC`, `+01:00`, or SWF's seconds east of Greenwich."""
    try:
        if clock := re.fullmatch(r"(?:UTC)?([+-])(\d\d):(\d\d)", text):
            return timezone(int(f"{clock[1]}1") * timedelta(hours=int(clock[2]), minutes=int(clock[3])))
        if re.fullmatch(r"-?\d{1,5}", text) and int(text) % 900 == 0:
            return timezone(timedelta(seconds=int(text)))
        return ZoneInfo("UTC" if text.upper() == "UTC" else text)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{text!r} is not a time zone; write it like Europe/Stockholm or +01:00") from None


def stated_zone(names: Iterable[str], whose: str, notices: list[str]) -> tzinfo | None:
    """The first of a file's names that is a zone. A history is not refused for one that is unknown."""
    for name in filter(None, names):
        try:
            return parse_zone(name)
        except ValueError:
            notices.append(f"The {whose} time zone {name} is unknown, and is passed over.")
    return None


def local_zone() -> tzinfo | None:
    """This machine's, by name where it has one, so that it follows daylight saving."""
    name = os.environ.get("TZ", "").lstrip(":") or str(Path("/etc/localtime").resolve())
    try:
        return parse_zone(name.rpartition("zoneinfo/")[2])
    except ValueError:
        return datetime.now().astimezone().tzinfo
