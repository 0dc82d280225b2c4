"""When lines try to preempt.

A line tries as soon as it arrives or leads the queue. All others try in a sweep, at most once a
minute and only after something has changed. A line that finds nothing waits twice as long each time,
and then looks twice as far. Searches that find nothing use up an allowance, which ends a sweep early:
so their cost stays in proportion to the number of jobs, however many lines are stuck.
"""

from typing import Final

from mypy_extensions import i64

from slotwise.engine.jobs import Line, Run
from slotwise.engine.preemptor import Preemptor
from slotwise.model.resources import FOREVER

INTERVAL: Final = 60
LONGEST_WAIT: Final = 256 * INTERVAL
NODES_PER_SWEEP: Final = 128
MOST_SAVED: Final = 2048


class Rebalancing:
    def __init__(self, preemptor: Preemptor) -> None:
        self.preemptor: Final = preemptor
        self.next_sweep: i64 = FOREVER
        self._last_sweep: i64 = -FOREVER
        self._changes: i64 = 0
        self._allowance: i64 = 0

    def note_event(self) -> None:
        """A job has arrived or ended."""
        self.preemptor.entitlement.events += 1
        self.note_change()

    def begin_sweep(self, now: i64) -> bool:
        if now < self.next_sweep:
            return False
        self.next_sweep, self._last_sweep = FOREVER, now
        self._allowance = min(max(self._allowance, -MOST_SAVED) + NODES_PER_SWEEP, MOST_SAVED)
        return True

    def must_stop_sweep(self) -> bool:
        if self._allowance <= 0:
            self._ask_for_sweep(-FOREVER)
        return self._allowance <= 0

    def may_try(self, line: Line, now: i64) -> bool:
        if line.failed_at == self._changes or not self.preemptor.entitlement.may_find_any(line):
            return False
        if now < line.retry_at:
            self._ask_for_sweep(line.retry_at)
        return now >= line.retry_at

    def victims_for(self, line: Line, now: i64, is_charged: bool) -> list[Run]:
        if not self.may_try(line, now):
            return []
        victims = self.preemptor.victims_for(line, is_charged, max(1, 2 * line.retry_after // INTERVAL))
        if victims:
            line.retry_after = 0
            self.note_change()
            return victims
        line.retry_after = min(max(2 * line.retry_after, INTERVAL), LONGEST_WAIT)
        line.retry_at = now + line.retry_after
        self._allowance -= 1 + self.preemptor.looked_at
        if self.preemptor.gave_up and line.retry_after < LONGEST_WAIT:
            self._ask_for_sweep(line.retry_at)
        else:
            line.failed_at = self._changes
        return victims

    def note_change(self) -> None:
        self._changes += 1
        self._ask_for_sweep(-FOREVER)

    def _ask_for_sweep(self, time: i64) -> None:
        self.next_sweep = min(self.next_sweep, max(time, self._last_sweep + INTERVAL))
