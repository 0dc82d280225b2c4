"""What each node adds to the backfill windows, or why it adds nothing."""

from dataclasses import dataclass, replace
from typing import Literal

from slotwise.advice.outlook import Outlook
from slotwise.advice.windows import PartitionWindows, WindowQuery, partitions_for
from slotwise.common.refusals import word
from slotwise.engine import NodeHold, Step
from slotwise.model.cluster import Node
from slotwise.model.job import NodeFilter
from slotwise.model.resources import CPUS, DISK, FOREVER, GPUS, MEMORY, SWAP

Cause = Literal[
    "", "down", "partition", "features", "build", "busy", "resources", "plan", "reservation", "hidden", "rule"
]


@dataclass(frozen=True)
class FreeStep:
    """What stays free on a node for some time."""

    cpus: int
    """The cpus."""
    memory: int
    """The memory."""
    disk: int
    """The disk."""
    swap: int
    """The swap space."""
    gpus: int
    """The GPUs."""
    seconds: int | None
    """For how long from now. None is no limit."""


@dataclass(frozen=True)
class NodeOffer:
    """What one node or slot offers."""

    name: str
    """Its name."""
    steps: tuple[FreeStep, ...] = ()
    """What stays free, with the widest and shortest first."""
    cause: Cause = ""
    """Why there is no step, or else what ends the first one."""
    reason: str = ""
    """The same in words that follow the node's name."""
    blocker: str = ""
    """The planned job or the reservation that is in the way."""
    blocked_in: int | None = None
    """Seconds until it begins."""


def offers(outlook: Outlook, query: WindowQuery) -> list[NodeOffer]:
    """For each node or slot, in the cluster's order. In several partitions, its longest offer counts."""
    nodes = _Nodes(outlook, query)
    found = []
    for node in outlook.snapshot.cluster.nodes:
        found += [nodes.offer(node, slot) for slot in outlook.state.slots_named([node.name])]
        if not node.available:
            found.append(NodeOffer(node.name, (), "down", f"is out of service {node.state}".strip()))
    return found


class _Nodes:
    """Works out the offer of one node at a time."""

    def __init__(self, outlook: Outlook, query: WindowQuery) -> None:
        self._state, self._query = outlook.state, query
        self._surveys = [
            (each, PartitionWindows(outlook, query, each)) for each in partitions_for(outlook, query)
        ]
        self._shortest = max(1, query.min_seconds)
        self._owner = query.owner or outlook.snapshot.caller
        self._featured = self._state.node_index.matching(NodeFilter(query.features))
        self._built = self._state.node_index.matching(NodeFilter(comparisons=query.comparisons))
        self._node_holds: dict[int, dict[int, list[NodeHold]]] = {}

    def offer(self, machine: Node, node: int) -> NodeOffer:
        name = self._state.node_index.nodes[node].name
        surveys = [survey for partition, survey in self._surveys if machine.name in partition.nodes]
        if not surveys:
            where = f"partition {self._query.partition}" if self._query.partition else "any partition"
            return NodeOffer(name, (), "partition", f"is not in {where}")
        offering = [each for each in surveys if node in each.holes.steps]
        if not offering:
            return self._nothing(name, node, surveys[0])
        survey = max(offering, key=lambda each: each.holes.steps[node][-1].seconds)
        steps = survey.holes.steps[node]
        offer = NodeOffer(name, tuple(_free_step(step, survey.holes.free(step)) for step in steps))
        if steps[0].seconds == FOREVER:
            return offer
        return self._barred(offer, node, steps[0].seconds + 1, self._state.now + steps[0].seconds) or offer

    def _nothing(self, name: str, node: int, survey: PartitionWindows) -> NodeOffer:
        state = self._state
        if not self._featured >> node & 1:
            lacking = self._query.features - state.node_index.nodes[node].features
            return NodeOffer(name, (), "features", f"lacks the feature {', '.join(sorted(lacking))}")
        if not self._built >> node & 1:
            return NodeOffer(name, (), "build", "is not built as asked")
        barred = self._barred(NodeOffer(name), node, self._shortest, state.now)
        profile = state.fit.timeline.profiles[node]
        is_full = profile.free_now(0) <= 0 or (
            state.node_index.nodes[node].exclusive and profile.free_now(0) < profile.capacity[0]
        )
        if is_full and not (barred and barred.cause != "reservation" and barred.blocked_in == 0):
            return NodeOffer(name, (), "busy", "is busy")
        return barred or self._unusable(name, node, survey)

    def _unusable(self, name: str, node: int, survey: PartitionWindows) -> NodeOffer:
        state = self._state
        if state.blocker:
            return NodeOffer(
                name, (), "plan", f"waits for job {state.blocker}: no backfill", state.blocker, 0
            )
        group = state.group([survey.on_node], self._owner)
        if not group.requests:
            reason, detail = word(state.refusals([survey.on_node], self._owner)[0])
            return NodeOffer(name, (), "rule", f"takes no such job, which {reason} ({detail})")
        need, profile = group.requests[-1].chunks[0].need, state.fit.timeline.profiles[node]
        short = [
            f"{max(0, profile.free_now(column))} of the {need[column]} {resource} asked for"
            for column, resource in enumerate(state.resources)
            if resource != CPUS and profile.free_now(column) < need[column]
        ]
        return NodeOffer(name, (), "resources", f"has only {' and '.join(short)}" if short else "has no room")

    def _barred(self, offer: NodeOffer, node: int, limit: int, since: int) -> NodeOffer | None:
        """With the plan or reservation that is in the way of a job of that limit, if one is."""
        state = self._state
        end = state.now + limit + state.margin + state.scheduler.cycle
        node_holds = [
            node_hold for node_hold in self._node_holds_on(limit).get(node, []) if node_hold.start < end
        ]
        if not node_holds:
            return None
        node_hold = next((each for each in node_holds if each.start >= since), node_holds[-1])
        wait = node_hold.start - state.now
        if node_hold.kind in ("hidden", "too many plans"):
            return replace(offer, cause="hidden", reason="is likely kept for another job", blocked_in=wait)
        cause: Cause = "plan" if node_hold.kind == "plan" else "reservation"
        reason = f"is kept for {'job' if cause == 'plan' else 'reservation'} {node_hold.name}"
        return replace(offer, cause=cause, reason=reason, blocker=node_hold.name, blocked_in=wait)

    def _node_holds_on(self, limit: int) -> dict[int, list[NodeHold]]:
        admitting = sum(limit <= each.access.max_time for each in self._state.snapshot.cluster.reservations)
        if admitting not in self._node_holds:
            by_node = self._node_holds[admitting] = {}
            for node_hold in self._state.node_holds_for(self._owner, limit):
                for node in node_hold.nodes:
                    by_node.setdefault(node, []).append(node_hold)
        return self._node_holds[admitting]


def _free_step(step: Step, free: dict[str, int]) -> FreeStep:
    memory, disk, swap, gpus = (free.get(name, 0) for name in (MEMORY, DISK, SWAP, GPUS))
    return FreeStep(step.cpus, memory, disk, swap, gpus, None if step.seconds == FOREVER else step.seconds)
