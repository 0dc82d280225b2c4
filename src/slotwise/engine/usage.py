"""Each user's, account's or the like's share of recent usage, which fades with a half-life.

Rather than shrinking all past usage as time passes, new usage is counted at a growing rate.
`_clock` is the integral of that rate, so a run adds its size times the clock's advance.
"""

import math
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

LARGEST_EXPONENT: Final = 20.0


class Usage:
    def __init__(self, half_life: i64, now: i64) -> None:
        self._decay: Final = math.log(2) / float(half_life) if half_life else 0.0
        self._origin = now
        self._clock = 0.0
        # An account has used `_past + _rate * _clock`. Account 0 is everyone together.
        self._past = vec[float]([0.0])
        self._rate = vec[float]([0.0])
        self._percent_per_unit = 0.0

    def open_account(self) -> i64:
        self._past, self._rate = append(self._past, 0.0), append(self._rate, 0.0)
        return len(self._past) - 1

    def advance(self, now: i64) -> None:
        elapsed = float(now - self._origin)
        exponent = self._decay * elapsed
        if exponent > LARGEST_EXPONENT:
            fade = math.exp(-exponent)
            for account in range(len(self._past)):
                self._past[account] = (
                    self._past[account] * fade + self._rate[account] * (1 - fade) / self._decay
                )
            self._origin, self._clock = now, 0.0
        else:
            self._clock = (math.exp(exponent) - 1) / self._decay if self._decay else elapsed
        total = self._past[0] + self._rate[0] * self._clock
        self._percent_per_unit = 100 / total if total > 0 else 0.0

    def change(self, accounts: vec[i64], rate: float) -> None:
        """Some accounts begin to use this much more."""
        self._change(0, rate)
        for account in accounts:
            self._change(account, rate)

    def percent(self, account: i64) -> float:
        return (self._past[account] + self._rate[account] * self._clock) * self._percent_per_unit

    def used(self, account: i64) -> float:
        """In size times seconds, faded to the last advance."""
        return (self._past[account] + self._rate[account] * self._clock) / self._growth()

    def inherit(self, account: i64, used: float, age: i64) -> None:
        """Add what an account had used so many seconds ago. Advance afterwards."""
        self._past[account] += used * math.exp(-self._decay * float(age)) * self._growth()

    def _growth(self) -> float:
        return 1 + self._decay * self._clock

    def _change(self, account: i64, rate: float) -> None:
        self._rate[account] += rate
        self._past[account] -= rate * self._clock
