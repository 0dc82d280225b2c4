"""`slotwise.classes` and `slotwise.slots`, which check a config and say what it comes to."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # each function imports its own readers, so that neither waits for the other's
    from slotwise.common.system import Host
    from slotwise.inputs.classes import Classes
    from slotwise.inputs.slots import Slots

Size = int | str
"""MB, or text such as "64G"."""


def classes(
    file: str | PathLike[str],
    *,
    cluster: str | PathLike[str] | None = None,
    settings: Mapping[str, str | int | float | bool] | None = None,
) -> "Classes":
    """Resolve a ducc.classes or slotwise.toml, on the nodes of `cluster` if given."""
    from slotwise.inputs.classes import resolve_classes

    return resolve_classes(file, cluster, settings or {}, _this_host)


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
) -> "Slots":
    """The slots that condor_startd makes of a config, or those of a `.toml` cluster file.

    The machine is this one, but for what is stated. A resource is a count or its devices' ids.
    Without `htcondor_version`, it is 23.9 unless the config has signs of a later one, and then 25.14.
    Raises InputError where the startd would not make the slots.
    """
    from slotwise.inputs.slots import read_slots, stated_machine

    machine = stated_machine(cpus, memory, disk, swap, resources, file_systems, htcondor_version)
    return read_slots(config, machine, _this_host)


def _this_host() -> "Host":
    from slotwise.queue.machine import this_host

    return this_host()
