"""What the startd has to give out: cpus, memory, swap, file systems and `MACHINE_RESOURCE_*`.

What it would detect is taken as stated, or else from this machine. The pools carry the startd's own rounding
and bookkeeping, in which disk and swap are fractions of the whole until the end.
"""

import math
import os
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import filterfalse
from pathlib import Path, PurePosixPath
from typing import Final, NamedTuple

from slotwise.common.system import physical_memory
from slotwise.errors import InputError
from slotwise.formats.config_files import Place
from slotwise.formats.slots import (
    Machine,
    ResourcePool,
    amounts_of,
    exactly,
    figure,
    first_get_more,
    rounded_down,
)
from slotwise.htcondor.classad import leading_number, split_list
from slotwise.htcondor.config.macros import LARGEST_INT, OWN_LINE, Macros, quoted
from slotwise.htcondor.config.versions import Release, spell_version
from slotwise.model.resources import CPUS, DISK, LARGEST_AMOUNT, MEMORY, SWAP

SLACK: Final = 1e-6
MOST_RESOURCES: Final = 100
MOST_IDS: Final = 10_000
"""Of one resource."""

_RESERVED_NAMES: Final = ("cpu", "cpus", "disk", "swap", "mem", "memory", "ram")
_DEFAULTS: Final = {
    "SUBSYSTEM": "STARTD",
    "LOCALNAME": "STARTD",
    "IsStartd": "true",
    **{f"Is{other}": "false" for other in ("Windows", "Master", "Collector", "Negotiator", "Schedd", "Tool")},
    "MINUTE": "60",
    "HOUR": "3600",
    "RELEASE_DIR": "/usr",
    "LIBEXEC": "$(RELEASE_DIR)/libexec",
    "TILDE": "/var/lib/condor",
    "LOCAL_DIR": "$(TILDE)",
    "EXECUTE": "$(LOCAL_DIR)/execute",
    "COUNT_HYPERTHREAD_CPUS": "true",
    "MAX_SLOT_TYPES": "10",
    "RESERVED_MEMORY": "0",
}


def starting_macros(machine: Machine, config: Path, release: Release) -> Macros:
    """What is defined before the first line. Stated figures act as lines at the top of the config."""
    system = platform.uname()
    host = machine.host or system.node
    macros = Macros(
        {
            "DETECTED_CPUS": "$(DETECTED_CORES)",
            "DETECTED_CPUS_LIMIT": "$(DETECTED_CPUS)",
            "DETECTED_CORES": str(machine.cpus or os.cpu_count() or 1),
            "DETECTED_PHYSICAL_CPUS": str(machine.cpus or _physical_cpus()),
            "DETECTED_MEMORY": str(_detected_memory(machine)),
            "NUM_CPUS": str(machine.cpus or "$(DETECTED_CPUS_LIMIT)"),
            "MEMORY": str(machine.memory or ""),
            "HOSTNAME": host.partition(".")[0],
            "FULL_HOSTNAME": host,
            "ARCH": system.machine.replace("x86_64", "X86_64"),
            "OPSYS": system.system.upper(),
            "CONFIG_ROOT": str(config.absolute().parent),
            "CONDOR_VERSION": spell_version(release.version),
            **_DEFAULTS,
        },
        release,
    )
    for name, devices in machine.resources.items():
        # The comma keeps a lone id such as 0 from being read as a count.
        text = str(devices) if isinstance(devices, int) else ",".join(devices) + ","
        macros.define(f"MACHINE_RESOURCE_{name}", text, Place())
    return macros


class CustomResource(NamedTuple):
    amount: float
    ids: tuple[str, ...] = ()
    is_discovered: bool = False
    """An inventory command finds it, and would describe each device too."""
    is_unknown: bool = False


class ExecuteDisk(NamedTuple):
    """The file system of one or more execute directories."""

    pool: ResourcePool
    free_kb: int


class MachineResources:
    """A pool of each resource, as the config sizes it."""

    def __init__(self, macros: Macros, machine: Machine) -> None:
        self._macros, self._machine = macros, machine
        self._disks: dict[str, ExecuteDisk] = {}
        self._folders: dict[str, ExecuteDisk] = {}
        self.release = macros.release
        self.swap = _detected_swap(machine)
        self.custom = _custom_resources(macros)
        if macros.number(knob := "STARTD_ENFORCE_DISK_LIMITS"):
            macros.notice(knob, "the slots' disk comes from an LVM volume group; state its size with --disk")
        pools = [
            ResourcePool(CPUS, _cpus(macros), amounts_of(CPUS), exactly, _as_double, _take_cpus),
            ResourcePool(
                MEMORY, _memory(macros, machine), amounts_of("MB of memory"), rounded_down, _as_c_int
            ),
            _fractions_of(DISK, "the disk"),
            _fractions_of(SWAP, "the swap"),
            *(_custom_pool(name, custom.amount) for name, custom in self.custom.items()),
        ]
        self.pools = {pool.resource: pool for pool in pools}

    def disk_of(self, slot_number: int) -> ExecuteDisk:
        folder = self._macros.value(f"SLOT{slot_number}_EXECUTE") or self._macros.value("EXECUTE")
        if not folder:
            raise self._macros.error("EXECUTE", "EXECUTE must name a directory")
        if folder not in self._folders:
            name, free_kb = _file_system_of(folder, self._machine)
            disk = ExecuteDisk(_fractions_of(DISK, f"the disk of {folder}"), self._usable_kb(free_kb))
            self._folders[folder] = self._disks.setdefault(name, disk)
        return self._folders[folder]

    def totals(self) -> dict[str, int]:
        """The disk is that of the file systems that slots were put on."""
        disk = sum(each.free_kb for each in self._disks.values()) >> 10
        return {name: int(pool.total) for name, pool in self.pools.items()} | {DISK: disk, SWAP: self.swap}

    def _usable_kb(self, free_kb: int) -> int:
        stated = int(self._macros.number("DISK") or 0)
        return stated if stated > 0 else max(free_kb - (self._macros.integer("RESERVED_DISK") << 10), 0)


def _take_cpus(left: float, amount: float) -> float:
    """The count of free cpus is a C int, and less than half a cpu is free of charge."""
    return left if amount < 0.5 else math.trunc(left - amount)


def _as_double(amount: Fraction | float) -> float:
    return min(float(amount), 1e300)


def _as_c_int(amount: Fraction | float) -> int:
    return int(amount) if amount <= LARGEST_INT else -LARGEST_INT


def _fractions_of(resource: str, whole: str) -> ResourcePool:
    return ResourcePool(
        resource, 1.0, lambda part: f"{figure(100 * part)}% of {whole}", exactly, _as_double, slack=SLACK
    )


def _custom_pool(name: str, amount: float) -> ResourcePool:
    def split(left: float, slots: int) -> Iterator[float]:
        return first_get_more(left if left >= 1 else 0, slots)

    return ResourcePool(name, amount, amounts_of(name), split, _as_double, slack=SLACK)


def _cpus(macros: Macros) -> int:
    counted = "CORES" if macros.flag("COUNT_HYPERTHREAD_CPUS", default=True) else "PHYSICAL_CPUS"
    macros.define("DETECTED_CPUS", f"$(DETECTED_{counted})", Place())
    return macros.integer("NUM_CPUS")


def _memory(macros: Macros, machine: Machine) -> int:
    memory = macros.integer("MEMORY", least=0) or _detected_memory(machine)
    reserved = macros.integer("RESERVED_MEMORY")
    if memory <= reserved:
        problem = f"RESERVED_MEMORY takes {reserved:,} MB of {memory:,}, which leaves none for slots"
        raise macros.error("RESERVED_MEMORY", problem if memory else "the machine's memory is not stated")
    return memory - reserved


def _custom_resources(macros: Macros) -> dict[str, CustomResource]:
    allowed = split_list(macros.value("MACHINE_RESOURCE_NAMES").lower())
    names: dict[str, str] = {}
    for macro in macros:
        match = re.fullmatch(r"(?i)MACHINE_RESOURCE_(?!NAMES$)(?:INVENTORY_)?(\w.*)", macro.name)
        name = match[1] if match and macro.text and macros.value(macro.name) else ""
        if not name or (allowed and name.lower() not in allowed):
            continue
        if name.lower() in _RESERVED_NAMES:
            raise macro.place.error(f"{name} is reserved, and cannot be the name of a custom resource")
        names.setdefault(name.lower(), name)
        if len(names) > MOST_RESOURCES:
            raise macro.place.error(f"a machine may have {MOST_RESOURCES} custom resources at most")
    return {name: _custom(macros, name) for name in names.values()}


def _custom(macros: Macros, name: str) -> CustomResource:
    knob, inventory = f"MACHINE_RESOURCE_{name}", f"MACHINE_RESOURCE_INVENTORY_{name}"
    command = macros.value(inventory)
    if not macros.value(knob):
        macros.notice(inventory, f"{quoted(command)} was not run, so the machine counts as having no {name}")
        return CustomResource(0, is_unknown=True)
    amount, ids = _amount_and_ids(macros, knob)
    offline, offline_ids = _amount_and_ids(macros, f"OFFLINE_{knob}")
    online = tuple(filterfalse(set(offline_ids).__contains__, ids))
    return CustomResource(
        len(online) if ids else max(amount, 0) - offline, online, is_discovered=bool(command)
    )


def _amount_and_ids(macros: Macros, knob: str) -> tuple[float, list[str]]:
    text = macros.value(knob)
    if len(re.findall(r"[^\s,]+", text)) > MOST_IDS:
        raise macros.error(knob, f"a resource may have {MOST_IDS:,} ids at most")
    number, rest = leading_number(text)
    if (amount := number if not rest.strip() else macros.number(knob)) is not None:
        return min(amount, LARGEST_AMOUNT), []
    ids = split_list(text) if macros.release.has_new_slot_rules else sorted(set(split_list(text)))
    if "#" in text or re.fullmatch(r"(?i)[\d.]+\s*[kmgt]i?b?", text):
        fix = OWN_LINE if "#" in text else "write a number without a unit"
        macros.surprise(
            knob, f"{quoted(text)} is read as a list of device ids, and counts as {len(ids)}", fix
        )
    if re.search(r"[^\S\0-\x7f]", text):
        macros.surprise(knob, "a no-break space is read as part of an id", "write a plain space")
    return len(ids), ids


def _detected_memory(machine: Machine) -> int:
    if (memory := physical_memory() if machine.memory is None else machine.memory) is None:
        raise InputError("this system does not tell its memory; give --memory")
    return memory


def _detected_swap(machine: Machine) -> int:
    """What the startd calls swap is virtual memory: the RAM and the free swap space."""
    if machine.swap is not None:
        return machine.swap
    free = re.search(r"SwapFree:\s*(\d+)", _system_file(Path("/proc/meminfo")))
    return _detected_memory(machine) + (int(free[1]) >> 10 if free else 0)


def _file_system_of(folder: str, machine: Machine) -> tuple[str, int]:
    """Its name and free KB. A folder that does not exist here counts as lying where it would be made."""
    path = PurePosixPath(folder)
    if mounts := [mount for mount in machine.file_systems if path.is_relative_to(mount)]:
        mount = max(mounts, key=len)
        return mount, machine.file_systems[mount] << 10
    if machine.host is None:
        for existing in (path, *path.parents):
            with suppress(OSError, ValueError):
                free_kb = (
                    shutil.disk_usage(existing).free >> 10 if machine.disk is None else machine.disk << 10
                )
                return str(Path(existing).stat().st_dev), free_kb
    return "", (machine.disk or 0) << 10


def _physical_cpus() -> int:
    cores = re.findall(r"(?m)^physical id.*|^core id.*", _system_file(Path("/proc/cpuinfo")))
    return len(set(zip(cores[::2], cores[1::2], strict=False))) or os.cpu_count() or 1


def _system_file(path: Path) -> str:
    return path.read_text() if path.exists() else ""
