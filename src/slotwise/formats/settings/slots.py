"""`[nodes.NAME.slots.TYPE]`: slots in real units, with exact arithmetic."""

import re
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from functools import partial
from typing import Annotated, Final, NamedTuple

import msgspec

from slotwise.common.hostlist import numbered
from slotwise.common.quantities import how_many, parse_devices, parse_size
from slotwise.common.text import suggestion
from slotwise.formats.settings.document import Key, SettingError
from slotwise.formats.slots import (
    AUTO,
    MOST_SLOTS,
    STANDARD,
    WORDS,
    Ask,
    CarvedSlot,
    Claim,
    Layout,
    Machine,
    ResourcePool,
    Share,
    Shortfall,
    amounts_of,
    carve,
    first_get_more,
    rounded_down,
    take_devices,
)
from slotwise.model.resources import CPUS, DISK, GPUS, MEMORY, SIZES, SWAP

_NUMBER: Final = r"(\d{1,20}(?:\.\d{1,20})?)"
_SHARES: Final = 'a share such as "25%" or "1/4", "auto" or "minimal"'


class _Asked(NamedTuple):
    """What a slot table says of one resource."""

    ask: Ask
    ids: tuple[str, ...] = ()


def _share(value: object) -> _Asked:
    text = str(value).strip().lower()
    if text in WORDS:
        return _Asked(WORDS[text])
    if not (match := re.fullmatch(rf"{_NUMBER}\s*(?:%|/\s*{_NUMBER})", text)):
        raise ValueError(f"expected {_SHARES}, not {value!r}")
    part, whole = Fraction(match[1]), Fraction(match[2] or 100)
    if part > whole or not whole:
        raise ValueError(f"{value!r} is more than the whole machine")
    return _Asked(Share(part / whole))


def _amount(value: object, is_size: bool = False) -> _Asked:
    if isinstance(value, list) and not is_size:
        ids = parse_devices(value)
        return _Asked(how_many(ids), ids if isinstance(ids, tuple) else ())
    if re.search("[%/]", str(value)) or str(value).strip().lower() in WORDS:
        return _share(value)
    with suppress(ValueError):
        return _Asked(parse_size(str(value)) if is_size else how_many(parse_devices(value)))
    raise ValueError(
        f"expected {'a size such as 4G' if is_size else 'a whole number'}, {_SHARES}, not {value!r}"
    )


_Count = Annotated[_Asked, _amount]
_Size = Annotated[_Asked, partial(_amount, is_size=True)]


class SlotTable(msgspec.Struct, frozen=True):
    """A type of slot. A static slot takes one job whole, and jobs share a partitionable one.

    A part is an amount, `"25%"`, `"1/4"`, `"minimal"` (1/128) or `"auto"`. Parts are exact and rounded down,
    to no less than 1 cpu and 1 MB of memory. Slots with `auto` divide what the others leave, and the first
    ones get any odd cpus and devices. Slots are numbered through the node, here as `trainer1`, `trainer2` and
    `rest3`.

    ```toml
    [nodes.gpu]
    cpus = 32
    memory = "256G"
    gpus = ["GPU-a", "GPU-b"]
    slots.trainer = { count = 2, cpus = 4, memory = "25%", gpus = 1 }
    slots.rest = { partitionable = true }
    ```
    """

    count: Annotated[int, msgspec.Meta(ge=0, le=MOST_SLOTS)] = 1
    """How many such slots each node has."""
    partitionable: bool = False
    """Jobs share the slot."""
    share: Annotated[_Asked, _share] = _Asked(AUTO)
    """Its part of each resource that is not named, which is `"auto"` by default. It cannot be an amount."""
    cpus: _Count | None = None
    """Its cpus."""
    memory: _Size | None = None
    """Its memory."""
    disk: _Size | None = None
    """Its disk."""
    swap: _Size | None = None
    """Its swap space."""
    gpus: _Count | None = None
    """Its GPUs, which may also be a list of ids."""
    resources: dict[str, _Count] = {}
    """Its custom resources, such as `{ fpga = 1 }`."""
    file_system: str | None = None
    """Which of the group's `file_systems` its disk is part of. The default is the group's `disk`."""


def carve_machine(machine: Machine, tables: Mapping[str, SlotTable], key: Key) -> Layout:
    """`key` leads to the tables in the file."""
    if not 0 < sum(table.count for table in tables.values()) <= MOST_SLOTS:
        raise SettingError(key, f"a node must have from 1 to {MOST_SLOTS:,} slots")
    hardware = _Hardware(machine)
    types = [_SlotType((*key, name), table, hardware) for name, table in tables.items()]
    kinds = [kind for kind in types for _ in range(kind.table.count)]
    try:
        portions = carve([kind.claims for kind in kinds])
    except Shortfall as short:
        kind = kinds[short.index]
        problem = f"{numbered(kind.name, short.index + 1)} {short}"
        raise SettingError(kind.key_of(short.pool.resource), problem) from None
    picked = [kind.pick_devices() for kind in kinds]  # before any slot takes whichever comes first
    slots = [
        CarvedSlot(numbered(kind.name, number), kind.name, kind.table.partitionable, amounts, ids)
        for number, (kind, amounts, own) in enumerate(zip(kinds, portions, picked, strict=True), 1)
        for ids in [hardware.assign_devices(amounts, own)]
    ]
    return Layout(hardware.totals(), tuple(slots))


class _Hardware:
    """A machine's resources as pools, and the devices that no slot has yet."""

    def __init__(self, machine: Machine) -> None:
        standard = {CPUS: machine.cpus, MEMORY: machine.memory, DISK: machine.disk, SWAP: machine.swap}
        amounts = standard | {name: how_many(devices) for name, devices in machine.resources.items()}
        self.pools = {name: _pool(name, amount or 0) for name, amount in amounts.items()}
        self.file_systems = {name: _pool(DISK, size) for name, size in machine.file_systems.items()}
        self.free = {name: list(ids) for name, ids in machine.resources.items() if isinstance(ids, tuple)}

    def totals(self) -> dict[str, int]:
        totals = {name: int(pool.total) for name, pool in self.pools.items()}
        totals[DISK] += sum(int(pool.total) for pool in self.file_systems.values())
        return totals

    def assign_devices(
        self, amounts: dict[str, float], picked: dict[str, tuple[str, ...]]
    ) -> dict[str, tuple[str, ...]]:
        return {
            name: picked.get(name) or take_devices(free, int(amounts[name]))
            for name, free in self.free.items()
            if amounts[name]
        }


class _SlotType:
    def __init__(self, key: Key, table: SlotTable, hardware: _Hardware) -> None:
        self._key, self.table, self._hardware = key, table, hardware
        self.name = key[-1]
        self._asked = {name: asked for name in (*STANDARD, GPUS) if (asked := getattr(table, name))}
        self._asked |= {name.lower(): asked for name, asked in table.resources.items()}
        for name, asked in self._asked.items():
            if name not in hardware.pools and asked.ask != 0:
                raise SettingError(
                    self.key_of(name), f"the nodes have no {name}; {suggestion(name, hardware.pools)}"
                )
        pools = hardware.pools | {DISK: self._file_system()}
        self.claims = {pool: self._claim(pool) for pool in pools.values()}

    def key_of(self, resource: str) -> Key:
        if resource not in self._asked:
            return self._key
        return (
            (*self._key, resource) if resource in (*STANDARD, GPUS) else (*self._key, "resources", resource)
        )

    def pick_devices(self) -> dict[str, tuple[str, ...]]:
        picked = {name: asked.ids for name, asked in self._asked.items() if asked.ids}
        for name, ids in picked.items():
            taken = take_devices(self._hardware.free.get(name, []), len(ids), set(ids).__contains__)
            if missing := set(ids).difference(taken):
                problem = f"{min(missing)} is not among the nodes' {name}, or another slot has it"
                raise SettingError(self.key_of(name), problem)
        return picked

    def _file_system(self) -> ResourcePool:
        name, known = self.table.file_system, self._hardware.file_systems
        if name is not None and name not in known:
            raise SettingError(
                (*self._key, "file_system"), f"the nodes have no {name}; {suggestion(name, known)}"
            )
        return self._hardware.pools[DISK] if name is None else known[name]

    def _claim(self, pool: ResourcePool) -> Claim:
        """No job runs without a cpu and some memory."""
        ask = self._asked.get(pool.resource, self.table.share).ask
        is_needed = pool.resource in (CPUS, MEMORY) and pool.total > 0
        if is_needed and ask in (0, Share(0)):
            raise SettingError(self.key_of(pool.resource), f"a slot needs some {pool.resource}")
        return pool.claim(ask, int(is_needed))


def _pool(resource: str, total: int) -> ResourcePool:
    if resource in SIZES:
        return ResourcePool(resource, total, amounts_of(f"MB of {resource}"), rounded_down)
    return ResourcePool(resource, total, amounts_of(resource), first_get_more)
