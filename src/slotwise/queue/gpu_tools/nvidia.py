"""NVIDIA's cards and MIG devices, from `nvidia-smi -L`, `--query-gpu` and `--query-compute-apps`.

One unknown field fails a whole query, so each query that asks for more falls back on one that asks for less.

## NVIDIA's cards

The queue reads them through `nvidia-smi -L`, `--query-gpu` and `--query-compute-apps`, and prefers them to
AMD's. A card whose memory is not told, or whose compute mode is exclusive, is never shared.

Each MIG device is a GPU of its own, with the memory of its profile's name, and jobs can share one with
`--gpu-memory`. The devices of a profile such as `1c.3g.20gb` divide that by their slices. A process can use
only one, so a job with several GPUs gets unsplit cards. A card in MIG mode without a device is left out.
Programs outside the queue are not seen on MIG devices.
"""

import re
from typing import Final

from msgspec.structs import replace

from slotwise.queue.gpu_tools.cards import Card, CardUse, GpuProcess, Tools, whole_number

_GPU: Final = re.compile(r"GPU (\d+): (.*?) *\(UUID: (GPU-[^\s)]+)\)")
_MIG: Final = re.compile(r"MIG (\S+) +Device +(\d+): *\(UUID: (MIG-[^\s)]+)\)")
_PROFILE: Final = re.compile(r"(?:(\d+)c\.)?([1-9]\d*)g\.(\d+)gb")
_OF_A_CARD: Final = "index,uuid,memory.used,memory.total"
Row = dict[str, str]


def list_cards(tools: Tools) -> list[Card]:
    cards: list[Card] = []
    for line in (tools.output("nvidia-smi", "-L") or "").splitlines():
        if gpu := _GPU.search(line):
            cards.append(Card(gpu[3], gpu[1], gpu[2]))
        elif cards and (mig := _MIG.search(line)):
            part = Card(mig[3], f"{cards[-1].label}:{mig[2]}", f"MIG {mig[1]}", _memory_of(mig[1]))
            cards[-1] = replace(cards[-1], parts=(*cards[-1].parts, part))
    if not cards:
        return []
    rows = _query(tools.quietly(), "gpu", f"{_OF_A_CARD},compute_mode,mig.mode.current", _OF_A_CARD)
    by_id = {row["uuid"]: row for row in rows}
    return [_described(card, by_id.get(card.id, {})) for card in cards]


def read_use(tools: Tools) -> list[CardUse]:
    """The processes of a MIG device are listed under its card."""
    rows = _query(tools, "gpu", f"{_OF_A_CARD},utilization.gpu", _OF_A_CARD)
    fields = ("gpu_uuid,pid,used_memory,process_name", "gpu_uuid,pid,process_name")
    processes: dict[str, list[GpuProcess]] = {}
    for app in _query(tools, "compute-apps", *fields) if rows else []:
        if (pid := whole_number(app["pid"])) is not None:
            process = GpuProcess(pid, app["process_name"], whole_number(app.get("used_memory")))
            processes.setdefault(app["gpu_uuid"], []).append(process)
    found = []
    for row in (row for row in rows if row["index"].isdecimal()):
        used, total, busy = map(
            whole_number, map(row.get, ("memory.used", "memory.total", "utilization.gpu"))
        )
        found.append(CardUse(row["uuid"], row["index"], used, total, busy, processes.pop(row["uuid"], [])))
    return found + [CardUse(device, "", None, None, None, on_it) for device, on_it in processes.items()]


def _described(card: Card, row: Row) -> Card:
    is_shareable = "exclusive" not in row.get("compute_mode", "").lower()
    is_unsplit = row.get("mig.mode.current") == "Enabled" and not card.parts
    return replace(
        card,
        memory=(whole_number(row.get("memory.total")) or 0) * is_shareable,
        obstacle="is in MIG mode and has no MIG device" * is_unsplit,
    )


def _memory_of(profile: str) -> int:
    """The devices of a profile such as 1c.3g.20gb have the memory of one instance between them."""
    if not (named := _PROFILE.match(profile)):
        return 0
    return int(named[3]) * 1024 * int(named[1] or named[2]) // int(named[2])


def _query(tools: Tools, what: str, *choices: str) -> list[Row]:
    """By the first list of fields that is understood."""
    for fields in choices:
        names = fields.split(",")
        text = tools.output("nvidia-smi", f"--query-{what}={fields}", "--format=csv,noheader,nounits")
        lines = [line.split(",", len(names) - 1) for line in (text or "").splitlines()]
        rows = [
            dict(zip(names, map(str.strip, each), strict=True)) for each in lines if len(each) == len(names)
        ]
        if rows or text == "":
            return rows
    return []
