"""PartitionName lines."""

from collections.abc import Callable
from dataclasses import replace
from typing import Final

from slotwise.formats.slurm_conf import values
from slotwise.formats.slurm_conf.nodes import Hosts, Selection
from slotwise.formats.slurm_conf.records import Record, Setting
from slotwise.formats.slurm_partition import make_partition
from slotwise.model.cluster import Partition
from slotwise.model.slurm import PartitionPolicy

MEMORY_KEYS: Final = ("DefMemPerCPU", "DefMemPerNode", "MaxMemPerCPU", "MaxMemPerNode")
MOST_MEMBERS: Final = 20_000_000
"""Nodes, counted once for each partition that they are in."""


def _yes_or_no(text: str) -> str:
    return "YES" if values.boolean(text) else "NO"


def _names(text: str) -> str:
    return "ALL" if text.upper() == "ALL" else ",".join(values.items(text))


_SHOWN: Final[dict[str, Callable[[str], object]]] = {
    **dict.fromkeys(MEMORY_KEYS, values.megabytes),
    **dict.fromkeys(("MinNodes", "MaxNodes", "MaxCPUsPerNode", "PriorityTier"), values.most),
    **dict.fromkeys(("Default", "ReqResv", "RootOnly"), _yes_or_no),
    **dict.fromkeys(
        ("AllowAccounts", "AllowQos", "DenyAccounts", "DenyQos"), lambda text: _names(text.lower())
    ),
    "AllowGroups": _names,
    "MaxTime": lambda text: values.clock(values.seconds(text)),
    "State": values.one_of("UP", "DOWN", "DRAIN", "INACTIVE"),
    "OverSubscribe": lambda text: values.one_of("NO", "EXCLUSIVE", "YES", "FORCE")(text.partition(":")[0]),
}
"""Each gives its value as scontrol would show it."""
_DEFAULTS: Final = {"State": "UP", "PriorityTier": "1"}
KEYS: Final = (
    *_SHOWN,
    *("Nodes", "DefaultTime", "Alternate", "Priority", "PriorityJobFactor", "TRESBillingWeights", "QOS"),
    *("LLN", "Exclusive"),
)


class Partitions:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.members: dict[str, list[str]] = {}
        self._default = Record()

    def define(self, head: Setting, settings: list[Setting]) -> None:
        name = head.read(str)
        if name.upper() == "DEFAULT":
            self._default = laid_over(self._default, settings)
        elif not name or name in self.records:
            raise head.error(f"there is already a partition {name}" if name else "the name is missing")
        else:
            self.records[name] = self._default
            self.amend(name, settings)

    def amend(self, name: str, settings: list[Setting]) -> None:
        """Of several partitions that claim to be the default, the last is."""
        record = self.records[name] = laid_over(self.records[name], settings)
        if record.get("Default", values.boolean, False):
            for other, rival in self.records.items():
                if other != name and "Default" in rival:
                    self.records[other] = rival.without("Default")

    def find_members(self, hosts: Hosts) -> None:
        total = 0
        for name, record in self.records.items():
            self.members[name] = record.get("Nodes", hosts.select, [])
            if (total := total + len(self.members[name])) > MOST_MEMBERS:
                raise record.settings["nodes"].error(f"partitions may hold {MOST_MEMBERS:,} nodes in all")

    def build(self, config: Record, selection: Selection) -> tuple[Partition, ...]:
        usual = {key: str(config.get(key, values.megabytes, 0)) for key in MEMORY_KEYS} | {
            "SelectType": "select/linear" if selection.is_linear else "",
            "SelectTypeParameters": "CR_MEMORY" if selection.counts_memory else "",
        }
        return tuple(self._partition(name, record, usual) for name, record in self.records.items())

    def _partition(self, name: str, record: Record, usual: dict[str, str]) -> Partition:
        stated = {key: found.read(parse) for key, parse in _SHOWN.items() if (found := record.find(key))}
        own = dict.fromkeys(_SHOWN, "") | _DEFAULTS | {key: str(value) for key, value in stated.items()}
        if own["OverSubscribe"] == "FORCE":
            record.pass_over("OverSubscribe", "no cpu is given to two jobs at once")
        if own["AllowGroups"] not in ("", "ALL"):
            is_typed = not record.settings["allowgroups"].line
            record.pass_over("AllowGroups", "a history does not list a user's groups", matters=is_typed)
        for kind in ("Accounts", "Qos"):
            if own[f"Allow{kind}"] not in ("", "ALL"):
                record.pass_over(f"Deny{kind}", f"Slurm heeds Allow{kind} instead", matters=False)
                own[f"Deny{kind}"] = ""
        partition = make_partition(name, frozenset(self.members[name]), own.__getitem__, usual.__getitem__)
        is_exclusive = record.get("Exclusive", values.one_of("NO", "NODE", "USER", "TOPO"), "NO") != "NO"
        return replace(partition, exclusive=True) if is_exclusive else partition

    def policies(self) -> dict[str, PartitionPolicy]:
        return {
            name: PartitionPolicy(
                record.get("PriorityJobFactor", values.count, 1),
                record.get("TRESBillingWeights", values.weights, {}),
                record.get("QOS", str.lower, ""),
                record.get("LLN", values.boolean, False),
            )
            for name, record in self.records.items()
        }

    def default_times(self) -> dict[str, int]:
        times = {name: each.get("DefaultTime", values.seconds, None) for name, each in self.records.items()}
        return {name: time for name, time in times.items() if time}

    def typed(self, for_all: list[Setting]) -> set[tuple[str, str]]:
        """The partitions and keys that --set has changed."""
        records = self.records.items()
        return {(name, each.key) for name, record in records for each in (*record, *for_all) if not each.line}

    def alternates(self) -> dict[str, str]:
        """Where the jobs of a partition that takes none go instead."""
        found = {}
        for name, record in self.records.items():
            other = record.get("Alternate", str, "")
            if other and other not in self.records:
                raise record.settings["alternate"].error(f"there is no partition {other}")
            state = record.get("State", str.upper, "UP")
            if other and (state in ("DRAIN", "INACTIVE") or not self.members[name]):
                found[name] = other
        return found


def laid_over(record: Record, settings: list[Setting]) -> Record:
    """The old key Priority stands for its two heirs. Memory by the node beats memory by the cpu in a file."""
    later = Record(settings)
    old = later.find("Priority")
    heirs = [old.part(key, old.read(str)) for key in ("PriorityTier", "PriorityJobFactor")] if old else []
    merged = record | heirs | later
    for per_cpu, per_node in (MEMORY_KEYS[:2], MEMORY_KEYS[2:]):
        if (rival := merged.find(per_cpu)) and per_node in merged:
            merged = merged.without(per_cpu if rival.line or per_node in later else per_node)
    return merged
