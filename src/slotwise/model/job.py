"""What a job asks for, and on whose behalf."""

from dataclasses import dataclass
from typing import Final, Literal

from mypy_extensions import i64, mypyc_attr

from slotwise.model.resources import CPUS

ANY_RESERVATION: Final = "*"
"""As a job's reservation: it must run inside one, whichever admits it."""

Operator = Literal["<", "<=", "==", "!=", ">=", ">"]
SetSelection = Literal["oneof", "anyof", "firstof"]
SetAttribute = Literal["feature", "memory", "speed"]


@dataclass(frozen=True)
class Owner:
    user: str = ""
    group: str = ""
    account: str = ""
    job_class: str = ""
    qos: str = ""
    attributes: frozenset[str] = frozenset()
    other_groups: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Comparison:
    """A test of how much of a resource a node is built with. It consumes none."""

    resource: str
    operator: Operator
    amount: int


@dataclass(frozen=True, eq=False)
class NodeFilter:
    """Which nodes a group of tasks may use. Share one among jobs: the engine caches by identity."""

    features: frozenset[str] = frozenset()
    os: str = ""
    arch: str = ""
    comparisons: tuple[Comparison, ...] = ()
    hosts: frozenset[str] = frozenset()
    """Empty allows every host."""

    def is_open(self) -> bool:
        return not (self.features or self.os or self.arch or self.comparisons or self.hosts)


@dataclass(frozen=True)
class NodeSetRule:
    """Makes a job's nodes alike in one attribute.

    With `oneof` they all share one of the values; with `firstof`, the first value that could ever
    hold the job; with `anyof`, each has any of them. No values means all that the cluster has.
    """

    selection: SetSelection
    attribute: SetAttribute
    values: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Scope:
    """Where the job as a whole must run. Share one among jobs, as with a NodeFilter."""

    partition: str = ""
    reservation: str = ""
    node_set: NodeSetRule | None = None
    exclusive: bool = False
    """The job shares its nodes with no other."""
    asked_cpus: int = 0
    """What it asked for, if its groups hold the more that it was given."""
    licenses: tuple[tuple[str, int], ...] = ()
    """Each name, and how many it holds."""


ANY_NODE: Final = NodeFilter()
ANYWHERE: Final = Scope()


# A replay may make the next two for every job, and a compiled dataclass is slow to construct.
@mypyc_attr(acyclic=True)
class TaskGroup:
    """Equal tasks, each of which needs at least one cpu and stays on one node."""

    def __init__(
        self, tasks: i64, per_task: dict[str, int], tasks_per_node: i64 = 0, nodes: NodeFilter = ANY_NODE
    ) -> None:
        self.tasks: Final = tasks
        self.per_task: Final = per_task
        self.tasks_per_node: Final = tasks_per_node
        """Exactly this many on each node, but for one that takes the remainder. 0 is any number."""
        self.nodes: Final = nodes

    def together(self) -> int:
        """How many must share a node."""
        return int(min(self.tasks_per_node, self.tasks)) or 1


@mypyc_attr(acyclic=True)
class Shape:
    """Groups of tasks that start together, each group on nodes of its own, and their time limit."""

    def __init__(self, groups: list[TaskGroup], limit: i64, scope: Scope = ANYWHERE) -> None:
        self.groups: Final = groups
        self.limit: Final = limit
        self.scope: Final = scope

    def cpus(self) -> int:
        return sum([int(each.tasks) * each.per_task[CPUS] for each in self.groups])

    def nodes(self) -> int:
        """How many it takes, or 0 if its tasks may spread."""
        counts = [-(-each.tasks // each.tasks_per_node) if each.tasks_per_node else 0 for each in self.groups]
        return sum(counts) if all(counts) else 0
