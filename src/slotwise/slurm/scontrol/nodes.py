"""Reads `scontrol -d -o show node`. Nodes that are built alike share their resources and features."""

from typing import Final

from mypy_extensions import i64

from slotwise.model.cluster import Node
from slotwise.model.resources import CPUS, DISK, MEMORY
from slotwise.slurm.scontrol.fields import (
    field,
    generic_resources,
    is_gres,
    is_number_at,
    names,
    number_at,
    word_at,
)
from slotwise.slurm.scontrol.unknowns import FREE_TEXT, KeyCheck, Unknowns, keys_in, odd_keys
from slotwise.slurm.vocabulary import NODE_FIELDS

HEAD: Final = "NodeName="
_WORKING: Final = frozenset(["IDLE", "MIXED", "ALLOCATED", "COMPLETING"])
_HARMLESS: Final = frozenset(
    [
        *("PLANNED", "RESERVED", "MAINTENANCE", "MAINT", "CLOUD", "DYNAMIC", "DYNAMIC_NORM"),
        *("DYNAMIC_FUTURE", "POWERED_DOWN", "POWERING_UP", "POWER_DOWN", "REBOOT_REQUESTED"),
        "POWER_UP",
    ]
)
_OUT_OF_SERVICE: Final = frozenset(
    [
        *("DOWN", "ERROR", "FUTURE", "UNKNOWN", "BLOCKED", "DRAIN", "FAIL", "INVALID_REG", "NOT_RESPONDING"),
        *("REBOOT_ISSUED", "RESUME", "POWERING_DOWN", "PERFCTRS"),
    ]
)
"""These rule a node out. So does a flag that is not known."""
_ALWAYS: Final = frozenset(
    [
        *("CoresPerSocket", "CPUAlloc", "CPUTot", "CPULoad", "AvailableFeatures", "ActiveFeatures", "Gres"),
        *("RealMemory", "AllocMem", "FreeMem", "Sockets", "Boards", "State", "ThreadsPerCore", "TmpDisk"),
        *("Weight", "Owner", "MCS_label", "BootTime", "SlurmdStartTime"),
    ]
)
_NOTED: Final = ("GresDrain", "RestrictedCoresPerGPU", "Topology")


class NodeListing:
    def __init__(self, text: str, by_socket: bool) -> None:
        self.nodes: dict[str, Node] = {}
        self.in_use: dict[str, dict[str, int]] = {}
        self.by_state: dict[str, list[str]] = {}
        """The names of the available nodes under each whole state, such as IDLE+PLANNED."""
        self.claimed: dict[str, str] = {}
        """The user or security label that has a node to itself."""
        self.having: dict[str, list[str]] = {key: [] for key in _NOTED}
        """The names of the nodes that have a value for one of these keys."""
        self.unknowns: Final = Unknowns()
        self._noted = [f" {key}=" for key in _NOTED if f" {key}=" in text]
        self._name = ""
        self._check = KeyCheck(NODE_FIELDS, _ALWAYS, FREE_TEXT)
        self._odd_keys_of_end: dict[str, list[str]] = {}
        self._known_gres: dict[str, bool] = {}
        self._known_states: dict[str, bool] = {}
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
        self._name = name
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
        self._note_the_rest(line, len(record), state)

    def _note_the_rest(self, line: str, split: i64, state: str) -> None:
        end = line[split:]
        if end not in self._odd_keys_of_end:
            self._odd_keys_of_end[end] = odd_keys(keys_in(end), NODE_FIELDS, FREE_TEXT)
        for key in self._check.odd_keys(line, len(HEAD), split) + self._odd_keys_of_end[end]:
            if key not in NODE_FIELDS:
                self.unknowns.add_field(key, field(line, f" {key}="), [self._name])
        if state not in self._known_states:
            words = frozenset(state.replace("*", "").split("+"))  # before 22.05, `*` was NOT_RESPONDING
            self._known_states[state] = not words - _WORKING - _HARMLESS - _OUT_OF_SERVICE
        if not self._known_states[state]:
            self.unknowns.add_value("State", state, [self._name])
        for key in self._noted:
            if field(line, key):
                self.having[key.strip(" =")].append(self._name)

    def _number(self, record: str, key: str) -> i64:
        at: i64 = record.find(key)
        if at < 0:
            return 0
        at += len(key)
        if not is_number_at(record, at):
            self.unknowns.add_value(key.strip(" ="), word_at(record, at, len(record)), [self._name])
        return number_at(record, at)

    def _gres_text(self, record: str, key: str) -> str:
        value = field(record, key)
        if value not in self._known_gres:
            self._known_gres[value] = is_gres(value)
        if not self._known_gres[value]:
            self.unknowns.add_value(key.strip(" ="), value, [self._name])
        return value

    def _is_usable(self, state: str) -> bool:
        if state not in self._usable:
            words = frozenset(state.split("+")) - _HARMLESS
            self._usable[state] = bool(words) and words <= _WORKING
        return self._usable[state]

    def _built_with(self, record: str) -> dict[str, int]:
        cpus = self._number(record, " CPUEfctv=")
        if not cpus:  # before 22.05
            kept = self._number(record, " CoreSpecCount=") * self._number(record, " ThreadsPerCore=")
            cpus = self._number(record, " CPUTot=") - kept
        memory = self._number(record, " RealMemory=") - self._number(record, " MemSpecLimit=")
        disk, gres = self._number(record, " TmpDisk="), self._gres_text(record, " Gres=")
        key = (int(cpus), int(memory), int(disk), gres)
        if key not in self._resources:
            sizes: dict[str, int] = {CPUS: cpus, MEMORY: memory}
            if disk:
                sizes[DISK] = disk
            self._resources[key] = sizes | generic_resources(gres)
        return self._resources[key]

    def _grain(self, record: str) -> i64:
        sockets = max(self._number(record, " Sockets="), i64(1))
        parts = (
            sockets if self._by_socket else sockets * max(self._number(record, " CoresPerSocket="), i64(1))
        )
        return max(self._number(record, " CPUTot=") // parts, i64(1))

    def _note_use(self, name: str, record: str) -> None:
        cpus, memory = self._number(record, " CPUAlloc="), self._number(record, " AllocMem=")
        gres = self._gres_text(record, " GresUsed=")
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
