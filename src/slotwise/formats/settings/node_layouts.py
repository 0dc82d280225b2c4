"""A node group's layout, from its slot tables or an HTCondor config, and the model's slots for it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Final

import msgspec

from slotwise.common.quantities import by_resource_name
from slotwise.common.system import FindHost
from slotwise.formats.settings.decoding import Key, SettingError, decode
from slotwise.formats.settings.local import LOCAL, LocalTable
from slotwise.formats.settings.nodes import (
    MOST_SLOTS,
    Equipment,
    NodeGroup,
    check_sizes,
    devices_of,
    host_names,
    stated,
)
from slotwise.formats.settings.slots import SlotTable, carve_machine
from slotwise.formats.slots import CarvedSlot, Layout, Machine
from slotwise.model.cluster import Slot
from slotwise.model.resources import CPUS

_WHOLE_NODE: Final = {"slot": SlotTable(partitionable=True)}


class _Groups(msgspec.Struct, frozen=True):
    nodes: dict[str, NodeGroup] = {}
    local: LocalTable | None = None


def group_layouts(
    tables: Mapping[str, object], folder: Path, find_host: FindHost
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
        for hosts, layout in layouts_of(key, group, host_names(key[-1], group, set()), folder)
    ]


def layouts_of(key: Key, group: NodeGroup, hosts: list[str], folder: Path) -> list[tuple[list[str], Layout]]:
    devices = devices_of(key, group)
    machine = Machine(group.cpus, group.memory, group.disk, group.swap, devices, group.file_systems)
    if group.htcondor_config is None:
        key = (*key, "slots")
        tables = {kind: decode(SlotTable, table, (*key, kind)) for kind, table in group.slots.items()}
        return [(hosts, carve_machine(machine, tables or _WHOLE_NODE, key))]
    if group.slots:
        raise SettingError((*key, "htcondor_config"), "the group has slots already; keep one of the two")
    from slotwise.htcondor.config.startd import startd_layouts

    machine = replace(machine, htcondor_version=group.htcondor_version)
    return startd_layouts(folder / group.htcondor_config, machine, hosts, MOST_SLOTS)


def to_schedule(key: Key, layout: Layout, notices: dict[str, None]) -> Equipment:
    table = ".".join(key)
    if layout.surprises:
        first, *others = layout.surprises
        problem = "; ".join((first.problem, first.fix, *(f"also {other}" for other in others)))
        raise first.place.error(f"{table} cannot be scheduled on this layout: {problem}")
    usable = [slot for slot in layout.slots if slot.amounts[CPUS] >= 1 and not slot.backfill]
    if not usable:
        raise SettingError((*key, "htcondor_config"), "it makes no slot that has a whole cpu")
    notices |= dict.fromkeys(layout.notices)
    if len(usable) < len(layout.slots):
        notices[f"{table}: backfill slots and slots without a whole cpu take no jobs"] = None
    return stated(by_resource_name(layout.totals)), tuple(map(_model_slot, usable))


def _model_slot(slot: CarvedSlot) -> Slot:
    return Slot(
        slot.name, stated(by_resource_name(slot.amounts)), slot.partitionable, by_resource_name(slot.ids)
    )
