"""A TOML file of settings: reading it, decoding its tables into Structs, and writing it.

Tables are decoded key by key, so that every error names its key. A field's type may be
`Annotated[T, parse]`, where `parse` takes the value as written and raises ValueError.

## The file

Every table is optional, but an empty file or an unknown key is an error. Keys may have any letter case, and
dashes for underscores. Durations and sizes are [typed as on the command line](commands.md#values), in quotes.
A list may also be one string with commas. The file may have {LARGEST_FILE:bytes}.

`--set KEY=VALUE` changes one key, with or without a file, as in `--set nodes.cpu.count=120`.

```toml
timezone = "Europe/Stockholm"

[nodes]
cpu = { count = 100, cpus = 64, memory = "256G" }
gpu = { names = "g[01-16]", cpus = 32, memory = "512G", gpus = 4 }

[partitions]
batch = { nodes = "cpu", default = true }
short = { nodes = ["cpu[1-10]", "gpu"], max_time = "4h" }

[policy]
name = "easy"
reservation_depth = 4
```
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import UnionType
from typing import Annotated, Any, Final, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec
from msgspec import Meta

from slotwise.common.quantities import parse_duration, parse_size
from slotwise.common.text import suggestion
from slotwise.errors import InputError
from slotwise.model.resources import LARGEST_AMOUNT

LARGEST_FILE: Final = 1 << 26
LONGEST_KEY: Final = 32

Key = tuple[str, ...]
S = TypeVar("S", bound=msgspec.Struct)
NamedTables = Mapping[str, Mapping[str, Mapping[str, object]]]
"""As in `[nodes.NAME]`: by kind, then by name, then by key."""

_PART: Final = r"""[\w-]+|\*|"[^"]*"|'[^']*'"""
_DOTTED: Final = rf"\s*((?:{_PART})(?:\s*\.\s*(?:{_PART}))*)\s*"
_TYPE_WORDS: Final = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text"}


class SettingError(Exception):
    """A key's value cannot be used. Whoever knows where the key was written turns this into an InputError."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(f"{'.'.join(key)}: {problem}" if key else problem)
        self.key, self.problem = key, problem


@contextmanager
def blame(*key: str) -> Iterator[None]:
    """Makes a ValueError an error of this key."""
    try:
        yield
    except ValueError as error:
        raise SettingError(key, str(error)) from None


class Document:
    """A TOML file with `--set` overrides laid over it, which knows where each key was written."""

    def __init__(self, text: str = "", path: str | None = None) -> None:
        self._text, self._path = text, path
        self.overridden: list[Key] = []
        self.notices: list[str] = []
        self.tables = _parse(text, path)

    def override(self, overrides: Mapping[str, str]) -> None:
        for dotted, text in overrides.items():
            if not re.fullmatch(_DOTTED, dotted):
                raise InputError(f"--set {dotted!r}: write the key like policy.name")
            key, table = _split(dotted), self.tables
            for part in key[:-1]:
                table = table.setdefault(part, {})
                if not isinstance(table, dict):
                    raise InputError(f"--set {dotted}: {part} is not a table")
            is_toml = text.lstrip().startswith(("[", "{", '"', "'"))
            table[key[-1]] = _parse(f"v = {text}", f"--set {dotted}")["v"] if is_toml else text.strip()
            self.overridden.append(key)

    def underlay(self, tables: Mapping[str, Any], under: dict[str, Any] | None = None) -> None:
        """Add the keys that are not written. Tables come in the order of those added."""
        written = self.tables if under is None else under
        own = written.copy()
        written.clear()
        written |= dict(tables) | own
        for key in tables.keys() & own.keys():
            if isinstance(tables[key], dict) and isinstance(own[key], dict):
                self.underlay(tables[key], own[key])

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except SettingError as error:
            if any(0 < _shared(key, error.key) == min(len(key), len(error.key)) for key in self.overridden):
                raise InputError(f"--set {error}") from None
            raise InputError(str(error), self._path, self._nearest_line(error.key)) from None

    def _nearest_line(self, key: Key) -> int | None:
        """The first line that spells most of the key."""
        depths = {
            number: depth for number, written in self._written_keys() if (depth := _shared(written, key))
        }
        return max(depths, key=depths.__getitem__, default=None)

    def _written_keys(self) -> Iterator[tuple[int, Key]]:
        table: Key = ()
        for number, line in enumerate(self._text.split("\n"), 1):
            if match := re.match(rf"\s*\[+{_DOTTED}\]", line):
                table = _split(match[1])
                yield number, table
            elif match := re.match(f"{_DOTTED}=", line):
                yield number, table + _split(match[1])


def _parse(text: str, path: str | None) -> dict[str, Any]:
    import tomllib  # a queue without a cluster file decodes its stored tables, but parses none

    if re.search(rf"(?m)^[ \t\[]*(?:(?:{_PART})[ \t]*\.[ \t]*){{{LONGEST_KEY}}}", text):
        raise InputError(f"a key has more than {LONGEST_KEY} parts", path)  # tomllib's time is quadratic
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("values are nested too deeply", path) from None
    except ValueError as error:
        problem, _, place = str(error).partition(" (at ")
        line = int(found[1]) if (found := re.match(r"line (\d+)", place)) else text.rstrip().count("\n") + 1
        if re.search(r"""=\s*[^\s"'\[{]""", text.split("\n")[line - 1]) and "overwrite" not in problem:
            problem += '; text, sizes and durations need quotes, as in memory = "4G"'
        raise InputError(f"this is not TOML: {problem[0].lower()}{problem[1:]}", path, line) from None


def _split(dotted: str) -> Key:
    return tuple(part.strip("\"'") for part in re.findall(_PART, dotted))


def _shared(one: Key, other: Key) -> int:
    """How many leading parts two keys have in common."""
    differences = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a.lower() != b.lower())
    return next(differences, min(len(one), len(other)))


# Decoding


def decode(struct: type[S], table: object, key: Key = ()) -> S:
    fields = {field.name: field for field in msgspec.structs.fields(struct)}
    values = {}
    for written, value in _entries(table, key):
        name = written.lower().replace("-", "_")
        if name not in fields:
            raise SettingError((*key, written), f"there is no such key; {suggestion(name, fields)}")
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
    raise ValueError(f"{word!r} is unknown; {suggestion(str(word), by_letters.values())}")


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
            is_text = str in arguments and isinstance(value, str) and value.lower() not in ("true", "false")
            return _decode_value(str if is_text else arguments[0], value, key)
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


# The kinds of value that several tables use


def _duration(value: object) -> int:
    if seconds := parse_duration(str(value)):
        return seconds
    raise ValueError("it must be longer than 0; leave it out for none")


def _duration_or_off(value: object) -> int:
    text = str(value).lower()
    return 0 if text in ("off", "none", "never", "false") else parse_duration(text)


def _host_list(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    if not items or not all(type(item) in (str, int) and str(item).strip(", ") for item in items):
        raise ValueError(f'expected names such as "n[01-16]" or ["a", "b"], not {value!r}')
    return ",".join(map(str, items))


Amount = Annotated[int, Meta(ge=0, le=LARGEST_AMOUNT)]
Size = Annotated[int, lambda value: parse_size(str(value))]
Duration = Annotated[int, _duration]
DurationOrOff = Annotated[int, _duration_or_off]
HostList = Annotated[str, _host_list]
Names = frozenset[str]


# Writing


def as_toml(tables: Mapping[str, Any], key: Key = ()) -> str:
    """Tables get headings two levels deep, as in `[nodes.NAME]`. Deeper ones are inline."""
    inner = {name: value for name, value in tables.items() if isinstance(value, dict) and len(key) < 2}
    lines = [
        f"{_toml_key(name)} = {_toml_value(value)}\n" for name, value in tables.items() if name not in inner
    ]
    heading = f"\n[{'.'.join(map(_toml_key, key))}]\n" if key and (lines or not inner) else ""
    return "".join([heading, *lines, *(as_toml(table, (*key, name)) for name, table in inner.items())])


def _toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml_value(name)


def _toml_value(value: object) -> str:
    if isinstance(value, dict):
        return (
            "{ " + ", ".join(f"{_toml_key(key)} = {_toml_value(each)}" for key, each in value.items()) + " }"
        )
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", r"\u007f")
