"""Classes of work, the pools of nodes that they run in, and how they share them."""

from dataclasses import dataclass, field
from typing import Final, Literal

ClassPolicy = Literal["FAIR_SHARE", "FIXED_SHARE", "RESERVE"]

ANYONE: Final = "*"
"""As a name in a table of users, accounts or the like: each one that has no entry of its own."""


@dataclass(frozen=True)
class NodePool:
    name: str
    nodes: frozenset[str]
    """Its own, without those of its subpools. A node is in one pool at most."""
    parent: str = ""
    search_order: int = 100
    """Work spills into subpools with lower numbers first."""
    memory_quantum: int = 0
    """In MB. Nodes' memory is rounded down to a multiple of it, and tasks' up. 0 takes the cluster's."""


@dataclass(frozen=True)
class JobClass:
    name: str
    policy: ClassPolicy = "FAIR_SHARE"
    priority: int = 10
    """The tier. Lower ones are served first."""
    weight: int = 100
    nodepool: str = ""
    """Empty is the whole cluster."""
    default: bool = False
    """Each policy may have one. Jobs that name no known class get FAIR_SHARE's, or else the first."""
    debug: str = ""
    """The class to which a job moves when it is being debugged."""
    users: frozenset[str] = frozenset()
    """Empty admits everyone."""
    max_processes: int = 0
    """How many processes or machines one job may hold at a time. 0 is any number."""
    cap: dict[str, int] = field(default_factory=dict)
    """The most that the whole class may hold, with the keys of `Limit.most`."""
    cap_share: float = 0.0
    """The same as a share of each resource of its pool. 0 is no cap."""
    exact_size: bool = False
    """A RESERVE job gets only machines with just the memory that it asks for."""


@dataclass(frozen=True)
class Sharing:
    classes: tuple[JobClass, ...] = ()
    pools: tuple[NodePool, ...] = ()
    allotments: dict[str, int] = field(default_factory=dict)
    """By user or ANYONE: the MB that they may hold in all classes that are never preempted."""
    memory_quantum: int = 0

    def default_class(self) -> str:
        """The class of jobs that name none that is known."""
        ranked = sorted(self.classes, key=lambda each: (not each.default, each.policy != "FAIR_SHARE"))
        return ranked[0].name if ranked else ""

    def quantum_of(self, pool: str) -> int:
        return next((p.memory_quantum for p in self.pools if p.name == pool), 0) or self.memory_quantum
