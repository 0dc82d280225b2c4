"""The allocator's side of `common.card_resources`: the machine with cards as resources, and their order."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import replace
from typing import Final

from slotwise.common import units
from slotwise.common.card_resources import (
    SHARDS_PER_CARD,
    UNSHAREABLE,
    card_resource,
    cards_in,
    shards_of,
)
from slotwise.engine import JobGroup, Request
from slotwise.model.classes import JobClass
from slotwise.model.cluster import Cluster, Node, slot_name
from slotwise.model.resources import GPU_PARTS, GPUS, SHARDS
from slotwise.queue.devices import Place, devices_by_slot
from slotwise.queue.gpu_tools.cards import Card

Rank = tuple[int, ...]


class CardResources:
    """The cards of the queue's own machine, each with its resource, and how much of it tasks hold."""

    def __init__(self, cards: Sequence[Card]) -> None:
        self.cards: Final = tuple(cards)
        self.names: Final = {card.id: card_resource(card.label) for card in cards}
        self.sizes: Final = {self.names[card.id]: card.memory or UNSHAREABLE for card in cards}
        self.has_mig: Final = any(_is_mig(card) for card in cards)
        self.ids: Final = {name: device for device, name in self.names.items()}
        self._held: Counter[str] = Counter()
        self._last: set[str] = set()

    def refusal(self, count: int, memory: int) -> str:
        """Why no cards here could ever hold a task, or ""."""
        whole = sum(not _is_mig(card) for card in self.cards)
        if whole < count <= len(self.cards) and count > 1:
            return f"needs {count} GPUs that are not MIG devices, since a process can use only one of those"
        if self.cards and UNSHAREABLE not in self.sizes.values() and memory > max(self.sizes.values()):
            largest = max(self.sizes.values())
            return (
                f"needs {memory:,} MB of one GPU, and the largest has {largest:,} MB ({units.size(largest)})"
            )
        return ""

    def restated(self, cluster: Cluster, pilots: Container[str]) -> Cluster:
        """With these resources, and with limits on GPUs that count parts of them too."""
        nodes = tuple(node if node.name in pilots else self._on_node(node) for node in cluster.nodes)
        limits = tuple(replace(each, most=_in_parts(each.most)) for each in cluster.policy.limits)
        classes = tuple(_with_caps(each, cluster) for each in cluster.sharing.classes)
        policy, sharing = replace(cluster.policy, limits=limits), replace(cluster.sharing, classes=classes)
        return replace(cluster, nodes=nodes, policy=policy, sharing=sharing)

    def held_by(self, resources: dict[str, int], devices: Sequence[str], memory: int) -> dict[str, int]:
        """What a task holds that runs on these devices."""
        whole = {name: self.sizes[name] for each in devices if (name := self.names.get(each))}
        if not (memory and len(whole) == 1):
            return resources | whole | {GPU_PARTS: resources[GPUS] * SHARDS_PER_CARD}
        ((name, size),) = whole.items()
        shards = shards_of(memory, size)
        return resources | {GPUS: 0, SHARDS: shards, GPU_PARTS: shards, name: min(memory, size)}

    def note_use(self, holds: Iterable[dict[str, int]], last: Collection[str]) -> bool:
        """The `last` devices are to be taken for want of others. Says whether any order may have changed."""
        held: Counter[str] = Counter()
        for amounts in holds:
            held.update(cards_in(amounts))
        before = (self._held, self._last)
        self._held, self._last = held, {self.names[each] for each in last if each in self.names}
        return before != (self._held, self._last)

    def order(self, group: JobGroup) -> None:
        """The engine takes a job's first request that fits, and with no start in sight claims its first."""
        group.requests.sort(key=lambda request: (self._rank(group, request), request.shape))

    def lack(self, group: JobGroup, request: Request) -> Rank:
        """How far a request is from fitting: the cards that lack room, and the shards that they lack."""
        short = [
            -((self.sizes[name] - self._held[name] - amount) * SHARDS_PER_CARD // self.sizes[name])
            for name, amount in _cards_of(group, request).items()
            if self._held[name] + amount > self.sizes[name]
        ]
        return len(short), sum(short)

    def _rank(self, group: JobGroup, request: Request) -> Rank:
        """A sharer goes to a card that is shared already, and of those to the fullest."""
        cards = _cards_of(group, request)
        if not cards:  # on a pilot
            return (0, 0, 2)
        is_sharer = SHARDS in group.shapes[request.shape].groups[0].per_task
        room = sum(self.sizes[name] - self._held[name] for name in cards)
        is_empty = not any(self._held[name] for name in cards)
        return *self.lack(group, request), not self._last.isdisjoint(cards), is_empty, room * is_sharer

    def _on_node(self, node: Node) -> Node:
        by_slot = {name: devices.get(GPUS, ()) for name, devices in devices_by_slot(node).items()}
        slots = tuple(self._on(slot, by_slot[slot_name(slot.name, node.name)]) for slot in node.slots)
        return replace(self._on(node, [each for ids in by_slot.values() for each in ids]), slots=slots)

    def _on(self, place: Place, devices: Sequence[str]) -> Place:
        cards = {name: self.sizes[name] for each in devices if (name := self.names.get(each))}
        shards = dict.fromkeys((SHARDS, GPU_PARTS), place.resources.get(GPUS, 0) * SHARDS_PER_CARD)
        return replace(place, resources=place.resources | shards | cards) if cards else place


def _is_mig(card: Card) -> bool:
    return card.id.startswith("MIG-")


def _cards_of(group: JobGroup, request: Request) -> dict[str, int]:
    return cards_in(group.shapes[request.shape].groups[0].per_task)


def _in_parts(most: dict[str, int]) -> dict[str, int]:
    return most | {GPU_PARTS: most[GPUS] * SHARDS_PER_CARD} if GPUS in most else most


def _with_caps(given: JobClass, cluster: Cluster) -> JobClass:
    """A cap on a class's share of every resource would keep it from taking all of any one card."""
    caps = dict(given.cap)
    for name in {name for node in cluster.nodes for name in node.resources} if given.cap_share else ():
        most = int(cluster.total(name) * given.cap_share + 1e-9)
        caps[name] = min(most, caps.get(name, most))
    return replace(given, cap=_in_parts(caps), cap_share=0.0)
