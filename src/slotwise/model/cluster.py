"""A cluster: its nodes, partitions, reservations and policy."""

from dataclasses import dataclass, field
from datetime import tzinfo

from slotwise.model.policy import Policy
from slotwise.model.reservation import Reservation
from slotwise.model.resources import CPUS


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

    def total(self, resource: str) -> int:
        return sum(node.resources.get(resource, 0) for node in self.nodes if node.available)


def pool(cpus: int) -> Cluster:
    """The machine of a simple trace: one node with all the cpus."""
    return Cluster((Node("pool", {CPUS: cpus}),), is_pool=True)
