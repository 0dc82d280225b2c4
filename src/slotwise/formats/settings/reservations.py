"""`[reservations.NAME]`. One that gives days or hours is a standing reservation."""

import re
from datetime import date, datetime, timedelta
from typing import Annotated, Final

import msgspec

from slotwise.common.quantities import DAY, HOUR, MINUTE, WEEK, parse_duration
from slotwise.formats.settings.decoding import SettingError, blame
from slotwise.formats.settings.nodes import Inventory
from slotwise.formats.settings.values import Duration, HostList, Names
from slotwise.model.reservation import Access, Reservation, Weekly
from slotwise.model.resources import LARGEST_AMOUNT

_DAY_NAMES: Final = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_SETS: Final = {"all": "mon-sun", "daily": "mon-sun", "weekdays": "mon-fri", "weekends": "sat-sun"}


def _moment(value: object) -> datetime | int:
    try:
        if isinstance(value, date) or re.match(r"\d{4}-\d\d-", str(value)):
            return datetime.fromisoformat(str(value))
        return parse_duration(str(value))
    except ValueError:
        raise ValueError(
            f'{value!r} is neither a date such as 2024-03-01 08:00:00 nor a time such as "2d"'
        ) from None


def _time_of_day(value: object) -> int:
    match = re.fullmatch(r"(\d\d?):([0-5]\d)(?::([0-5]\d))?", str(value))
    if match and (seconds := int(match[1]) * HOUR + int(match[2]) * MINUTE + int(match[3] or 0)) <= DAY:
        return seconds
    raise ValueError(f'{value!r} is not a time of day such as "08:00"')


def span_of_days(value: object) -> list[int]:
    text = str(value).lower()
    first, _, last = _DAY_SETS.get(text, text).partition("-")
    opening, closing = _day(first), _day(last or first)
    return [(opening + step) % 7 for step in range((closing - opening) % 7 + 1)]


def _day(word: str) -> int:
    word = word.strip()
    for number, name in enumerate(_DAY_NAMES):
        if len(word) > 1 and name.startswith(word):
            return number
    raise ValueError(f'{word!r} is not a day; write days like "mon-fri" or ["sat", "sun"]')


class ReservationTable(msgspec.Struct, frozen=True):
    nodes: HostList | None = None
    cpus: Annotated[int, msgspec.Meta(ge=1, le=LARGEST_AMOUNT)] | None = None
    start: Annotated[datetime | int, _moment] | None = None
    end: Annotated[datetime | int, _moment] | None = None
    duration: Duration | None = None
    days: tuple[Annotated[list[int], span_of_days], ...] | None = None
    opens: Annotated[int, _time_of_day] | None = None
    closes: Annotated[int, _time_of_day] | None = None
    users: Names = frozenset()
    groups: Names = frozenset()
    accounts: Names = frozenset()
    classes: Names = frozenset()
    qos: Names = frozenset()
    attributes: Names = frozenset()
    max_time: Duration = 0


def make_reservation(name: str, table: ReservationTable, inventory: Inventory) -> Reservation:
    key = ("reservations", name)
    nodes = inventory.select(table.nodes, *key, "nodes")
    is_standing = (table.days, table.opens, table.closes) != (None, None, None)
    with blame(*key, "duration"):
        weekly = _weekly(table) if is_standing else None
        end = table.end if is_standing else _end(table)
    if _is_reversed(table.start, end):
        raise SettingError((*key, "end"), "it must come after the start")
    if weekly and not weekly.days:
        raise SettingError((*key, "days"), "it names no day")
    who = (table.users, table.groups, table.accounts, table.classes, table.qos, table.attributes)
    return Reservation(name, nodes, table.start, end, weekly, table.cpus, Access(*who, table.max_time))


def _weekly(table: ReservationTable) -> Weekly:
    days = range(7) if table.days is None else (day for span in table.days for day in span)
    opens = table.opens or 0
    if table.duration is None:
        closes = DAY if table.closes is None else table.closes
        return Weekly(frozenset(days), opens, closes if closes > opens else closes + DAY)
    if table.closes is not None:
        raise ValueError("give closes or duration, not both")
    if table.duration > WEEK:
        raise ValueError("a standing reservation lasts a week at most")
    return Weekly(frozenset(days), opens, opens + table.duration)


def _end(table: ReservationTable) -> datetime | int | None:
    if table.duration is None:
        return table.end
    if table.start is None or table.end is not None:
        raise ValueError("it needs a start, and stands in place of an end")
    if isinstance(table.start, int):
        return table.start + table.duration
    try:
        return table.start + timedelta(seconds=table.duration)
    except OverflowError:
        raise ValueError("it ends after the year 9999") from None


def _is_reversed(start: datetime | int | None, end: datetime | int | None) -> bool:
    """Only moments of one kind can be compared before the history's clock and zone are known."""
    if isinstance(start, datetime) and isinstance(end, datetime):
        return (start.tzinfo is None) == (end.tzinfo is None) and end <= start
    return isinstance(start, int) and isinstance(end, int) and end <= start
