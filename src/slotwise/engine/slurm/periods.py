"""Usage as Slurm counts it: once in each PriorityCalcPeriod, and from nothing after each reset.

What a job used in a period fades by as long as it ran then. If it ended in that period, it fades by
the whole period too, like all earlier usage.
"""

import math
from datetime import date, timedelta
from typing import Final

from mypy_extensions import i64

from slotwise.engine.calendar import Clock
from slotwise.engine.slurm.accounts import Accounts, Member
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import Multifactor

MONTHS: Final = {"monthly": 1, "quarterly": 3, "yearly": 12}


class Periods:
    def __init__(self, priority: Multifactor, accounts: Accounts, clock: Clock, now: i64) -> None:
        self.length: Final[i64] = priority.calc_period
        self.began = now
        self._weighed = now
        self._accounts: Final = accounts
        self._counts_usage: Final = priority.fair_share > 0
        self._decay: Final = math.log(2) / priority.half_life if priority.half_life else 0.0
        self._reset_period: Final = priority.reset_period
        self._clock: Final = clock
        self._next_reset = self._reset_after(now)

    def next_after(self, time: i64) -> i64:
        return time + self.length - (time - self.began) % self.length

    def catch_up(self, now: i64) -> bool:
        """Say whether priorities have been worked out anew."""
        self._advance(now)
        if self._weighed == self.began:
            return False
        self._weighed = self.began
        if self._counts_usage:
            self._accounts.weigh()
        return True

    def note_start(self, payer: Member, cost: float, now: i64) -> None:
        if self._counts_usage:
            self._advance(now)
            self._join(payer, cost, now)

    def note_end(self, payer: Member, cost: float, start: i64, now: i64) -> None:
        if not self._counts_usage:
            return
        self._advance(now)
        if start >= self.began:
            self._join(payer, -cost, start)
        used = cost * self._faded(now - max(start, self.began)) * self._fade(self.length)
        for member in payer.lineage:
            member.accrued += used
            member.steady -= cost if start < self.began else 0.0

    def _join(self, payer: Member, cost: float, start: i64) -> None:
        """As if the job will run to the end of the period."""
        used = cost * self._faded(self.began + self.length - start)
        for member in payer.lineage:
            member.accrued += used
            member.joining += cost

    def _advance(self, now: i64) -> None:
        while self._next_reset <= now - (now - self.began) % self.length:
            self._close(max(0, self._next_reset - 1 - self.began) // self.length)
            for member in self._accounts.everyone:
                member.used = 0.0
            self._next_reset = self._reset_after(self._next_reset)
        self._close((now - self.began) // self.length)

    def _close(self, periods: i64) -> None:
        self.began += periods * self.length
        if not periods or not self._counts_usage:
            return
        once, others = self._fade(self.length), self._fade((periods - 1) * self.length)
        each = self._faded(self.length)
        all_others = each * ((1 - others) / (1 - once) if once < 1 else float(periods - 1))
        for member in self._accounts.everyone:
            used = member.used * once + member.steady * each + member.accrued
            member.steady += member.joining
            member.used = used * others + member.steady * all_others
            member.accrued = member.joining = 0.0

    def _fade(self, seconds: i64) -> float:
        return math.exp(-self._decay * float(seconds))

    def _faded(self, seconds: i64) -> float:
        return float(seconds) * self._fade(seconds)

    def _reset_after(self, time: i64) -> i64:
        if self._reset_period == "none" or not self._counts_usage:
            return FOREVER
        return self._clock.at(first_day_after(self._clock.day_of(time), self._reset_period), 0)


def first_day_after(day: date, period: str) -> date:
    """That of the next period. Weeks begin on Sunday."""
    if period not in MONTHS:
        return day + timedelta(1 if period == "daily" else 7 - day.isoweekday() % 7)
    month = ((day.month - 1) // MONTHS[period] + 1) * MONTHS[period]
    return date(day.year + month // 12, month % 12 + 1, 1)
