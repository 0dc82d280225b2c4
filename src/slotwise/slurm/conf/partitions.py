"""PartitionName lines."""

from collections.abc import Callable
from functools import partial
from typing import Final

from slotwise.model.cluster import Partition
from slotwise.model.slurm import PartitionPolicy
from slotwise.slurm.conf import values
from slotwise.slurm.conf.nodes import MEMORY_NOT_COUNTED, Hosts, Selection, few_keys
from slotwise.slurm.conf.records import Record, Setting
from slotwise.slurm.partition import make_partition

MEMORY_KEYS: Final = ("DefMemPerCPU", "DefMemPerNode", "MaxMemPerCPU", "MaxMemPerNode")
_SHARING: Final = ("OverSubscribe", "Exclusive", "ExclusiveTopo", "ExclusiveUser")
_ONE_JOB_A_CPU: Final = "no cpu is given to two jobs at once"
_BY_USER: Final = "jobs of different users may share a node"
_BY_TOPOLOGY: Final = "jobs get whole nodes, but share the parts of the network"


def _yes_or_no(text: str) -> str:
    return "YES" if values.boolean(text) else "NO"


def _names(text: str) -> str:
    return "ALL" if text.upper() == "ALL" else ",".join(values.items(text))


_SHOWN: Final[dict[str, Callable[[str], object]]] = {
    **dict.fromkeys(MEMORY_KEYS, values.memory),
    **dict.fromkeys(("MinNodes", "MaxNodes", "MaxCPUsPerNode", "PriorityTier"), values.most),
    **dict.fromkeys(("Default", "ReqResv", "RootOnly", "ExclusiveTopo"), _yes_or_no),
    **dict.fromkeys(
        ("AllowAccounts", "AllowQos", "DenyAccounts", "DenyQos"), lambda text: _names(text.lower())
    ),
    "AllowGroups": _names,
    "MaxTime": lambda text: values.clock(values.seconds(text)),
    "State": values.state_among("UP", "DOWN", "DRAIN", "INACTIVE"),
    "OverSubscribe": lambda text: values.one_of("NO", "EXCLUSIVE", "YES", "FORCE")(text.partition(":")[0]),
    "Exclusive": values.one_of("NO", "NODE", "USER", "TOPO"),
}
"""Each gives its value as scontrol would show it."""
_DEFAULTS: Final = {"State": "UP", "PriorityTier": "1"}
KEYS: Final = (
    *_SHOWN,
    *("Nodes", "DefaultTime", "Alternate", "Priority", "PriorityJobFactor", "TRESBillingWeights", "QOS"),
    "LLN",
)


class Partitions:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.members: dict[str, list[str]] = {}
        self.joined: dict[str, list[str]] = {}
        """The dynamic nodes of each."""
        self._default = Record()

    def define(self, head: Setting, settings: list[Setting]) -> None:
        name = head.read(str)
        if name.upper() == "DEFAULT":
            self._default = few_keys(laid_over(self._default, settings), head)
        elif not name or name in self.records:
            raise head.error(f"there is already a partition {name}" if name else "the name is missing")
        else:
            self.records[name] = self._default
            self.amend(name, settings)

    def amend(self, name: str, settings: list[Setting]) -> None:
        """Of several partitions that claim to be the default, the last is."""
        record = self.records[name] = laid_over(self.records[name], _changes(self.records[name], settings))
        if record.get("Default", values.boolean, False):
            for other, rival in self.records.items():
                if other != name and "Default" in rival:
                    self.records[other] = rival.without("Default")

    def find_members(self, hosts: Hosts, may_lack: bool) -> None:
        """A listing `may_lack` nodes that its partitions name. What --set names must be there."""
        for name, record in self.records.items():
            found = record.find("Nodes")
            select = partial(hosts.select, may_lack=may_lack and bool(found and found.line))
            joined = self.joined.get(name, []) if found is None or found.line else []
            self.members[name] = record.get("Nodes", select, [])
            if joined:
                self.members[name] = list(dict.fromkeys(self.members[name] + joined))

    def build(self, config: Record, selection: Selection) -> tuple[Partition, ...]:
        usual = {key: str(config.get(key, values.memory, 0)) for key in MEMORY_KEYS} | {
            "SelectType": "select/linear" if selection.is_linear else "",
            "SelectTypeParameters": "CR_MEMORY" if selection.counts_memory else "",
        }
        for record in () if selection.counts_memory else (config, *self.records.values()):
            for each in filter(None, map(record.find, MEMORY_KEYS[:2])):
                each.pass_over(MEMORY_NOT_COUNTED, matters=not each.line)
        return tuple(self._partition(name, record, usual) for name, record in self.records.items())

    def _partition(self, name: str, record: Record, usual: dict[str, str]) -> Partition:
        stated = {key: found.read(parse) for key, parse in _SHOWN.items() if (found := record.find(key))}
        own = dict.fromkeys(_SHOWN, "") | _DEFAULTS | {key: str(value) for key, value in stated.items()}
        for each in record:
            if reason := _unmodelled(each):
                each.pass_over(reason)
        if own["AllowGroups"] not in ("", "ALL"):
            is_typed = not record.settings["allowgroups"].line
            record.pass_over("AllowGroups", "a history does not list a user's groups", matters=is_typed)
        for kind in ("Accounts", "Qos"):
            if own[f"Allow{kind}"] not in ("", "ALL"):
                record.pass_over(f"Deny{kind}", f"Slurm heeds Allow{kind} instead", matters=False)
                own[f"Deny{kind}"] = ""
        return make_partition(name, frozenset(self.members[name]), own.__getitem__, usual.__getitem__)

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
                if not record.settings["alternate"].line:
                    raise record.settings["alternate"].error(f"there is no partition {other}")
                record.pass_over("Alternate", f"there is no partition {other}", matters=False)
                continue
            state = record.get("State", str.upper, "UP")
            if other and (state in ("DRAIN", "INACTIVE") or not self.members[name]):
                found[name] = other
        return found


def _unmodelled(setting: Setting) -> str:
    """Why a way of sharing nodes is passed over. Empty for any other setting."""
    match setting.key.lower(), setting.value.upper().partition(":"):
        case "oversubscribe", ("FORCE" | "YES", _, jobs) if jobs != "1":
            return _ONE_JOB_A_CPU
        case ("exclusive", ("USER", _, _)) | ("exclusiveuser", ("YES" | "UP" | "TRUE" | "1", _, _)):
            return _BY_USER
        case ("exclusive", ("TOPO", _, _)) | ("exclusivetopo", ("YES" | "UP" | "TRUE" | "1", _, _)):
            return _BY_TOPOLOGY
    return ""


def _changes(record: Record, settings: list[Setting]) -> list[Setting]:
    """If --set lets jobs share nodes, every way in which the file forbids that must go."""
    old = [found for key in _SHARING if (found := record.find(key))]
    whole = [
        each
        for each in old
        if each.value.upper() in ("EXCLUSIVE", "NODE") or _unmodelled(each) == _BY_TOPOLOGY
    ]
    cleared = []
    for typed in settings:
        if not typed.line and typed.key in _SHARING and typed.value.upper() in ("NO", "FORCE:1"):
            cleared += [typed.part(each.key, "") for each in whole]
            if not whole and (reason := next(filter(None, map(_unmodelled, old)), "")):
                typed.pass_over(f"what the file has in its place is not modelled: {reason}")
    return cleared + settings


def laid_over(record: Record, settings: list[Setting]) -> Record:
    """In a file, the old key Priority beats its two heirs, and memory by the node beats memory by the cpu."""
    later = Record(settings)
    is_of_file = any(each.line for each in settings)
    old = ((record | later) if is_of_file else later).find("Priority")
    heirs = [old.part(key, old.read(str)) for key in ("PriorityTier", "PriorityJobFactor")] if old else []
    merged = record | later | heirs if is_of_file else record | heirs | later
    for per_cpu, per_node in (MEMORY_KEYS[:2], MEMORY_KEYS[2:]):
        if (rival := merged.find(per_cpu)) and per_node in merged:
            merged = merged.without(per_cpu if rival.line or per_node in later else per_node)
    return merged
