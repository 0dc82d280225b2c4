"""The tables that describe machines: `[nodes.NAME]`, `[partitions.NAME]`, `[local]` and `[queue]`.

A node group becomes nodes in an Inventory, in which all other tables look up the nodes that they name.
"""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Final

import msgspec

from slotwise.common.hostlist import LONGEST_NAME, MOST_HOSTS, count_listed, expand_hosts, numbered
from slotwise.common.quantities import DAY, Devices, by_resource_name, how_many, parse_devices, parse_duration
from slotwise.common.system import FindHost, Host
from slotwise.common.text import suggestion
from slotwise.formats.settings.document import (
    Amount,
    Duration,
    HostList,
    Key,
    Names,
    SettingError,
    Size,
    blame,
    decode,
    stated,
)
from slotwise.formats.settings.slots import SlotTable, carve_machine
from slotwise.formats.slots import Layout, Machine, parse_version
from slotwise.model.cluster import Node, Partition, Slot
from slotwise.model.resources import CPUS, GPUS, LARGEST_AMOUNT, SIZES

LOCAL: Final = "local"
"""Also the name of the group, by which partitions, reservations and pools may refer to the node."""
MOST_CLUSTER_SLOTS: Final = 2_000_000
MOST_MEMBERS: Final = 20_000_000
"""Of all partitions, reservations and nodepools together."""

Layouts = list[tuple[list[str], Layout]]
"""Each layout of a group, with the hosts that have it."""
ReadStartd = Callable[[Path, Machine, list[str], int], Layouts]
"""Reads an HTCondor config for a machine, its hosts, and the most slots that they may have in all."""

_WHOLE_NODE: Final = {"slot": SlotTable(partitionable=True)}
_Devices = Annotated[Devices, parse_devices]
_Version = Annotated[tuple[int, ...], parse_version]
_Undecoded = Annotated[object, lambda table: table]


class NodeGroup(msgspec.Struct, frozen=True):
    """A group of equal nodes. A size that no node states is left out of scheduling.

    A cluster may have {MOST_HOSTS} nodes and {MOST_CLUSTER_SLOTS} slots. Its partitions, reservations and
    nodepools may list {MOST_MEMBERS} nodes in all.
    """

    cpus: Annotated[int, msgspec.Meta(ge=1, le=LARGEST_AMOUNT)]
    """The cpus of each node."""
    count: Annotated[int, msgspec.Meta(ge=0, le=MOST_HOSTS)] | None = None
    """How many nodes there are. The group `cpu` gives `cpu1`, `cpu2` and so on, and `a100` gives `a100-1`.
    After `--set`, it also resizes a group that has `names`, keeping the first of them.
    """
    names: HostList | None = None
    """A host list in place of `count`, such as `"login,g[01-16,20],r[1-2]n[1-4]"`. With neither, the group is
    one node of its own name.
    """
    memory: Size = 0
    """The memory of each node."""
    disk: Size = 0
    """The disk of each node."""
    swap: Size = 0
    """The swap space of each node."""
    gpus: _Devices = 0
    """The GPUs of each node."""
    resources: dict[str, _Devices] = {}
    """Custom resources of each node, such as `{ fpga = 2 }`. Names match in any letter case."""
    file_systems: dict[str, Size] = {}
    """Disks besides `disk`, by name, or with `htcondor_config` by mount point."""
    slots: dict[str, _Undecoded] = {}
    """How each node is carved into slots. Without any, it is one partitionable slot."""
    htcondor_config: str | None = None
    """An HTCondor config that carves the nodes in place of `slots`, with `$(HOSTNAME)` as each one's name.
    The nodes then have the startd's totals. Backfill slots and those without a whole cpu take no jobs. The
    path starts from this file's folder.
    """
    htcondor_version: _Version | None = None
    """The version of the startd that reads it, such as `"25.0.3"`."""
    features: Names = frozenset()
    """Words that jobs may ask for."""
    os: str = ""
    """The operating system, which jobs may ask for."""
    arch: str = ""
    """The architecture, which jobs may ask for."""
    speed: Annotated[float, msgspec.Meta(ge=0, le=LARGEST_AMOUNT)] = 0.0
    """The processors' speed, in any one unit."""
    exclusive: bool = False
    """Each node takes one job at a time."""
    available: bool = True
    """False if the nodes are down or drained."""


class PartitionTable(msgspec.Struct, frozen=True):
    """A set of nodes. A job stays inside one partition, and partitions may overlap."""

    nodes: HostList | None = None
    """Groups and hosts. The default is all nodes, or those of the resource trace's partition of this name."""
    max_time: Duration | None = None
    """The longest limit that a job may have. A job without one gets this."""
    default: bool = False
    """It takes the jobs that name no partition. If none does, they may run in any."""


class LocalTable(msgspec.Struct, frozen=True):
    """This machine as a node with the host's name, which other tables may also call `local`."""

    cpus: Amount | None = None
    """It may be more than the machine has. With 0 there is no node, and jobs wait. The default follows the
    affinity and the cgroup's quota.
    """
    memory: Size | None = None
    """With 0, memory is left out of scheduling. The default is the machine's, or its cgroup's limit."""
    gpus: _Devices | None = None
    """A count takes the first cards that were detected, or with none numbers them from 0. A list names cards
    by number, by UUID or by the start of one, and MIG device 1 of card 0 as `"0:1"`. AMD's numbers are
    ROCm's. A card that is missing or named twice is refused. The default is all that `nvidia-smi`, `amd-smi`
    or `rocm-smi` lists, or else those of `CUDA_VISIBLE_DEVICES`.
    """
    disk: Size | None = None
    """As for a node group."""
    swap: Size | None = None
    """As for a node group."""
    resources: dict[str, _Devices] = {}
    """As for a node group."""
    file_systems: dict[str, Size] = {}
    """As for a node group."""
    slots: dict[str, _Undecoded] = {}
    """As for a node group."""
    htcondor_config: str | None = None
    """As for a node group."""
    htcondor_version: _Version | None = None
    """As for a node group."""
    features: Names = frozenset()
    """As for a node group."""
    exclusive: bool = False
    """As for a node group."""

    def on(self, host: Host) -> NodeGroup:
        keys = stated(self) | {"gpus": self._gpus(host.gpus)}
        return msgspec.structs.replace(NodeGroup(host.cpus, names=host.name, memory=host.memory), **keys)

    def over(self, node: Node) -> "LocalTable":
        """With a node's amounts for those that it leaves out."""
        custom = dict(node.resources)
        standard = {name: custom.pop(name, 0) for name in (CPUS, GPUS, *SIZES)}
        left_out = {name: amount for name, amount in standard.items() if getattr(self, name) is None}
        return msgspec.structs.replace(self, resources=custom | self.resources, **left_out)

    def _gpus(self, detected: tuple[str, ...]) -> Devices:
        if self.gpus is None:
            return detected
        if isinstance(self.gpus, int) and self.gpus <= len(detected):
            return detected[: self.gpus]
        return self.gpus


def _grace(value: object) -> int:
    if (seconds := parse_duration(str(value))) > DAY:
        raise ValueError("it may be a day at most")
    return seconds


class QueueTable(msgspec.Struct, frozen=True):
    """What applies to the queue alone. Its history has each job with the defaults filled in."""

    grace: Annotated[int, _grace] | None = None
    """The time from TERM to KILL when a task is stopped, which is 10 s by default and a day at most."""
    default_time: Duration | None = None
    """The limit of a job that states none."""
    default_memory: Size = 0
    """The memory of a job that states none."""
    max_reserve: Duration | None = None
    """In a shared queue, how long a user other than root may hold the machine with `reserve`, or wait for it.
    The default is 4 hours.
    """
    avoid_busy_gpus: bool = True
    """A card gets no job while a program outside the queue computes on it, or while over a quarter of its
    memory and 2 GB are taken without a job. A desktop and the MPS daemon do not count.
    """


class Inventory:
    """The cluster's nodes, and the names by which other tables may refer to them."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.nodes = {node.name: node for node in nodes}
        self._groups: dict[str, list[str]] = {}
        self.notices: dict[str, None] = {}
        self._selections: dict[str | None, frozenset[str]] = {}
        self._slots = self._members = 0

    def add_group(
        self, key: Key, group: NodeGroup, overridden: Set[str], folder: Path, read_startd: ReadStartd
    ) -> None:
        """`key` is the group's table, and `overridden` has those of its keys that came from `--set`."""
        hosts = self._groups[key[-1]] = host_names(key[-1], group, overridden)
        _check_totals(key, nodes=len(self.nodes) + len(hosts))
        devices = _devices_of(key, group)
        has_ids = any(isinstance(each, tuple) for each in devices.values())
        if group.slots or group.htcondor_config or group.file_systems or has_ids:
            for alike, layout in _layouts_of(key, group, hosts, folder, read_startd):
                self._add_alike(key, group, alike, layout.totals, self._usable_slots(key, layout))
        else:
            amounts = {resource: getattr(group, resource) for resource in (CPUS, *SIZES)}
            amounts |= {name: how_many(each) for name, each in devices.items()}
            self._add_alike(key, group, hosts, amounts, slots=())

    def add_nodes(self, group: str, nodes: Iterable[Node]) -> None:
        added = {node.name: node for node in nodes}
        self._groups[group] = list(added)
        self.nodes |= added

    def select(self, expression: str | None, *key: str) -> frozenset[str]:
        """The hosts that a list of groups and hosts stands for. No list is every host."""
        with blame(*key):
            if expression not in self._selections:
                words = dict.fromkeys(expand_hosts(expression or ""))
                named = (host for word in words for host in self._hosts(word))
                self._selections[expression] = frozenset(self.nodes if expression is None else named)
            self._members += len(self._selections[expression])
            if self._members > MOST_MEMBERS:
                raise ValueError(f"partitions, reservations and pools may list {MOST_MEMBERS:,} nodes in all")
        return self._selections[expression]

    def _add_alike(
        self, key: Key, group: NodeGroup, hosts: list[str], amounts: dict[str, int], slots: tuple[Slot, ...]
    ) -> None:
        self._slots += len(hosts) * len(slots)
        _check_totals(key, slots=self._slots)
        resources = _nonzero(amounts)
        traits = (group.features, group.os, group.arch, group.speed, group.exclusive, group.available)
        for host in hosts:
            if host in self.nodes:
                raise SettingError((*key, "names"), f"there is already a node {host}")
            self.nodes[host] = Node(host, resources, *traits, slots)

    def _usable_slots(self, key: Key, layout: Layout) -> tuple[Slot, ...]:
        table = ".".join(key)
        if layout.surprises:
            first, *others = layout.surprises
            problem = "; ".join((first.problem, first.fix, *(f"also {other}" for other in others)))
            raise first.place.error(f"{table} cannot be scheduled on this layout: {problem}")
        usable = [slot for slot in layout.slots if slot.amounts[CPUS] >= 1 and not slot.backfill]
        if not usable:
            raise SettingError((*key, "htcondor_config"), "it makes no slot that has a whole cpu")
        self.notices |= dict.fromkeys(layout.notices)
        if len(usable) < len(layout.slots):
            self.notices[f"{table}: backfill slots and slots without a whole cpu take no jobs"] = None
        return tuple(
            Slot(slot.name, _nonzero(slot.amounts), slot.partitionable, by_resource_name(slot.ids))
            for slot in usable
        )

    def _hosts(self, word: str) -> list[str]:
        if word in self._groups:
            return self._groups[word]
        if word in self.nodes:
            return [word]
        raise ValueError(
            f"there is no node or group {word}; {suggestion(word, self._groups or list(self.nodes)[:20])}"
        )


def make_partitions(
    tables: Mapping[str, PartitionTable], inventory: Inventory, known: Iterable[Partition]
) -> tuple[Partition, ...]:
    """A table that lists no nodes keeps those of the `known` partition of its name, if there is one."""
    partitions = {partition.name: partition for partition in known}
    for name, table in tables.items():
        if table.nodes is None and name in partitions:
            nodes = partitions[name].nodes
        else:
            nodes = inventory.select(table.nodes, "partitions", name, "nodes")
        partitions[name] = Partition(name, nodes, table.max_time, table.default)
    return tuple(partitions.values())


# The hosts and layouts of groups


class _Groups(msgspec.Struct, frozen=True):
    nodes: dict[str, NodeGroup] = {}
    local: LocalTable | None = None


def group_layouts(
    tables: Mapping[str, object], folder: Path, find_host: FindHost, read_startd: ReadStartd
) -> list[tuple[str, list[str], Layout]]:
    """Of a cluster file's node groups: the name, the hosts that are alike, and their layout."""
    found = decode(_Groups, {key: table for key, table in tables.items() if key.lower() in ("nodes", LOCAL)})
    check_sizes(found.nodes)
    groups: dict[Key, NodeGroup] = {("nodes", name): group for name, group in found.nodes.items()}
    if found.local and found.local.cpus != 0:
        groups[(LOCAL,)] = found.local.on(find_host())
    return [
        (key[-1], hosts, layout)
        for key, group in groups.items()
        for hosts, layout in _layouts_of(key, group, host_names(key[-1], group, set()), folder, read_startd)
    ]


def check_sizes(groups: Mapping[str, NodeGroup]) -> None:
    """Refuses too many nodes or slots before any is made."""
    nodes = slots = 0
    for name, group in groups.items():
        key = ("nodes", name)
        if len(name) > LONGEST_NAME:
            raise SettingError(("nodes",), f"a group's name may have {LONGEST_NAME} characters at most")
        with blame(*key, "names"):
            listed = count_listed(group.names or "")
        count = listed or 1 if group.count is None else min(group.count, listed or group.count)
        nodes += count
        slots += count * sum(table.count for table in _slot_tables(key, group).values())
        _check_totals(key, nodes, slots)


def _check_totals(key: Key, nodes: int = 0, slots: int = 0) -> None:
    for count, most, what in ((nodes, MOST_HOSTS, "nodes"), (slots, MOST_CLUSTER_SLOTS, "slots")):
        if count > most:
            raise SettingError(key, f"the cluster has more than {most:,} {what}")


def host_names(name: str, group: NodeGroup, overridden: Set[str]) -> list[str]:
    """Where `count` and `names` disagree, the one given as an override wins."""
    with blame("nodes", name, "names"):
        listed = expand_hosts(group.names or "")
    if group.count is None or ("names" in overridden and "count" not in overridden):
        return listed or [name]
    if listed and group.count != len(listed) and "count" not in overridden:
        raise SettingError(
            ("nodes", name, "count"), f"it is {group.count}, but names lists {len(listed)} nodes"
        )
    taken = set(listed)
    more = (numbered(name, number) for number in range(len(listed) + 1, len(listed) + group.count + 1))
    return [*listed, *(host for host in more if host not in taken)][: group.count]


def _layouts_of(
    key: Key, group: NodeGroup, hosts: list[str], folder: Path, read_startd: ReadStartd
) -> Layouts:
    """From the group's slot tables, or from its HTCondor config, whose path starts from `folder`."""
    devices = _devices_of(key, group)
    machine = Machine(group.cpus, group.memory, group.disk, group.swap, devices, group.file_systems)
    if group.htcondor_config is None:
        return [(hosts, carve_machine(machine, _slot_tables(key, group) or _WHOLE_NODE, (*key, "slots")))]
    if group.slots:
        raise SettingError((*key, "htcondor_config"), "the group has slots already; keep one of the two")
    machine = replace(machine, htcondor_version=group.htcondor_version)
    return read_startd(folder / group.htcondor_config, machine, hosts, MOST_CLUSTER_SLOTS)


def _slot_tables(key: Key, group: NodeGroup) -> dict[str, SlotTable]:
    return {kind: decode(SlotTable, table, (*key, "slots", kind)) for kind, table in group.slots.items()}


def _devices_of(key: Key, group: NodeGroup) -> dict[str, Devices]:
    for resource in group.resources:
        if resource.lower() in (CPUS, *SIZES, GPUS):
            raise SettingError((*key, "resources", resource), f"write it as {'.'.join(key)}.{resource}")
    custom = {GPUS: group.gpus} | by_resource_name(group.resources)
    return {resource: devices for resource, devices in custom.items() if devices}


def _nonzero(amounts: Mapping[str, float]) -> dict[str, int]:
    return {resource: int(amount) for resource, amount in by_resource_name(amounts).items() if amount}
