"""Decodes TOML's tables into msgspec Structs, key by key, so that every error names its key.

A field's type may be `Annotated[T, parse]`, where `parse` takes the value as written and raises ValueError.
"""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import UnionType
from typing import Annotated, Any, Final, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec

Key = tuple[str, ...]
S = TypeVar("S", bound=msgspec.Struct)

_TYPE_WORDS: Final = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text"}


class SettingError(Exception):
    """Whoever knows where the key was written turns this into an InputError."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(f"{'.'.join(key)}: {problem}" if key else problem)
        self.key, self.problem = key, problem


@contextmanager
def blame(*key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise SettingError(key, str(error)) from None


def decode(struct: type[S], table: object, key: Key = ()) -> S:
    fields = {field.name: field for field in msgspec.structs.fields(struct)}
    values = {}
    for written, value in _entries(table, key):
        name = written.lower().replace("-", "_")
        if name not in fields:
            raise SettingError((*key, written), f"there is no such key; {advice(name, fields)}")
        if name in values:
            raise SettingError((*key, written), "it is set twice")
        values[name] = _decode_value(fields[name].type, value, (*key, written))
    for name, field in fields.items():
        if field.required and name not in values:
            raise SettingError(key, f"{name} is missing")
    return struct(**values)


def stated(table: msgspec.Struct) -> dict[str, Any]:
    """The keys that are not left as None."""
    return {key: value for key, value in msgspec.structs.asdict(table).items() if value is not None}


def choose(word: object, choices: Iterable[str]) -> str:
    """The choice that a word means, whatever its case and dashes."""
    by_letters = {re.sub("[-_ ]", "", choice): choice for choice in choices}
    if found := by_letters.get(re.sub("[-_ ]", "", str(word).lower())):
        return found
    raise ValueError(f"{word!r} is unknown; {advice(str(word), by_letters.values())}")


def advice(typo: str, known: Iterable[str]) -> str:
    known = list(known)
    if near := difflib.get_close_matches(typo, known, n=1):
        return f"did you mean {near[0]}?"
    return f"choose from {', '.join(known)}" if known else "there are none to choose from"


def _entries(table: object, key: Key) -> Iterable[tuple[str, object]]:
    if not isinstance(table, dict):
        raise SettingError(key, f"expected a table, written [{'.'.join(key)}] or [{'.'.join(key)}.NAME]")
    return cast(dict[str, object], table).items()


def _decode_value(kind: Any, value: object, key: Key) -> object:
    origin, arguments = get_origin(kind), get_args(kind)
    with blame(*key):
        if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            return decode(kind, value, key)
        if origin in (Union, UnionType):  # TOML has no null, so `| None` only allows a default
            return _decode_value(arguments[0], value, key)
        if origin is dict:
            return {
                _decode_value(arguments[0], name, (*key, name)): _decode_value(arguments[1], v, (*key, name))
                for name, v in _entries(value, key)
            }
        if origin in (tuple, frozenset):
            return origin(_decode_value(arguments[0], item, key) for item in _items(value))
        if origin is Literal:
            return choose(value, arguments)
        if origin is Annotated and callable(arguments[1]):
            return arguments[1](value)
        return _decode_scalar(kind, value)


def _items(value: object) -> list[object]:
    """A list may also be written as one string with commas, which is how `--set` gives it."""
    if isinstance(value, str):
        return [item for part in value.split(",") if (item := part.strip())]
    return value if isinstance(value, list) else [value]


def _decode_scalar(kind: Any, value: object) -> object:
    if kind is str and type(value) is int:  # SWF's users and queues are numbers
        return str(value)
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        expected = str(error).partition(", got")[0].replace("`", "")
        for name, words in _TYPE_WORDS.items():
            expected = re.sub(rf"\b{name}\b", words, expected)
        raise ValueError(f"{expected[0].lower()}{expected[1:]}, not {value!r}") from None
