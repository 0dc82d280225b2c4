"""What `scontrol show config`, `show node` and `show partition` print, as the lines of a slurm.conf."""

import re
from collections.abc import Iterator
from typing import Final

from slotwise.errors import InputError
from slotwise.slurm.conf import nodes, partitions
from slotwise.slurm.conf.records import UNKNOWN, Setting
from slotwise.slurm.conf.text import Statement, require_few
from slotwise.slurm.scontrol.unknowns import FREE_TEXT, keys_in, odd_keys
from slotwise.slurm.vocabulary import NODE_FIELDS, PARTITION_FIELDS

_NOTHING: Final = ("", "(null)", "N/A", "NONE", "Partition_Limit")
_NAMED: Final = (
    *("PreemptMode", "ExclusiveUser", "MaxCPUsPerSocket", "SelectTypeParameters", "Topology"),
    "RestrictedCoresPerGPU",
)
"""These are not modelled, but could change a schedule."""
_KEPT: Final = {
    "NodeName": {key: key for key in (*nodes.KEYS, *_NAMED) if key != "SocketsPerBoard"}
    | {"CPUTot": "CPUs", "AvailableFeatures": "Features", "CPUSpecList": "CpuSpecList"},
    "PartitionName": {key: key for key in (*partitions.KEYS, *_NAMED)} | {"QoS": "QOS"},
}
_FIELDS: Final = {"NodeName": NODE_FIELDS, "PartitionName": PARTITION_FIELDS}
_NEEDED: Final = {"NodeName": ("CPUTot", "RealMemory"), "PartitionName": ("Nodes", "State")}
_FIELDS_A_SETTING: Final = 3
"""Most fields of a listing are dropped, so it may have more."""
_HEAD: Final = re.compile(r" (NodeName|PartitionName)=(?!\S+ CoreIDs=)\S")
_OTHER_HEAD: Final = re.compile(r" (JobId=|LicenseName=|ReservationName=\S+ StartTime=)")
_SETTING: Final = re.compile(r" (\w+)(?:\[\d+\])? += *(.*)")
_SECTION: Final = re.compile(r" (Configuration data as of .*|[A-Z][\w ]* Configuration:?)")


def is_shown(text: str) -> bool:
    signs = r"(?m)^[ \t]*(Configuration data as of |SLURM_VERSION +=)|^[^#\n]*\b(CPUTot|TotalNodes)=\d"
    return bool(re.search(signs, text))


def statements(text: str, path: str) -> Iterator[Statement]:
    """A record runs to the next one. Pasting may have changed its indentation, or put empty lines in it."""
    require_few(max(text.count("\n"), text.count("\r")), text.count("=") // _FIELDS_A_SETTING, path)
    record: list[tuple[int, str]] = []
    is_of_plugin = False
    for number, whole in enumerate(re.split(r"\r?\n|\r", text), 1):
        line = " " + " ".join(whole.split())
        setting, section = _SETTING.fullmatch(line), _SECTION.fullmatch(line)
        if record and (setting or section or _HEAD.match(line) or _OTHER_HEAD.match(line)):
            yield _record(record, path)
            record = []
        if section:
            is_of_plugin = "data as of" not in line
        elif setting and not is_of_plugin:
            value = re.sub(r"(?<=\d) (sec|min|usec)$", "", setting[2])
            yield [Setting(setting[1], "" if value in _NOTHING else value, path, number)]
        elif record or _HEAD.match(line):
            record.append((number, line))
    if record:
        yield _record(record, path)


def _record(lines: list[tuple[int, str]], path: str) -> Statement:
    first, opening = lines[0]
    kind, _, name = opening.split()[0].partition("=")
    known, kept = _FIELDS[kind], _KEPT[kind]
    record = [Setting(kind, name, path, first)]
    seen: set[str] = set()
    for number, line in lines:
        unknown = set(odd_keys(keys_in(line), known, FREE_TEXT)) - known
        # An admin's reason or comment may look like fields.
        facts = re.sub(r" (?:Reason|Comment|Extra)=.*?(?= (?:Topology|InstanceId)=|$)", "", line)
        for key, value in re.findall(r" ([\w:/]+)=(\S*)", facts):
            if key in seen and key in _NEEDED[kind]:
                raise InputError(f"{key} comes twice for {name}; is a {kind} line missing?", path, number)
            seen.add(key)
            if key in unknown:
                record.append(Setting(key, value, path, number, reason=UNKNOWN))
            elif key in kept and value not in _NOTHING and not _is_of_the_moment(kind, key, value):
                record.append(Setting(kept[key], value, path, number))
    if missing := [key for key in _NEEDED[kind] if key not in seen]:
        raise InputError(f"the record of {name} has no {missing[0]}; is the listing cut short?", path, first)
    return record


def _is_of_the_moment(kind: str, key: str, value: str) -> bool:
    """A node's state says nothing of a history, unless the node is yet to come."""
    return (kind, key) == ("NodeName", "State") and not value.startswith("FUTURE")
