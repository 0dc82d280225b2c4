"""How the engine is told of GPUs that jobs share, or that are not alike: each card is a resource of its node.

A card's resource is its memory. A job that shares a card needs some of one such resource, and one that takes
whole cards all of several, so each has one shape for each choice of cards. The one fit test then keeps every
card within its memory, and plans hold particular cards. Shares and limits count a job's part in SHARDS.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from math import comb
from typing import Final

from slotwise.model.cluster import Cluster
from slotwise.model.job import NodeFilter, Shape, TaskGroup
from slotwise.model.resources import GPU_PARTS, GPUS, SHARDS

SHARDS_PER_CARD: Final = 1000
UNSHAREABLE: Final = 1
"""The amount of a card whose memory is not known. Any job takes all of it."""
MOST_CHOICES: Final = 256
"""Of cards for one job, which is all that ten cards offer. Beyond it, a job's cards are neighbours."""
_PREFIX: Final = f"{GPU_PARTS} "
"""With it, the engine takes a card for a cap, which counts in no share."""


def card_resource(label: str) -> str:
    return _PREFIX + label


def cards_in(resources: Mapping[str, int]) -> dict[str, int]:
    return {name: amount for name, amount in resources.items() if name.startswith(_PREFIX)}


def label_of(resource: str) -> str:
    return resource.removeprefix(_PREFIX)


def may_go_together(cards: Mapping[str, int], count: int) -> list[str]:
    """Those of which a job may have so many. A process sees only one MIG device, whose label has a colon."""
    return [name for name in cards if count == 1 or ":" not in name]


def shards_of(memory: int, card_memory: int) -> int:
    """Rounded down, so that they never bind before the memory does."""
    return SHARDS_PER_CARD if card_memory <= UNSHAREABLE else max(SHARDS_PER_CARD * memory // card_memory, 1)


def on_cards(
    shape: Shape, cluster: Cluster, memory: int = 0, among: Iterable[str] | None = None
) -> list[Shape]:
    """The ways in which a task gets its GPUs: whole, or so many MB of one. Empty if it has none.

    `among` are the cards that it may take. On a node that has no cards as resources, it takes whole ones.
    """
    group, usable = shape.groups[0], None if among is None else set(among)
    is_one_task = len(shape.groups) == group.tasks == 1 and not shape.scope.exclusive
    if not (is_one_task and group.per_task.get(GPUS) and has_cards(cluster)):
        return [shape]
    places = {
        node.name: [cards_in(each.resources) for each in node.slots or [node]] for node in cluster.nodes
    }
    others = frozenset(n.name for n in cluster.nodes if n.resources.get(GPUS) and not any(places[n.name]))
    rest = {name: amount for name, amount in group.per_task.items() if name != GPUS}
    choices = [
        TaskGroup(1, rest | taken, 1, group.nodes)
        for slots in places.values()
        for cards in slots
        for taken in _choices(cards, usable, group.per_task[GPUS], memory)
    ]
    if hosts := others & group.nodes.hosts if group.nodes.hosts else others:
        choices.append(TaskGroup(1, group.per_task, 1, NodeFilter(group.nodes.features, hosts=hosts)))
    return [Shape([each], shape.limit, shape.scope) for each in choices]


def off_cards(shape: Shape) -> tuple[Shape, int]:
    """What one of those ways was made from: the shape, and the MB that it needs of a card that it shares."""
    group = shape.groups[0]
    if not (cards := cards_in(group.per_task)):
        return shape, 0
    rest = {name: amount for name, amount in group.per_task.items() if name != SHARDS and name not in cards}
    memory = 0 if GPUS in rest else max(cards.values())
    return Shape([TaskGroup(1, {GPUS: 1} | rest, 1, group.nodes)], shape.limit, shape.scope), memory


def has_cards(cluster: Cluster) -> bool:
    """Only the queue's own machine can, which is its first node."""
    return any(cards_in(node.resources) for node in cluster.nodes[:1])


def without_cards(cluster: Cluster) -> Cluster:
    """A snapshot's cluster for a replay, where jobs name no cards."""
    if not has_cards(cluster):
        return cluster
    machine = cluster.nodes[0]
    gone = {SHARDS, GPU_PARTS, *cards_in(machine.resources)}

    def rest(amounts: dict[str, int]) -> dict[str, int]:
        return {name: amount for name, amount in amounts.items() if name not in gone}

    slots = tuple(replace(slot, resources=rest(slot.resources)) for slot in machine.slots)
    nodes = (replace(machine, resources=rest(machine.resources), slots=slots), *cluster.nodes[1:])
    limits = tuple(replace(each, most=rest(each.most)) for each in cluster.policy.limits)
    return replace(cluster, nodes=nodes, policy=replace(cluster.policy, limits=limits))


def _choices(
    cards: dict[str, int], usable: set[str] | None, count: int, memory: int
) -> Iterator[dict[str, int]]:
    names = [name for name in may_go_together(cards, count) if usable is None or name in usable]
    if not memory:
        yield from ({GPUS: count} | {name: cards[name] for name in each} for each in _subsets(names, count))
        return
    for name in sorted(names, key=cards.__getitem__):
        if memory <= cards[name] or cards[name] == UNSHAREABLE:
            yield {SHARDS: shards_of(memory, cards[name]), name: min(memory, cards[name])}


def _subsets(names: Sequence[str], count: int) -> Iterable[Sequence[str]]:
    if count > len(names) or comb(len(names), count) <= MOST_CHOICES:
        return combinations(names, min(count, len(names) + 1))
    return ([*names, *names][first : first + count] for first in range(len(names)))
