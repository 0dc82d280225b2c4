"""Applies maui.cfg's SIMNODECOUNT and NODECFG to the nodes, wherever they came from."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from slotwise.formats.maui.config_text import EACH, Parameters, Section, positive, words
from slotwise.formats.maui.resources import DEFAULT_PARTITION
from slotwise.formats.maui.tokens import parse_count
from slotwise.model.cluster import Node, Partition


class Traits(NamedTuple):
    partition: str | None = None
    speed: float | None = None
    features: list[str] | None = None
    exclusive: bool | None = None


class NodeSettings:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._count = parameters.get("SIMNODECOUNT", parse_count) or None
        self._traits = {name: _traits(section) for name, section in parameters.sections("NODECFG").items()}

    def apply(
        self, nodes: Iterable[Node], partitions: tuple[Partition, ...]
    ) -> tuple[dict[str, Node], tuple[Partition, ...]]:
        """The nodes by name, and their partitions."""
        kept = {node.name: self._configured(node) for node in list(nodes)[: self._count]}
        if not kept:
            self._parameters.ignore("SIMNODECOUNT", "there is no list of nodes")
        for name, section in self._parameters.sections("NODECFG").items():
            if not (kept if name == EACH else name in kept):
                for attribute in section.entries:
                    section.ignore(attribute, "the cluster has no such node")
        return kept, self._partitions(kept, partitions)

    def _traits_of(self, name: str) -> Traits:
        own, usual = self._traits.get(name, Traits()), self._traits.get(EACH, Traits())
        return usual._replace(**{key: value for key, value in own._asdict().items() if value is not None})

    def _configured(self, node: Node) -> Node:
        traits = self._traits_of(node.name)
        return replace(
            node,
            speed=traits.speed or node.speed,
            features=node.features.union(traits.features or ()),
            exclusive=traits.exclusive or node.exclusive,
        )

    def _partitions(self, nodes: dict[str, Node], known: tuple[Partition, ...]) -> tuple[Partition, ...]:
        moved = {name: partition for name in nodes if (partition := self._traits_of(name).partition)}
        staying = nodes.keys() - moved.keys()
        members = defaultdict(set, {partition.name: staying & partition.nodes for partition in known})
        if moved and not known:
            members[DEFAULT_PARTITION] = staying
        for name, partition in moved.items():
            members[partition].add(name)
        return tuple(Partition(name, frozenset(names)) for name, names in members.items() if names)


def _traits(section: Section) -> Traits:
    most_jobs = section.get("MAXJOB", parse_count)
    if most_jobs and most_jobs > 1:
        section.ignore("MAXJOB", "a node takes one job or any number")
    relative, in_megahertz = section.get("SPEED", positive), section.get("PROCSPEED", positive)
    if relative and in_megahertz:
        section.ignore("SPEED", "PROCSPEED gives the speed")
    exclusive = None if most_jobs is None else most_jobs == 1
    return Traits(
        section.get("PARTITION", str), in_megahertz or relative, section.get("FEATURES", words), exclusive
    )
