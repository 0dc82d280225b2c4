"""What this process may use of the machine: its cpus, memory and GPUs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from slotwise.queue.control_groups import own_cgroups
from slotwise.queue.gpus import visible_gpus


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
    return Machine(cpus, memory >> 20, visible_gpus(environment, notices), tuple(notices))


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
