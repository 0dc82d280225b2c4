"""The part of a priority that comes from recent usage: how far an owner is below its targets."""

import math
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.model.classes import ANYONE
from slotwise.model.job import Owner
from slotwise.model.priority import Credential, Priority, Target, credential

LARGEST_EXPONENT: Final = 20.0


class DecayedUsage:
    """Each user's, account's or the like's share of recent usage, which fades with a half-life.

    Rather than shrinking all past usage as time passes, new usage is counted at a growing rate.
    `_clock` is the integral of that rate, so a run adds its size times the clock's advance.
    """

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


EVERYONE: Final = "everyone"


class UsageTarget:
    """One user, account or the like."""

    def __init__(self, account: i64, weight: float, target: Target, relative: bool) -> None:
        self.account: Final = account
        self._percent: Final = float(target.percent)
        self._weight: Final = (
            (weight / target.percent if target.percent else 0.0) if relative else float(weight)
        )
        self._only_raises: Final = target.bound == "floor"
        self._only_lowers: Final = target.bound == "ceiling"

    def points(self, usage: DecayedUsage) -> float:
        below = self._percent - usage.percent(self.account)
        return (
            0.0
            if (self._only_raises and below < 0) or (self._only_lowers and below > 0)
            else self._weight * below
        )


class OwnerTargets:
    """The aims that one owner's usage counts against."""

    def __init__(self, targets: list[UsageTarget]) -> None:
        self.targets: Final = targets
        self.accounts: Final = vec[i64]([target_of.account for target_of in targets])
        self.points = 0.0
        self.as_of: i64 = -1


class FairShareFactor:
    """Keeps each owner's recent usage, and turns it into points of priority."""

    def __init__(self, priority: Priority, now: i64) -> None:
        self._priority: Final = priority
        self._usage: Final = DecayedUsage(priority.half_life, now)
        self._now = now
        self._targets: Final[dict[tuple[str, str], UsageTarget]] = {}
        self._numbers: Final[dict[tuple[str, ...], int]] = {}
        self._owners = vec[OwnerTargets]()

    def targets(self, owner: Owner) -> i64:
        priority = self._priority
        names = tuple([credential(owner, kind) for kind in priority.fair_share])
        if names not in self._numbers:
            named = zip(priority.fair_share, names, strict=True)
            targets = [self._target_of(kind, name) for kind, name in named if name]
            self._numbers[names] = len(self._owners)
            self._owners = append(self._owners, OwnerTargets(targets))
        return self._numbers[names]

    def advance(self, now: i64) -> None:
        self._now = now
        self._usage.advance(now)

    def charge(self, targets: i64, rate: float) -> None:
        self._usage.change(self._owners[targets].accounts, rate)

    def points(self, number: i64) -> float:
        targets = self._owners[number]
        if targets.as_of != self._now:
            targets.as_of, targets.points = self._now, 0.0
            for target_of in targets.targets:
                targets.points += target_of.points(self._usage)
        return targets.points

    def past(self) -> dict[str, float]:
        """The faded usage of EVERYONE, and under keys such as "user:ann"."""
        used = {
            f"{kind}:{name}": self._usage.used(target_of.account)
            for (kind, name), target_of in self._targets.items()
        }
        return used | {EVERYONE: self._usage.used(0)}

    def inherit(self, past: dict[str, float], age: i64) -> None:
        """Take over what `past` gave so many seconds ago."""
        self._usage.inherit(0, past.get(EVERYONE, 0.0), age)
        for kind in self._priority.fair_share:
            for key, used in past.items():
                if key.startswith(f"{kind}:"):
                    self._usage.inherit(self._target_of(kind, key.partition(":")[2]).account, used, age)
        self._usage.advance(self._now)

    def _target_of(self, kind: Credential, name: str) -> UsageTarget:
        if (kind, name) not in self._targets:
            priority = self._priority
            targets = priority.targets.get(kind, {})
            target = targets.get(name) or targets.get(ANYONE) or Target(0.0)
            account = self._usage.open_account()
            self._targets[kind, name] = UsageTarget(
                account, priority.fair_share[kind], target, priority.relative_targets
            )
        return self._targets[kind, name]
