"""A cluster: its nodes, partitions, reservations and policy."""

from dataclasses import dataclass, field
from datetime import tzinfo

from slotwise.model.classes import Sharing
from slotwise.model.policy import Policy
from slotwise.model.reservation import Reservation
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


@dataclass(frozen=True)
class Partition:
    """A named set of nodes. Partitions may overlap, and a job stays inside one."""

    name: str
    nodes: frozenset[str]
    max_time: int | None = None
    default: bool = False
    """A job that names no partition runs in a default one, or in any if none is."""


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

    def total(self, resource: str) -> int:
        return sum(node.resources.get(resource, 0) for node in self.nodes if node.available)


def pool(cpus: int) -> Cluster:
    """The machine of a simple trace: one node with all the cpus."""
    return Cluster((Node("pool", {CPUS: cpus}),), is_pool=True)
