"""`[local]`, which is this machine as a node, and `[queue]`."""

from typing import Annotated, Final

import msgspec

from slotwise.common.quantities import DAY, Devices, parse_devices, parse_duration
from slotwise.common.system import Host
from slotwise.formats.settings.decoding import stated
from slotwise.formats.settings.nodes import HtcondorVersion, NodeGroup
from slotwise.formats.settings.values import Amount, Duration, Names, Size
from slotwise.model.cluster import Node
from slotwise.model.resources import CPUS, GPUS, SIZES

LOCAL: Final = "local"
"""Also the name of the group, by which partitions, reservations and pools may refer to the node."""


class LocalTable(msgspec.Struct, frozen=True):
    """What is left out of cpus, memory and gpus is detected."""

    cpus: Amount | None = None
    memory: Size | None = None
    gpus: Annotated[Devices, parse_devices] | None = None
    disk: Size | None = None
    swap: Size | None = None
    resources: dict[str, Annotated[Devices, parse_devices]] = {}
    file_systems: dict[str, Size] = {}
    slots: dict[str, Annotated[object, lambda table: table]] = {}
    htcondor_config: str | None = None
    htcondor_version: HtcondorVersion | None = None
    features: Names = frozenset()
    exclusive: bool = False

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
    grace: Annotated[int, _grace] | None = None
    default_time: Duration | None = None
    default_memory: Size = 0
    max_reserve: Duration | None = None
    avoid_busy_gpus: bool = True
