"""What the queue's jobs ask for, and the same in the engine's terms."""

from dataclasses import dataclass

from slotwise.engine import Engine, Job, JobGroup
from slotwise.model.cluster import Cluster
from slotwise.model.job import ANY_NODE, ANYWHERE, NodeFilter, Owner, Scope, Shape, TaskGroup
from slotwise.model.refusal import Refusal
from slotwise.model.resources import CPUS, FOREVER
from slotwise.queue.lifetimes import Lifetimes

WHOLE_MACHINE = Scope(exclusive=True)
MOST_KEPT = 1024
"""Lines are kept for equal jobs to come. Past so many, those without jobs are dropped."""

Kind = tuple[Owner, tuple[tuple[str, int], ...], int | None, bool, int, frozenset[str]]


@dataclass(frozen=True)
class Ask:
    """One task of a job. It runs on one node or slot."""

    owner: Owner
    resources: dict[str, int]
    """With no entry of 0."""
    limit: int | None
    submit: int
    is_array: bool
    max_running: int = 0
    whole_machine: bool = False
    seconds: int = 0
    """What a node that has an end must have left: the limit, or else an estimate."""
    avoided: frozenset[str] = frozenset()
    """Nodes that it is not to go to for now."""
    chosen_gpus: tuple[str, ...] = ()
    """It waits for these, unless too many of them are withheld."""


class Demand:
    """A job with tasks that wait or run."""

    __slots__ = ("ask", "grants", "group", "held_back", "is_put_off", "job", "stopping", "wanted")

    def __init__(self, ask: Ask, group: JobGroup, job: Job) -> None:
        self.ask = ask
        self.group = group
        """The one for its kind of ask. An array's job is in a group of its own."""
        self.job = job
        self.wanted = 0
        self.grants = 0
        self.stopping = 0
        """Its grants that were preempted. The engine has their tasks waiting again, as in a replay."""
        self.held_back = 0
        """Its tasks that the engine has started, and that have no grant yet."""
        self.is_put_off = False
        """Its next task has room but may not start yet, so it asks for no more."""


class JobGroups:
    """One engine's group for each kind of ask."""

    def __init__(self, cluster: Cluster, engine: Engine, lifetimes: Lifetimes) -> None:
        self._engine = engine
        self._lifetimes = lifetimes
        self._pool_cpus = cluster.total(CPUS) if cluster.is_pool else 0
        self._lines: dict[Kind, JobGroup] = {}
        self._jobs: dict[JobGroup, int] = {}
        """How many open jobs each has."""
        self._prune_at = MOST_KEPT

    def group(self, ask: Ask) -> JobGroup:
        kind = (
            ask.owner,
            tuple(ask.resources.items()),
            ask.limit,
            ask.whole_machine,
            ask.seconds,
            ask.avoided,
        )
        group = self._lines.get(kind)
        if group is None:
            if len(self._lines) >= self._prune_at:
                self._prune()
            nodes = self._lifetimes.nodes_for(FOREVER if ask.whole_machine else ask.seconds, ask.avoided)
            shapes = [self.shape(ask, ask.whole_machine, nodes or ANY_NODE)]
            group = (
                JobGroup(shapes, ask.owner, []) if nodes is None else self._engine.group(shapes, ask.owner)
            )
            self._lines[kind], self._jobs[group] = group, 0
        return group

    def count(self, group: JobGroup, jobs: int) -> None:
        self._jobs[group] += jobs

    def shape(self, ask: Ask, whole_machine: bool, nodes: NodeFilter = ANY_NODE) -> Shape:
        """A pool has no nodes to take whole, so there a whole machine is all its cpus."""
        resources = (
            {CPUS: 1} | ask.resources | ({CPUS: self._pool_cpus} if whole_machine and self._pool_cpus else {})
        )
        limit = FOREVER if ask.limit is None else ask.limit
        return Shape([TaskGroup(1, resources, 1, nodes)], limit, WHOLE_MACHINE if whole_machine else ANYWHERE)

    def refusal(self, ask: Ask) -> Refusal | None:
        group = self.group(ask)
        return None if self._engine.can_run(group) else self._engine.refusal(group)

    def _prune(self) -> None:
        for kind, group in list(self._lines.items()):
            if not self._jobs[group]:
                del self._lines[kind], self._jobs[group]
        self._prune_at = max(MOST_KEPT, 2 * len(self._lines))
