"""Cloud nodes that are powered down, which Slurm 22.05 leaves out of every listing of nodes.

Its partitions still name them, and sinfo shows one that is asked for alone.
"""

import re
import shlex
from collections.abc import Callable, Iterable
from typing import Final

from slotwise.slurm.scontrol.fields import hosts

MOST_ASKED: Final = 300
"""Of more nodes, so many are asked for at even steps, and each stands for those that follow it."""

_FIELDS: Final = {
    "CPUTot": "CPUs",
    "Sockets": "Sockets",
    "CoresPerSocket": "Cores",
    "ThreadsPerCore": "Threads",
    "RealMemory": "Memory",
    "TmpDisk": "Disk",
    "Weight": "Weight",
    "AvailableFeatures": "Features",
    "Gres": "Gres",
    "State": "StateComplete",
}
"""By scontrol's name, sinfo's."""


def hides_nodes(version: str) -> bool:
    return version < "23.02"


def unlisted(nodes: str, partitions: str) -> list[str]:
    """In scontrol's listings of nodes and partitions, the members of partitions that have no record."""
    listed = set(re.findall(r"(?m)^NodeName=(\S+)", nodes))
    members = (name for written in re.findall(r" Nodes=(\S+)", partitions) for name in hosts(written))
    return [name for name in dict.fromkeys(members) if name not in listed]


def records(names: list[str], ask: Callable[[str], str]) -> str:
    """Lines like those of `scontrol -o show node`. `ask` runs a command."""
    step = -(-len(names) // MOST_ASKED)
    rows = (line.split("|") for line in ask(_query(names[::step])).splitlines())
    told = {name: cells[:-1] for name, *cells in rows if len(cells) == len(_FIELDS) + 1}
    lines = []
    for number, name in enumerate(names):
        if cells := told.get(names[number - number % step]):
            fields = dict(zip(_FIELDS, cells, strict=True)) | {"State": cells[-1].upper()}
            lines.append(f"NodeName={name} {' '.join(map('='.join, fields.items()))} CfgTRES=\n")
    return "".join(lines)


def _query(names: Iterable[str]) -> str:
    columns = ",".join(f"{name}:|" for name in ("NodeList", *_FIELDS.values()))
    sinfo = f"sinfo --all --local --noheader --Node --nodes=\"$node\" --Format='{columns}'"
    return f"(unset SINFO_PARTITION; for node in {shlex.join(names)}; do {sinfo} || break; done)"
