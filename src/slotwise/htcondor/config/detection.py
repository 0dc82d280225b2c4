"""What the startd would find out about its machine: as stated, or else from this one."""

import os
import platform
import re
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Final, NamedTuple

from slotwise.common.system import physical_memory
from slotwise.errors import InputError
from slotwise.formats.slots import Machine, Place
from slotwise.htcondor.config.macros import Macros
from slotwise.htcondor.config.versions import Release, spell_version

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


class FileSystem(NamedTuple):
    name: str
    free_kb: int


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
            "DETECTED_MEMORY": str(detected_memory(machine)),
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


def detected_memory(machine: Machine) -> int:
    if (memory := physical_memory() if machine.memory is None else machine.memory) is None:
        raise InputError("this system does not tell its memory; give --memory")
    return memory


def detected_swap(machine: Machine) -> int:
    """What the startd calls swap is virtual memory: the RAM and the free swap space."""
    if machine.swap is not None:
        return machine.swap
    free = re.search(r"SwapFree:\s*(\d+)", _system_file(Path("/proc/meminfo")))
    return detected_memory(machine) + (int(free[1]) >> 10 if free else 0)


def file_system_of(folder: str, machine: Machine) -> FileSystem:
    """A folder that does not exist here counts as lying where it would be made."""
    path = PurePosixPath(folder)
    if mounts := [mount for mount in machine.file_systems if path.is_relative_to(mount)]:
        mount = max(mounts, key=len)
        return FileSystem(mount, machine.file_systems[mount] << 10)
    if machine.host is None:
        for existing in (path, *path.parents):
            with suppress(OSError, ValueError):
                return _local_file_system(Path(existing), machine.disk)
    return FileSystem("", (machine.disk or 0) << 10)


def _local_file_system(folder: Path, stated_size: int | None) -> FileSystem:
    free_kb = shutil.disk_usage(folder).free >> 10 if stated_size is None else stated_size << 10
    return FileSystem(str(folder.stat().st_dev), free_kb)


def _physical_cpus() -> int:
    cores = re.findall(r"(?m)^physical id.*|^core id.*", _system_file(Path("/proc/cpuinfo")))
    return len(set(zip(cores[::2], cores[1::2], strict=False))) or os.cpu_count() or 1


def _system_file(path: Path) -> str:
    return path.read_text() if path.exists() else ""
