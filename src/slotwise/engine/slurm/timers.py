"""When Slurm's two schedulers run. Each waits for news, and for its interval to have passed."""

from typing import Final

from mypy_extensions import i64

from slotwise.model.resources import FOREVER, round_up
from slotwise.model.slurm import Passes

LULL: Final = 86_400


class Timer:
    def __init__(self, interval: i64, now: i64) -> None:
        self.due: i64 = FOREVER
        self.last = now
        self._interval: Final = interval

    def ask(self, now: i64) -> None:
        """No pass is made while no job waits, so one that was due is taken as made."""
        if self.due < now:
            self.last, self.due = self.due, FOREVER
        if self._interval < FOREVER:
            self.due = min(self.due, max(now, self.last + self._interval))

    def ask_in_step(self, now: i64) -> None:
        """For a pass that Slurm makes whether or not there is news."""
        if self._interval < FOREVER:
            due = self.last + round_up(max(1, now - self.last), self._interval)
            self.due = due if self.due < now else min(self.due, due)

    def due_after(self, now: i64) -> i64:
        return self.due if self.due > now else i64(FOREVER)

    def take(self, now: i64) -> bool:
        if self.due != now:
            return False
        self.last, self.due = now, FOREVER
        return True


class Timers:
    def __init__(self, passes: Passes, now: i64) -> None:
        has_main = passes.sched_interval > 0 or not passes.backfill
        self.short: Final = Timer(
            passes.batch_sched_delay if has_main else FOREVER, now - passes.batch_sched_delay
        )
        """The main scheduler, as deep as default_queue_depth."""
        self.full: Final = Timer(max(1, passes.sched_interval) if has_main else FOREVER, now)
        self.backfill: Final = Timer(passes.bf_interval if passes.backfill else FOREVER, now)
        self._last_job = now

    def next_review(self, now: i64) -> i64:
        """Of priorities. In a long lull they grow ever rarer, so that no run is too long to replay."""
        quiet = now - self._last_job
        return now + quiet if quiet > LULL else now

    def note_job(self, now: i64) -> None:
        """One has arrived or ended."""
        self._last_job = now
        self.short.ask(now)
        self.backfill.ask(now)

    def note_change(self, now: i64) -> None:
        """Of priorities or reservations."""
        self.full.ask_in_step(now)
        self.backfill.ask(now)

    def next_time(self, now: i64) -> i64:
        return min(self.short.due_after(now), self.full.due_after(now), self.backfill.due_after(now))
