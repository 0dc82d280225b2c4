"""Devices, which are resources that have ids: which slot has which, and which are free."""

from collections import Counter
from collections.abc import Collection, Container, Mapping
from dataclasses import replace
from typing import TypeVar

from slotwise.model.cluster import Cluster, Node, Slot, machine_of, slot_name
from slotwise.model.resources import CPUS, GPUS

Holds = dict[str, dict[str, int]]
"""By slot, amounts of resources."""
Devices = dict[str, tuple[str, ...]]
Place = TypeVar("Place", Node, Slot)


class FreeResources:
    """What is really free on each slot. The engine counts preempted work as gone at once."""

    def __init__(self, cluster: Cluster, slots: list[Node], cards: Mapping[str, str]) -> None:
        """`slots` are the engine's nodes. `cards` has the GPU of each resource that stands for one."""
        self._cards = cards
        self._free = {slot.name: Counter(slot.resources) for slot in slots}
        self._ids: dict[str, Devices] = {}
        self._machines: dict[str, str] = {}
        self._spare: Counter[tuple[str, str, str]] = Counter()
        """By machine, resource and id. A device that is listed twice takes two jobs."""
        for node in cluster.nodes:
            for slot, devices in devices_by_slot(node).items():
                self._ids[slot], self._machines[slot] = devices, node.name
                self.give_back(node.name, {}, devices)

    def machine_of(self, slot: str) -> str:
        """Also for a slot that is gone."""
        return self._machines.get(slot) or machine_of(slot)

    def take(self, machine: str, holds: Holds, devices: Devices) -> None:
        self._add(machine, holds, devices, sign=-1)

    def give_back(self, machine: str, holds: Holds, devices: Devices) -> None:
        self._add(machine, holds, devices, sign=1)

    def has_a_cpu(self) -> bool:
        return any(free[CPUS] > 0 for free in self._free.values())

    def ids_on(self, slot: str, resource: str) -> tuple[str, ...]:
        return self._ids[slot].get(resource, ())

    def has(self, slot: str, resources: dict[str, int], devices: Devices) -> bool:
        """Whether a slot has the amounts free, and these very devices are its own."""
        owns = all(set(ids) <= set(self._ids[slot].get(name, ())) for name, ids in devices.items())
        return owns and all(self._free[slot][name] >= amount for name, amount in resources.items())

    def pick(self, holds: Holds, last: Container[str], only: Collection[str] = ()) -> Devices | None:
        """Free devices for these holds, or None if anything is not free.

        The `last` are taken for want of others. If there are any `only`, the GPUs are among those.
        """
        devices: Devices = {}
        for slot, amounts in holds.items():
            free, ids = self._free[slot], self._ids[slot]
            if named := self._cards and tuple(self._cards[each] for each in amounts if each in self._cards):
                devices[GPUS] = devices.get(GPUS, ()) + named
            for resource, amount in amounts.items():
                if free[resource] < amount:
                    return None
                if resource in ids and not (named and resource == GPUS):
                    spare = tuple(sorted(self._spare_ids(slot, resource), key=last.__contains__))
                    if only and resource == GPUS:
                        spare = tuple(each for each in spare if each in only)
                    if len(spare) < min(amount, len(ids[resource])):
                        return None
                    devices[resource] = devices.get(resource, ()) + spare[:amount]
        return devices

    def _add(self, machine: str, holds: Holds, devices: Devices, sign: int) -> None:
        for slot, amounts in holds.items():
            free = self._free[slot]
            for resource, amount in amounts.items():
                free[resource] += sign * amount
        for resource, ids in devices.items():
            for each in ids:
                self._spare[machine, resource, each] += sign

    def _spare_ids(self, slot: str, resource: str) -> tuple[str, ...]:
        machine, listed = self._machines[slot], Counter(self._ids[slot][resource])
        spare = {each: min(times, self._spare[machine, resource, each]) for each, times in listed.items()}
        return tuple(Counter(spare).elements())


def gpu_ids(node: Node) -> list[str]:
    return [each for devices in devices_by_slot(node).values() for each in devices.get(GPUS, ())]


def without_gpus(node: Node, gone: Collection[str]) -> Node:
    by_slot = devices_by_slot(node)
    slots = tuple(
        _without(slot, by_slot[slot_name(slot.name, node.name)].get(GPUS, ()), gone) for slot in node.slots
    )
    return replace(_without(node, tuple(gpu_ids(node)), gone), slots=slots)


def _without(place: Place, ids: tuple[str, ...], gone: Collection[str]) -> Place:
    kept = tuple(each for each in ids if each not in gone)
    count = place.resources.get(GPUS, 0) - (len(ids) - len(kept))
    resources = {name: amount for name, amount in (place.resources | {GPUS: count}).items() if amount}
    return replace(place, resources=resources, ids=place.ids | {GPUS: kept})


def devices_by_slot(node: Node) -> dict[str, Devices]:
    """A slot that counts devices without naming them gets the machine's next ones that no slot names."""
    ids = {GPUS: tuple(map(str, range(node.resources.get(GPUS, 0))))} | node.ids
    if not node.slots:
        return {node.name: {resource: each for resource, each in ids.items() if each}}
    named = {(resource, each) for slot in node.slots for resource in slot.ids for each in slot.ids[resource]}
    left = {resource: [each for each in ids[resource] if (resource, each) not in named] for resource in ids}
    found = {}
    for slot in node.slots:
        devices = dict(slot.ids)
        for resource in left.keys() - devices.keys():
            count = slot.resources.get(resource, 0)
            devices[resource], left[resource] = tuple(left[resource][:count]), left[resource][count:]
        found[slot_name(slot.name, node.name)] = {
            resource: each for resource, each in devices.items() if each
        }
    return found
