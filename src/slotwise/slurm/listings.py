"""What `scontrol show config`, `show node` and `show partition` print, as the settings of a slurm.conf.

A snapshot reads them from the cluster, and a replay from a file into which they were saved.
"""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import Final

from slotwise.errors import InputError
from slotwise.slurm.cluster import NODE_KEYS, PARTITION_KEYS
from slotwise.slurm.settings import UNKNOWN, ConfRecord, Setting, Statement, require_few
from slotwise.slurm.syntax import hosts, odd_keys, record_pairs
from slotwise.slurm.vocabulary import FREE_TEXT, NODE_FIELDS, PARTITION_FIELDS

_NOTHING: Final = ("", "(null)", "N/A", "NONE", "Partition_Limit")
_NOT_MODELLED: Final = ("MaxCPUsPerSocket", "SelectTypeParameters", "Topology", "RestrictedCoresPerGPU")
"""These are kept so that a replay can say that it ignores them."""
_CONF_KEYS: Final = {
    "NodeName": {key: key for key in (*NODE_KEYS, *_NOT_MODELLED) if key != "SocketsPerBoard"}
    | {"CPUTot": "CPUs", "AvailableFeatures": "Features", "CPUSpecList": "CpuSpecList"},
    "PartitionName": {key: key for key in (*PARTITION_KEYS, *_NOT_MODELLED)} | {"QoS": "QOS"},
}
"""By kind of record, the fields that are settings, with their keys in slurm.conf."""
_FIELDS: Final = {"NodeName": NODE_FIELDS, "PartitionName": PARTITION_FIELDS}
_NEEDED: Final = {"NodeName": ("CPUTot", "RealMemory"), "PartitionName": ("Nodes", "State")}
_FIELDS_A_SETTING: Final = 3
"""Most fields of a listing are dropped, so it may have more."""
_HEAD: Final = re.compile(r" (NodeName|PartitionName)=(?!\S+ CoreIDs=)\S")
_OTHER_HEAD: Final = re.compile(r" (JobId=|LicenseName=|ReservationName=\S+ StartTime=)")
_SETTING: Final = re.compile(r" (\w+)(?:\[\d+\])? += *(.*)")
_SECTION: Final = re.compile(r" (Configuration data as of .*|[A-Z][\w ]* Configuration:?)")


def is_listing(text: str) -> bool:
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
    if licenses := license_totals(text):  # which has those of a database too
        listed = ",".join(f"{name}:{total}" for name, total in licenses.items())
        yield [Setting("Licenses", listed, path, text.count("\n", 0, text.index("LicenseName=")) + 1)]


def license_totals(text: str) -> dict[str, int]:
    """From what `scontrol show licenses` prints."""
    found = re.findall(r"LicenseName=(\S+)\s+Total=(\d{1,12})", text) if "LicenseName=" in text else []
    return {name.lower(): int(total) for name, total in found}


def live_config(text: str) -> ConfRecord:
    return _live(each for line in statements(text, "scontrol") for each in line)


def live_record(kind: str, fields: str) -> ConfRecord:
    """`kind` is NodeName or PartitionName, and `fields` is what follows the name."""
    return _live(_record([(1, f" {kind}={kind.removesuffix('Name').lower()} {fields}")], "scontrol")[1:])


def _live(settings: Iterable[Setting]) -> ConfRecord:
    record = ConfRecord(settings)
    for each in record:
        each.is_live = True
    return record


def version_in(config: str) -> str:
    """From what scontrol or sacctmgr shows."""
    found = re.search(r"(?m)^SLURM_VERSION *= (\S+)", config)
    return found[1] if found else ""


def _record(lines: list[tuple[int, str]], path: str) -> Statement:
    """`lines` has each line with its number."""
    first, opening = lines[0]
    kind, _, name = opening.split()[0].partition("=")
    known, kept = _FIELDS[kind], _CONF_KEYS[kind]
    record = [Setting(kind, name, path, first)]
    seen: set[str] = set()
    for number, line in lines:
        unknown = set(odd_keys(line, known, FREE_TEXT)) - known
        # An admin's reason or comment may look like fields.
        facts = re.sub(r" (?:Reason|Comment|Extra)=.*?(?= (?:Topology|InstanceId)=|$)", "", line)
        for key, value in record_pairs(facts):
            if key in seen and key in _NEEDED[kind]:
                raise InputError(f"{key} comes twice for {name}; is a {kind} line missing?", path, number)
            seen.add(key)
            if key in unknown:
                record.append(Setting(key, value, path, number, reason=UNKNOWN))
            elif key in kept and value not in _NOTHING and not _is_passing_state(kind, key, value):
                record.append(Setting(kept[key], value, path, number))
    if missing := [key for key in _NEEDED[kind] if key not in seen]:
        raise InputError(f"the record of {name} has no {missing[0]}; is the listing cut short?", path, first)
    return record


def _is_passing_state(kind: str, key: str, value: str) -> bool:
    """A node's state says nothing of a history, unless the node is yet to come."""
    return (kind, key) == ("NodeName", "State") and not value.startswith("FUTURE")


# Slurm 22.05 leaves cloud nodes that are powered down out of every listing of nodes. Its partitions still
# name them, and sinfo shows one that is asked for alone.

MOST_ASKED: Final = 300
"""Of more nodes, so many are asked for at even steps, and each stands for those that follow it."""
_SINFO_FIELDS: Final = {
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


def hides_cloud_nodes(version: str) -> bool:
    return version < "23.02"


def cloud_node_records(version: str, nodes: str, partitions: str, ask: Callable[[str], str]) -> str:
    """Lines like those of `scontrol -o show node`, for the nodes that it hides. `ask` runs a command."""
    if not hides_cloud_nodes(version):
        return ""
    listed = set(re.findall(r"(?m)^NodeName=(\S+)", nodes))
    members = (name for written in re.findall(r" Nodes=(\S+)", partitions) for name in hosts(written))
    if not (names := [name for name in dict.fromkeys(members) if name not in listed]):
        return ""
    step = -(-len(names) // MOST_ASKED)
    rows = (line.split("|") for line in ask(_sinfo_query(names[::step])).splitlines())
    shown = {name: cells[:-1] for name, *cells in rows if len(cells) == len(_SINFO_FIELDS) + 1}
    lines = []
    for number, name in enumerate(names):
        if cells := shown.get(names[number - number % step]):
            fields = dict(zip(_SINFO_FIELDS, cells, strict=True)) | {"State": cells[-1].upper()}
            lines.append(f"NodeName={name} {' '.join(map('='.join, fields.items()))} CfgTRES=\n")
    return "".join(lines)


def _sinfo_query(names: Iterable[str]) -> str:
    columns = ",".join(f"{name}:|" for name in ("NodeList", *_SINFO_FIELDS.values()))
    sinfo = f"sinfo --all --local --noheader --Node --nodes=\"$node\" --Format='{columns}'"
    return f"(unset SINFO_PARTITION; for node in {shlex.join(names)}; do {sinfo} || break; done)"


# Since 25.05, topology.yaml may define topologies of which TopologyPlugin does not tell.

TOPOLOGY_QUERY: Final = "{ scontrol show topoconf 2>/dev/null || true; }"


def topology_plugins(shown: str) -> list[str]:
    """Those in use, but for the flat one. One that is not in use is shown as `ring: {}`."""
    names = re.findall(r"(?m)^  (\w+):(?: true)?$", shown)
    return [f"topology/{name}" for name in names if name not in ("flat", "cluster_default")]
