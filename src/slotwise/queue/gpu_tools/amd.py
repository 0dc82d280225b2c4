"""AMD's cards, from the JSON of `amd-smi`, or else of the older `rocm-smi`.

ROCm numbers cards in the order of the driver's nodes, which need not be the order in which the tools do.

## AMD's cards

The queue reads them from the JSON of `amd-smi`, or else of `rocm-smi`. A card of at most 2 GB beside a larger
one is taken for the processor's own graphics, and is left out unless `local.gpus` names it. `status` shows
the tool's numbers, which may differ from ROCm's in `local.gpus`.
"""

import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any, Final, NamedTuple

from slotwise.queue.gpu_tools.cards import Card, CardUse, GpuProcess, Tools, whole_number

_INTEGRATED_MB: Final = 2048
"""Beside a larger card, one with no more memory is the processor's own graphics."""
_UNIQUE_ID: Final = re.compile(r"(?:0x|GPU-)(?!0+$)([0-9a-fA-F]{1,16})")
_PID_ON_CARDS: Final = re.compile(r"PID (\d+) is using \d+ DRM device\(s\):\s+((?:\d+[ \t]*)+)")
_BYTES: Final = {"B": 1, "KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}
Record = dict[str, Any]


class _Listed(NamedTuple):
    """One card in a tool's answer."""

    number: int
    node: int | None
    unique_id: str
    name: str
    used: int | None
    total: int | None
    busy: int | None


def list_cards(tools: Tools) -> list[Card]:
    """A tool that is installed on a machine with no such card is no cause for a notice."""
    listed = _by_amd_smi(tools.quietly(), with_names=True) or _by_rocm_smi(tools.quietly())
    largest = max((each.total or 0 for each in listed), default=0)
    cards = []
    for device, each in _by_id(listed).items():
        is_integrated = 0 < (each.total or 0) <= _INTEGRATED_MB < largest
        obstacle = "seems to be the processor's own graphics" * is_integrated
        cards.append(
            Card(device, str(each.number), each.name, each.total or 0, is_amd=True, obstacle=obstacle)
        )
    return cards


def read_use(tools: Tools) -> list[CardUse]:
    if listed := _by_amd_smi(tools, with_names=False):
        processes = _processes_by_amd_smi(tools)
    else:
        listed, processes = _by_rocm_smi(tools), _processes_by_rocm_smi(tools)
    return [
        CardUse(device, str(each.number), each.used, each.total, each.busy, processes.get(each.number, []))
        for device, each in _by_id(listed).items()
    ]


def _by_id(listed: list[_Listed]) -> dict[str, _Listed]:
    """A card goes by ROCm's number if it has no UUID, or shares it with its other partitions."""
    ordered = sorted(listed, key=lambda each: (each.node or 0, each.number))
    times, found = Counter(each.unique_id for each in listed), {}
    for place, each in enumerate(ordered):
        unique = times[each.unique_id] == 1 and _UNIQUE_ID.fullmatch(each.unique_id)
        found[f"GPU-{unique[1].lower():0>16}" if unique else str(place)] = each
    return found


def _by_amd_smi(tools: Tools, with_names: bool) -> list[_Listed]:
    if not (cards := _amd_smi(tools, "list", "-e") or _amd_smi(tools, "list")):  # -e came with ROCm 6.4
        return []
    figures = _amd_smi(tools, "metric", "--usage", "--mem-usage")
    names = _amd_smi(tools, "static", "--asic") if with_names else {}
    return [
        _Listed(
            number,
            whole_number(card.get("node_id")),
            str(card.get("hip_uuid")),
            str(_within(names.get(number), "asic", "market_name") or ""),
            _megabytes(_within(figures.get(number), "mem_usage", "used_vram"), "MB"),
            _megabytes(_within(figures.get(number), "mem_usage", "total_vram"), "MB"),
            whole_number(_value(_within(figures.get(number), "usage", "gfx_activity"))),
        )
        for number, card in cards.items()
    ]


def _processes_by_amd_smi(tools: Tools) -> dict[int, list[GpuProcess]]:
    """A process that has opened the driver is listed on every card, with no memory on most."""
    found: dict[int, list[GpuProcess]] = {}
    for number, card in _amd_smi(tools, "process").items():
        entries = card.get("process_list")
        for entry in entries if isinstance(entries, list) else []:
            about = _within(entry, "process_info")
            pid = whole_number(_within(about, "pid"))
            memory = _megabytes(_within(about, "memory_usage", "vram_mem"), "B")
            if pid is not None and memory != 0:
                found.setdefault(number, []).append(GpuProcess(pid, str(_within(about, "name")), memory))
    return found


def _amd_smi(tools: Tools, *arguments: str) -> dict[int, Record]:
    """By the card's number. Since ROCm 7 some lists are wrapped in an object."""
    answer = _json(tools, "amd-smi", *arguments)
    records = answer.get("gpu_data", [answer]) if isinstance(answer, dict) else answer
    if not isinstance(records, list):
        return {}
    numbered = ((whole_number(_within(each, "gpu")), each) for each in records)
    return {number: record for number, record in numbered if number is not None}


def _by_rocm_smi(tools: Tools) -> list[_Listed]:
    answer = _json(
        tools, "rocm-smi", "--showuniqueid", "--showproductname", "--showmeminfo", "vram", "--showuse"
    )
    listed = []
    for key, record in answer.items() if isinstance(answer, dict) else ():
        if (number := whole_number(key.removeprefix("card"))) is not None and isinstance(record, dict):
            card = {name.lower(): value for name, value in record.items()}  # their case has changed
            used, total = (_megabytes(card.get(f"vram total {of}memory (b)"), "B") for of in ("used ", ""))
            names = (str(card.get("unique id")), str(card.get("card series", "")))
            node, busy = whole_number(card.get("node id")), whole_number(card.get("gpu use (%)"))
            listed.append(_Listed(number, node, *names, used, total, busy))
    return listed


def _processes_by_rocm_smi(tools: Tools) -> dict[int, list[GpuProcess]]:
    """It tells a process's memory only for all of its cards together."""
    known = _json(tools, "rocm-smi", "--showpids")
    found: dict[int, list[GpuProcess]] = {}
    for pid, numbers in _PID_ON_CARDS.findall(tools.output("rocm-smi", "--showpidgpus") or ""):
        name, _, size, *_ = [*str(_within(known, "system", f"PID{pid}") or "").split(","), "", ""]
        process = GpuProcess(int(pid), name, _megabytes(size, "B") if len(numbers.split()) == 1 else None)
        for number in numbers.split():
            found.setdefault(int(number), []).append(process)
    return found


def _json(tools: Tools, *command: str) -> Record | list[Any]:
    """Warnings may stand before and after it."""
    text = tools.output(*command, "--json") or ""
    for start in re.finditer(r"^[\[{]", text, re.MULTILINE):
        with suppress(ValueError):
            found: Record | list[Any] = json.JSONDecoder().raw_decode(text, start.start())[0]
            return found
    return []


def _within(record: object, *keys: str) -> object:
    """None where a tool has written "N/A" in place of a table."""
    for key in keys:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def _value(figure: object) -> object:
    return figure.get("value") if isinstance(figure, dict) else figure


def _megabytes(figure: object, usual_unit: str) -> int | None:
    amount, unit = whole_number(_value(figure)), str(_within(figure, "unit") or usual_unit)
    return None if amount is None or unit not in _BYTES else amount * _BYTES[unit] >> 20
