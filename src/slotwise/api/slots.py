"""How an HTCondor config or a cluster file carves machines into slots. Nothing here needs Polars."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from slotwise.common.quantities import Devices, parse_size
from slotwise.errors import InputError
from slotwise.formats.slots import STANDARD, CarvedSlot, Layout, Machine, Surprise
from slotwise.htcondor.config.versions import parse_version
from slotwise.model.resources import CPUS, SIZES

Size = int | str
"""MB, or text such as "64G"."""


class Group(NamedTuple):
    """Machines with one layout. An HTCondor config describes one machine, which has no name."""

    name: str | None
    hosts: Sequence[str]
    layout: Layout


@dataclass(frozen=True)
class Slots:
    groups: tuple[Group, ...]

    @property
    def slots(self) -> tuple[CarvedSlot, ...]:
        """Of one machine of each group."""
        return tuple(slot for group in self.groups for slot in group.layout.slots)

    @property
    def surprises(self) -> tuple[Surprise, ...]:
        return tuple(dict.fromkeys(each for group in self.groups for each in group.layout.surprises))

    @property
    def notices(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each for group in self.groups for each in group.layout.notices))

    def to_dict(self) -> dict[str, Any]:
        """What `slotwise slots --json` prints."""
        return {
            "slots": [_slot_json(slot, group) for group in self.groups for slot in group.layout.slots],
            "surprises": [
                {"file": place.path, "line": place.line, "problem": problem, "fix": fix}
                for place, problem, fix in self.surprises
            ],
            "notices": list(self.notices),
        }


def slots(
    config: str | PathLike[str],
    *,
    cpus: int | None = None,
    memory: Size | None = None,
    disk: Size | None = None,
    swap: Size | None = None,
    resources: Mapping[str, int | str | Sequence[str]] = {},
    file_systems: Mapping[str, Size] = {},
    htcondor_version: str | None = None,
) -> Slots:
    """The slots that condor_startd makes of a config, or those of a `.toml` cluster file.

    The machine is this one, but for what is stated. A resource is a count or its devices' ids.
    Without `htcondor_version`, it is 23.9 unless the config has signs of a later one, and then 25.14.
    Raises InputError where the startd would not make the slots.
    """
    path = Path(config)
    if cpus is not None and cpus < 1:
        raise InputError(f"a machine has at least 1 cpu, not {cpus}")
    machine = Machine(
        cpus,
        None if memory is None else size_of("memory", memory, least=1),
        None if disk is None else size_of("disk", disk),
        None if swap is None else size_of("swap", swap),
        {name: _devices(name, devices) for name, devices in resources.items()},
        {folder: size_of(folder, size) for folder, size in file_systems.items()},
        htcondor_version=None if htcondor_version is None else _version(htcondor_version),
    )
    if path.name.lower() == "slurm.conf":  # its lines are also valid in an HTCondor config
        raise InputError("this is a slurm.conf, which has no slots; give it to --cluster", path)
    if path.suffix.lower() != ".toml":
        from slotwise.htcondor.config.startd import startd_layout

        return Slots((Group(None, (), startd_layout(path, machine)),))
    if machine != Machine():
        raise InputError("a cluster file states its own machines, so leave out --cpus and the like", path)
    return _of_cluster_file(path)


def _of_cluster_file(path: Path) -> Slots:
    from slotwise.common.files import read_text
    from slotwise.formats.settings.document import LARGEST_FILE, Document
    from slotwise.formats.settings.node_layouts import group_layouts
    from slotwise.queue.host import this_host

    document = Document(read_text(path, LARGEST_FILE), str(path))
    with document.locating_errors():
        groups = tuple(Group(*each) for each in group_layouts(document.tables, path.parent, this_host))
    if not groups:
        raise InputError("there is no node group, such as [nodes.compute] or [local]", path)
    return Slots(groups)


def _version(text: str) -> tuple[int, ...]:
    try:
        return parse_version(text)
    except ValueError as error:
        raise InputError(str(error)) from None


def size_of(name: str, size: Size, least: int = 0) -> int:
    try:
        megabytes = parse_size(str(size))
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    if megabytes < least:
        raise InputError(f"{name}: it must be more than 0")
    return megabytes


def _devices(name: str, devices: int | str | Sequence[str]) -> Devices:
    text = str(devices).strip() if isinstance(devices, int | str) else ",".join(devices) + ","
    if not re.fullmatch(r"\w+", name, re.ASCII) or not re.fullmatch(r"(?:(?!-\d|[$#]).)(?:[^$#])*", text):
        raise InputError(f"{name}={text} is no resource; write it like GPUs=2 or GPUs=GPU-a,GPU-b")
    return int(text) if re.fullmatch("[0-9]{1,18}", text) else tuple(re.findall(r"[^\s,]+", text)) or 0


def _slot_json(slot: CarvedSlot, group: Group) -> dict[str, Any]:
    return {
        **({} if group.name is None else {"group": group.name, "nodes": len(group.hosts)}),
        "name": slot.name,
        "type": slot.type,
        "partitionable": slot.partitionable,
        "backfill": slot.backfill,
        "cpus": slot.amounts[CPUS],
        **{f"{size}_mb": slot.amounts[size] for size in SIZES},
        "resources": {
            name: {"amount": amount, "ids": list(slot.ids.get(name, ()))}
            for name, amount in slot.amounts.items()
            if name not in STANDARD
        },
    }
