"""`[nodes.NAME]` and `[partitions.NAME]`."""

from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Annotated, Final

import msgspec

from slotwise.common.hostlist import LONGEST_NAME, MOST_HOSTS, count_listed, expand_hosts
from slotwise.common.quantities import Devices, by_resource_name, how_many, parse_devices
from slotwise.formats.settings.decoding import Key, SettingError, advice, blame, decode
from slotwise.formats.settings.values import Duration, HostList, Names, Size
from slotwise.htcondor.config.versions import parse_version
from slotwise.model.cluster import Node, Partition, Slot
from slotwise.model.resources import CPUS, GPUS, LARGEST_AMOUNT, SIZES

MOST_SLOTS: Final = 2_000_000
MOST_MEMBERS: Final = 20_000_000
"""Of all partitions, reservations and nodepools together."""

_Devices = Annotated[Devices, parse_devices]
HtcondorVersion = Annotated[tuple[int, ...], parse_version]
Equipment = tuple[dict[str, int], tuple[Slot, ...]]
"""A node's resources and slots. Equal nodes share them."""


class NodeGroup(msgspec.Struct, frozen=True):
    cpus: Annotated[int, msgspec.Meta(ge=1, le=LARGEST_AMOUNT)]
    count: Annotated[int, msgspec.Meta(ge=0, le=MOST_HOSTS)] | None = None
    names: HostList | None = None
    memory: Size = 0
    disk: Size = 0
    swap: Size = 0
    gpus: _Devices = 0
    resources: dict[str, _Devices] = {}
    file_systems: dict[str, Size] = {}
    slots: dict[str, Annotated[object, lambda table: table]] = {}
    """Decoded only when there are any, which spares other clusters the imports."""
    htcondor_config: str | None = None
    htcondor_version: HtcondorVersion | None = None
    features: Names = frozenset()
    os: str = ""
    arch: str = ""
    speed: Annotated[float, msgspec.Meta(ge=0, le=LARGEST_AMOUNT)] = 0.0
    exclusive: bool = False
    available: bool = True


class PartitionTable(msgspec.Struct, frozen=True):
    nodes: HostList | None = None
    max_time: Duration | None = None
    default: bool = False


class Inventory:
    """The cluster's nodes, and the names by which other tables may refer to them."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.nodes = {node.name: node for node in nodes}
        self._groups: dict[str, list[str]] = {}
        self.notices: dict[str, None] = {}
        self._selections: dict[str | None, frozenset[str]] = {}
        self._slots = self._members = 0

    def add_group(self, key: Key, group: NodeGroup, overridden: Set[str], folder: Path) -> None:
        """`key` is the group's table, and `folder` is where its paths start from."""
        name = key[-1]
        traits = (group.features, group.os, group.arch, group.speed, group.exclusive, group.available)
        self._groups[name] = host_names(name, group, overridden)
        _check_totals(key, len(self.nodes) + len(self._groups[name]), 0)
        for hosts, (resources, slots) in self._equipment(key, group, folder):
            self._slots += len(hosts) * len(slots)
            _check_totals(key, 0, self._slots)
            for host in hosts:
                if host in self.nodes:
                    raise SettingError((*key, "names"), f"there is already a node {host}")
                self.nodes[host] = Node(host, resources, *traits, slots)

    def add_nodes(self, group: str, nodes: Iterable[Node]) -> None:
        added = {node.name: node for node in nodes}
        self._groups[group] = list(added)
        self.nodes |= added

    def select(self, expression: str | None, *key: str) -> frozenset[str]:
        """The hosts that a list of groups and hosts stands for. No list is every host."""
        with blame(*key):
            if expression not in self._selections:
                words = dict.fromkeys(expand_hosts(expression or ""))
                hosts = (
                    self.nodes
                    if expression is None
                    else (each for word in words for each in self._hosts(word))
                )
                self._selections[expression] = frozenset(hosts)
            self._members += len(self._selections[expression])
            if self._members > MOST_MEMBERS:
                raise ValueError(f"partitions, reservations and pools may list {MOST_MEMBERS:,} nodes in all")
        return self._selections[expression]

    def _equipment(self, key: Key, group: NodeGroup, folder: Path) -> list[tuple[list[str], Equipment]]:
        hosts, devices = self._groups[key[-1]], devices_of(key, group)
        has_ids = any(isinstance(each, tuple) for each in devices.values())
        if group.slots or group.htcondor_config or group.file_systems or has_ids:
            from slotwise.formats.settings.node_layouts import layouts_of, to_schedule

            layouts = layouts_of(key, group, hosts, folder)
            return [(alike, to_schedule(key, layout, self.notices)) for alike, layout in layouts]
        amounts = {resource: getattr(group, resource) for resource in (CPUS, *SIZES)}
        return [(hosts, (stated(amounts | {name: how_many(each) for name, each in devices.items()}), ()))]

    def _hosts(self, word: str) -> list[str]:
        if word in self._groups:
            return self._groups[word]
        if word in self.nodes:
            return [word]
        raise ValueError(
            f"there is no node or group {word}; {advice(word, self._groups or list(self.nodes)[:20])}"
        )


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
        nodes, slots = nodes + count, slots + count * _slots_of_a_node(key, group)
        _check_totals(key, nodes, slots)


def _slots_of_a_node(key: Key, group: NodeGroup) -> int:
    if not group.slots:
        return 0
    from slotwise.formats.settings.slots import SlotTable

    return sum(decode(SlotTable, table, (*key, "slots", kind)).count for kind, table in group.slots.items())


def _check_totals(key: Key, nodes: int, slots: int) -> None:
    for count, most, what in ((nodes, MOST_HOSTS, "nodes"), (slots, MOST_SLOTS, "slots")):
        if count > most:
            raise SettingError(key, f"the cluster has more than {most:,} {what}")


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


def numbered(stem: str, number: int) -> str:
    """With a dash after a digit, so that v1's nodes or slots are not taken for v's."""
    return f"{stem}-{number}" if stem[-1:].isdigit() else f"{stem}{number}"


def stated(amounts: Mapping[str, float]) -> dict[str, int]:
    return {resource: int(amount) for resource, amount in amounts.items() if amount}


def devices_of(key: Key, group: NodeGroup) -> dict[str, Devices]:
    for resource in group.resources:
        if resource.lower() in (CPUS, *SIZES, GPUS):
            raise SettingError((*key, "resources", resource), f"write it as {'.'.join(key)}.{resource}")
    equipment = {GPUS: group.gpus} | by_resource_name(group.resources)
    return {resource: devices for resource, devices in equipment.items() if devices}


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
