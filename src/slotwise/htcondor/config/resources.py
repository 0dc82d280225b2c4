"""What the startd has to give out: cpus, memory, file systems and `MACHINE_RESOURCE_*`.

The pools carry its bookkeeping. Disk and swap are kept as fractions of the whole until the end.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import filterfalse
from typing import Final

from slotwise.formats.slots import (
    Machine,
    Place,
    Pool,
    amounts_of,
    exactly,
    figure,
    first_get_more,
    rounded_down,
)
from slotwise.htcondor.config.detection import detected_memory, detected_swap, file_system_of
from slotwise.htcondor.config.knobs import LARGEST_INT, OWN_LINE, Knobs
from slotwise.htcondor.config.text import leading_number, shorten, split_list
from slotwise.model.resources import CPUS, DISK, LARGEST_AMOUNT, MEMORY, SWAP

SLACK: Final = 1e-6
MOST_RESOURCES: Final = 100
MOST_IDS: Final = 10_000
"""Of one resource."""

_RESERVED_NAMES: Final = ("cpu", "cpus", "disk", "swap", "mem", "memory", "ram")


@dataclass(frozen=True)
class Custom:
    amount: float
    ids: tuple[str, ...] = ()
    is_discovered: bool = False
    """An inventory command finds it, and would describe each device too."""
    is_unknown: bool = False


@dataclass(frozen=True)
class Scratch:
    pool: Pool
    free_kb: int


class Resources:
    def __init__(self, knobs: Knobs, machine: Machine) -> None:
        self._knobs, self._machine = knobs, machine
        self._scratch: dict[str, Scratch] = {}
        self._folders: dict[str, Scratch] = {}
        self.release = knobs.macros.release
        self.swap = detected_swap(machine)
        self.custom = _custom_resources(knobs)
        if knobs.number(knob := "STARTD_ENFORCE_DISK_LIMITS"):
            knobs.notice(knob, "the slots' disk comes from an LVM volume group; state its size with --disk")
        pools = [
            Pool(CPUS, _cpus(knobs), amounts_of(CPUS), exactly, _as_double, _take_cpus),
            Pool(MEMORY, _memory(knobs, machine), amounts_of("MB of memory"), rounded_down, _as_c_int),
            _fractions_of(DISK, "the disk"),
            _fractions_of(SWAP, "the swap"),
            *(_custom_pool(name, custom.amount) for name, custom in self.custom.items()),
        ]
        self.pools = {pool.resource: pool for pool in pools}

    def scratch(self, slot_number: int) -> Scratch:
        """The file system of a slot's execute directory."""
        macros = self._knobs.macros
        folder = macros.value(f"SLOT{slot_number}_EXECUTE") or macros.value("EXECUTE")
        if not folder:
            raise macros.place("EXECUTE").error("EXECUTE must name a directory")
        if folder not in self._folders:
            name, free_kb = file_system_of(folder, self._machine)
            scratch = Scratch(_fractions_of(DISK, f"the disk of {folder}"), self._usable_kb(free_kb))
            self._folders[folder] = self._scratch.setdefault(name, scratch)
        return self._folders[folder]

    def totals(self) -> dict[str, int]:
        """The disk is that of the file systems that slots were put on."""
        disk = sum(scratch.free_kb for scratch in self._scratch.values()) >> 10
        return {name: int(pool.total) for name, pool in self.pools.items()} | {DISK: disk, SWAP: self.swap}

    def _usable_kb(self, free_kb: int) -> int:
        stated = int(self._knobs.number("DISK") or 0)
        return stated if stated > 0 else max(free_kb - (self._knobs.integer("RESERVED_DISK") << 10), 0)


def _take_cpus(left: float, amount: float) -> float:
    """The count of free cpus is a C int, and less than half a cpu is free of charge."""
    return left if amount < 0.5 else math.trunc(left - amount)


def _as_double(amount: Fraction | float) -> float:
    return min(float(amount), 1e300)


def _as_c_int(amount: Fraction | float) -> int:
    return int(amount) if amount <= LARGEST_INT else -LARGEST_INT


def _fractions_of(resource: str, whole: str) -> Pool:
    return Pool(
        resource, 1.0, lambda part: f"{figure(100 * part)}% of {whole}", exactly, _as_double, slack=SLACK
    )


def _custom_pool(name: str, amount: float) -> Pool:
    def split(left: float, slots: int) -> Iterator[float]:
        return first_get_more(left if left >= 1 else 0, slots)

    return Pool(name, amount, amounts_of(name), split, _as_double, slack=SLACK)


def _cpus(knobs: Knobs) -> int:
    counted = "CORES" if knobs.flag("COUNT_HYPERTHREAD_CPUS", True) else "PHYSICAL_CPUS"
    knobs.macros.define("DETECTED_CPUS", f"$(DETECTED_{counted})", Place())
    return knobs.integer("NUM_CPUS")


def _memory(knobs: Knobs, machine: Machine) -> int:
    memory = knobs.integer("MEMORY", least=0) or detected_memory(machine)
    reserved = knobs.integer("RESERVED_MEMORY")
    if memory <= reserved:
        problem = f"RESERVED_MEMORY takes {reserved:,} MB of {memory:,}, which leaves none for slots"
        raise knobs.macros.place("RESERVED_MEMORY").error(
            problem if memory else "the machine's memory is not stated"
        )
    return memory - reserved


def _custom_resources(knobs: Knobs) -> dict[str, Custom]:
    allowed = split_list(knobs.macros.value("MACHINE_RESOURCE_NAMES").lower())
    names: dict[str, str] = {}
    for macro in knobs.macros:
        match = re.fullmatch(r"(?i)MACHINE_RESOURCE_(?!NAMES$)(?:INVENTORY_)?(\w.*)", macro.name)
        if (
            match
            and macro.text
            and knobs.macros.value(macro.name)
            and (not allowed or match[1].lower() in allowed)
        ):
            if match[1].lower() in _RESERVED_NAMES:
                raise macro.place.error(
                    f"{match[1]} is reserved, and cannot be the name of a custom resource"
                )
            names.setdefault(match[1].lower(), match[1])
            if len(names) > MOST_RESOURCES:
                raise macro.place.error(f"a machine may have {MOST_RESOURCES} custom resources at most")
    return {name: _custom(knobs, name) for name in names.values()}


def _custom(knobs: Knobs, name: str) -> Custom:
    knob, inventory = f"MACHINE_RESOURCE_{name}", f"MACHINE_RESOURCE_INVENTORY_{name}"
    command = knobs.macros.value(inventory)
    if not knobs.macros.value(knob):
        knobs.notice(inventory, f"{shorten(command)} was not run, so the machine counts as having no {name}")
        return Custom(0, is_unknown=True)
    amount, ids = _amount_and_ids(knobs, knob)
    offline, offline_ids = _amount_and_ids(knobs, f"OFFLINE_{knob}")
    online = tuple(filterfalse(set(offline_ids).__contains__, ids))
    return Custom(len(online) if ids else max(amount, 0) - offline, online, is_discovered=bool(command))


def _amount_and_ids(knobs: Knobs, knob: str) -> tuple[float, list[str]]:
    text = knobs.macros.value(knob)
    if len(re.findall(r"[^\s,]+", text)) > MOST_IDS:
        raise knobs.macros.place(knob).error(f"a resource may have {MOST_IDS:,} ids at most")
    number, rest = leading_number(text)
    if (amount := number if not rest.strip() else knobs.number(knob)) is not None:
        return min(amount, LARGEST_AMOUNT), []
    ids = split_list(text) if knobs.macros.release.has_new_slot_rules else sorted(set(split_list(text)))
    if "#" in text or re.fullmatch(r"(?i)[\d.]+\s*[kmgt]i?b?", text):
        fix = OWN_LINE if "#" in text else "write a number without a unit"
        knobs.surprise(
            knob, f"{shorten(text)} is read as a list of device ids, and counts as {len(ids)}", fix
        )
    if re.search(r"[^\S\0-\x7f]", text):
        knobs.surprise(knob, "a no-break space is read as part of an id", "write a plain space")
    return len(ids), ids
