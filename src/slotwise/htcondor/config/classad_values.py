"""ClassAd values, and the operators on them. A fault is a value too, as in ClassAds."""

import math
import operator
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, Final


class Absent(Enum):
    UNDEFINED = "undefined"
    ERROR = "error"


UNDEFINED: Final = Absent.UNDEFINED
ERROR: Final = Absent.ERROR

Value = bool | int | float | str | list["Value"] | Absent
FAULTS: Final = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What Python raises where ClassAds give `error`."""


def _divide(left: float, right: float) -> float:
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _remainder(left: int, right: int) -> float:
    return operator.index(left) - operator.index(right) * _divide(left, right)


_COMPARISONS: Final[Mapping[str, Callable[[Any, Any], bool]]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ON_NUMBERS: Final[Mapping[str, Callable[[Any, Any], Any]]] = {
    **_COMPARISONS,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": _remainder,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": lambda left, right: left << right % 64,
    ">>": lambda left, right: left >> right % 64,
    ">>>": lambda left, right: left % 2**64 >> right % 64,
}


def binary(symbol: str, left: Value, right: Value) -> Value:
    if symbol in ("=?=", "is", "=!=", "isnt"):
        return (type(left) is type(right) and left == right) == (symbol in ("=?=", "is"))
    if symbol in ("&&", "||"):
        return _logic(truth(left), truth(right), decisive=symbol == "||")
    if symbol == "?:":
        return right if left is UNDEFINED else left
    if isinstance(left, Absent) or isinstance(right, Absent):
        return ERROR if ERROR in (left, right) else UNDEFINED
    if isinstance(left, str) and isinstance(right, str) and symbol in _COMPARISONS:
        return _COMPARISONS[symbol](left.lower(), right.lower())
    if symbol == "[":
        return (
            left[right] if isinstance(left, list) and type(right) is int and 0 <= right < len(left) else ERROR
        )
    if isinstance(left, int | float) and isinstance(right, int | float):
        return guarded(_ON_NUMBERS[symbol], left, right)
    return ERROR


def unary(symbol: str, value: Value) -> Value:
    if symbol == "!":
        return known if isinstance(known := truth(value), Absent) else not known
    return binary("^", value, -1) if symbol == "~" else binary(symbol, 0, value)


def choose(condition: Value, if_true: Value, if_false: Value) -> Value:
    known = truth(condition)
    return known if isinstance(known, Absent) else if_true if known else if_false


def truth(value: Value) -> bool | Absent:
    if isinstance(value, int | float):
        return bool(value)
    return UNDEFINED if value is UNDEFINED else ERROR


def guarded(function: Callable[..., Value], *arguments: Value) -> Value:
    """Calls a function, with integers kept to 64 bits."""
    try:
        value = function(*arguments)
    except FAULTS:
        return ERROR
    if isinstance(value, float) and not math.isfinite(value):
        return ERROR
    return (value + 2**63) % 2**64 - 2**63 if type(value) is int else value


def spell(value: Value) -> str:
    if isinstance(value, Absent):
        return value.value
    if isinstance(value, list):
        return "{ " + ",".join(f'"{item}"' if isinstance(item, str) else spell(item) for item in value) + " }"
    if isinstance(value, float):
        return f"{value:.15E}" if value else "0.0"
    return value if isinstance(value, str) else str(value).lower()


def _logic(left: bool | Absent, right: bool | Absent, decisive: bool) -> Value:
    for side in (left, right):
        if side is decisive or side is ERROR:
            return side
    return UNDEFINED if UNDEFINED in (left, right) else not decisive
