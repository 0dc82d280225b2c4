"""Who holds how much: a tree of classes, their users, and each user's jobs.

Amounts are dominant shares: a task counts as the largest fraction that it takes of any resource.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import Line, Runs
from slotwise.engine.ranking import Ranking
from slotwise.model.resources import FOREVER

ROUNDING: Final = 1 + 1e-9
"""Dues are floats, so one that is a whole number of tasks may come out just short."""


class ClassShare:
    def __init__(
        self, name: str, weight: int, tier: i64, preemptible: bool, pools: list[int], resources: i64
    ) -> None:
        self.name: Final = name
        self.weight: Final = float(weight) or 1e-6
        """With a weight of 0 a class gets only what no other wants."""
        self.tier: Final = tier
        self.preemptible: Final = preemptible
        self.pools: Final = vec[i64](pools)
        """Its own pool and those around it."""
        self.used: i64 = 0
        self.held: Final = vec[float]([0.0] * resources)
        self.tasks: i64 = 0
        self.demand = 0.0
        self.wanted: Final = vec[float]([0.0] * resources)
        """Its unfinished tasks: their count, their shares, their resources."""
        self.due = 0.0
        self.credit = 0.0
        """How long it has had less than its due, less how long it has had more, while it waited."""
        self.band: i64 = 0
        self.need = 0.0
        self.place: i64 = 0
        """Its standing, and from that its place in its tier's order."""
        self.used_seconds = 0.0
        self.due_seconds = 0.0
        self.held_seconds: Final = vec[float]([0.0] * resources)
        self.grain: i64 = 1
        """The share of the task that last joined its queue."""
        self.smallest: i64 = FOREVER
        """The least share of any task that it has started."""
        self.richest: i64 = 0
        """No user of it holds more."""
        self.lifted: i64 = 0
        """What the preemptor is trying to take from it; `used` is without that."""
        self.users: Final[list[UserShare]] = []
        self.waiting: Final[list[UserShare]] = []
        self.shortlisted: Final[list[UserShare]] = []

    def active_users(self) -> i64:
        count: i64 = 0
        for user in self.users:
            count += i64(user.used > 0 or user.ranking.lines > 0)
        return count

    def deserves(self, share: i64) -> bool:
        return float(self.used + share) <= self.due * ROUNDING

    def is_over_due(self, used: i64) -> bool:
        return float(used) > self.due * ROUNDING

    def is_short(self, used: i64) -> bool:
        return float(used) * ROUNDING < self.due

    def level(self, used: i64) -> float:
        """An amount over its due. Where earlier tiers leave nothing due, the weights still count."""
        return float(used) / (self.due + self.weight * 1e-6)


class UserShare:
    def __init__(self, job_class: ClassShare) -> None:
        self.job_class: Final = job_class
        self.used: i64 = 0
        self.turn: i64 = 0
        """When it last started a task or began to wait. Equal users take turns."""
        self.ranking: Final = Ranking()
        self.holdings: Final[list[Holding]] = []
        """That of its single jobs, and those of its arrays that have runs."""

    def precedes(self, other: "UserShare") -> bool:
        return self.used < other.used or (self.used == other.used and self.turn < other.turn)


class Holding:
    """The runs of one array, or of all of a user's single jobs in a class."""

    def __init__(self, user: UserShare, array: Line | None, serial: i64) -> None:
        self.user: Final = user
        self.array: Final = array
        self.serial: Final = serial
        """Higher for arrays that came later."""
        self.runs: Final = Runs()
        self.unfinished: i64 = 0
        """The array's tasks that have still to finish."""

    def held(self) -> i64:
        """A single job cannot give up a part of itself, so these count as nothing against an array."""
        return i64(0) if self.array is None else self.array.held
