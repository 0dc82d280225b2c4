"""`--priority`, which orders a user's own jobs and leaves other users' turns alone."""

from collections import Counter
from collections.abc import Iterable
from typing import Final, NamedTuple

from slotwise.model.job import Owner
from slotwise.model.resources import CPUS, MEMORY
from slotwise.queue.demand import JobDemand, Requirements


def trade_places(demands: Iterable[JobDemand]) -> None:
    """A user's waiting jobs take each other's places by their priority, so none takes another user's turn."""
    by_user: dict[str, list[JobDemand]] = {}
    for demand in sorted(demands, key=lambda each: each.id):
        if demand.wanted:
            by_user.setdefault(demand.needs.owner.user, []).append(demand)
    for own in by_user.values():
        places = sorted(each.place for each in own)
        for demand, place in zip(sorted(own, key=lambda each: -each.needs.priority), places, strict=True):
            demand.place = place


class _Rank(NamedTuple):
    priority: int
    is_array: bool
    resources: frozenset[str]
    """Beside cpus and memory. A job that waits for a GPU does not hold up one that needs none."""


class Precedence:
    """Which jobs stand back for their owner's higher ones.

    A policy of shares gives an array's tasks turns among the owner's other jobs, whatever their places.
    """

    def __init__(self) -> None:
        self._of_job: Final[dict[int, tuple[Owner, _Rank]]] = {}
        self._waiting: Final[dict[Owner, Counter[_Rank]]] = {}
        self._with_arrays: Final[set[Owner]] = set()

    def note(self, demand: JobDemand, could_start: bool) -> bool:
        """Says whether this may change which of its owner's jobs stand back."""
        old = self._of_job.pop(demand.id, None)
        new = (demand.needs.owner, _rank(demand.needs)) if could_start else None
        has_changed = False
        if new:
            self._of_job[demand.id] = new
            ranks = self._waiting.setdefault(new[0], Counter())
            ranks[new[1]] += 1
            has_changed = ranks[new[1]] == 1
        if old:
            ranks = self._waiting[old[0]]
            ranks[old[1]] -= 1
            if not ranks[old[1]]:
                del ranks[old[1]]
                has_changed = True
        if demand.needs.is_array:
            self._with_arrays.add(demand.needs.owner)
        return has_changed and demand.needs.owner in self._with_arrays

    def stands_back(self, needs: Requirements) -> bool:
        if needs.owner not in self._with_arrays:
            return False
        own = _rank(needs)
        return any(
            each.priority > own.priority
            and (each.is_array or own.is_array)
            and each.resources <= own.resources
            for each in self._waiting.get(needs.owner, ())
        )


def _rank(needs: Requirements) -> _Rank:
    return _Rank(needs.priority, needs.is_array, frozenset(needs.resources.keys() - {CPUS, MEMORY}))
