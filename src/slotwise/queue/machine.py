"""Detects this machine: its cpus and memory, and from `nvidia-smi` its GPUs and who uses them.

A GPU is known by its UUID, since CUDA and `nvidia-smi` may number the cards in different orders.
"""

import os
import re
import socket
import subprocess
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.common.system import Host, physical_memory
from slotwise.queue.cgroups import cpu_quotas, memory_limits

VISIBLE_DEVICES: Final = "CUDA_VISIBLE_DEVICES"
PATIENCE: Final = 20.0
"""Seconds for nvidia-smi, which may first have to wake every GPU."""
_LISTED: Final = re.compile(r"\(UUID: ((GPU|MIG)-[^\s)]+)\)")
_DEVICE_ID: Final = re.compile(r"[0-9]{1,9}|(GPU|MIG)-\S+")
_NUMBERED: Final = re.compile(r"(?:CUDA)?([0-9]{1,9})", re.IGNORECASE)
_OF_THE_SYSTEM: Final = re.compile(
    r"nvidia-cuda-mps|\bX(org|wayland)\b|\b(gnome-|kwin|plasmashell|snapd-|nautilus|firefox)|--type=gpu-process"
)
"""A desktop and the MPS daemon keep a card open at all times, and leave it to jobs."""
Cards = list[tuple[str, ...]]
"""In nvidia-smi's order: each card's UUID, and then those of any MIG instances."""


def this_host(environment: Mapping[str, str] = os.environ, proc: Path = Path("/proc/self")) -> Host:
    """What a process with this environment, and our affinity and cgroups, may use."""
    name, memory = socket.gethostname().partition(".")[0] or "localhost", physical_memory() or 0
    if not hasattr(os, "sched_getaffinity"):  # not Linux, so a file is only being replayed
        return Host(name, os.cpu_count() or 1, memory)
    cpus = min([len(os.sched_getaffinity(0)), *cpu_quotas(proc)])
    memory = min([memory, *(limit >> 20 for limit in memory_limits(proc))])
    notices: list[str] = []
    return Host(name, cpus, memory, visible_gpus(environment, notices), tuple(notices))


def visible_gpus(environment: Mapping[str, str], notices: list[str]) -> tuple[str, ...]:
    """Those that a program with this environment may use."""
    value = environment.get(VISIBLE_DEVICES)
    entries, cards = visible_entries(value or ""), list_cards(environment, notices)
    every = tuple(each for card in cards for each in _devices(card))
    if value is None:
        return every
    named = list(takewhile(bool, (identify(entry, cards) for entry in entries)))
    rest = [entry.strip() for entry in value.split(",")[len(named) :]]
    if unread := [entry for entry in rest if entry not in ("", "-1", "NoDevFiles")]:
        notices.append(f"{VISIBLE_DEVICES} is ignored from {rest[0] or unread[0]!r} on.")
    found = tuple(dict.fromkeys(each for devices in named for each in devices))
    if len(found) < len(every):
        notices.append(
            f"{VISIBLE_DEVICES} left {len(found)} of the {len(every)} GPUs when they were detected."
        )
    return found


def list_cards(environment: Mapping[str, str], notices: list[str]) -> Cards:
    cards: Cards = []
    for uuid, kind in _LISTED.findall(_nvidia_smi(["-L"], environment, PATIENCE, notices)):
        cards.append((*cards.pop(), uuid) if kind == "MIG" and cards else (uuid,))
    return cards


def identify(spelling: str, cards: Cards) -> tuple[str, ...]:
    """The devices that a number, a UUID or the start of one names. A split card stands for its instances."""
    if numbered := _NUMBERED.fullmatch(spelling):
        number = int(numbered[1])
        return _devices(cards[number]) if number < len(cards) else () if cards else (str(number),)
    if not cards or spelling.startswith("MIG-GPU-"):  # how old drivers name an instance
        return (spelling,)
    start = spelling.lower()
    found = [_devices(card) for card in cards if card[0].lower().startswith(start)]
    found += [(each,) for card in cards for each in card[1:] if each.lower().startswith(start)]
    return found[0] if len(found) == 1 else ()


def visible_entries(value: str) -> list[str]:
    """CUDA reads its variable up to the first entry that names no device."""
    return list(takewhile(_DEVICE_ID.fullmatch, (entry.strip() for entry in value.split(","))))


class GpuUse(NamedTuple):
    """What is on one card."""

    number: int
    uuid: str
    processes: list[int]
    is_filled: bool
    """More of its memory is taken than a desktop needs. In a container no processes are listed."""


def read_gpu_use(patience: float = PATIENCE) -> list[GpuUse]:
    """Empty if nvidia-smi does not tell."""
    rows = _query("gpu", "index,uuid,memory.used,memory.total", patience)
    apps = _query("compute-apps", "gpu_uuid,pid,process_name", patience) if rows else []
    programs = [
        (uuid, int(pid)) for uuid, pid, name in apps if pid.isdecimal() and not _OF_THE_SYSTEM.search(name)
    ]
    return [
        GpuUse(int(number), uuid, [pid for card, pid in programs if card == uuid], _is_filled(used, total))
        for number, uuid, used, total in rows
        if number.isdecimal()
    ]


def _is_filled(used: str, total: str) -> bool:
    return used.isdecimal() and total.isdecimal() and int(used) > max(int(total) // 4, 2048)


def _devices(card: tuple[str, ...]) -> tuple[str, ...]:
    return card[1:] or card


def _query(what: str, fields: str, patience: float) -> list[list[str]]:
    text = _nvidia_smi(
        [f"--query-{what}={fields}", "--format=csv,noheader,nounits"], os.environ, patience, []
    )
    commas = fields.count(",")
    rows = ([cell.strip() for cell in line.split(",", commas)] for line in text.splitlines())
    return [row for row in rows if len(row) > commas]


def _nvidia_smi(
    arguments: list[str], environment: Mapping[str, str], patience: float, notices: list[str]
) -> str:
    try:
        answer = subprocess.run(
            ["nvidia-smi", *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=patience,
        )
    except FileNotFoundError:
        return ""
    except (OSError, subprocess.TimeoutExpired) as error:
        notices.append(f"nvidia-smi could not list the GPUs: {error}")
        return ""
    text = (answer.stdout + answer.stderr).decode(errors="replace")
    if answer.returncode and "No devices" not in text:
        notices.append(f"nvidia-smi exited with {answer.returncode}: {text.strip()[:200]!r}")
    return text
