"""A cluster: its nodes, partitions, reservations and policy."""

from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from typing import Literal

from slotwise.model.classes import Sharing
from slotwise.model.policy import Policy
from slotwise.model.reservation import Reservation, Weekly
from slotwise.model.resources import CPUS


@dataclass(frozen=True)
class Slot:
    """A part of a node. A static one takes one job whole; a partitionable one is shared."""

    name: str
    resources: dict[str, int]
    partitionable: bool = False
    ids: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The devices behind those resources that have ids."""


@dataclass(frozen=True)
class Node:
    name: str
    resources: dict[str, int]
    features: frozenset[str] = frozenset()
    os: str = ""
    arch: str = ""
    speed: float = 0.0
    """Processor speed in the site's own unit, usually MHz. 0 is unknown."""
    exclusive: bool = False
    """Takes one job at a time."""
    available: bool = True
    """False for a node that is down or drained."""
    slots: tuple[Slot, ...] = ()
    """With none, the whole node is one partitionable slot."""
    cpus_per_core: int = 1
    """A job's cpus on this node are rounded up to a multiple of this."""
    state: str = ""
    """The source's own word for a node that is not available, with its reason."""
    ids: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The devices behind those resources that have ids. Slots list their own."""
    weight: int = 1
    """Slurm's policy takes nodes of a lower weight first."""


@dataclass(frozen=True)
class Admission:
    """Who may use a partition. A job must pass every test, and an empty list allows all."""

    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    accounts: frozenset[str] = frozenset()
    qos: frozenset[str] = frozenset()
    denied_accounts: frozenset[str] = frozenset()
    denied_qos: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Partition:
    """A named set of nodes. Partitions may overlap, and a job stays inside one."""

    name: str
    nodes: frozenset[str]
    max_time: int | None = None
    default: bool = False
    """A job that names no partition runs in a default one, or in any if none is."""
    closed: str = ""
    """Why it starts no new job, such as "is down". Empty if it is open."""
    admission: Admission = field(default_factory=Admission)
    min_nodes: int = 0
    max_nodes: int | None = None
    """Of one job."""
    max_cpus_per_node: int | None = None
    """Of all its jobs together."""
    max_memory_per_node: int | None = None
    max_memory_per_cpu: int | None = None
    """A job that asks for more is given more cpus."""
    default_memory_per_cpu: int = 0
    default_memory_per_node: int = 0
    """What a job gets that asks for no memory. FOREVER is all that the node has."""
    exclusive: bool = False
    """Each job gets whole nodes."""
    tier: int = 0
    """Jobs in a higher tier go first, whatever their priority."""

    def has_job_rules(self) -> bool:
        """Whether it may refuse or change a job, for more than its nodes and its time."""
        return self != Partition(self.name, self.nodes, self.max_time, self.default, tier=self.tier)


@dataclass(frozen=True)
class Outage:
    """A time in which some nodes start no job. Unlike a reservation, the scheduler does not see it coming."""

    nodes: frozenset[str]
    start: datetime | int | None = None
    end: datetime | int | None = None
    """Each is as in a Reservation."""
    kind: Literal["drained", "down", "absent"] = "drained"
    """Jobs run on while their nodes are drained, and are requeued when they go down. Absent nodes are
    drained, and no part of the cluster's size."""
    cpus: int | None = None
    """How many of each node's cpus it takes, if not all. Such a node is not down."""


@dataclass(frozen=True)
class ClosedHours:
    """Times of the week at which some jobs do not start. Unlike a reservation, they let jobs run on."""

    name: str
    weekly: Weekly
    min_cpus: int = 0
    min_time: int = 0
    classes: frozenset[str] = frozenset()
    partitions: frozenset[str] = frozenset()
    """They apply to the jobs that pass each of these four tests. An empty list passes all."""
    pace: tuple[int, float] = (0, 1.0)
    """Under a scenario's load: the second from which their weeks pass faster, and by what factor."""


@dataclass(frozen=True)
class Cluster:
    nodes: tuple[Node, ...]
    partitions: tuple[Partition, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    policy: Policy = field(default_factory=Policy)
    timezone: tzinfo | None = None
    """For reservations. None takes the history's, or else UTC."""
    scale_run_times: bool = False
    """Run times hold for the slowest node, and shrink when all of a job's nodes are faster."""
    is_pool: bool = False
    """Only a count of cpus is known, so all else that jobs ask of nodes is left out."""
    sharing: Sharing = field(default_factory=Sharing)
    outages: tuple[Outage, ...] = ()
    licenses: dict[str, int] = field(default_factory=dict)
    """How many there are of each. A job that asks for one that is not listed does without."""
    prolog_time: int = 0
    """Seconds for which a job holds its nodes before it starts."""
    epilog_time: int = 0
    """The same after it ends."""
    closed_hours: tuple[ClosedHours, ...] = ()

    def total(self, resource: str) -> int:
        return sum(node.resources.get(resource, 0) for node in self.nodes if node.available)


def pool(cpus: int) -> Cluster:
    """The machine of a simple trace: one node with all the cpus."""
    return Cluster((Node("pool", {CPUS: cpus}),), is_pool=True)


def slot_name(slot: str, machine: str) -> str:
    return f"{slot}@{machine}"


def machine_of(name: str) -> str:
    """The node of a slot that is named `slot@node`. Any other name is a node's own."""
    return name.partition("@")[2] or name


def host_of(name: str) -> str:
    """As `machine_of`, but without the name of a startd, as in `slot1@glidein_7@host`."""
    return name.rpartition("@")[2]
