"""More or fewer nodes of a kind that the cluster has: `--set nodes.GROUP.count=+20`."""

import re
from collections import defaultdict
from typing import Final

from slotwise.formats.hostlist import MOST_HOSTS, expand_hosts
from slotwise.formats.settings.decoding import advice
from slotwise.formats.slurm_conf import values
from slotwise.formats.slurm_conf.nodes import Hosts, Selection
from slotwise.formats.slurm_conf.partitions import Partitions
from slotwise.formats.slurm_conf.records import Record, Setting
from slotwise.model.cluster import Node

MOST_KINDS_SHOWN: Final = 8


class Fleet:
    """The nodes by kind. Those of one kind have the same resources, features and partitions."""

    def __init__(self, hosts: Hosts, partitions: Partitions, notices: list[str]) -> None:
        self._hosts, self._partitions, self._notices = hosts, partitions, notices
        self._nodes = hosts.build(Selection(is_linear=False, by_socket=False, counts_memory=True))
        self._within: dict[str, list[str]] = defaultdict(list)
        for partition, members in partitions.members.items():
            for name in members:
                self._within[name].append(partition)

    def find(self, group: str) -> list[str]:
        """By a node, which stands for its kind, a partition, NodeSet, stem of names, feature or host list."""
        nodes = self._nodes
        if group in nodes:
            kind = self._kind(group)
            return [name for name in nodes if self._kind(name) == kind]
        return list(
            self._partitions.members.get(group)
            or [name for name in self._hosts.sets.get(group, ()) if name in nodes]
            or [name for name in nodes if _stem(name) == group]
            or self._hosts.with_feature(group)
            or (nodes if group.upper() == "ALL" else [n for n in expand_hosts(group) if n in nodes])
        )

    def unknown(self, group: str) -> str:
        known = dict.fromkeys([*self._partitions.members, *self._hosts.sets, *map(_stem, self._nodes)])
        return f"no node, partition, NodeSet or feature is called {group}; {advice(group, [*known][:20])}"

    def resize(self, group: list[str], setting: Setting) -> None:
        """Counts the nodes in service, unless the group has none."""
        group = [name for name in group if self._nodes[name].available] or group
        change = setting.read(lambda text: _change(text, len(group)))
        if change == -len(group):
            self._remove(group)
        elif change:
            self._require_alike(group, setting)
            kinds = self._by_kind(group)
            if change > 0:
                self._add(kinds[0][-1], change, setting)
            else:
                self._remove([name for kind in kinds for name in reversed(kind)][:-change])

    def invent(self, group: str, settings: list[Setting], count: Setting) -> None:
        """A new kind, which a partition's Nodes can name by its group."""
        stem = f"{group}-" if group[-1].isdigit() else group
        names = [f"{stem}{number + 1}" for number in range(count.read(lambda text: _change(text, 0)))]
        self._hosts.add(names, Record(settings), count)
        self._hosts.sets[group] = names

    def _kind(self, name: str) -> object:
        node = self._nodes[name]
        return (*node.resources.items(), node.features, *self._within[name])

    def _by_kind(self, group: list[str]) -> list[list[str]]:
        """The commonest first."""
        kinds: dict[object, list[str]] = defaultdict(list)
        for name in group:
            kinds[self._kind(name)].append(name)
        return sorted(kinds.values(), key=len, reverse=True)

    def _require_alike(self, group: list[str], setting: Setting) -> None:
        if all(self._nodes[name].resources == self._nodes[group[0]].resources for name in group):
            return
        choices = (
            f"nodes.{kind[0]}.count ({len(kind):,} with {_described(self._nodes[kind[0]])})"
            for kind in self._by_kind(group)[:MOST_KINDS_SHOWN]
        )
        raise setting.error(f"these nodes are of several kinds; choose from {'; '.join(choices)}")

    def _add(self, model: str, count: int, cause: Setting) -> None:
        stem, digits = _split(model)
        taken = (int(number or 0) for other, number in map(_split, self._nodes) if other == stem)
        first = max(taken) + 1
        names = [f"{stem}{number:0{len(digits)}}" for number in range(first, first + count)]
        self._hosts.add(names, self._hosts.records[model].without("State"), cause)
        for partition in self._within[model]:
            self._partitions.members[partition] += names
        listed = names[0] if count == 1 else f"{stem}[{names[0][len(stem) :]}-{names[-1][len(stem) :]}]"
        self._notices.append(
            f"Added {listed}: {count:,} like {model}, with {_described(self._nodes[model])},"
            f" in {' and '.join(self._within[model]) or 'no partition'}."
        )

    def _remove(self, names: list[str]) -> None:
        for name in names:
            del self._hosts.records[name]
        for members in self._partitions.members.values():
            members[:] = [name for name in members if name in self._hosts.records]
        self._notices.append(f"Took away {len(names):,} of the nodes, beginning with {names[0]}.")


def _change(text: str, present: int) -> int:
    """From a new count, or from a step such as +20, -4 or +10%."""
    if not (match := re.fullmatch(r"([-+]?)([0-9]{1,9})(%?)", text)):
        raise ValueError(f"expected a count of nodes such as 40, +20, -4 or +10%, not {text!r}")
    number = round(present * int(match[2]) / 100) if match[3] else values.count(match[2])
    change = {"+": number, "-": -number, "": number - present}[match[1]]
    if not 0 <= present + change <= MOST_HOSTS:
        raise ValueError(f"there are {present:,} such nodes, and there may be from 0 to {MOST_HOSTS:,}")
    return change


def _split(name: str) -> tuple[str, str]:
    stem = name.rstrip("0123456789")
    return stem, name[len(stem) :]


def _stem(name: str) -> str:
    return _split(name)[0].rstrip("-_")


def _described(node: Node) -> str:
    amounts = {name: amount for name, amount in node.resources.items() if (name, amount) != ("memory", 1)}
    return ", ".join(f"{n:,} {'MB' if name == 'memory' else name}" for name, n in amounts.items())
