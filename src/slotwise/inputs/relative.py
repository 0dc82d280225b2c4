"""Relative values in a scenario, such as +20 or -10%, and the present values that they start from."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Final

from slotwise.common.quantities import parse_duration, parse_size
from slotwise.errors import InputError
from slotwise.model.resources import SIZES

_RELATIVE: Final = re.compile(r"([+-])\s*(\.?\d.*?)\s*(%?)")


def is_relative(value: str, is_count: bool = False) -> bool:
    """A minus sign alone makes a value relative only where it cannot be negative."""
    found = _RELATIVE.fullmatch(value)
    return bool(found and (is_count or found[1] == "+" or found[3]))


def changed(key: str, present: float, value: str) -> float:
    """A whole number stays whole."""
    found = _RELATIVE.fullmatch(value)
    assert found
    sign, amount, percent = found.groups()
    step = number(key, amount) * present / 100 if percent else number(key, amount, _parser_of_units(key))
    if not math.isfinite(step):
        raise InputError(f"{key}: {value} is too much")
    if isinstance(present, int):
        if step % 1 and not percent:
            raise InputError(f"{key}: {value} is not a whole number")
        step = math.floor(step + 0.5)
    return present + step if sign == "+" else present - step


def new_count(key: str, present: int, value: str) -> int:
    count = changed(key, present, value) if is_relative(value, is_count=True) else number(key, value)
    if count % 1:
        raise InputError(f"{key}: {value} is not a whole number")
    if count < 0:
        raise InputError(f"{key}: there are only {present:,}")
    if count == present and re.fullmatch(r"[+-].*[1-9].*%", value):
        raise InputError(f"{key}: {value} of {present:,} rounds to none")
    return int(count)


def number(key: str, text: str, with_units: Callable[[str], int] | None = None) -> float:
    try:
        if re.fullmatch(r"\d{1,18}(\.\d*)?|\.\d+", text):
            return float(text) if "." in text else int(text)
        if with_units:
            return with_units(text)
    except ValueError as error:
        raise InputError(f"{key}: {error}") from None
    raise InputError(f"{key}: expected a number such as 20, +20 or -10%, not {text!r}")


def look_up(root: object, key: str) -> object:
    """What a dotted key names among nested tables and attributes, if anything."""
    for part in key.split("."):
        name = part.strip("\"' ")
        plain = name.lower().replace("-", "_")
        root = root.get(name, root.get(plain)) if isinstance(root, Mapping) else getattr(root, plain, None)
    return root


def _parser_of_units(key: str) -> Callable[[str], int] | None:
    last = key.rpartition(".")[2].lower()
    if last in SIZES or "mem" in last:
        return parse_size
    is_time = re.search(r"time|second|guard|cycle|duration|half.life|age.cap|floor", last)
    return parse_duration if is_time else None
