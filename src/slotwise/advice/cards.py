"""A queue whose cards are shared, as windows see it: they count GPUs, and name none."""

from dataclasses import replace

from slotwise.common.card_resources import cards_in, has_cards, may_go_together
from slotwise.engine import totals_of
from slotwise.model.cluster import slot_name
from slotwise.model.resources import FOREVER, GPU_PARTS, GPUS, SHARDS
from slotwise.model.snapshot import Snapshot

Holds = dict[str, dict[str, int]]


def in_whole_cards(snapshot: Snapshot, count: int) -> Snapshot:
    """For a job that takes so many: a shared card is held whole by the job that is the last to leave it."""
    if not (count and has_cards(snapshot.cluster)):
        return snapshot
    taken: set[str] = set()
    unexplained = _counted(snapshot.unexplained, count, taken)
    running = [
        replace(job, holds=_counted(job.holds, count, taken), charged=job.charged or totals_of(job.holds))
        for job in sorted(snapshot.running, key=lambda job: -(job.end or FOREVER))
    ]
    waiting = [
        replace(job, planned_holds=_counted(job.planned_holds, count, set())) for job in snapshot.waiting
    ]
    machine = snapshot.cluster.nodes[0]
    slots = {slot_name(slot.name, machine.name): slot.resources for slot in machine.slots}
    for name, resources in (slots or {machine.name: machine.resources}).items():
        cards = cards_in(resources)
        if apart := len(cards) - len(may_go_together(cards, count)):
            held = unexplained.get(name, {})
            unexplained[name] = held | {GPUS: held.get(GPUS, 0) + apart}
    return replace(snapshot, running=running, waiting=waiting, unexplained=unexplained)


def _counted(holds: Holds, count: int, taken: set[str]) -> Holds:
    """With the GPUs that are not `taken` yet, to which they are added."""
    found = {}
    for name, amounts in holds.items():
        cards = cards_in(amounts)
        own = set(may_go_together(cards, count)) - taken
        taken |= own
        rest = {resource: n for resource, n in amounts.items() if resource not in (SHARDS, GPU_PARTS)}
        found[name] = rest | {GPUS: len(own)} if cards else amounts
    return found
