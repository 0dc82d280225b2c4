"""Time zones as text: a name from the tz database, or a fixed offset."""

import os
import re
from datetime import datetime, timedelta, timezone, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo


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


def local_zone() -> tzinfo | None:
    """This machine's, by name where it has one, so that it follows daylight saving."""
    name = os.environ.get("TZ", "").lstrip(":") or str(Path("/etc/localtime").resolve())
    try:
        return parse_zone(name.rpartition("zoneinfo/")[2])
    except ValueError:
        return datetime.now().astimezone().tzinfo
