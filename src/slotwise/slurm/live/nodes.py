"""The nodes in the output of `scontrol -d -o show node`, and what the jobs hold or wait for on them."""

# Compiled by mypyc.

from collections.abc import Callable
from functools import cache
from typing import Final

from mypy_extensions import i64

from slotwise.model.cluster import Node
from slotwise.model.resources import CPUS, FOREVER, MEMORY
from slotwise.model.snapshot import RunningJob, WaitingJob
from slotwise.slurm.syntax import (
    KeyCheck,
    Unknowns,
    field,
    gres_amounts,
    is_number_at,
    names,
    number,
    number_at,
    odd_keys,
    unreadable_gres,
    word_at,
)
from slotwise.slurm.vocabulary import FREE_TEXT, NODE_FIELDS

_HEAD: Final = "NodeName="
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
"""The keys that no record lacks."""
_HARDWARE: Final = (
    *(" CPUTot=", " CPUEfctv=", " Sockets=", " CoresPerSocket=", " ThreadsPerCore=", " CoreSpecCount="),
    *(" RealMemory=", " MemSpecLimit=", " TmpDisk="),
)
_NOTED: Final = ("GresDrain", "RestrictedCoresPerGPU", "Topology")


class NodeListing:
    """The nodes of one listing, and what is in use on each."""

    def __init__(self, text: str, build: Callable[[str], Node]) -> None:
        """`build` makes a node of the fields that describe its hardware. It is called once for each kind."""
        self.nodes: dict[str, Node] = {}
        self.in_use: dict[str, dict[str, int]] = {}
        self.by_state: dict[str, list[str]] = {}
        """The names of the available nodes under each whole state, such as IDLE+PLANNED."""
        self.owners: dict[str, str] = {}
        """The user or security label that has a node to itself."""
        self.having: dict[str, list[str]] = {key: [] for key in _NOTED}
        """The names of the nodes that have a value for one of these keys."""
        self.unknowns: Final = Unknowns()
        self._noted = [f" {key}=" for key in _NOTED if f" {key}=" in text]
        self._name = ""
        self._check = KeyCheck(NODE_FIELDS, _ALWAYS, FREE_TEXT)
        self._build = build
        self._kinds: dict[tuple[tuple[int, ...], str], Node] = {}
        # Few values are distinct, so each is read once.
        self._features, self._read_state = cache(names), cache(_read_state)
        self._gres, self._unreadable_gres = cache(gres_amounts), cache(unreadable_gres)
        self._odd_keys = cache(odd_keys)
        for line in text.split("\n"):
            if line.startswith(_HEAD) and " CfgTRES=" in line:
                self._add(word_at(line, len(_HEAD), len(line)), line)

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
        state, kind = field(record, " State="), self._kind(record)
        usable, is_known = self._read_state(state)
        self.nodes[name] = Node(
            name,
            kind.resources,
            self._features(field(record, " AvailableFeatures=")),
            arch=field(record, " Arch="),
            available=usable,
            cpus_per_core=kind.cpus_per_core,
            state="" if usable else _state_and_reason(state, line),
            weight=number(record, " Weight=") if " Weight=" in record else kind.weight,
        )
        if usable:
            self.by_state.setdefault(state, []).append(name)
        self._note_use(name, record)
        self._note_keys(line, len(record))
        if not is_known:
            self.unknowns.add_value("State", state, [name])

    def _note_keys(self, line: str, split: i64) -> None:
        """Free text may stand after `split`."""
        of_end = self._odd_keys(line[split:], NODE_FIELDS, FREE_TEXT)
        for key in self._check.odd_keys(line, len(_HEAD), split) + of_end:
            if key not in NODE_FIELDS:
                self.unknowns.add_field(key, field(line, f" {key}="), [self._name])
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
        if self._unreadable_gres(value):
            self.unknowns.add_value(key.strip(" ="), value, [self._name])
        return value

    def _kind(self, record: str) -> Node:
        sizes = tuple([int(self._number(record, key)) for key in _HARDWARE])
        gres = self._gres_text(record, " Gres=")
        kind = self._kinds.get((sizes, gres))
        if kind is None:
            fields = "".join([f"{key}{size}" for key, size in zip(_HARDWARE, sizes, strict=True)])
            kind = self._kinds[sizes, gres] = self._build(f"{fields} Gres={gres}")
            if effective := number(fields, " CPUEfctv="):  # Slurm's own count, since 22.05
                kind.resources[CPUS] = effective
        return kind

    def _note_use(self, name: str, record: str) -> None:
        cpus, memory = self._number(record, " CPUAlloc="), self._number(record, " AllocMem=")
        gres = self._gres(self._gres_text(record, " GresUsed="))
        if cpus or memory or gres:
            self.in_use[name] = {CPUS: cpus, MEMORY: memory, **gres}
        if owner := field(record, " Owner=") or field(record, " MCS_label="):
            self.owners[name] = owner.partition("(")[0]


def _read_state(state: str) -> tuple[bool, bool]:
    """Whether a node in it takes jobs, and whether all its words are known."""
    words = frozenset(state.split("+")) - _HARMLESS
    unmarked = frozenset(state.replace("*", "").split("+"))  # before 22.05, `*` was NOT_RESPONDING
    return bool(words) and words <= _WORKING, not unmarked - _WORKING - _HARMLESS - _OUT_OF_SERVICE


def _state_and_reason(state: str, line: str) -> str:
    words = state.lower().removeprefix("idle+").removeprefix("mixed+").removeprefix("allocated+")
    reason = line.partition(" Reason=")[2].partition(" [")[0].strip()
    return f"{words}: {reason}" if reason else words


# Running jobs


def reconcile(
    running: list[RunningJob], in_use: dict[str, dict[str, int]], all_shown: bool
) -> dict[str, dict[str, int]]:
    """Makes the jobs' holds add up to what each node has in use. Returns by node what no job explains.

    A job's record gives only its totals, while a node's are exact and were read later.
    """
    jobs_on: dict[str, list[RunningJob]] = {}
    for job in running:
        for node in job.holds:
            if node in jobs_on:
                jobs_on[node].append(job)
            else:
                jobs_on[node] = [job]
    for node, jobs in jobs_on.items():
        if node not in in_use:
            for job in jobs:
                del job.holds[node]
    unexplained: dict[str, dict[str, int]] = {}
    for node, used in in_use.items():
        if rest := _reconcile_node(node, jobs_on.get(node, []), used, all_shown):
            unexplained[node] = rest
    return unexplained


def _reconcile_node(
    node: str, jobs: list[RunningJob], used: dict[str, int], all_shown: bool
) -> dict[str, int]:
    excess = {name: -amount for name, amount in used.items()}
    for job in jobs:
        for name, amount in job.holds[node].items():
            excess[name] = excess.get(name, 0) + amount
    rest: dict[str, int] = {}
    for name, amount in excess.items():
        if amount > 0:
            _take_back(node, jobs, name, amount)
        elif amount < 0 and jobs and all_shown and _may_be_theirs(name, jobs):
            _change(_last_to_end(node, jobs, name), node, name, -amount)
        elif amount < 0:
            rest[name] = -amount
    return rest


def _may_be_theirs(resource: str, jobs: list[RunningJob]) -> bool:
    """A job on one node states its cpus exactly, so any more belong to a job that was not listed."""
    return resource != CPUS or any(len(job.holds) > 1 for job in jobs)


def _take_back(node: str, jobs: list[RunningJob], resource: str, excess: int) -> None:
    """From those whose shares are guesses first, and then from those that end soonest."""
    for job in sorted(jobs, key=lambda job: (len(job.holds) == 1, _end(job))):
        if amount := min(excess, job.holds[node].get(resource, 0)):
            _change(job, node, resource, -amount)
            excess -= amount


def _last_to_end(node: str, jobs: list[RunningJob], resource: str) -> RunningJob:
    kind = resource.partition(":")[0]
    return max([job for job in jobs if kind in job.holds[node]] or jobs, key=_end)


def _end(job: RunningJob) -> int:
    return FOREVER if job.end is None else job.end


def _change(job: RunningJob, node: str, resource: str, amount: int) -> None:
    held = job.holds[node] = job.holds[node].copy()  # jobs share these
    held[resource] = held.get(resource, 0) + amount
    if not held[resource]:
        del held[resource]


def first_release(running: list[RunningJob], nodes: frozenset[str]) -> int:
    """When the first job on any of these nodes is due to end."""
    first: int = FOREVER
    for job in running:
        if job.end is not None and job.end < first and not nodes.isdisjoint(job.holds):
            first = job.end
    return first


def held_outside(running: list[RunningJob], partition: str) -> set[str]:
    """The nodes on which jobs of other partitions run."""
    return {node for job in running if job.partition != partition for node in job.holds}


# Waiting jobs

_QUEUEING: Final = frozenset(["", "Priority", "Resources", "BeginTime"])
"""The reasons of a job that only waits its turn."""


class WaitingJobs:
    """The waiting jobs, sorted by the signs that Slurm's plan keeps more nodes than it shows."""

    def __init__(
        self, waiting: list[WaitingJob], expected: dict[str, int], now: i64, turn: i64, horizon: i64
    ) -> None:
        """The scheduler comes round every `turn` seconds, and plans as far as the time `horizon`."""
        self.eligible = 0
        self.planned_nodes: set[str] = set()
        # Each of these has the jobs of its kind by partition.
        self.competing: dict[str, list[WaitingJob]] = {}
        self.unplanned: dict[str, list[WaitingJob]] = {}
        self.arrays: dict[str, list[WaitingJob]] = {}
        self.in_several: dict[str, list[WaitingJob]] = {}
        for job in waiting:
            if job.planned_start is not None:
                self._note_plan(job)
            elif job.state != "idle" and not (job.state == "deferred" and job.earliest_start <= now + turn):
                continue
            elif job.submit >= now - turn or (job.reason in _QUEUEING and expected.get(job.id, 0) < horizon):
                _note(self.unplanned, job)
            self.eligible += 1
            _note(self.competing, job)

    def _note_plan(self, job: WaitingJob) -> None:
        self.planned_nodes.update(job.planned_holds)
        if job.tasks > 1:
            _note(self.arrays, job)
        if len(job.shapes) > 1:
            _note(self.in_several, job)


def _note(by_partition: dict[str, list[WaitingJob]], job: WaitingJob) -> None:
    for shape in job.shapes:
        jobs = by_partition.get(shape.scope.partition)
        if jobs is None:
            jobs = by_partition[shape.scope.partition] = []
        jobs.append(job)
