"""Remembers the plans that a pass has withdrawn, since most of them are made again as they were."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import BackfillReservation, Job
from slotwise.engine.nodes import add_node, members, words_for
from slotwise.engine.placement.request import ENTRY
from slotwise.engine.timeline.timeline import NO_NODE, Timeline


class WithdrawnPlans:
    """Tells on which nodes a job can start as soon as its last plan had it, so that few need be searched.

    Those are the nodes that had room by then, those on which a job has ended since, and those of the plans
    before it that are not yet back in their places.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline: Final = timeline
        self._plans: Final[list[BackfillReservation]] = []
        self._freed: Final = vec[i64]([0] * words_for(len(timeline.profiles)))
        self._seen: i64 = 0

    def keep(self, plans: list[BackfillReservation]) -> None:
        """Before they are released, in the order in which they were made."""
        self._plans[:] = plans
        for word in range(len(self._freed)):
            self._freed[word] = 0
        self._seen = min([plan.seen for plan in plans])
        self._note_freed()

    def note_released(self) -> None:
        """What they themselves have freed is no news."""
        self._seen = self._timeline.version

    def forget(self) -> None:
        if self._plans:
            self._plans.clear()

    def plan_of(self, job: Job) -> BackfillReservation | None:
        for plan in self._plans:
            if plan.job is job:
                return plan if len(plan.useful) else None
        return None

    def nodes_for(self, plan: BackfillReservation) -> vec[i64]:
        self._note_freed()
        nodes, usable = self._freed[:], plan.request.chunks[0].usable.words
        for node in plan.useful:
            add_node(nodes, node)
        for earlier in self._plans[: self._plans.index(plan)]:
            _add_all(nodes, earlier.allocation)
        for word in range(len(nodes)):
            nodes[word] &= usable[word]
        return members(nodes)

    def note_made(self, before: BackfillReservation, plan: BackfillReservation) -> None:
        self._plans.remove(before)
        if plan.start != before.start or plan.allocation != before.allocation:
            _add_all(self._freed, before.allocation)

    def _note_freed(self) -> None:
        timeline = self._timeline
        node = timeline.first_freed(self._seen)
        while node != NO_NODE:
            add_node(self._freed, node)
            node = timeline.next_freed(node, self._seen)
        self._seen = timeline.version


def _add_all(nodes: vec[i64], allocation: vec[i64]) -> None:
    for entry in range(0, len(allocation), ENTRY):
        add_node(nodes, allocation[entry])
