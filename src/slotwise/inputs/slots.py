"""What `slotwise slots` finds: how an HTCondor config or a cluster file carves machines. No Polars."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from slotwise.common.arguments import size_of
from slotwise.common.quantities import Devices
from slotwise.common.system import FindHost
from slotwise.errors import InputError
from slotwise.formats.slots import STANDARD, CarvedSlot, Layout, Machine, Surprise, parse_version
from slotwise.model.resources import CPUS, SIZES


class GroupLayout(NamedTuple):
    """Machines with one layout. An HTCondor config describes one machine, which has no name."""

    name: str | None
    hosts: Sequence[str]
    layout: Layout


@dataclass(frozen=True)
class Slots:
    """How a config carves machines into slots."""

    groups: tuple[GroupLayout, ...]
    """Each group of machines with one layout."""

    @property
    def slots(self) -> tuple[CarvedSlot, ...]:
        """The slots of one machine of each group."""
        return tuple(slot for group in self.groups for slot in group.layout.slots)

    @property
    def surprises(self) -> tuple[Surprise, ...]:
        """What the startd accepts, but the author cannot have meant."""
        return tuple(dict.fromkeys(each for group in self.groups for each in group.layout.surprises))

    @property
    def notices(self) -> tuple[str, ...]:
        """What was assumed."""
        return tuple(dict.fromkeys(each for group in self.groups for each in group.layout.notices))

    def to_dict(self) -> dict[str, Any]:
        """What `slotwise slots --json` prints.

        - `slots`: Each slot's `name`, `type`, `partitionable`, `backfill`, `cpus`, `memory_mb`, `disk_mb`,
          `swap_mb`, and `resources` with their `amount` and `ids`. From a cluster file it also has its
          `group` and that group's `nodes`.
        - `surprises`: The `file`, `line`, `problem` and `fix` of each [surprise](configs.md#surprises).
        """
        return {
            "slots": [_slot_json(slot, group) for group in self.groups for slot in group.layout.slots],
            "surprises": [
                {"file": place.path, "line": place.line, "problem": problem, "fix": fix}
                for place, problem, fix in self.surprises
            ],
            "notices": list(self.notices),
        }


def stated_machine(
    cpus: int | None,
    memory: int | str | None,
    disk: int | str | None,
    swap: int | str | None,
    resources: Mapping[str, int | str | Sequence[str]],
    file_systems: Mapping[str, int | str],
    htcondor_version: str | None,
) -> Machine:
    """From the arguments of `slotwise.slots`."""
    if cpus is not None and cpus < 1:
        raise InputError(f"a machine has at least 1 cpu, not {cpus}")
    try:
        version = None if htcondor_version is None else parse_version(htcondor_version)
    except ValueError as error:
        raise InputError(str(error)) from None
    return Machine(
        cpus,
        None if memory is None else size_of("memory", memory, least=1),
        None if disk is None else size_of("disk", disk),
        None if swap is None else size_of("swap", swap),
        {name: _devices(name, devices) for name, devices in resources.items()},
        {folder: size_of(folder, size) for folder, size in file_systems.items()},
        htcondor_version=version,
    )


def read_slots(config: str | PathLike[str], machine: Machine, find_host: FindHost) -> Slots:
    path = Path(config)
    if path.name.lower() == "slurm.conf":  # its lines are also valid in an HTCondor config
        raise InputError("this is a slurm.conf, which has no slots; give it to --cluster", path)
    if path.suffix.lower() != ".toml":
        from slotwise.htcondor.config.startd import startd_layout

        return Slots((GroupLayout(None, (), startd_layout(path, machine)),))
    if machine != Machine():
        raise InputError("a cluster file states its own machines, so leave out --cpus and the like", path)
    return _of_cluster_file(path, find_host)


def read_startd(
    config: Path, machine: Machine, hosts: list[str], most_slots: int
) -> list[tuple[list[str], Layout]]:
    """For a node group's `htcondor_config`. Few have one, so HTCondor's reader is imported only here."""
    from slotwise.htcondor.config.startd import startd_layouts

    return startd_layouts(config, machine, hosts, most_slots)


def _of_cluster_file(path: Path, find_host: FindHost) -> Slots:
    from slotwise.common.files import read_text
    from slotwise.formats.settings.document import LARGEST_FILE, Document
    from slotwise.formats.settings.nodes import group_layouts

    document = Document(read_text(path, LARGEST_FILE), str(path))
    with document.locating_errors():
        groups = group_layouts(document.tables, path.parent, find_host, read_startd)
    if not groups:
        raise InputError("there is no node group, such as [nodes.compute] or [local]", path)
    return Slots(tuple(GroupLayout(*each) for each in groups))


def _devices(name: str, devices: int | str | Sequence[str]) -> Devices:
    text = str(devices).strip() if isinstance(devices, int | str) else ",".join(devices) + ","
    if not re.fullmatch(r"\w+", name, re.ASCII) or not re.fullmatch(r"(?:(?!-\d|[$#]).)(?:[^$#])*", text):
        raise InputError(f"{name}={text} is no resource; write it like GPUs=2 or GPUs=GPU-a,GPU-b")
    return int(text) if re.fullmatch("[0-9]{1,18}", text) else tuple(re.findall(r"[^\s,]+", text)) or 0


def _slot_json(slot: CarvedSlot, group: GroupLayout) -> dict[str, Any]:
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
