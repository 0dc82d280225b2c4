"""Finds and collects the fields and values in scontrol's records that Slotwise does not know."""

import re
from collections.abc import Iterable
from typing import Final

from mypy_extensions import i64

_KEY: Final = re.compile(r" ([A-Za-z][\w:/]*)=")
_UNSET: Final = re.compile(r"(?i)(\w+/)?(\(null\)|n/a|none|no|off|0|unlimited|infinite)?")
_MOST_LAYOUTS: Final = 8

FREE_TEXT: Final = frozenset(["Reason", "Comment", "Extra"])
"""Those fields of nodes and reservations in which an admin may write anything."""


def is_unset(value: str) -> bool:
    return _UNSET.fullmatch(value) is not None


class Unknowns:
    """Those of one kind of record."""

    def __init__(self) -> None:
        self.examples: dict[str, str] = {}
        """By key, the first `Key=value`."""
        self.places: dict[str, set[str]] = {}
        """By key, the nodes or partitions on which it may bear."""

    def add_field(self, key: str, value: str, places: Iterable[str]) -> None:
        """One that is switched off bears on nothing."""
        if is_unset(value):
            self.examples.setdefault(key, f"{key}={value}" if value else key)
        else:
            self.add_value(key, value, places)

    def add_value(self, key: str, value: str, places: Iterable[str]) -> None:
        if key not in self.places:
            self.examples[key], self.places[key] = f"{key}={value}", set()
        self.places[key].update(places)


def odd_keys(keys: list[str], known: frozenset[str], free_text: frozenset[str]) -> list[str]:
    """Those that are unknown or repeated. Unknown ones after a field of `free_text` are part of its text."""
    odd: list[str] = []
    seen: set[str] = set()
    is_text = False
    for key in keys:
        if key in known:
            is_text = key in free_text
            if key in seen:
                odd.append(key)
            seen.add(key)
        elif not is_text:
            odd.append(key)
    return odd


def keys_in(record: str) -> list[str]:
    return _KEY.findall(record)


def odd_values(record: str, forms: dict[str, re.Pattern[str]]) -> list[tuple[str, str]]:
    """The keys and values that do not have the form that is given for the key."""
    pairs: list[tuple[str, str]] = re.findall(r" (\w+)=(\S*)", record)
    return [(key, value) for key, value in pairs if key in forms and not forms[key].fullmatch(value)]


class KeyCheck:
    """`odd_keys` for one stretch of many records, which mostly have the same keys.

    A stretch that has all the keys of an earlier one, and as many `=` as those keys, can have no other.
    """

    def __init__(self, known: frozenset[str], always: frozenset[str], free_text: frozenset[str]) -> None:
        """The keys of `always` need not be sought, since no record lacks them."""
        self._known, self._always, self._free_text = known, always, free_text
        self._layouts: dict[int, list[_Layout]] = {}

    def odd_keys(self, text: str, start: i64, end: i64) -> list[str]:
        count = text.count("=", start, end)
        layouts = self._layouts.get(count)
        if layouts is None:
            layouts = self._layouts[count] = []
        for layout in layouts:
            if layout.is_in(text, start, end):
                return layout.odd
        keys = keys_in(text[start:end])
        odd = odd_keys(keys, self._known, self._free_text)
        is_all_keys = len(set(keys)) == count == len(keys)
        if is_all_keys and len(layouts) < _MOST_LAYOUTS and (odd or self._known.issuperset(keys)):
            layouts.append(_Layout([f" {key}=" for key in reversed(keys) if key not in self._always], odd))
        return odd


class _Layout:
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
