"""The part of a priority that comes from recent usage: how far an owner is below its targets."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.usage import Usage
from slotwise.model.classes import ANYONE
from slotwise.model.job import Owner
from slotwise.model.priority import Priority, Target, credential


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
            aims = []
            for (kind, weight), name in zip(priority.fair_share.items(), names, strict=True):
                if name and (kind, name) not in self._aims:
                    targets = priority.targets.get(kind, {})
                    target = targets.get(name) or targets.get(ANYONE) or Target(0.0)
                    self._aims[kind, name] = Aim(
                        self._usage.open_account(), weight, target, priority.relative_targets
                    )
                aims += [self._aims[kind, name]] if name else []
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
