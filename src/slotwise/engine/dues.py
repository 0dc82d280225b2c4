"""What each class of a tier is due: the weighted max-min shares, if work could be divided freely.

All classes grow in proportion to their weights. One stops when it has all that it asks for, or when
a resource that it needs runs out in its pool or in one around it.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.shares import ClassShare

SPENT: Final = 1e-12


class Dues:
    def __init__(self, classes: list[ClassShare], capacities: list[list[int]]) -> None:
        """`capacities` has each pool's resources, those of its subpools included."""
        self.stale = False
        self._classes: Final = vec[ClassShare](classes)
        self._resources: Final[i64] = len(capacities[0])
        self._capacity: Final = vec[float]([float(amount) for pool in capacities for amount in pool])
        self._left: Final = self._capacity[:]
        self._rates: Final = self._capacity[:]
        self._growing: Final = vec[bool]([False] * len(classes))

    def refresh(self) -> None:
        if self.stale:
            self.stale = False
            tier: i64 = -1
            for each in self._classes:
                if each.tier != tier and each.preemptible:
                    tier = each.tier
                    self._share_out(tier)

    def _share_out(self, tier: i64) -> None:
        for cell in range(len(self._left)):
            self._left[cell] = self._capacity[cell]
        growing: i64 = 0
        for number in range(len(self._classes)):
            each = self._classes[number]
            self._growing[number] = each.tier == tier and each.tasks > 0
            growing += i64(self._growing[number])
            if each.tier == tier:
                each.due = 0.0
            elif each.used and (each.tier < tier or not each.preemptible):
                self._add(self._left, each, each.held, -1.0)
        while growing:
            growing = self._grow(self._step())

    def _step(self) -> float:
        """How far the classes can grow, for each unit of weight, until one must stop."""
        rates, step = self._rates, 1e300
        for cell in range(len(rates)):
            rates[cell] = 0.0
        for number in range(len(self._classes)):
            if self._growing[number]:
                each = self._classes[number]
                step = min(step, (each.demand - each.due) / each.weight)
                self._add(rates, each, each.wanted, each.weight / each.demand)
        for cell in range(len(rates)):
            if rates[cell] > 0:
                step = min(step, self._left[cell] / rates[cell])
        return max(step, 0.0)

    def _grow(self, step: float) -> i64:
        """Take a step, and return how many classes can still grow."""
        for cell in range(len(self._left)):
            self._left[cell] -= step * self._rates[cell]
        growing: i64 = 0
        for number in range(len(self._classes)):
            if self._growing[number]:
                each = self._classes[number]
                each.due += step * each.weight
                self._growing[number] = each.due < each.demand * (1 - SPENT) and not self._has_run_out(each)
                growing += i64(self._growing[number])
        return growing

    def _has_run_out(self, each: ClassShare) -> bool:
        for pool in each.pools:
            for resource in range(self._resources):
                cell = pool * self._resources + resource
                if each.wanted[resource] > 0 and self._left[cell] <= self._capacity[cell] * SPENT:
                    return True
        return False

    def _add(self, cells: vec[float], each: ClassShare, amounts: vec[float], factor: float) -> None:
        for pool in each.pools:
            for resource in range(self._resources):
                cells[pool * self._resources + resource] += amounts[resource] * factor
