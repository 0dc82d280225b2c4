"""`$INT(NAME)` and its kin. An argument is a macro's name, or else stands for itself.

Each raises ValueError where the startd would stop.
"""

import os
import posixpath
import re
from collections.abc import Callable, Mapping
from typing import Final, NamedTuple

from slotwise.htcondor.config.classad import as_number, evaluate
from slotwise.htcondor.config.classad_values import spell
from slotwise.htcondor.config.text import shorten, split_list, substring


class Scope(NamedTuple):
    resolve: Callable[[str], str | None]
    """Gives a macro's expanded value, or None if there is no such macro."""
    has_tight_elvis: bool


def _text(argument: str, scope: Scope) -> str:
    value = scope.resolve(argument)
    return argument if value is None else value


def _number(argument: str, scope: Scope) -> float:
    text = _text(argument, scope)
    if (number := as_number(text, scope.has_tight_elvis)) is None:
        advice = "; put the expression in a macro, and give that macro's name" if "(" in argument else ""
        raise ValueError(f"{shorten(text)} is not a number{advice}")
    return number


def _formatted(pattern: str, value: float | str, conversions: str) -> str:
    match = re.fullmatch(
        rf"([^%]*%[-+ #0]*\d{{0,3}}(?:\.\d{{0,3}})?)l*([{conversions}](?:[^%]|%%)*)", pattern
    )
    if not match:
        raise ValueError(f"{shorten(pattern)} is not a format for it")
    return (match[1] + match[2]) % value


def _int(body: str, scope: Scope) -> str:
    name, _, pattern = body.partition(",")
    return _formatted(pattern or "%d", int(_number(name, scope)), "diuxXo")


def _real(body: str, scope: Scope) -> str:
    name, _, pattern = body.partition(",")
    text = _formatted(pattern or "%.16G", _number(name, scope), "eEfFgG")
    return f"{text}.0" if pattern and "." not in text else text


def _string(body: str, scope: Scope) -> str:
    name, _, pattern = body.partition(",")
    text = _text(name, scope)
    value = evaluate(text, scope.has_tight_elvis)
    return _formatted(pattern or "%s", value if isinstance(value, str) else text, "s")


def _eval(body: str, scope: Scope) -> str:
    value = evaluate(_text(body, scope), scope.has_tight_elvis)
    return "" if value is None else spell(value)


def _env(body: str, _scope: Scope) -> str:
    name, colon, default = body.partition(":")
    return os.environ.get(name, default if colon else "UNDEFINED")


def _substr(body: str, scope: Scope) -> str:
    name, *bounds = body.split(",", 2)
    if not bounds:
        raise ValueError("it needs a macro's name and a start")
    return substring(scope.resolve(name) or "", *(int(_number(bound, scope)) for bound in bounds))


def _choice(body: str, scope: Scope) -> str:
    selector, *items = (item.strip() for item in body.split(","))
    if len(items) == 1:
        items = split_list(scope.resolve(items[0]) or "", ",")
    if not 0 <= (index := int(_number(selector, scope))) < len(items):
        raise ValueError(f"there is no item {index} in a list of {len(items)}")
    return items[index]


def _random_choice(body: str, scope: Scope) -> str:
    items = split_list(body, ",")
    if len(items) == 1:
        items = split_list(_text(items[0], scope))
    if not items:
        raise ValueError("there is nothing to choose from")
    return items[0]


def _random_integer(body: str, _scope: Scope) -> str:
    match = re.match(r"\s*(-?\d{1,18})\s*,\s*(-?\d{1,18})", body)
    if not match or int(match[1]) > int(match[2]):
        raise ValueError("it needs a lowest and a highest whole number")
    return match[1]


def _file_parts(letters: str, path: str) -> str:
    """f is the full path, p its folder, d one level of that, n the name and x the extension."""
    path = path.strip("\"'")
    folder, slash, file = (posixpath.abspath(path) if "f" in letters else path).rpartition("/")
    name, extension = posixpath.splitext(file)
    if levels := letters.count("d"):
        folder = "/".join(folder.split("/")[-levels:])
    parts = {"pd": folder + slash, "n": name, "x": extension}
    text = "".join([part for key, part in parts.items() if set(key) & set(letters)] or parts.values())
    if "b" in letters:
        text = text.removesuffix("/") if "x" not in letters else text.removeprefix(".")
    quote = "" if "q" not in letters else "'" if "a" in letters else '"'
    return quote + text + quote


_FUNCTIONS: Final[Mapping[str, Callable[[str, Scope], str]]] = {
    "INT": _int,
    "REAL": _real,
    "STRING": _string,
    "EVAL": _eval,
    "ENV": _env,
    "SUBSTR": _substr,
    "CHOICE": _choice,
    "RANDOM_CHOICE": _random_choice,
    "RANDOM_INTEGER": _random_integer,
    "BASENAME": lambda body, scope: _file_parts("nx", _text(body, scope)),
    "DIRNAME": lambda body, scope: _file_parts("p", _text(body, scope)),
}
FUNCTION_NAMES: Final = "|".join((*_FUNCTIONS, "F(?i:[pnxdqabfwu]*)"))


def apply_function(name: str, body: str, scope: Scope) -> str:
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](body, scope)
    return _file_parts(name[1:].lower(), _text(body, scope))
