"""The part of a priority that comes from recent usage: how far an owner is below its targets."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.usage import Usage
from slotwise.model.classes import ANYONE
from slotwise.model.job import Owner
from slotwise.model.priority import Credential, Priority, Target, credential

EVERYONE: Final = "everyone"


class Aim:
    """One user, account or the like."""

    def __init__(self, account: i64, weight: float, target: Target, relative: bool) -> None:
        self.account: Final = account
        self._percent: Final = float(target.percent)
        self._weight: Final = (
            (weight / target.percent if target.percent else 0.0) if relative else float(weight)
        )
        self._only_raises: Final = target.bound == "floor"
        self._only_lowers: Final = target.bound == "ceiling"

    def points(self, usage: Usage) -> float:
        below = self._percent - usage.percent(self.account)
        return (
            0.0
            if (self._only_raises and below < 0) or (self._only_lowers and below > 0)
            else self._weight * below
        )


class Payer:
    """The aims that one owner's usage counts against."""

    def __init__(self, aims: list[Aim]) -> None:
        self.aims: Final = aims
        self.accounts: Final = vec[i64]([aim.account for aim in aims])
        self.points = 0.0
        self.as_of: i64 = -1


class FairShare:
    def __init__(self, priority: Priority, now: i64) -> None:
        self._priority: Final = priority
        self._usage: Final = Usage(priority.half_life, now)
        self._now = now
        self._aims: Final[dict[tuple[str, str], Aim]] = {}
        self._numbers: Final[dict[tuple[str, ...], int]] = {}
        self._payers = vec[Payer]()

    def payer(self, owner: Owner) -> i64:
        priority = self._priority
        names = tuple([credential(owner, kind) for kind in priority.fair_share])
        if names not in self._numbers:
            named = zip(priority.fair_share, names, strict=True)
            aims = [self._aim(kind, name) for kind, name in named if name]
            self._numbers[names] = len(self._payers)
            self._payers = append(self._payers, Payer(aims))
        return self._numbers[names]

    def advance(self, now: i64) -> None:
        self._now = now
        self._usage.advance(now)

    def charge(self, payer: i64, rate: float) -> None:
        self._usage.change(self._payers[payer].accounts, rate)

    def points(self, number: i64) -> float:
        payer = self._payers[number]
        if payer.as_of != self._now:
            payer.as_of, payer.points = self._now, 0.0
            for aim in payer.aims:
                payer.points += aim.points(self._usage)
        return payer.points

    def past(self) -> dict[str, float]:
        """The faded usage of EVERYONE, and under keys such as "user:ann"."""
        used = {f"{kind}:{name}": self._usage.used(aim.account) for (kind, name), aim in self._aims.items()}
        return used | {EVERYONE: self._usage.used(0)}

    def inherit(self, past: dict[str, float], age: i64) -> None:
        """Take over what `past` gave so many seconds ago."""
        self._usage.inherit(0, past.get(EVERYONE, 0.0), age)
        for kind in self._priority.fair_share:
            for key, used in past.items():
                if key.startswith(f"{kind}:"):
                    self._usage.inherit(self._aim(kind, key.partition(":")[2]).account, used, age)
        self._usage.advance(self._now)

    def _aim(self, kind: Credential, name: str) -> Aim:
        if (kind, name) not in self._aims:
            priority = self._priority
            targets = priority.targets.get(kind, {})
            target = targets.get(name) or targets.get(ANYONE) or Target(0.0)
            account = self._usage.open_account()
            self._aims[kind, name] = Aim(
                account, priority.fair_share[kind], target, priority.relative_targets
            )
        return self._aims[kind, name]
