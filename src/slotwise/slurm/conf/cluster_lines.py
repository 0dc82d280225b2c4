"""The NodeName, NodeSet, DownNodes and PartitionName lines of slurm.conf, and what --set changes in them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Final, NamedTuple

from slotwise.common.hostlist import MOST_HOSTS, count_listed, expand_hosts, numbered
from slotwise.common.text import suggestion
from slotwise.errors import InputError
from slotwise.model.cluster import Node, Partition
from slotwise.slurm.cluster import (
    CPU_KEYS,
    MEMORY_KEYS,
    MEMORY_NOT_COUNTED,
    SelectType,
    build_node,
    build_partition,
    features,
)
from slotwise.slurm.conf.overrides import ConfOverrides
from slotwise.slurm.settings import ConfRecord, Setting, Statement, boolean, integer, memory, seconds
from slotwise.slurm.syntax import items

MOST_NODES: Final = 200_000
"""Slurm itself takes 65,536."""
MOST_SELECTED: Final = 5_000_000
"""Nodes, counted once for each partition, NodeSet and DownNodes line that has them."""
MOST_KEYS: Final = 200

Inferred = Mapping[str, Mapping[str, Mapping[str, Any]]]
"""The `nodes` and `partitions` of the slotwise.toml that a history implies."""


class NodeCount(NamedTuple):
    """How many nodes a group should have. Nodes are copied or taken away once the cluster is made."""

    group: str
    nodes: frozenset[str]
    value: str


class ClusterLines:
    """The nodes and partitions of one configuration, as its lines, a history and --set make them."""

    def __init__(self, notices: list[str]) -> None:
        self.nodes, self.partitions = NodeLines(), PartitionLines()
        self.counts: list[NodeCount] = []
        self._deferred: list[Statement] = []
        """NodeSet and DownNodes, which may name nodes of later lines."""
        self._new_kinds: list[list[str]] = []
        self._notices = notices

    def add(self, line: Statement) -> None:
        head, *rest = line
        kind = head.key.lower()
        if kind == "nodename":
            if {"name", "autodetect"} & {each.key.lower() for each in rest}:
                raise InputError("this is a line of gres.conf; give slurm.conf instead", head.path, head.line)
            self.nodes.define(head, rest)
        elif kind == "partitionname":
            self.partitions.define(head, rest)
        elif kind in ("nodeset", "downnodes"):
            self._deferred.append(line)

    def complete(self, inferred: Inferred | None) -> tuple[str, ...]:
        """After the last line, adds the dynamic nodes, and then the sets and states. Returns a notice."""
        lists = [ConfRecord(line).find("Nodes") or line[0] for line in self._deferred]
        lists += filter(None, (each.find("Nodes") for each in self.partitions.records.values()))
        self.nodes.require_few(lists)
        by_feature = {head.value for head, *rest in self._deferred if "Features" in ConfRecord(rest)}
        notices = _add_dynamic_nodes(inferred, self.nodes, self.partitions, by_feature) if inferred else ()
        for head, *rest in self._deferred:
            (self.nodes.define_set if head.key.lower() == "nodeset" else self.nodes.mark_down)(head, rest)
        return notices

    def apply(self, overrides: ConfOverrides, may_lack: bool) -> None:
        """A partition may name a new kind of node, and a group may be a partition. Hence the order."""
        for head, *rest in overrides.lines:
            self._apply_line(head, rest)
        groups = {name: ConfRecord(settings) for name, settings in overrides.scoped["nodes"].items()}
        for name in [name for name, record in groups.items() if self._is_new(name, record)]:
            self._add_group(name, groups.pop(name))
        for name, settings in overrides.scoped["partitions"].items():
            self._change_partition(name, settings)
        self.partitions.find_members(self.nodes, may_lack)
        for names in self._new_kinds:
            self._place(names)
        for name, record in groups.items():
            self._change_group(name, record)

    def _apply_line(self, head: Setting, settings: list[Setting]) -> None:
        nodes = self.nodes
        if head.key.lower() == "partitionname":
            self._change_partition(head.value, settings)
        elif head.key.lower() == "downnodes":
            nodes.mark_down(head, settings)
        elif (names := head.read(expand_hosts)) and names[0] in nodes.records:
            nodes.amend(head.read(nodes.resolve), settings)
        elif not ConfRecord(settings).find_all(CPU_KEYS):
            raise head.error("new nodes need their CPUs; to copy a kind, write nodes.PARTITION=+20")
        else:
            nodes.add(names, ConfRecord(settings), head)
            self._new_kinds.append(names)

    def _is_new(self, group: str, record: ConfRecord) -> bool:
        is_sized = any(key in record for key in CPU_KEYS)
        return is_sized and group not in self.partitions.records and not self._find(group)

    def _add_group(self, group: str, record: ConfRecord) -> None:
        count = record.find("count") or Setting("count", "1")
        total = min(count.read(lambda text: integer(text.removeprefix("+"))), MOST_HOSTS + 1)
        names = self.nodes.sets[group] = [numbered(group, number + 1) for number in range(total)]
        self.nodes.add(names, record, count)
        self._new_kinds.append(names)

    def _place(self, names: list[str]) -> None:
        """New nodes that no partition names go into the default one."""
        members, records = self.partitions.members, self.partitions.records
        defaults = [name for name in members if records[name].get("Default", boolean, False)]
        if names and members and not any(names[0] in each for each in members.values()):
            chosen = (defaults or [*members])[0]
            members[chosen] += names
            self._notices.append(f"No partition names the new node {names[0]}, so its kind is in {chosen}.")

    def _change_partition(self, name: str, settings: list[Setting]) -> None:
        partitions = self.partitions
        if name.upper() == "DEFAULT":
            raise InputError("--set: name a partition, since DEFAULT would change none")
        if name in partitions.records:
            partitions.amend(name, settings)
        elif any(each.key in ("Nodes", "Alternate", "State") for each in settings):
            partitions.define(Setting("PartitionName", name), settings)
        else:
            raise InputError(f"--set: there is no partition {name}; {suggestion(name, partitions.records)}")

    def _change_group(self, group: str, record: ConfRecord) -> None:
        if not (names := self._find(group)):
            stems = map(_stem, self.nodes.records)
            known = dict.fromkeys([*self.partitions.members, *self.nodes.sets, *stems])
            problem = f"no node, partition, NodeSet or feature is called {group}"
            raise InputError(f"--set nodes.{group}: {problem}; {suggestion(group, [*known][:20])}")
        self.nodes.amend(names, [*record.without("count")])
        if count := record.settings.get("count"):
            self.counts.append(NodeCount(group, frozenset(names), count.read(str)))

    def _find(self, group: str) -> list[str]:
        """By partition, NodeSet, stem of names, feature or host list."""
        nodes = self.nodes
        with Setting(f"nodes.{group}", "").blamed():
            return (
                self.partitions.members.get(group)
                or nodes.sets.get(group)
                or [name for name in nodes.records if group in ("ALL", _stem(name))]
                or nodes.with_feature(group)
                or [name for name in expand_hosts(group) if name in nodes.records]
            )


def _stem(name: str) -> str:
    return name.rstrip("0123456789").rstrip("-_")


# Nodes

_TOO_MANY: Final = f"partitions and sets of nodes may hold {MOST_SELECTED:,} nodes in all"
_BY_FEATURE: Final = re.compile(r"feature\{([^{}]*)\}")


class NodeLines:
    """Each node's settings by its name. Nodes that are written alike share a ConfRecord."""

    def __init__(self) -> None:
        self.records: dict[str, ConfRecord] = {}
        self.sets: dict[str, list[str]] = {}
        self.unlisted: dict[str, None] = {}
        """The nodes that were named, and are left out since no line defines them."""
        self._default = ConfRecord()
        self._selected = 0

    def define(self, head: Setting, settings: list[Setting]) -> None:
        record = _require_few_keys(self._default | settings, head)
        if head.read(str.upper) == "DEFAULT":
            self._default = record
            return
        self._require_room(head.read(count_listed), head)
        if not (names := head.read(expand_hosts)):
            raise head.error("the line names no node")
        self.add(names, record, head)

    def add(self, names: list[str], record: ConfRecord, cause: Setting) -> None:
        self._require_room(len(names), cause)
        for name in names:
            if name in self.records:
                raise cause.error(f"there is already a node {name}")
            self.records[name] = record

    def _require_room(self, more: int, cause: Setting) -> None:
        if len(self.records) + more > MOST_NODES:
            raise cause.error(f"the cluster has more than {MOST_NODES:,} nodes")

    def amend(self, names: Iterable[str], settings: list[Setting]) -> None:
        """Settings from --set that state CPUs alone, or the layout alone, displace the other."""
        given = ConfRecord(each for each in settings if each.is_override)
        stale = CPU_KEYS if "CPUs" in given else ("CPUs",) if given.find_all(CPU_KEYS) else ()
        amended: dict[ConfRecord, ConfRecord] = {}
        for name in names:
            if (old := self.records[name]) not in amended:
                amended[old] = old.without(*stale) | settings
            self.records[name] = amended[old]

    def mark_down(self, head: Setting, settings: list[Setting]) -> None:
        names = head.read(lambda text: self.resolve(text, may_lack=not head.is_override))
        self.amend(names, [ConfRecord(settings).find("State") or head.part("State", "DOWN")])

    def define_set(self, head: Setting, settings: list[Setting]) -> None:
        record = ConfRecord(settings)
        listed = record.get("Nodes", lambda text: self.resolve(text, may_lack=True), list[str]())
        self.sets[head.read(str)] = listed + record.get("Features", self.with_feature, list[str]())

    def with_feature(self, feature: str) -> list[str]:
        have = {each for each in set(self.records.values()) if feature in features(each)}
        found = [name for name, record in self.records.items() if record in have]
        self._count(max(len(found), len(self.records) // 20))
        return found

    def resolve(self, expression: str, may_lack: bool = False) -> list[str]:
        """The nodes that a list of nodes, node sets or ALL stands for."""
        chosen: dict[str, None] = {}
        for feature in _BY_FEATURE.findall(expression):
            chosen |= dict.fromkeys(self.with_feature(feature))
        listed = _BY_FEATURE.sub("", expression)
        if (count := count_listed(listed)) + len(self.unlisted) > MOST_NODES:
            raise ValueError(f"it names more than {MOST_NODES:,} nodes")
        self._count(count)
        for word in dict.fromkeys(expand_hosts(listed)):
            if word in self.records:
                chosen[word] = None
            elif word in self.sets or word.upper() == "ALL":
                members = self.sets.get(word, self.records)
                self._count(len(members))
                chosen |= dict.fromkeys(members)
            elif may_lack:
                self.unlisted[word] = None
            else:
                known = [*self.sets, *islice(self.records, 20)][:20]
                raise ValueError(f"there is no node or NodeSet {word}; {suggestion(word, known)}")
        return list(chosen)

    def require_few(self, lists: Iterable[Setting]) -> None:
        """Refuses at once what `resolve` would refuse only after much work."""
        total = 0
        for each in lists:
            with each.blamed():
                total += len(self.records) if each.value.upper() == "ALL" else count_listed(each.value)
                if total > MOST_SELECTED:
                    raise ValueError(_TOO_MANY)

    def _count(self, selected: int) -> None:
        self._selected += selected
        if self._selected > MOST_SELECTED:
            raise ValueError(_TOO_MANY)

    def build(self, select: SelectType, exclusive: bool) -> tuple[Node, ...]:
        """In the order in which Slurm hands them out."""
        kinds = {each: build_node(each, select) for each in dict.fromkeys(self.records.values())}
        names = sorted(self.records, key=lambda name: (kinds[self.records[name]].weight, natural_order(name)))
        return tuple(replace(kinds[self.records[name]], name=name, exclusive=exclusive) for name in names)


def _require_few_keys(record: ConfRecord, head: Setting) -> ConfRecord:
    """Each line gets a copy of those of DEFAULT."""
    if len(record.settings) > MOST_KEYS:
        raise head.error(f"a line may have {MOST_KEYS} keys at most")
    return record


def natural_order(name: str) -> list[str | int]:
    """The key by which Slurm orders its nodes: n2 comes before n10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


# Partitions

_SHARING: Final = ("OverSubscribe", "Exclusive", "ExclusiveTopo", "ExclusiveUser")
_ONE_JOB_A_CPU: Final = "no cpu is given to two jobs at once"
_BY_TOPOLOGY: Final = "jobs get whole nodes, but share the parts of the network"


class PartitionLines:
    """Each partition's settings and nodes by its name."""

    def __init__(self) -> None:
        self.records: dict[str, ConfRecord] = {}
        self.members: dict[str, list[str]] = {}
        self.dynamic: dict[str, list[str]] = {}
        """The dynamic nodes of each."""
        self._default = ConfRecord()

    def define(self, head: Setting, settings: list[Setting]) -> None:
        name = head.read(str)
        if name.upper() == "DEFAULT":
            self._default = _require_few_keys(merged(self._default, settings), head)
        elif not name or name in self.records:
            raise head.error(f"there is already a partition {name}" if name else "the name is missing")
        else:
            self.records[name] = self._default
            self.amend(name, settings)

    def amend(self, name: str, settings: list[Setting]) -> None:
        """Of several partitions that claim to be the default, the last is."""
        old = self.records[name]
        record = self.records[name] = merged(old, _with_sharing_cleared(old, settings))
        if record.get("Default", boolean, False):
            for other, claimant in self.records.items():
                if other != name and "Default" in claimant:
                    self.records[other] = claimant.without("Default")

    def forget_inherited(self, key: str, config: ConfRecord) -> None:
        """scontrol repeats the cluster's value for each partition, which would hide a change to it."""
        for name, record in self.records.items():
            if (own := record.find(key)) and own.value == config.text(key):
                own.is_used, self.records[name] = True, record.without(key)

    def find_members(self, nodes: NodeLines, may_lack: bool) -> None:
        """A listing `may_lack` nodes that its partitions name. What --set names must be there."""
        for name, record in self.records.items():
            found = record.find("Nodes")
            is_override = found is not None and found.is_override
            resolve = partial(nodes.resolve, may_lack=may_lack and not is_override)
            self.members[name] = record.get("Nodes", resolve, [])
            if (dynamic := self.dynamic.get(name)) and not is_override:
                self.members[name] = list(dict.fromkeys(self.members[name] + dynamic))

    def build(self, config: ConfRecord, select: SelectType) -> tuple[Partition, ...]:
        for key in MEMORY_KEYS:
            config.get(key, memory, 0)  # these are checked even where there is no partition
        for record in () if select.counts_memory else (config, *self.records.values()):
            for each in record.find_all(MEMORY_KEYS[:2]):
                each.ignore(MEMORY_NOT_COUNTED, matters=each.is_override)
        return tuple(self._partition(name, record, config, select) for name, record in self.records.items())

    def _partition(self, name: str, record: ConfRecord, config: ConfRecord, select: SelectType) -> Partition:
        partition = build_partition(name, frozenset(self.members[name]), record, config, select)
        for each in record:
            if reason := _unmodelled(each):
                each.ignore(reason)
        if partition.admission.groups:
            groups = record.settings["allowgroups"]
            groups.ignore("a history does not list a user's groups", matters=groups.is_override)
        return partition

    def default_times(self) -> dict[str, int]:
        times = {name: each.get("DefaultTime", seconds, None) for name, each in self.records.items()}
        return {name: time for name, time in times.items() if time}

    def overridden(self, for_all: list[Setting]) -> set[tuple[str, str]]:
        """The partitions and keys that --set has changed."""
        records = self.records.items()
        return {
            (name, each.key) for name, record in records for each in (*record, *for_all) if each.is_override
        }

    def alternates(self) -> dict[str, str]:
        """Where the jobs of a partition that takes none go instead."""
        found = {}
        for name, record in self.records.items():
            other = record.get("Alternate", str, "")
            if other and other not in self.records:
                if record.settings["alternate"].is_override:
                    raise record.settings["alternate"].error(f"there is no partition {other}")
                record.ignore("Alternate", f"there is no partition {other}", matters=False)
                continue
            state = record.get("State", str.upper, "UP")
            if other and (state in ("DRAIN", "INACTIVE") or not self.members[name]):
                found[name] = other
        return found


def _unmodelled(setting: Setting) -> str:
    """Why a way of sharing nodes is ignored. Empty for any other setting."""
    match setting.key.lower(), setting.value.upper().partition(":"):
        case "oversubscribe", ("FORCE" | "YES", _, jobs) if jobs != "1":
            return _ONE_JOB_A_CPU
        case ("exclusive", ("TOPO", _, _)) | ("exclusivetopo", ("YES" | "UP" | "TRUE" | "1", _, _)):
            return _BY_TOPOLOGY
    return ""


def _with_sharing_cleared(record: ConfRecord, settings: list[Setting]) -> list[Setting]:
    """If --set lets jobs share nodes, every way in which the file forbids that must go."""
    old = record.find_all(_SHARING)
    whole = [
        each
        for each in old
        if each.value.upper() in ("EXCLUSIVE", "NODE") or _unmodelled(each) == _BY_TOPOLOGY
    ]
    cleared = []
    for given in settings:
        if given.is_override and given.key in _SHARING and given.value.upper() in ("NO", "FORCE:1"):
            cleared += [given.part(each.key, "") for each in whole]
            if not whole and (reason := next(filter(None, map(_unmodelled, old)), "")):
                given.ignore(f"what the file has in its place is not modelled: {reason}")
    return cleared + settings


def merged(record: ConfRecord, settings: list[Setting]) -> ConfRecord:
    """The record with later settings over it.

    In a file, the old key Priority beats its two successors, and memory by the node beats memory by the cpu.
    """
    later = ConfRecord(settings)
    is_of_file = any(not each.is_override for each in settings)
    old = ((record | later) if is_of_file else later).find("Priority")
    successors = (
        [old.part(key, old.read(str)) for key in ("PriorityTier", "PriorityJobFactor")] if old else []
    )
    result = record | later | successors if is_of_file else record | successors | later
    for per_cpu, per_node in (MEMORY_KEYS[:2], MEMORY_KEYS[2:]):
        if (by_cpu := result.find(per_cpu)) and per_node in result:
            result = result.without(per_cpu if not by_cpu.is_override or per_node in later else per_node)
    return result


# Dynamic nodes register themselves, and so are not in slurm.conf. They are inferred from a history.


def _add_dynamic_nodes(
    inferred: Inferred, nodes: NodeLines, partitions: PartitionLines, sets: set[str]
) -> tuple[str, ...]:
    """Returns a notice. `sets` are the NodeSets that go by feature, which a dynamic node may join.

    Beside nodes of the file's own, one that ran jobs only in other partitions is taken to be retired.
    """
    open_to_them = [
        name
        for name, record in partitions.records.items()
        if not nodes.records or _admits_any(record.get("Nodes", str, ""), sets)
    ]
    is_only_source, added = not nodes.records, []
    used = inferred.get("partitions", {})
    for group, table in inferred.get("nodes", {}).items():
        names = [name for name in expand_hosts(table["names"]) if name not in nodes.records]
        used_in = [name for name in open_to_them if not used or group in used.get(name, {}).get("nodes", ())]
        if names and (used_in or is_only_source):
            nodes.add(names, _inferred_record(table), Setting("NodeName", group))
            nodes.sets.setdefault(group, names)
            for name in used_in:
                partitions.dynamic.setdefault(name, []).extend(names)
            added.append(f"{group} ({len(names):,} × {table['cpus']:,} cpus)")
    if not added:
        return ()
    return (
        f"slurm.conf leaves nodes to register themselves, so they are inferred from where jobs ran:"
        f" {', '.join(added[:6])}{' and more' * (len(added) > 6)}. Idle nodes and unused room cannot be seen;"
        " for those, give --cluster what `scontrol show` prints.",
    )


def _admits_any(nodes: str, sets: set[str]) -> bool:
    return "feature{" in nodes or any(word.upper() == "ALL" or word in sets for word in items(nodes))


def _inferred_record(table: Mapping[str, Any]) -> ConfRecord:
    devices = {"gpu": table.get("gpus", 0), **table.get("resources", {})}
    stated = {
        "CPUs": str(table["cpus"]),
        "RealMemory": table.get("memory", ""),
        "Gres": ",".join(f"{name}:{count}" for name, count in devices.items() if count),
        "Features": ",".join(named) if isinstance(named := table.get("features", ""), list) else named,
    }
    return ConfRecord(Setting(key, value) for key, value in stated.items())
