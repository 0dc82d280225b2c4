"""The plans that are in force, in the order in which they were made."""

from typing import Final

from mypy_extensions import i64

from slotwise.engine.catalog import Catalog
from slotwise.engine.planner import Plan, Planner, is_behind
from slotwise.engine.queue import Queue
from slotwise.model.resources import FOREVER


class Agenda:
    def __init__(self, planner: Planner, queue: Queue, catalog: Catalog) -> None:
        self.plans: Final[list[Plan]] = []
        self.next_start: i64 = FOREVER
        self._planner: Final = planner
        self._queue: Final = queue
        self._catalog: Final = catalog
        self._claims: i64 = 0

    def add(self, plan: Plan) -> None:
        self.plans.append(plan)
        self._count(plan)

    def remove(self, plan: Plan) -> None:
        """Remove a lifted plan whose job starts some other way."""
        self.plans.remove(plan)
        self._planner.give_up(plan)
        self._forget_twins()

    def withdraw(self, stirred: bool) -> None:
        """Return to the queue the plans that are outranked, or that the first one's move may displace."""
        plans, queue = self.plans, self._queue
        before = len(plans)
        while plans and ((stirred and len(plans) > 1) or (queue.lines and queue.outranks(plans[-1].job))):
            plan = plans.pop()
            self._planner.lift(plan)
            self._give_up(plan)
        if len(plans) < before:
            self._forget_twins()

    def cancel(self, plan: Plan) -> None:
        """Return one plan's task to the queue."""
        self._planner.lift(plan)
        self.remove(plan)
        self._queue.put_back(plan.job)

    def remake(self) -> None:
        """Plan the same tasks anew and in the same order, since their starts cannot be kept."""
        for plan in self.plans:
            self._planner.lift(plan)
            self._planner.give_up(plan)
        self.plans[:] = [self._planner.make(plan.job, False) for plan in self.plans]
        self._recount()

    def improve(self) -> None:
        """Move each plan in turn to its earliest start, while the others stay."""
        if self._claims:
            self._lift_claims()
        self.next_start, self._claims = FOREVER, 0
        plans = self.plans
        place: i64 = 0
        previous = plans[0] if plans else None
        while previous is not None and place < len(plans):
            plan = plans[place]
            start = plan.start
            self._planner.improve(plan, previous)
            if plan.start < start:
                plan.twins = 0
            place += 1 + plan.twins
            if plan.start == previous.start and is_behind(plan, previous):
                previous.twins += 1 + plan.twins
                plan.twins = 0
            else:
                previous = plan
                self._count(plan)

    def pop_due(self, place: i64) -> tuple[Plan | None, i64]:
        """Remove the next plan, from this place on, whose start has come; and say where it stood."""
        plans = self.plans
        while place < len(plans):
            if plans[place].start == self.next_start:
                return plans.pop(place), place
            place += 1 + plans[place].twins
        self._recount()
        return None, place

    def _lift_claims(self) -> None:
        """A claim must not stand in the way of the plans before it."""
        lifted, self.plans[:] = self.plans[:], []
        for plan in lifted:
            if plan.start == FOREVER:
                self._planner.lift(plan)
            if plan.start < FOREVER or self._catalog.is_possible(plan.job.line):
                self.plans.append(plan)
            else:
                self._give_up(plan)  # it is refused when it reaches the front again

    def _give_up(self, plan: Plan) -> None:
        self._planner.give_up(plan)
        self._queue.put_back(plan.job)

    def _forget_twins(self) -> None:
        for plan in self.plans:
            plan.twins = 0
        self._recount()

    def _recount(self) -> None:
        self.next_start, self._claims = FOREVER, 0
        place: i64 = 0
        while place < len(self.plans):
            self._count(self.plans[place])
            place += 1 + self.plans[place].twins

    def _count(self, plan: Plan) -> None:
        self.next_start = min(self.next_start, plan.start)
        if plan.start == FOREVER:
            self._claims += 1
