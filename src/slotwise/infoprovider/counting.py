"""Counts slots by node, and jobs by queue and VO. GLUE's slot is a place for one single-cpu job."""

# Compiled by mypyc.

from typing import Final, NamedTuple

from slotwise.model.cluster import Node, slot_name
from slotwise.model.job import Owner
from slotwise.model.resources import CPUS, MEMORY
from slotwise.model.snapshot import Snapshot, WaitingJob

Holds = dict[str, dict[str, int]]
_Key = tuple[tuple[str, ...], str, str, str, frozenset[str]]
"""A JobKind as a plain tuple, which is quicker to make."""

NOTHING: Final[dict[str, int]] = {}


class JobKind(NamedTuple):
    """Jobs that GLUE cannot tell apart."""

    partitions: tuple[str, ...]
    job_class: str
    group: str
    account: str
    roles: frozenset[str]


class Capacity:
    """The cpus and job slots of some nodes."""

    def __init__(self) -> None:
        self.cpus = 0
        self.free_cpus = 0
        self.slots = 0
        self.free_slots = 0
        self.largest_memory = 0

    def add(self, other: "Capacity") -> None:
        self.cpus += other.cpus
        self.free_cpus += other.free_cpus
        self.slots += other.slots
        self.free_slots += other.free_slots
        self.largest_memory = max(self.largest_memory, other.largest_memory)

    def add_slot(self, resources: dict[str, int], used: dict[str, int], divisible: bool) -> None:
        cpus, memory = resources.get(CPUS, 0), resources.get(MEMORY, 0)
        self.cpus += cpus
        self.largest_memory = max(self.largest_memory, memory)
        self.slots += cpus if divisible else 1
        if divisible:
            free = max(cpus - used.get(CPUS, 0), 0)
            self.free_cpus += free
            self.free_slots += 0 if 0 < memory <= used.get(MEMORY, 0) else free
        elif not used:
            self.free_cpus += cpus
            self.free_slots += 1


class Load:
    """Some jobs, counted. Waits and runs are in seconds."""

    def __init__(self) -> None:
        self.running = 0
        self.waiting = 0
        self.used_cpus = 0
        self.requested_cpus = 0
        self.total_wait = 0
        self.worst_wait = 0
        self.total_run = 0
        """How long the running jobs have run, together."""

    def add(self, other: "Load") -> None:
        self.running += other.running
        self.waiting += other.waiting
        self.used_cpus += other.used_cpus
        self.requested_cpus += other.requested_cpus
        self.total_wait += other.total_wait
        self.worst_wait = max(self.worst_wait, other.worst_wait)
        self.total_run += other.total_run


def capacities(snapshot: Snapshot) -> dict[str, Capacity]:
    """Of each node that is available."""
    used: Holds = {}
    _add_holds(used, snapshot.unexplained)
    for job in snapshot.running:
        _add_holds(used, job.holds)
    return {node.name: _capacity(node, used) for node in snapshot.cluster.nodes if node.available}


def count_jobs(snapshot: Snapshot, starts: dict[str, int]) -> dict[JobKind, Load]:
    """A job's wait is until its estimated start, or else as long as it has waited. Held ones do not count."""
    found: dict[_Key, Load] = {}
    now = snapshot.time
    for run in snapshot.running:
        load = _load(found, (run.partition,), run.owner)
        load.running += 1
        load.used_cpus += sum(held.get(CPUS, 0) for held in run.holds.values()) or 1
        load.total_run += max(now - run.start, 0)
    for job in snapshot.waiting:
        if job.state != "held":
            load = _load(found, tuple([shape.scope.partition for shape in job.shapes]), job.owner)
            wait = max(starts[job.id] - now if job.id in starts else now - job.submit, 0)
            load.waiting += job.tasks
            load.requested_cpus += job.tasks * _cpus(job)
            load.total_wait += job.tasks * wait
            load.worst_wait = max(load.worst_wait, wait)
    return {JobKind(*key): load for key, load in found.items()}


def _add_holds(used: Holds, holds: Holds) -> None:
    for place, held in holds.items():
        before = used.get(place)
        used[place] = held if before is None else before | {r: n + before.get(r, 0) for r, n in held.items()}


def _capacity(node: Node, used: Holds) -> Capacity:
    capacity = Capacity()
    whole = used.get(node.name, NOTHING)
    for slot in node.slots:
        taken = slot.resources if whole else used.get(slot_name(slot.name, node.name), NOTHING)
        capacity.add_slot(slot.resources, taken, divisible=slot.partitionable)
    if not node.slots:
        capacity.add_slot(node.resources, whole, divisible=not node.exclusive)
    return capacity


def _load(found: dict[_Key, Load], partitions: tuple[str, ...], owner: Owner) -> Load:
    key = (partitions, owner.job_class, owner.group, owner.account, owner.attributes)
    if key not in found:
        found[key] = Load()
    return found[key]


def _cpus(job: WaitingJob) -> int:
    return (
        sum(group.tasks * group.per_task.get(CPUS, 0) for group in job.shapes[0].groups) if job.shapes else 0
    )
