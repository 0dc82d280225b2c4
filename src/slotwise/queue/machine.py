"""What this process may use of the machine: its cpus, memory and GPUs."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Final

from slotwise.queue.control_groups import own_cgroups

_PATIENCE: Final = 20.0
"""Seconds for nvidia-smi, which may first have to wake every GPU."""
_LISTED: Final = re.compile(r"\(UUID: ((GPU|MIG)-[^\s)]+)\)")
_DEVICE_ID: Final = re.compile(r"[0-9]{1,9}|(GPU|MIG)-\S+")


@dataclass(frozen=True)
class Machine:
    cpus: int
    memory: int
    """MB."""
    gpus: tuple[str, ...] = ()
    """As CUDA_VISIBLE_DEVICES takes them."""
    notices: tuple[str, ...] = ()


def detect(environment: Mapping[str, str] = os.environ, proc: Path = Path("/proc/self")) -> Machine:
    cpus = min([len(os.sched_getaffinity(0)), *_cpu_quotas(proc)])
    memory = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_memory_limits(proc)])
    notices: list[str] = []
    return Machine(cpus, memory >> 20, _gpus(environment, notices), tuple(notices))


def _cpu_quotas(proc: Path) -> Iterator[int]:
    """Rounded down, since tasks that together exceed a quota are all throttled."""
    pairs = [_numbers(folder, "cpu.max") for folder in _lineage("", proc)]
    pairs += [_numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us") for folder in _lineage("cpu", proc)]
    return (max(quota // period, 1) for quota, period in filter(None, pairs) if quota > 0)


def _memory_limits(proc: Path) -> Iterator[int]:
    for folder in _lineage("", proc):
        yield from _numbers(folder, "memory.max") + _numbers(folder, "memory.high")
    for folder in _lineage("memory", proc):
        yield from _numbers(folder, "memory.limit_in_bytes")


def _lineage(controller: str, proc: Path) -> Iterator[Path]:
    """Our cgroup and those above it, whose limits bind it too."""
    for mount, own in own_cgroups(controller, proc):
        yield from (folder for folder in (own, *own.parents) if folder.is_relative_to(mount))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Empty if a file is missing or says "max"."""
    with suppress(OSError, ValueError):
        return [int(word) for name in names for word in (folder / name).read_bytes().split()]
    return []


def _gpus(environment: Mapping[str, str], notices: list[str]) -> tuple[str, ...]:
    inherited = environment.get("CUDA_VISIBLE_DEVICES")
    if inherited is None:
        return _usable(_listed(environment, notices))
    entries = [entry.strip() for entry in inherited.split(",")]
    # CUDA reads up to the first entry that names no device.
    ids = [str(int(each)) if each.isdigit() else each for each in takewhile(_DEVICE_ID.fullmatch, entries)]
    if ids and (listed := _listed(environment, notices)):
        ids = list(takewhile(lambda each: _exists(each, listed), ids))
    if unread := [entry for entry in entries[len(ids) :] if entry not in ("", "-1", "NoDevFiles")]:
        notices.append(f"CUDA_VISIBLE_DEVICES is ignored from {entries[len(ids)] or unread[0]!r} on.")
    return tuple(dict.fromkeys(ids))


def _listed(environment: Mapping[str, str], notices: list[str]) -> list[str]:
    """UUIDs, since CUDA and nvidia-smi number the devices in different orders."""
    try:
        listing = subprocess.run(
            ["nvidia-smi", "-L"],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE,
        )
    except FileNotFoundError:
        return []
    except (OSError, subprocess.TimeoutExpired) as error:
        notices.append(f"nvidia-smi could not list the GPUs: {error}")
        return []
    text = (listing.stdout + listing.stderr).decode(errors="replace")
    if listing.returncode and "No devices" not in text:
        notices.append(f"nvidia-smi exited with {listing.returncode}: {text.strip()[:200]!r}")
    return [match[1] for match in _LISTED.finditer(text)]


def _usable(listed: list[str]) -> tuple[str, ...]:
    """A GPU that is split into MIG instances, which are listed after it, can be used only through them."""
    followed = zip(listed, [*listed[1:], ""], strict=False)
    return tuple(each for each, after in followed if each.startswith("MIG-") or not after.startswith("MIG-"))


def _exists(device: str, listed: list[str]) -> bool:
    if device.isdigit():
        return int(device) < len(_usable(listed))
    return device.startswith("MIG-GPU-") or sum(each.startswith(device) for each in listed) == 1
