"""Slurm's syntax: amounts, times, TRES, GRES, and records of Key=Value.

slurm.conf, scontrol, sacct and sacctmgr are all read through these. A parser of one value gives None for
text that it cannot read: that is an error in a file, a skipped row in sacct, and a notice in a snapshot.
"""

# Compiled by mypyc.

import math
import re
from collections.abc import Iterable
from typing import Final

from mypy_extensions import i64

from slotwise.common.hostlist import expand_hosts
from slotwise.model.priority import NODES
from slotwise.model.resources import CPUS, GPUS, LARGEST_AMOUNT, MEMORY

NO_VALUE: Final = 0xFFFFFFFE
"""Slurm's NO_VAL, for any 32-bit number. One more is INFINITE."""
NO_TIME: Final = -1

_ZERO: Final = 48
_MOST_DIGITS: Final = 15
_NULL: Final = ("(null)", "N/A", "None", "none")

# Amounts

_POWERS: Final = {"K": 1, "M": 2, "G": 3, "T": 4, "P": 5}
_AMOUNT: Final = re.compile(r"([0-9]{1,20}(?:\.[0-9]*)?)(?: ?([KMGTP])(I?B)?)?", re.IGNORECASE | re.ASCII)


def multiplier(unit: str) -> int:
    """Of K, M, G, T or P, in either case."""
    return 1 << 10 * _POWERS[unit.upper()]


def count(text: str) -> int | None:
    """`12`, or `1.50K` for 1,536. KiB is K, but KB is 1,000."""
    if 0 < len(text) < _MOST_DIGITS and is_number_at(text, 0) and " " not in text:
        return int(number_at(text, 0))
    match = _AMOUNT.fullmatch(text)
    if match is None:
        return None
    amount, unit = float(match[1]), match[2]
    if not unit:
        return None if amount % 1 else int(amount)
    return round(amount * (1000 ** _POWERS[unit.upper()] if match[3] in ("B", "b") else multiplier(unit)))


def megabytes(text: str, may_be_rounded: bool = False) -> int | None:
    """`512`, `1.50G` or `4GB`, rounded up as Slurm does. Every unit of memory is a power of 1,024.

    Slurm prints a larger unit only where halves suffice, unless `sacct --units` makes it round. A size that
    `may_be_rounded` is the least that it can stand for, lest a job outgrow the node that it filled.
    """
    match = _AMOUNT.fullmatch(text)
    if match is None:
        return None
    amount = float(match[1])
    if may_be_rounded and amount % 0.5:
        amount -= 0.005
    size = math.ceil(amount * multiplier(match[2] or "M") / multiplier("M"))
    return size if size <= LARGEST_AMOUNT else None


# Times


def duration(text: str) -> int | None:
    """Seconds from `minutes[:seconds]`, `hours:minutes:seconds` or `days-hours[:minutes[:seconds]]`."""
    days: i64 = -1
    total: i64 = 0
    part: i64 = 0
    digits: i64 = 0
    colons: i64 = 0
    for place in range(len(text)):
        code: i64 = ord(text[place])
        if 0 <= code - _ZERO <= 9 and digits < 9:
            part, digits = part * 10 + code - _ZERO, digits + 1
        elif code == ord(":") and digits and colons < 2:
            total, part, digits, colons = (total + part) * 60, 0, 0, colons + 1
        elif code == ord("-") and digits and days < 0 and not colons:
            days, part, digits = part, 0, 0
        else:
            return None
    if not digits and (days < 0 or colons):
        return None
    if days < 0:
        return int(total + part if colons else part * 60)
    return int(days * 86_400 + (total + part) * (3600 if not colons else 60 if colons == 1 else 1))


def printed_duration(text: str) -> float | None:
    """Only as Slurm prints one: it ends in `:SS`, which may have a fraction."""
    point: i64 = text.find(".")
    whole = text if point < 0 else text[:point]
    seconds = duration(whole) if len(whole) > 3 and ord(whole[-3]) == ord(":") else None
    if seconds is None or (point >= 0 and not text[point + 1 :].isdecimal()):
        return None
    return float(seconds) if point < 0 else seconds + float(text[point:])


def format_duration(seconds: int | None) -> str:
    if seconds is None:
        return "UNLIMITED"
    days, rest = divmod(seconds, 86_400)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def time_at(text: str, at: i64, mark: str) -> i64:
    """Reads Unix seconds, which follow the mark, or Slurm's usual form, in UTC."""
    at += len(mark)
    first = number_at(text, at)
    if first > 9999:
        return first
    if mark or first < 1970:
        return NO_TIME
    days = _days_since_1970(first, number_at(text, at + 5), number_at(text, at + 8))
    minutes = (days * 24 + number_at(text, at + 11)) * 60 + number_at(text, at + 14)
    return minutes * 60 + number_at(text, at + 17)


def _days_since_1970(year: i64, month: i64, day: i64) -> i64:
    if month <= 2:  # a year that starts in March has its leap day last
        year, month = year - 1, month + 12
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * (month - 3) + 2) // 5 + day - 719469


# Lists

_RANGE: Final = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")


def items(text: str) -> list[str]:
    """Those of a list with commas. Each may have quotes of its own."""
    stripped = [part.strip().strip('"') for part in text.split(",")]
    return [item for item in stripped if item]


def names(value: str) -> frozenset[str]:
    return frozenset(value.split(",")) if value else frozenset()


def hosts(value: str) -> list[str]:
    if "[" in value:
        found: list[str] = expand_hosts(value)
        return found
    return value.split(",") if value and value not in _NULL else []


def ranges(text: str) -> list[range]:
    """The indices of an array's tasks or of cores, as in `1,4-10:2`."""
    spans: list[tuple[str, str, str]] = _RANGE.findall(text)
    return [range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in spans]


# Resources. A model has a name of its own beside its kind's: `gpus:a100` and `gpus`.

_TRES_NAMES: Final = {
    "cpu": CPUS,
    "mem": MEMORY,
    "node": NODES,
    "gpu": GPUS,
    "1": CPUS,
    "2": MEMORY,
    "4": NODES,
}
"""The numbers are the ids in slurmdbd's own tables."""
_MOST_DEVICES: Final = 1 << 36
_GRES_COUNT: Final = r"[0-9]{1,20}(?i:[KMGTP](?:i?B)?)?"
_GRES: Final = re.compile(
    rf"(?:gres[:/])?([\w.-]+)(?::(?!{_GRES_COUNT}$|no_consume\b)([^:=]+))?(:no_consume)?(?:[:=]({_GRES_COUNT}))?"
)
_GRES_DETAIL: Final = re.compile(r":?\([^)]*\)")


def tres_item(item: str) -> tuple[str, str]:
    """From `gres/gpu:a100=2`, Slotwise's name for the resource, and the value. Either may be empty."""
    name, _, value = item.partition("=")
    name = name.strip().lower()
    known = _TRES_NAMES.get(name)
    if known is None:
        kind, colon, model = name.removeprefix("gres/").partition(":")
        known = _TRES_NAMES.get(kind, kind) + colon + model
    return known, value.strip()


def tres_amounts(text: str) -> dict[str, int]:
    """What can be read of a job's TRES, such as `cpu=4,gres/gpu:a100=2,gres/gpu=2,mem=8G`.

    Both entries there are the same two GPUs. A kind without an entry gets the sum of its models.
    """
    amounts: dict[str, int] = {}
    kinds: dict[str, int] = {}
    for item in text.split(","):
        name, value = tres_item(item)
        amount = megabytes(value, may_be_rounded=True) if name == MEMORY else count(value)
        if amount is not None and amount <= LARGEST_AMOUNT:
            amounts[name] = amount
            if ":" in name:
                kind = name.partition(":")[0]
                kinds[kind] = kinds.get(kind, 0) + amount
    return kinds | amounts if kinds else amounts


def gres_amounts(text: str, unconsumed: int = 0) -> dict[str, int]:
    """What can be read of a GRES list. `gpu:a100:2(IDX:0-1)` is two `gpus`, and two `gpus:a100`.

    A resource that is marked no_consume gets the amount `unconsumed`, if that is given.
    """
    amounts: dict[str, int] = {}
    for item in _gres_items(text):
        match = _GRES.fullmatch(item)
        if match is None or match[1] == "cpu":
            continue
        kind = GPUS if match[1] == "gpu" else match[1]
        amount = count(match[4] or "1")
        for name in [kind, f"{kind}:{match[2]}"] if match[2] else [kind]:
            if amount and unconsumed and match[3]:
                amounts[name] = unconsumed
            elif amount:
                amounts[name] = min(amounts.get(name, 0) + amount, _MOST_DEVICES)
    return amounts


def unreadable_gres(text: str) -> str:
    """The first item that `gres_amounts` cannot read. Empty if there is none."""
    for item in _gres_items(text):
        if not _GRES.fullmatch(item):
            return item
    return ""


def _gres_items(text: str) -> list[str]:
    return items(_GRES_DETAIL.sub("", text)) if text else []


# What --constraint asks of nodes

_FEATURES: Final = r"[\w.=:+-]+(?:\|[\w.=:+-]+)*"
_TERM: Final = re.compile(rf"\[({_FEATURES})\]|\(({_FEATURES})\)|({_FEATURES})")


def constraint(text: str) -> tuple[str, str] | None:
    """A history's `features` and `node_set`, from `a&b`, `a|b`, `[a|b]` or `(a|b)&c`. None for the others."""
    if not text or text in _NULL:
        return "", ""
    terms: list[str] = re.split("[&,]", re.sub(r"^\(([^()|]*)\)$", r"\1", text))
    needed, choices = [], []
    for term in terms:
        match = _TERM.fullmatch(term)
        if match is None or (match[3] and "|" in term and len(terms) > 1):
            return None
        names: str = match[1] or match[2] or match[3]
        if "|" in names:
            choices.append(f"{'oneof' if match[1] else 'anyof'}:feature:{names.replace('|', ',')}")
        else:
            needed.append(names)
    return (",".join(needed), "".join(choices)) if len(choices) < 2 else None


# A line of slurm.conf, where a value may have quotes

_CONF_KEY: Final = re.compile(r"([\w.]+)\s*[-+*/]?=(\s*)")
"""Slurm takes += and its like as plain =."""
_CONF_VALUE: Final = re.compile(r'"([^"]*)"(?:\s+|$)|(\S*)(?:\s+|$)')
_HOLDS_PAIRS: Final = ("parameters", "params", "weights", "tres", "info", "frequency")


def conf_pairs(line: str) -> list[tuple[str, str]]:
    """Its keys and values. Raises ValueError."""
    pairs: list[tuple[str, str]] = []
    at = 0
    while at < len(line):
        key = _CONF_KEY.match(line, at)
        found = _CONF_VALUE.match(line, key.end()) if key else None
        if key is None or found is None:
            raise ValueError(f"expected Key=value, not {line[at : at + 40]!r}")
        if key[2] and _CONF_KEY.match(line, key.end()) and not key[1].lower().endswith(_HOLDS_PAIRS):
            value, at = "", key.end()  # as in `Nodes= State=UP`
        else:
            value, at = found[1] or found[2] or "", found.end()
            if value.count('"') % 2 and line[at:] and not _CONF_KEY.match(line, at):
                raise ValueError(f"the quotes do not match in {line[key.start() :][:40]!r}")
        pairs.append((key[1], value))
    return pairs


# A record of scontrol, where nothing is quoted. Listings are long, so a field is sought in place, as " Key=".

_KEY: Final = re.compile(r" ([A-Za-z][\w:/]*)=")
_PAIR: Final = re.compile(r" ([\w:/]+)=(\S*)")


def record_pairs(record: str) -> list[tuple[str, str]]:
    return _PAIR.findall(record)


def field(record: str, key: str) -> str:
    """The key's first value. Empty if it has none."""
    at: i64 = record.find(key)
    if at < 0:
        return ""
    value = word_at(record, at + len(key), len(record))
    return "" if value in _NULL else value


def number(record: str, key: str) -> i64:
    """The digits with which the key's value begins, or 0."""
    at: i64 = record.find(key)
    return 0 if at < 0 else number_at(record, at + len(key))


def word_at(text: str, at: i64, end: i64) -> str:
    stop: i64 = text.find(" ", at, end)
    return text[at : end if stop < 0 else stop]


def number_at(text: str, at: i64) -> i64:
    value: i64 = 0
    end: i64 = min(i64(len(text)), at + _MOST_DIGITS)
    while at < end:
        digit: i64 = i64(ord(text[at])) - _ZERO
        if digit < 0 or digit > 9:
            break
        value = value * 10 + digit
        at += 1
    return value


def is_number_at(text: str, at: i64) -> bool:
    """Whether the word there is all digits."""
    first = at
    while at < len(text) and 0 <= i64(ord(text[at])) - _ZERO <= 9:
        at += 1
    return at > first and (at == len(text) or ord(text[at]) == ord(" "))


# The keys and values in such records that Slotwise does not know

_UNSET: Final = re.compile(r"(?i)(\w+/)?(\(null\)|n/a|none|no|off|0|unlimited|infinite)?")
_MOST_LAYOUTS: Final = 8


def odd_keys(record: str, known: frozenset[str], free_text: frozenset[str]) -> list[str]:
    """Those that are unknown or repeated. Unknown ones after a field of `free_text` are part of its text."""
    odd: list[str] = []
    seen: set[str] = set()
    is_text = False
    keys: list[str] = _KEY.findall(record)
    for key in keys:
        if key in known:
            is_text = key in free_text
            if key in seen:
                odd.append(key)
            seen.add(key)
        elif not is_text:
            odd.append(key)
    return odd


def odd_values(record: str, forms: dict[str, re.Pattern[str]]) -> list[tuple[str, str]]:
    """The keys and values that do not have the form that is given for the key."""
    return [
        (key, value)
        for key, value in record_pairs(record)
        if key in forms and not forms[key].fullmatch(value)
    ]


class KeyCheck:
    """`odd_keys` for one stretch of many records, which mostly have the same keys.

    A stretch that has all the keys of an earlier one, and as many `=` as those keys, can have no other.
    """

    def __init__(self, known: frozenset[str], always: frozenset[str], free_text: frozenset[str]) -> None:
        """The keys of `always` need not be sought, since no record lacks them."""
        self._known, self._always, self._free_text = known, always, free_text
        self._layouts: dict[int, list[_CheckedKeys]] = {}

    def odd_keys(self, text: str, start: i64, end: i64) -> list[str]:
        count = text.count("=", start, end)
        layouts = self._layouts.get(count)
        if layouts is None:
            layouts = self._layouts[count] = []
        for layout in layouts:
            if layout.is_in(text, start, end):
                return layout.odd
        keys: list[str] = _KEY.findall(text, start, end)
        odd = odd_keys(text[start:end], self._known, self._free_text)
        is_all_keys = len(set(keys)) == count == len(keys)
        if is_all_keys and len(layouts) < _MOST_LAYOUTS and (odd or self._known.issuperset(keys)):
            layouts.append(
                _CheckedKeys([f" {key}=" for key in reversed(keys) if key not in self._always], odd)
            )
        return odd


class _CheckedKeys:
    """The keys of a stretch that was checked, and which of them are odd."""

    def __init__(self, sought: list[str], odd: list[str]) -> None:
        self._sought = sought
        self.odd: Final = odd

    def is_in(self, text: str, start: i64, end: i64) -> bool:
        """The keys are sought from the last to the first, so the text is passed over once."""
        for key in self._sought:
            end = text.rfind(key, start, end)
            if end < 0:
                return False
        return True


class Unknowns:
    """The unknown fields and values that were found in one kind of record."""

    def __init__(self) -> None:
        self.examples: dict[str, str] = {}
        """By key, the first `Key=value`."""
        self.places: dict[str, set[str]] = {}
        """By key, the nodes or partitions on which it may bear."""

    def add_field(self, key: str, value: str, places: Iterable[str]) -> None:
        """One that is switched off bears on nothing."""
        if _UNSET.fullmatch(value):
            self.examples.setdefault(key, f"{key}={value}" if value else key)
        else:
            self.add_value(key, value, places)

    def add_value(self, key: str, value: str, places: Iterable[str]) -> None:
        if key not in self.places:
            self.examples[key], self.places[key] = f"{key}={value}", set()
        self.places[key].update(places)
