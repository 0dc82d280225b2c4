"""Times and signals as they are typed for Slurm's commands."""

import re
import signal
from datetime import datetime, timedelta
from typing import Final

_SECONDS: Final = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_HOURS: Final = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}


def instant_of(text: str, now: float, is_past: bool = False) -> float:
    """Raises ValueError. A time with no date is the next such, or with `is_past` the last."""
    word, today = text.lower(), datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)
    if match := re.fullmatch(r"now(?:([+-][0-9]{1,9}) ?(?:(second|minute|hour|day|week)s?)?)?", word):
        return int(now) + int(match[1] or 0) * _SECONDS[match[2] or "second"]
    if word in ("today", "tomorrow"):
        return (today + timedelta(word == "tomorrow")).timestamp()
    if word in _HOURS:
        word = f"{_HOURS[word]}:00"
    day = r"(?:(\d{4})-(\d\d?)-(\d\d?)|(\d\d?)[/.](\d\d?)(?:[/.](\d\d))?|(\d\d)(\d\d)(\d\d)?(?!\d))?"
    match = re.fullmatch(rf"{day}[-t ]?(?:(\d\d?):(\d\d)(?::(\d\d))? ?([ap]m)?)?", word, re.ASCII)
    if not (word and match):
        raise ValueError(text)
    hour = int(match[10] or 0) if not match[13] else int(match[10]) % 12 + 12 * (match[13] == "pm")
    month, date, year = (
        match[2] or match[4] or match[7],
        match[3] or match[5] or match[8],
        match[6] or match[9],
    )
    try:
        found = today.replace(hour=hour, minute=int(match[11] or 0), second=int(match[12] or 0))
        if month:
            full = int(match[1] or 0) or (2000 + int(year) if year else today.year)
            return found.replace(year=full, month=int(month), day=int(date)).timestamp()
    except ValueError:
        raise ValueError(text) from None
    return (found + timedelta(not is_past and found.timestamp() < now)).timestamp()


def signal_number(text: str) -> int | None:
    if re.fullmatch("[0-9]{1,2}", text):
        return int(text) if 0 < int(text) < signal.NSIG else None
    return signal.Signals.__members__.get("SIG" + text.upper().removeprefix("SIG"))
