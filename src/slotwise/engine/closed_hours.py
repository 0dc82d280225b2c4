"""Closed hours, as limits: each is a counter that has something left only while jobs may start."""

import math
from typing import Final

from librt.vecs import append
from mypy_extensions import i64

from slotwise.engine.jobs import Charge, JobGroup, LimitCounter
from slotwise.engine.timeline.calendar import WEEK, Clock
from slotwise.model.cluster import ClosedHours
from slotwise.model.priority import JOBS
from slotwise.model.refusal import LimitHolder
from slotwise.model.resources import FOREVER

CLOSED_HOURS: Final = "closed hours"
"""The kind of such a counter's holder."""
PATIENCE: Final = 30
"""Closed hours may cover the week between them. So after this many changes of each in vain, passes stop."""


class Closure:
    """One set of closed hours in the engine's terms."""

    def __init__(self, given: ClosedHours) -> None:
        self.given: Final = given
        self.counter: Final = LimitCounter(LimitHolder(CLOSED_HOURS, given.name), JOBS, 1, False)
        self.group: JobGroup | None = None
        """Any one that they apply to."""
        self.next_change: i64 = -FOREVER

    def applies_to(self, group: JobGroup) -> bool:
        given = self.given
        return (
            group.totals[0] >= given.min_cpus
            and group.requests[0].time_limit >= given.min_time
            and (not given.classes or group.owner.job_class in given.classes)
            and (not given.partitions or group.partition() in given.partitions)
        )


class Closures:
    """A cluster's closed hours, which begin and end as time goes on."""

    def __init__(self, closed_hours: tuple[ClosedHours, ...], clock: Clock, now: i64) -> None:
        self.next_change: i64 = FOREVER
        self.changes_in_vain: i64 = 0
        """Since a job last started, or time last moved for another reason."""
        self._closures: Final = [Closure(each) for each in closed_hours]
        self._clock: Final = clock
        self.advance(now)

    def register(self, group: JobGroup) -> None:
        """For a group that has been measured."""
        for closure in self._closures:
            if closure.applies_to(group):
                charge = Charge(closure.counter, 0, True)
                charge.needed, closure.group = 1, group
                group.charges = append(group.charges, charge)

    def wake_time(self) -> i64:
        return self.next_change if self.changes_in_vain <= PATIENCE * len(self._closures) else i64(FOREVER)

    def advance(self, now: i64) -> list[Closure]:
        """Returns those that may have begun or ended."""
        due = [each for each in self._closures if each.next_change <= now]
        for closure in due:
            origin, pace = closure.given.pace
            date = origin + int((int(now) - origin) * pace)
            begins, ends = self._clock.windows(closure.given.weekly, date, date + 2 * WEEK)[0]
            closure.counter.left, change = (1, begins) if begins > date else (0, ends)
            closure.next_change = max(int(now) + 1, origin + math.ceil((change - origin) / pace))
        self.next_change = min([each.next_change for each in self._closures], default=FOREVER)
        self.changes_in_vain += 1
        return due
