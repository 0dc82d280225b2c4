"""Usage as Slurm sees it: counted once in each PriorityCalcPeriod, and cleared at each reset."""

from datetime import date, timedelta
from typing import Final

from librt.vecs import append, vec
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
        """The last time at which priorities were worked out."""
        self._accounts: Final = accounts
        self._counts_usage: Final = priority.fair_share > 0
        self._reset_period: Final = priority.reset_period
        self._clock: Final = clock
        self._next_reset = self._reset_after(now)
        # Charges wait here, since a period is closed only once a pass needs its priorities.
        self._payers: list[Member] = []
        self._times = vec[i64]()
        self._rates = vec[float]()

    def charge(self, payer: Member, rate: float, now: i64) -> None:
        """From now on, a user's jobs cost so much more in each second."""
        if self._counts_usage:
            self._payers.append(payer)
            self._times, self._rates = append(self._times, now), append(self._rates, rate)

    def next_after(self, time: i64) -> i64:
        return time + self.length - (time - self.began) % self.length

    def catch_up(self, now: i64) -> bool:
        """Say whether a new period has begun."""
        if now < self.began + self.length:
            return False
        self.began = now - (now - self.began) % self.length
        if self._counts_usage:
            self._settle()
            self._accounts.weigh()
        return True

    def _settle(self) -> None:
        done: i64 = 0
        while done < len(self._times) and self._times[done] <= self.began:
            self._advance(self._times[done])
            self._accounts.usage.change(self._payers[done].numbers, self._rates[done])
            done += 1
        self._payers, self._times, self._rates = self._payers[done:], self._times[done:], self._rates[done:]
        self._advance(self.began)

    def _advance(self, time: i64) -> None:
        usage = self._accounts.usage
        while self._next_reset <= time:
            usage.advance(self._next_reset)
            usage.clear()
            self._next_reset = self._reset_after(self._next_reset)
        usage.advance(time)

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
