"""`[limits.KIND]` holds for each user, account or the like, and `[limits.KIND.NAME]` for one of them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Final

import msgspec

from slotwise.common.quantities import by_resource_name, parse_duration, parse_size
from slotwise.formats.settings.decoding import Key, decode, stated
from slotwise.model.classes import ANYONE
from slotwise.model.priority import CPU_SECONDS, SECONDS, Credential, Limit
from slotwise.model.resources import LARGEST_AMOUNT, LATEST_TIME

UNLIMITED: Final = "unlimited"
"""Lifts, for one name, a limit that holds for the others."""

LimitTables = dict[Credential, dict[str, Any]]
_MODEL_NAMES: Final = {"time": SECONDS, "cpu_time": CPU_SECONDS}


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) > LARGEST_AMOUNT:
        raise ValueError(f'expected a whole number or "{UNLIMITED}", not {text!r}')
    return int(text)


def _or_unlimited(parse: Callable[[str], int]) -> Callable[[object], int]:
    return lambda value: LATEST_TIME if str(value).lower() == UNLIMITED else parse(str(value))


_Count = Annotated[int, _or_unlimited(_count)]
_Size = Annotated[int, _or_unlimited(parse_size)]
_Time = Annotated[int, _or_unlimited(parse_duration)]


class Amounts(msgspec.Struct, frozen=True):
    jobs: _Count | None = None
    nodes: _Count | None = None
    cpus: _Count | None = None
    gpus: _Count | None = None
    memory: _Size | None = None
    disk: _Size | None = None
    swap: _Size | None = None
    time: _Time | None = None
    cpu_time: _Time | None = None
    equivalents: _Count | None = None
    resources: dict[str, _Count] = {}

    def most(self) -> dict[str, int]:
        amounts = {_MODEL_NAMES.get(name, name): amount for name, amount in stated(self).items()}
        counts = {name: amount for name, amount in amounts.items() if isinstance(amount, int)}
        return by_resource_name(self.resources) | counts


class LimitTable(Amounts, frozen=True):
    per_user: Amounts = Amounts()


def make_limits(tables: Mapping[Credential, dict[str, Any]]) -> tuple[Limit, ...]:
    return tuple(limit for kind, table in tables.items() for limit in _of_kind(kind, table))


def _of_kind(kind: Credential, table: dict[str, Any]) -> Iterator[Limit]:
    named = {
        name: value
        for name, value in table.items()
        if isinstance(value, dict) and name.replace("-", "_") not in ("resources", "per_user")
    }
    for_each = {key: value for key, value in table.items() if key not in named}
    yield from _of_name(kind, ANYONE, named.pop(ANYONE, {}) | for_each, ("limits", kind))
    for name, own in named.items():
        yield from _of_name(kind, name, own, ("limits", kind, name))


def _of_name(kind: Credential, name: str, written: dict[str, Any], key: Key) -> Iterator[Limit]:
    table = decode(LimitTable, written, key)
    if most := table.most():
        yield Limit(kind, name, most)
    if most := table.per_user.most():
        yield Limit(kind, name, most, per_user=True)
