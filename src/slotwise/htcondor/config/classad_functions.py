"""The ClassAd functions that need no ad, clock or file."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, Final

from slotwise.formats.patterns import matching
from slotwise.htcondor.config.classad_values import ERROR, UNDEFINED, Value, binary, choose, guarded, spell
from slotwise.htcondor.config.text import leading_number, substring

LONGEST_TEXT: Final = 1 << 20


def _real(value: Any) -> float:
    if not isinstance(value, str):
        return float(value)
    number, rest = leading_number(value)
    if rest == value:
        raise ValueError(value)
    return number


def _whole(rounding: Callable[[float], int]) -> Callable[[Any], int]:
    return lambda value: value if type(value) is int else rounding(_real(value))


def _numbers(values: list[Any]) -> list[float]:
    numbers = [value + 0 for value in values if value is not UNDEFINED]
    return list(map(float, numbers)) if float in map(type, numbers) else numbers


def _power(base: float, exponent: float) -> float:
    power = math.pow(base, exponent)
    return round(power) if type(base) is type(exponent) is int and exponent >= 0 else power


def _quantize(amount: float, steps: Any) -> Any:
    steps = steps if isinstance(steps, list) else [steps]
    if enough := [step for step in steps if step >= amount and len(steps) > 1]:
        return enough[0]
    return math.ceil(amount / steps[-1]) * steps[-1] if steps[-1] else amount


def _split(text: str, separators: str = ", \t") -> list[Any]:
    return [word for part in re.split(f"[{re.escape(separators)}]", text) if (word := part.strip())]


def _compare(left: str, right: str) -> int:
    return (left > right) - (left < right)


def _regexp(pattern: str, text: str, options: str = "") -> Value:
    try:
        return bool(matching(("(?i)" if "i" in options.lower() else "") + pattern, [text], "search"))
    except (re.error, RecursionError):
        return ERROR
    except TimeoutError as error:
        raise Unsupported(f"regexp(): {error}") from None


def _join(glue: str, *values: Any) -> str:
    items = values[0] if isinstance(values[0], list) else values
    if len(glue) * len(items) > LONGEST_TEXT:
        raise Unsupported(f"join() makes a text of more than {LONGEST_TEXT >> 20} MB")
    return glue.join(map(spell, items))


def _is(kind: type) -> Callable[[Value], bool]:
    return lambda value: type(value) is kind


_TOLERANT: Final[Mapping[str, Callable[..., Value]]] = {
    "ifthenelse": choose,
    "isundefined": lambda value: value is UNDEFINED,
    "iserror": lambda value: value is ERROR,
    "isboolean": _is(bool),
    "isinteger": _is(int),
    "isreal": _is(float),
    "isstring": _is(str),
    "islist": _is(list),
}
_STRICT: Final[Mapping[str, Callable[..., Value]]] = {
    "int": _whole(math.trunc),
    "floor": _whole(math.floor),
    "ceiling": _whole(math.ceil),
    "ceil": _whole(math.ceil),
    "round": _whole(round),
    "real": _real,
    "bool": lambda value: (
        {"true": True, "false": False}[value.lower()] if _is(str)(value) else value + 0 != 0
    ),
    "string": spell,
    "pow": _power,
    "quantize": _quantize,
    "min": lambda values: min(_numbers(values), default=UNDEFINED),
    "max": lambda values: max(_numbers(values), default=UNDEFINED),
    "sum": lambda values: sum(_numbers(values)),
    "avg": lambda values: sum(_numbers(values)) / len(values),
    "size": len,
    "member": lambda value, values: any(binary("==", value, each) is True for each in values),
    "strcat": lambda *values: "".join(map(spell, values)),
    "join": _join,
    "substr": substring,
    "toupper": lambda value: spell(value).upper(),
    "tolower": lambda value: spell(value).lower(),
    "strcmp": lambda left, right: _compare(spell(left), spell(right)),
    "stricmp": lambda left, right: _compare(spell(left).lower(), spell(right).lower()),
    "regexp": _regexp,
    "split": _split,
    "stringlistsize": lambda *listed: len(_split(*listed)),
    "stringlistmember": lambda word, *listed: word in _split(*listed),
    "stringlistimember": lambda word, text, *rest: word.lower() in _split(text.lower(), *rest),
}


class Unsupported(Exception):
    """An expression that the startd may understand, but Slotwise does not."""


def call(name: str, arguments: list[Value]) -> Value:
    if function := _TOLERANT.get(name.lower()):
        return guarded(function, *arguments)
    if name.lower() not in _STRICT:
        raise Unsupported(f"Slotwise does not know the ClassAd function {name}()")
    if ERROR in arguments or UNDEFINED in arguments:
        return ERROR if ERROR in arguments else UNDEFINED
    return guarded(_STRICT[name.lower()], *arguments)
