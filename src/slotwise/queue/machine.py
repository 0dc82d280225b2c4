"""Detects this machine: its cpus and memory, and the GPUs that a program may use.

A GPU is known by its UUID, since CUDA and `nvidia-smi` may number the cards in different orders.
"""

import os
import re
import socket
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Final

from slotwise.common.system import Host, physical_memory
from slotwise.queue.cgroups import cpu_quotas, memory_limits
from slotwise.queue.gpu_tools import list_cards
from slotwise.queue.gpu_tools.cards import Card
from slotwise.queue.gpu_variables import CUDA, HIP, ROCR, visible_devices

_DEVICE_ID: Final = re.compile(r"[0-9]{1,9}|(GPU|MIG)-\S+")
_NUMBERED: Final = re.compile(r"(?:CUDA)?([0-9]{1,9})", re.IGNORECASE)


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
    cards = list_cards(environment, notices)
    is_amd = any(card.is_amd for card in cards)
    value = visible_devices(environment, is_amd)
    every = tuple(each for card in cards if not card.obstacle for each in _devices(card))
    if value is None:
        notices += [f"GPU {card.label} is left out: it {card.obstacle}." for card in cards if card.obstacle]
        return every
    variable = next((name for name in (ROCR, HIP) if is_amd and name in environment), CUDA)
    named = list(takewhile(bool, (identify(entry, cards) for entry in visible_entries(value))))
    rest = [entry.strip() for entry in value.split(",")[len(named) :]]
    if unread := [entry for entry in rest if entry not in ("", "-1", "NoDevFiles")]:
        notices.append(f"{variable} is ignored from {rest[0] or unread[0]!r} on.")
    found = tuple(dict.fromkeys(each for devices in named for each in devices))
    if len(found) < len(every):
        notices.append(f"{variable} left {len(found)} of the {len(every)} GPUs when they were detected.")
    return found


def identify(spelling: str, cards: Sequence[Card]) -> tuple[str, ...]:
    """The devices that a number, a UUID or the start of one names. A split card stands for its parts."""
    if numbered := _NUMBERED.fullmatch(spelling):
        number = int(numbered[1])
        return _devices(cards[number]) if number < len(cards) else () if cards else (str(number),)
    if not cards or spelling.startswith("MIG-GPU-"):  # how old drivers name a MIG device
        return (spelling,)
    start, known = spelling.lower(), [each for card in cards for each in (card, *card.parts)]
    found = [each for each in known if each.id.lower().startswith(start) or each.label == spelling]
    return _devices(found[0]) if len(found) == 1 else ()


def describe(devices: Sequence[str], cards: Sequence[Card]) -> tuple[Card, ...]:
    """One that no tool lists is known by its id alone."""
    known = {each.id: each for card in cards for each in card.devices()}
    return tuple(known.get(each) or Card(each, each) for each in dict.fromkeys(devices))


def visible_entries(value: str) -> list[str]:
    """CUDA reads its variable up to the first entry that names no device."""
    return list(takewhile(_DEVICE_ID.fullmatch, (entry.strip() for entry in value.split(","))))


def _devices(card: Card) -> tuple[str, ...]:
    return tuple(each.id for each in card.devices())
