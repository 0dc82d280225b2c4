"""Who holds how much: a tree of classes, their users, and each user's jobs.

Amounts are dominant shares: a task counts as the largest fraction that it takes of any resource.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.classes import Classes
from slotwise.engine.jobs import JobGroup, Run, RunList
from slotwise.engine.measures import Measures
from slotwise.engine.policies.backfill.tiers import Ranking
from slotwise.model.resources import FOREVER, is_real

ROUNDING: Final = 1 + 1e-9
"""Entitlements are floats, so one that is a whole number of tasks may come out just short."""


class ClassShare:
    """What one class holds and is entitled to, with the shares of its users."""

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
        self.released: i64 = 0
        """What the preemptor is trying to take from it; `used` is without that."""
        self.users: Final[list[UserShare]] = []
        self.waiting: Final[list[UserShare]] = []
        self.shortlisted: Final[list[UserShare]] = []

    def active_users(self) -> i64:
        count: i64 = 0
        for user in self.users:
            count += i64(user.used > 0 or user.ranking.groups > 0)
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
        self.job_shares: Final[list[JobShare]] = []
        """That of its single jobs, and those of its arrays that have runs."""

    def precedes(self, other: "UserShare") -> bool:
        return self.used < other.used or (self.used == other.used and self.turn < other.turn)


class JobShare:
    """The runs of one array, or of all of a user's single jobs in a class."""

    def __init__(self, user: UserShare, array: JobGroup | None, serial: i64) -> None:
        self.user: Final = user
        self.array: Final = array
        self.serial: Final = serial
        """Higher for arrays that came later."""
        self.runs: Final = RunList()
        self.unfinished: i64 = 0
        """The array's tasks that have still to finish."""

    def held(self) -> i64:
        """A single job cannot give up a part of itself, so these count as nothing against an array."""
        return i64(0) if self.array is None else self.array.held


SPENT: Final = 1e-12


class Entitlements:
    """What each class of a tier is due: the weighted max-min shares, if work could be divided freely.

    All classes grow in proportion to their weights. One stops when it has all that it asks for, or when
    a resource that it needs runs out in its pool or in one around it.
    """

    def __init__(self, classes: list[ClassShare], capacities: list[list[int]]) -> None:
        """`capacities` has each pool's resources, those of its subpools included."""
        self.stale = False
        self._classes: Final = vec[ClassShare](classes)
        self._resources: Final[i64] = len(capacities[0])
        self._capacity: Final = vec[float]([float(amount) for pool in capacities for amount in pool])
        self._left: Final = self._capacity[:]
        self._rates: Final = self._capacity[:]
        self._growing: Final = vec[bool]([False] * len(classes))

    def refresh(self) -> None:
        if self.stale:
            self.stale = False
            tier: i64 = -1
            for each in self._classes:
                if each.tier != tier and each.preemptible:
                    tier = each.tier
                    self._share_out(tier)

    def _share_out(self, tier: i64) -> None:
        for cell in range(len(self._left)):
            self._left[cell] = self._capacity[cell]
        growing: i64 = 0
        for number in range(len(self._classes)):
            each = self._classes[number]
            self._growing[number] = each.tier == tier and each.tasks > 0
            growing += i64(self._growing[number])
            if each.tier == tier:
                each.due = 0.0
            elif each.used and (each.tier < tier or not each.preemptible):
                self._add(self._left, each, each.held, -1.0)
        while growing:
            growing = self._grow(self._step())

    def _step(self) -> float:
        """How far the classes can grow, for each unit of weight, until one must stop."""
        rates, step = self._rates, 1e300
        for cell in range(len(rates)):
            rates[cell] = 0.0
        for number in range(len(self._classes)):
            if self._growing[number]:
                each = self._classes[number]
                step = min(step, (each.demand - each.due) / each.weight)
                self._add(rates, each, each.wanted, each.weight / each.demand)
        for cell in range(len(rates)):
            if rates[cell] > 0:
                step = min(step, self._left[cell] / rates[cell])
        return max(step, 0.0)

    def _grow(self, step: float) -> i64:
        """Take a step, and return how many classes can still grow."""
        for cell in range(len(self._left)):
            self._left[cell] -= step * self._rates[cell]
        growing: i64 = 0
        for number in range(len(self._classes)):
            if self._growing[number]:
                each = self._classes[number]
                each.due += step * each.weight
                self._growing[number] = each.due < each.demand * (1 - SPENT) and not self._has_run_out(each)
                growing += i64(self._growing[number])
        return growing

    def _has_run_out(self, each: ClassShare) -> bool:
        for pool in each.pools:
            for resource in range(self._resources):
                cell = pool * self._resources + resource
                if each.wanted[resource] > 0 and self._left[cell] <= self._capacity[cell] * SPENT:
                    return True
        return False

    def _add(self, cells: vec[float], each: ClassShare, amounts: vec[float], factor: float) -> None:
        for pool in each.pools:
            for resource in range(self._resources):
                cells[pool * self._resources + resource] += amounts[resource] * factor


class ShareUsage:
    """Keeps the tree of shares up to date as tasks wait, start and end."""

    def __init__(self, classes: Classes, measures: Measures, now: i64) -> None:
        resources = len(measures.resources)
        self.classes: Final = [
            ClassShare(each.name, each.weight, each.tier, each.is_shared, each.pools, resources)
            for each in classes.in_order
        ]
        self.entitlements: Final = Entitlements(self.classes, classes.pool_capacities(measures.resources))
        self.job_shares = vec[JobShare]()
        self.version: i64 = 0
        """Rises with every change."""
        self._measures: Final = measures
        self._rules: Final = classes
        self._singles: Final[dict[tuple[int, str], int]] = {}
        self._vacant: Final[list[int]] = []
        self._turn: i64 = 0
        self._arrays: i64 = 0
        self._now = now

    def register(self, group: JobGroup) -> None:
        number = self._rules.for_owner(group.owner).number
        key = (number, group.owner.user)
        if key not in self._singles:
            user = UserShare(self.classes[number])
            user.job_class.users.append(user)
            user.job_shares.append(JobShare(user, None, 0))
            self._singles[key] = self._open(user.job_shares[0])
        group.job_share, group.tier = self._singles[key], self.classes[number].tier

    def set_apart(self, group: JobGroup, tasks: i64) -> None:
        """Give an array's own group a share, so that it shares with its user's other jobs."""
        user = self.user_of(group)
        if user.job_class.preemptible:
            self._arrays += 1
            group.job_share = self._open(JobShare(user, group, self._arrays))
            self.job_shares[group.job_share].unfinished = tasks

    def advance(self, now: i64) -> None:
        self.entitlements.refresh()
        self.version += 1
        seconds, self._now = float(now - self._now), now
        for each in self.classes:
            each.used_seconds += float(each.used) * seconds
            each.due_seconds += each.due * seconds
            for resource in range(len(each.held)):
                each.held_seconds[resource] += each.held[resource] * seconds
            short = min(max((each.due - float(each.used)) / float(each.grain), -1.0), 1.0)
            each.credit = each.credit + short * seconds if each.waiting else 0.0

    def dominant_seconds(self, each: ClassShare) -> float:
        """A class's largest share of any one resource, summed over time."""
        totals = zip(each.held_seconds, self._measures.capacity, self._measures.resources, strict=True)
        return max([held / total for held, total, name in totals if total and is_real(name)])

    def want(self, group: JobGroup, tasks: i64) -> None:
        """So many more of a group's tasks are unfinished."""
        each = self.user_of(group).job_class
        each.tasks += tasks
        self.version += 1
        each.demand = each.demand + float(tasks) * float(group.share) if each.tasks else 0.0
        for resource in range(len(group.totals)):
            wanted = each.wanted[resource] + float(tasks) * float(group.totals[resource])
            each.wanted[resource] = wanted if each.tasks else 0.0
        self.entitlements.stale = True

    def user_of(self, group: JobGroup) -> UserShare:
        return self.job_shares[group.job_share].user

    def give_turn(self, user: UserShare) -> None:
        self._turn += 1
        user.turn = self._turn

    def start(self, run: Run) -> None:
        group = run.group
        job_share = self.job_shares[group.job_share]
        each = job_share.user.job_class
        if job_share.array is not None and not group.held:
            job_share.user.job_shares.append(job_share)
        self.use(group, 1)
        self.give_turn(job_share.user)
        if job_share.array is not None:
            group.turn = self._turn if group.held == group.share else i64(0)
        self._hold(each, group, 1.0)
        each.smallest = min(each.smallest, group.share)
        if each.preemptible:
            job_share.runs.items.append(run)

    def stop(self, run: Run, finished: bool) -> None:
        group = run.group
        job_share = self.job_shares[group.job_share]
        self.use(group, -1)
        if job_share.array is not None and not group.held:
            job_share.user.job_shares.remove(job_share)
        self._hold(job_share.user.job_class, group, -1.0)
        if job_share.user.job_class.preemptible:
            job_share.runs.note_one_over()
        if finished and job_share.array is not None:
            job_share.unfinished -= 1
            if not job_share.unfinished:
                self.close(group)

    def close(self, group: JobGroup) -> None:
        """Give up the share of a group that is done with, if it has its own."""
        if self.job_shares[group.job_share].array is group:
            self._vacant.append(group.job_share)

    def use(self, group: JobGroup, tasks: i64) -> None:
        job_share = self.job_shares[group.job_share]
        user, share = job_share.user, tasks * group.share
        self.version += 1
        user.used += share
        user.job_class.used += share
        user.job_class.richest = max(user.job_class.richest, user.used)
        if job_share.array is not None:
            group.held += share

    def _hold(self, each: ClassShare, group: JobGroup, sign: float) -> None:
        for resource in range(len(group.totals)):
            each.held[resource] += sign * float(group.totals[resource])
        if not each.preemptible or each.tier < self.classes[-1].tier:  # it changes what others can have
            self.entitlements.stale = True

    def _open(self, job_share: JobShare) -> int:
        if self._vacant:
            self.job_shares[self._vacant[-1]] = job_share
            return self._vacant.pop()
        self.job_shares = append(self.job_shares, job_share)
        return len(self.job_shares) - 1
