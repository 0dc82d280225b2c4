"""The nodes and partitions of slurm.conf, and what `--set` changes in them."""

from typing import NamedTuple

from slotwise.common.hostlist import MOST_HOSTS, expand_hosts
from slotwise.errors import InputError
from slotwise.formats.settings.decoding import advice
from slotwise.formats.settings.nodes import numbered
from slotwise.slurm.conf import values
from slotwise.slurm.conf.nodes import LAYOUT, Hosts
from slotwise.slurm.conf.overrides import Overrides
from slotwise.slurm.conf.partitions import Partitions
from slotwise.slurm.conf.records import Record, Setting


class Count(NamedTuple):
    """How many nodes a group should have. Nodes are copied or taken away once the cluster is made."""

    group: str
    nodes: frozenset[str]
    value: str


class Layout:
    def __init__(self, notices: list[str]) -> None:
        self.hosts, self.partitions = Hosts(), Partitions()
        self.counts: list[Count] = []
        self._new_kinds: list[list[str]] = []
        self._notices = notices

    def settle(self, overrides: Overrides, may_lack: bool) -> None:
        """A partition may name a new kind of node, and a group may be a partition. Hence the order."""
        for head, *rest in overrides.lines:
            self._apply_line(head, rest)
        groups = {name: Record(settings) for name, settings in overrides.scoped["nodes"].items()}
        for name in [name for name, record in groups.items() if self._is_new(name, record)]:
            self._invent(name, groups.pop(name))
        for name, settings in overrides.scoped["partitions"].items():
            self._change_partition(name, settings)
        self.partitions.find_members(self.hosts, may_lack)
        for names in self._new_kinds:
            self._place(names)
        for name, record in groups.items():
            self._change_group(name, record)

    def _apply_line(self, head: Setting, settings: list[Setting]) -> None:
        hosts = self.hosts
        if head.key.lower() == "partitionname":
            self._change_partition(head.value, settings)
        elif head.key.lower() == "downnodes":
            hosts.take_down(head, settings)
        elif (names := head.read(expand_hosts)) and names[0] in hosts.records:
            hosts.amend(head.read(hosts.select), settings)
        elif not any(key in Record(settings) for key in LAYOUT):
            raise head.error("new nodes need their CPUs; to copy a kind, write nodes.PARTITION=+20")
        else:
            hosts.add(names, Record(settings), head)
            self._new_kinds.append(names)

    def _is_new(self, group: str, record: Record) -> bool:
        is_sized = any(key in record for key in LAYOUT)
        return is_sized and group not in self.partitions.records and not self._find(group)

    def _invent(self, group: str, record: Record) -> None:
        count = record.find("count") or Setting("count", "1")
        total = min(count.read(lambda text: values.count(text.removeprefix("+"))), MOST_HOSTS + 1)
        names = self.hosts.sets[group] = [numbered(group, number + 1) for number in range(total)]
        self.hosts.add(names, record, count)
        self._new_kinds.append(names)

    def _place(self, names: list[str]) -> None:
        """New nodes that no partition names go into the default one."""
        members, records = self.partitions.members, self.partitions.records
        defaults = [name for name in members if records[name].get("Default", values.boolean, False)]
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
            raise InputError(f"--set: there is no partition {name}; {advice(name, partitions.records)}")

    def _change_group(self, group: str, record: Record) -> None:
        if not (names := self._find(group)):
            stems = map(_stem, self.hosts.records)
            known = dict.fromkeys([*self.partitions.members, *self.hosts.sets, *stems])
            problem = f"no node, partition, NodeSet or feature is called {group}"
            raise InputError(f"--set nodes.{group}: {problem}; {advice(group, [*known][:20])}")
        self.hosts.amend(names, [*record.without("count")])
        if count := record.settings.get("count"):
            self.counts.append(Count(group, frozenset(names), count.read(str)))

    def _find(self, group: str) -> list[str]:
        """By partition, NodeSet, stem of names, feature or host list."""
        hosts = self.hosts
        with Setting(f"nodes.{group}", "").blamed():
            return (
                self.partitions.members.get(group)
                or hosts.sets.get(group)
                or [name for name in hosts.records if group in ("ALL", _stem(name))]
                or hosts.with_feature(group)
                or [name for name in expand_hosts(group) if name in hosts.records]
            )


def _stem(name: str) -> str:
    return name.rstrip("0123456789").rstrip("-_")
