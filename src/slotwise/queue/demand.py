"""What the queue's jobs ask for, and the same in the engine's terms."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Final

from slotwise.common.card_resources import on_cards
from slotwise.common.site_features import site_features
from slotwise.engine import Engine, Job, JobGroup
from slotwise.model.cluster import Cluster
from slotwise.model.job import ANY_NODE, ANYWHERE, NodeFilter, Owner, Scope, Shape, TaskGroup
from slotwise.model.refusal import Refusal
from slotwise.model.resources import CPUS, FOREVER, GPUS
from slotwise.queue.card_sharing import CardResources


class NodeLifetimes:
    """Which nodes a task may go to, where some have an end, as pilots do."""

    def __init__(self, cluster: Cluster, ends: dict[str, int], now: int) -> None:
        self.now = now
        self.good_until: int = FOREVER
        """Afterwards, a node has too little time left for a filter that names it."""
        self._ends = ends
        self._lasting = frozenset(node.name for node in cluster.nodes if node.name not in ends)
        self._filters: dict[tuple[int, frozenset[str]], NodeFilter | None] = {}

    def nodes_for(self, seconds: int, avoided: frozenset[str]) -> NodeFilter | None:
        """Those with so much time left. None if there are none."""
        if not self._ends:
            return ANY_NODE
        if (seconds, avoided) not in self._filters:
            ends = {name: end for name, end in self._ends.items() if end - seconds >= self.now}
            self.good_until = min([self.good_until, *(end - seconds for end in ends.values())])
            hosts = self._lasting.union(ends) - avoided
            self._filters[seconds, avoided] = NodeFilter(hosts=hosts) if hosts else None
        return self._filters[seconds, avoided]


WHOLE_MACHINE = Scope(exclusive=True)
MOST_KEPT = 1024
"""Groups are kept for equal jobs to come. Past so many, those without jobs are dropped."""

Kind = tuple[
    Owner, tuple[tuple[str, int], ...], int | None, bool, int, frozenset[str], int, tuple[str, ...], str
]


@dataclass(frozen=True)
class Requirements:
    """What one task of a job needs. It runs on one node or slot."""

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
    priority: int = 0
    is_local: bool = False
    """It goes to no node that has an end."""
    gpu_memory: int = 0
    """The MB that it needs of its one GPU, which it shares. 0 is whole ones."""
    site: str = ""
    """It goes only to that site's pilots."""


class JobDemand:
    """A job with tasks that wait or run."""

    __slots__ = (
        "grants",
        "group",
        "held_back",
        "id",
        "is_deferred",
        "job",
        "needs",
        "place",
        "stopping",
        "wanted",
    )

    def __init__(self, number: int, needs: Requirements, group: JobGroup, job: Job) -> None:
        self.id = number
        self.place = (job.number, needs.submit)
        """The number and the submit time that the engine knows it by. At first they are its own."""
        self.needs = needs
        self.group = group
        """The one for its kind of requirements. An array's job is in a group of its own."""
        self.job = job
        self.wanted = 0
        self.grants = 0
        self.stopping = 0
        """Its grants that were preempted. The engine has their tasks waiting again, as in a replay."""
        self.held_back = 0
        """Its tasks that the engine has started, and that have no grant yet."""
        self.is_deferred = False
        """Its next task has room but may not start yet, so it asks for no more."""


class JobGroups:
    """One engine's group for each kind of requirements."""

    def __init__(
        self,
        cluster: Cluster,
        engine: Engine,
        lifetimes: NodeLifetimes,
        cards: CardResources | None = None,
        withheld: Collection[str] = (),
    ) -> None:
        """With `cards`, the cluster has them as resources, and no job is to take the `withheld` ones."""
        self._cluster, self._cards, self._withheld = cluster, cards, frozenset(withheld)
        self._with_cards: set[JobGroup] = set()
        self._engine = engine
        self._lifetimes = lifetimes
        self._pool_cpus = cluster.total(CPUS) if cluster.is_pool else 0
        self._groups: dict[Kind, JobGroup] = {}
        self._jobs: dict[JobGroup, int] = {}
        """How many open jobs each has."""
        self._prune_at = MOST_KEPT

    def group(self, needs: Requirements) -> JobGroup:
        kind = (
            needs.owner,
            tuple(needs.resources.items()),
            needs.limit,
            needs.whole_machine,
            FOREVER if needs.is_local else needs.seconds,
            needs.avoided,
            needs.gpu_memory,
            needs.chosen_gpus if self._cards else (),
            needs.site,
        )
        group = self._groups.get(kind)
        if group is None:
            if len(self._groups) >= self._prune_at:
                self._prune()
            nodes = self._lifetimes.nodes_for(
                FOREVER if needs.whole_machine or needs.is_local else needs.seconds, needs.avoided
            )
            allowed = nodes or ANY_NODE
            allowed = replace(allowed, features=site_features(needs.site)) if needs.site else allowed
            shape = self.shape(needs, needs.whole_machine, allowed)
            if nodes is None:
                group = JobGroup([shape], needs.owner, [])
            elif self._cards and GPUS in needs.resources and not needs.whole_machine:
                group = self._group_on_cards(shape, needs, self._cards)
            else:
                group = self._engine.group([shape], needs.owner)
            self._groups[kind], self._jobs[group] = group, 0
        return group

    def count(self, group: JobGroup, jobs: int) -> None:
        self._jobs[group] += jobs
        if self._cards and self._jobs[group] == jobs and group in self._with_cards:
            self._cards.order(group)

    def shape(self, needs: Requirements, whole_machine: bool, nodes: NodeFilter = ANY_NODE) -> Shape:
        """A pool has no nodes to take whole, so there a whole machine is all its cpus."""
        resources = (
            {CPUS: 1}
            | needs.resources
            | ({CPUS: self._pool_cpus} if whole_machine and self._pool_cpus else {})
        )
        limit = FOREVER if needs.limit is None else needs.limit
        return Shape([TaskGroup(1, resources, 1, nodes)], limit, WHOLE_MACHINE if whole_machine else ANYWHERE)

    def refusal(self, needs: Requirements) -> Refusal | None:
        group = self.group(needs)
        return None if self._engine.can_run(group) else self._engine.refusal(group)

    def order_cards(self) -> None:
        """After their use has changed."""
        for group in self._with_cards:
            if self._cards and self._jobs[group]:
                self._cards.order(group)

    def _group_on_cards(self, shape: Shape, needs: Requirements, cards: CardResources) -> JobGroup:
        """On the GPUs that it has chosen, or else on any."""
        usable = cards.names.keys() - self._withheld
        for devices in (usable.intersection(needs.chosen_gpus), usable)[not needs.chosen_gpus :]:
            if shapes := on_cards(
                shape, self._cluster, needs.gpu_memory, map(cards.names.__getitem__, devices)
            ):
                break
        else:
            return JobGroup([shape], needs.owner, [])
        group = self._engine.group(shapes, needs.owner)
        self._with_cards.add(group)
        return group

    def _prune(self) -> None:
        for kind, group in list(self._groups.items()):
            if not self._jobs[group]:
                del self._groups[kind], self._jobs[group]
                self._with_cards.discard(group)
        self._prune_at = max(MOST_KEPT, 2 * len(self._groups))


UNKNOWN_RUN_TIME: Final = 30
"""Seconds that a pilot must have left for a task of which nothing is known."""


class RunTimeEstimate:
    """How long a job's tasks take, as far as those that have ended tell."""

    __slots__ = ("longest", "usual")

    def __init__(self, seconds: float) -> None:
        self.usual = self.longest = seconds

    def note(self, seconds: float, weight: float = 0.2) -> None:
        self.usual += weight * (seconds - self.usual)
        self.longest = max(self.longest, seconds)

    def allowance(self) -> int:
        """Never beyond what a task has taken, or a job could come to fit no pilot though all its tasks do."""
        return int(min(1.5 * self.usual, self.longest)) + 2
