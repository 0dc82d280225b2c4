"""What `scontrol show config`, `show node` and `show partition` print, as the lines of a slurm.conf."""

import re
from collections.abc import Iterator
from typing import Final

from slotwise.formats.slurm_conf import nodes, partitions
from slotwise.formats.slurm_conf.records import Setting
from slotwise.formats.slurm_conf.text import Statement

_NOTHING: Final = ("(null)", "N/A", "NONE", "Partition_Limit")
_KEPT: Final = {
    "NodeName": {key: key for key in nodes.KEYS if key not in ("State", "SocketsPerBoard")}
    | {"CPUTot": "CPUs", "AvailableFeatures": "Features", "CPUSpecList": "CpuSpecList"},
    "PartitionName": {key: key for key in (*partitions.KEYS, "PreemptMode", "ExclusiveUser")}
    | {"QoS": "QOS"},
}
"""A node's state is that of one moment, and says nothing of a history."""


def is_shown(text: str) -> bool:
    return bool(
        re.search(r"(?m)^Configuration data as of |^SLURM_VERSION +=| CPUTot=\d| TotalNodes=\d", text)
    )


def statements(text: str, path: str) -> Iterator[Statement]:
    record: Statement = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if record and not line.startswith(" "):
            yield record
            record = []
        if found := re.fullmatch(r"(\w+) += *(.*)", line.rstrip()):
            value = re.sub(r"(?<=\d) (sec|min|usec)$", "", found[2])
            yield [Setting(found[1], "" if value in _NOTHING else value, path, number)]
        elif found := re.match(r"(NodeName|PartitionName)=(\S+)", line):
            record = [Setting(found[1], found[2], path, number)]
        if record:
            kept = _KEPT[record[0].key]
            pairs = re.findall(r" (\w+)=(\S*)", re.split(" (?:Reason|Comment|Extra)=", line)[0])
            record += [Setting(kept[k], v, path, number) for k, v in pairs if k in kept and v not in _NOTHING]
