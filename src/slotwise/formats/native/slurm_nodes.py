"""Reads `scontrol -d -o show node`. Nodes that are built alike share their resources and features."""

from typing import Final

from mypy_extensions import i64

from slotwise.formats.native.slurm_fields import field, generic_resources, names, number, word_at
from slotwise.model.cluster import Node
from slotwise.model.resources import CPUS, DISK, MEMORY

HEAD: Final = "NodeName="
_WORKING: Final = frozenset(["IDLE", "MIXED", "ALLOCATED", "COMPLETING"])
_HARMLESS: Final = frozenset(
    [
        *("PLANNED", "RESERVED", "MAINTENANCE", "MAINT", "CLOUD", "DYNAMIC", "DYNAMIC_NORM"),
        *("DYNAMIC_FUTURE", "POWERED_DOWN", "POWERING_UP", "POWER_DOWN", "REBOOT_REQUESTED"),
    ]
)
"""Any other flag, such as DRAIN or one that a later Slurm brings, rules a node out."""


class NodeListing:
    def __init__(self, text: str, by_socket: bool) -> None:
        self.nodes: dict[str, Node] = {}
        self.in_use: dict[str, dict[str, int]] = {}
        self.by_state: dict[str, list[str]] = {}
        """The names of the available nodes under each whole state, such as IDLE+PLANNED."""
        self.claimed: dict[str, str] = {}
        """The user or security label that has a node to itself."""
        self._by_socket = by_socket
        self._resources: dict[tuple[int, int, int, str], dict[str, int]] = {}
        self._features: dict[str, frozenset[str]] = {}
        self._gres: dict[str, dict[str, int]] = {}
        self._usable: dict[str, bool] = {}
        for line in text.split("\n"):
            if line.startswith(HEAD) and " CfgTRES=" in line:
                self._add(word_at(line, len(HEAD), len(line)), line)

    def flagged(self, *flags: str) -> frozenset[str]:
        found: list[str] = []
        for state, members in self.by_state.items():
            if not set(flags).isdisjoint(state.split("+")):
                found.extend(members)
        return frozenset(found)

    def _add(self, name: str, line: str) -> None:
        if name in self.nodes:
            return
        # Reasons and comments come last, and must not be taken for fields.
        record = line[: line.find(" CfgTRES=")]
        state, features = field(record, " State="), field(record, " AvailableFeatures=")
        if features not in self._features:
            self._features[features] = names(features)
        usable = self._is_usable(state)
        self.nodes[name] = Node(
            name,
            self._built_with(record),
            self._features[features],
            arch=field(record, " Arch="),
            available=usable,
            cpus_per_core=self._grain(record),
            state="" if usable else _state_and_reason(state, line),
        )
        if usable:
            self.by_state.setdefault(state, []).append(name)
        self._note_use(name, record)

    def _is_usable(self, state: str) -> bool:
        if state not in self._usable:
            words = frozenset(state.split("+")) - _HARMLESS
            self._usable[state] = bool(words) and words <= _WORKING
        return self._usable[state]

    def _built_with(self, record: str) -> dict[str, int]:
        cpus = number(record, " CPUEfctv=")
        if not cpus:  # before 22.05
            kept = number(record, " CoreSpecCount=") * number(record, " ThreadsPerCore=")
            cpus = number(record, " CPUTot=") - kept
        memory = number(record, " RealMemory=") - number(record, " MemSpecLimit=")
        disk, gres = number(record, " TmpDisk="), field(record, " Gres=")
        key = (int(cpus), int(memory), int(disk), gres)
        if key not in self._resources:
            sizes: dict[str, int] = {CPUS: cpus, MEMORY: memory}
            if disk:
                sizes[DISK] = disk
            self._resources[key] = sizes | generic_resources(gres)
        return self._resources[key]

    def _grain(self, record: str) -> i64:
        sockets = max(number(record, " Sockets="), i64(1))
        parts = sockets if self._by_socket else sockets * max(number(record, " CoresPerSocket="), i64(1))
        return max(number(record, " CPUTot=") // parts, i64(1))

    def _note_use(self, name: str, record: str) -> None:
        cpus, memory = number(record, " CPUAlloc="), number(record, " AllocMem=")
        gres = field(record, " GresUsed=")
        if gres not in self._gres:
            self._gres[gres] = generic_resources(gres)
        if cpus or memory or self._gres[gres]:
            used: dict[str, int] = {CPUS: cpus, MEMORY: memory}
            used.update(self._gres[gres])
            self.in_use[name] = used
        if claimant := field(record, " Owner=") or field(record, " MCS_label="):
            self.claimed[name] = claimant.partition("(")[0]


def _state_and_reason(state: str, line: str) -> str:
    words = state.lower().removeprefix("idle+").removeprefix("mixed+").removeprefix("allocated+")
    reason = line.partition(" Reason=")[2].partition(" [")[0].strip()
    return f"{words}: {reason}" if reason else words
