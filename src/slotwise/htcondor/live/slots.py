"""Makes nodes of the collector's slot ads, and keeps account of what is in use in each slot.

A startd is a node. A dynamic slot is no slot here, but what a job holds of its partitionable parent.
"""

from typing import Final

from slotwise.htcondor.live.rows import Row, number, text
from slotwise.model.cluster import Node, Slot
from slotwise.model.resources import CPUS, GPUS, MEMORY

RESOURCES: Final = {CPUS: "Cpus", MEMORY: "Memory", GPUS: "GPUs"}
_TOTALS: Final = {resource: f"TotalSlot{name}" for resource, name in RESOURCES.items()}
SLOT_ATTRIBUTES: Final = [
    *["Name", "SlotType", "State", "Activity", "SlotBrokenReason", "Start", "BackfillSlot", "OpSys", "Arch"],
    *RESOURCES.values(),
    *_TOTALS.values(),
]
_OPEN_STATES: Final = ("Unclaimed", "Backfill")
_STATES: Final = (*_OPEN_STATES, "Owner", "Matched", "Claimed", "Preempting", "Drained", "Shutdown", "Delete")
_TYPES: Final = ("Static", "Partitionable", "Dynamic", "")


class Slots:
    def __init__(self, rows: list[Row]) -> None:
        self.unexplained: dict[str, dict[str, int]] = {}
        """What is in use in each slot, less what `claim` has given to jobs."""
        self.selective: set[str] = set()
        self.refusing: set[str] = set()
        """The slots whose START is an expression, and those where it is false."""
        self.unknown: set[str] = set()
        """The values that HTCondor 25 does not have, each after its attribute's name."""
        self._slots: dict[str, Slot] = {}
        self._dynamic: dict[str, dict[str, int]] = {}
        self._startds: dict[str, list[Slot]] = {}
        self._platforms: dict[str, tuple[str, str]] = {}
        for row in rows:
            if row.get("SlotType") == "Dynamic":
                self._dynamic[text(row, "Name")] = amounts(row, RESOURCES)
            elif row.get("BackfillSlot") is not True:  # which offers the same cpus a second time
                self._add(row)

    def nodes(self) -> tuple[Node, ...]:
        return tuple(self._node(name) for name in sorted(self._startds))

    def claim(self, host: str, request: dict[str, int]) -> dict[str, dict[str, int]]:
        """What a job holds that runs on this RemoteHost. Nothing, if that is in another pool."""
        name = _full_name(host)
        held = self._dynamic.get(host, request)
        if name not in self._slots:
            dynamic, _, startd = name.partition("@")
            name = f"{dynamic.rpartition('_')[0]}@{startd}"
        slot = self._slots.get(name)
        if slot is None:
            return {}
        held = held if slot.partitionable else slot.resources
        left = _less(self.unexplained.pop(name, {}), held)
        if left:
            self.unexplained[name] = left
        return {name: held}

    def _add(self, row: Row) -> None:
        name = _full_name(text(row, "Name"))
        short, _, startd = name.partition("@")
        left = amounts(row, RESOURCES)
        partitionable = row.get("SlotType") == "Partitionable"
        slot = Slot(short, left | amounts(row, _TOTALS) if partitionable else left, partitionable)
        self._slots[name] = slot
        if startd not in self._startds:
            self._startds[startd] = []
            self._platforms[startd] = (text(row, "OpSys").lower(), text(row, "Arch").lower())
        self._startds[startd].append(slot)
        state, kind = text(row, "State"), text(row, "SlotType")
        if state not in _STATES:
            self.unknown.add(f"State {state}")
        if kind not in _TYPES:
            self.unknown.add(f"SlotType {kind}")
        is_broken = text(row, "Activity") == "Broken" or "SlotBrokenReason" in row
        is_open = state in _OPEN_STATES and kind in _TYPES and not is_broken
        used = _less(slot.resources, left) if is_open else slot.resources
        if used:
            self.unexplained[name] = used
        start = row.get("Start", True)
        if start is not True:
            (self.selective if start else self.refusing).add(name)

    def _node(self, name: str) -> Node:
        slots = sorted(self._startds[name], key=_in_numeric_order)
        totals: dict[str, int] = {}
        for slot in slots:
            for resource, amount in slot.resources.items():
                totals[resource] = totals.get(resource, 0) + amount
        system, architecture = self._platforms[name]
        return Node(name, totals, os=system, arch=architecture, slots=tuple(slots))


def amounts(row: Row, attributes: dict[str, str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for resource, attribute in attributes.items():
        if attribute in row and (amount := number(row, attribute)):
            found[resource] = amount
    return found


def _less(whole: dict[str, int], part: dict[str, int]) -> dict[str, int]:
    return {name: amount - part.get(name, 0) for name, amount in whole.items() if amount > part.get(name, 0)}


def _full_name(name: str) -> str:
    """A machine's only slot may go by the machine's name."""
    return name if "@" in name else f"slot1@{name}"


def _in_numeric_order(slot: Slot) -> tuple[int, str]:
    return len(slot.name), slot.name
