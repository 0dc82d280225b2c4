"""The waiting jobs, tier by tier, and the accounts of those that have left the queue to run."""

from typing import Final

from mypy_extensions import i64

from slotwise.common.heap import less
from slotwise.engine.jobs import NO_ROW, GroupList, Job, JobGroup, LimitCounter, Run
from slotwise.engine.limits import Limits
from slotwise.engine.policies.backfill.candidate_filter import CandidateFilter
from slotwise.engine.policies.backfill.cohort_tier import CohortTier
from slotwise.engine.policies.backfill.priority import Prioritizer
from slotwise.engine.policies.backfill.shared_tier import SharedTier
from slotwise.engine.policies.backfill.shares import ShareUsage
from slotwise.engine.policies.backfill.tiers import Tier

_NONE: Final[list[JobGroup]] = []


class JobQueue:
    """The backfill policy's queue, which says whose turn it is."""

    def __init__(
        self,
        filter: CandidateFilter,
        limits: Limits,
        prioritizer: Prioritizer | None,
        shares: ShareUsage | None,
    ) -> None:
        """A plain queue, first come first served, needs neither a prioritizer nor shares."""
        self.filter: Final = filter
        self.groups: i64 = 0
        self.untried: Final = GroupList()
        """The groups that may fit although nothing was freed for them."""
        self.tiers: Final = _tiers(prioritizer, shares)
        self.has_shares: Final = any(tier.is_shared for tier in self.tiers)
        self._limits: Final = limits
        self._parked: Final[dict[LimitCounter | None, list[JobGroup]]] = {}
        self._prioritizer: Final = prioritizer
        self._shares: Final = shares

    def advance(self, now: i64) -> None:
        if self._shares is not None:
            self._shares.advance(now)
        if self._prioritizer is not None:
            self._prioritizer.advance(now)
            if self._prioritizer.drifts and not self._prioritizer.predicts:
                self._rerank(self._prioritizer)

    def begin_pass(self) -> None:
        """Predictions wait until now, to learn from the runs that have ended at this instant."""
        if self._prioritizer is not None and self._prioritizer.predicts:
            self._rerank(self._prioritizer)

    def first(self) -> JobGroup:
        """The group of the job that precedes all others. There must be one."""
        for tier in self.tiers:
            if tier.groups:
                return tier.first()
        raise IndexError("the queue is empty")

    def precedes(self, group: JobGroup, other: JobGroup) -> bool:
        return (
            self.tiers[group.tier].precedes(group, other)
            if group.tier == other.tier
            else group.tier < other.tier
        )

    def may_hold_back(self, blocked: JobGroup, passer: JobGroup) -> bool:
        """Within a shared tier, a user with nothing running may also hold back those who precede it."""
        if self._shares is not None and blocked.tier == passer.tier:
            return not self._shares.user_of(blocked).used or self.precedes(blocked, passer)
        return self.precedes(blocked, passer)

    def find_outranking(self, job: Job) -> bool:
        """Say whether a waiting job should have the plan that this one has. Shares alone take none away.

        Groups that it finds over a limit on the way are parked.
        """
        for number in range(job.group.tier + 1):
            tier = self.tiers[number]
            if number == job.group.tier and tier.is_shared:
                break
            while tier.groups:
                group = tier.first()
                rank = job.rank if self._prioritizer is None else self._prioritizer.rank(job)
                if number == job.group.tier and not less(group.rank, group.number, rank, job.number):
                    return False
                if group.is_within_limits():
                    return True
                self.park(group)
        return False

    def add(self, job: Job) -> None:
        self.want(job.group, job.waiting)
        self._insert(job)

    def park(self, group: JobGroup) -> None:
        """Take a group that is over a limit out of the queue, until that limit has more left."""
        self._parked.setdefault(group.short_counter(), []).append(group)
        group.parked = True
        self._leave(group)

    def take(self, group: JobGroup) -> Job:
        """Take one task of the group's first job, to start it or plan it."""
        job = group.first()
        job.waiting -= 1
        if not job.waiting:
            self._drop_first(group)
        return job

    def put_back(self, job: Job) -> None:
        """Return a planned task to the queue."""
        self._limits.charge(job.group, -1)
        self._requeue(job)

    def _requeue(self, job: Job) -> None:
        self.unpark(job.group)
        job.waiting += 1
        if job.waiting == 1:
            self._insert(job)

    def refuse(self, group: JobGroup) -> Job:
        """Remove the group's first job, with all its waiting tasks."""
        job = group.first()
        self.want(group, -job.waiting)
        self._drop_first(group)
        return job

    def resize(self, job: Job, tasks: i64) -> None:
        """Change how many of a job's tasks wait without a plan."""
        group, before = job.group, job.waiting
        self.want(group, tasks - before)
        job.waiting = tasks
        if tasks and not before:
            self._insert(job)
        elif before and not tasks:
            if job is not group.first():
                group.withdraw(job)
            elif group.parked:
                group.remove_first()
            else:
                self._drop_first(group)

    def note_start(self, run: Run) -> None:
        if self._shares is not None:
            self._shares.start(run)
        if self._prioritizer is not None:
            self._prioritizer.note_start(run)
        self._count(run.group, 1)

    def note_end(self, run: Run, finished: bool) -> None:
        """A run that has not finished goes back to the queue."""
        if self._shares is not None:
            self._shares.stop(run, finished)
        self._count(run.group, -1)
        if finished:
            if self._prioritizer is not None:
                self._prioritizer.note_finish(run)
            self.want(run.group, -1)
            self.unpark(run.group)
        else:
            run.job.repeat(run.task)
            self._requeue(run.job)

    def end_pass(self) -> None:
        self.filter.end_pass()
        self.filter_untried()
        self.untried.size = 0

    def filter_untried(self) -> None:
        for place in range(self.untried.size):
            group = self.untried.items[place]
            if group.row == NO_ROW and group.is_queued():
                self.filter.add(group)

    def _rerank(self, prioritizer: Prioritizer) -> None:
        if self.groups:
            for tier in self.tiers:
                tier.rerank(prioritizer)

    def _insert(self, job: Job) -> None:
        group = job.group
        group.insert(job)
        if not group.parked:
            if group.size == 1:
                self._join(group)
            self._rank(group)

    def unpark(self, refunded: JobGroup) -> None:
        if not self._parked:
            return
        for charge in refunded.charges:
            for group in self._parked.pop(charge.counter, _NONE):
                group.parked = False
                if group.size:
                    self._join(group)
                    self._rank(group)

    def _count(self, group: JobGroup, runs: i64) -> None:
        if self._prioritizer is not None:
            self._prioritizer.count(group, runs)
            if self.has_shares and group.is_queued():
                self._rank(group)

    def want(self, group: JobGroup, tasks: i64) -> None:
        if self._shares is not None:
            self._shares.want(group, tasks)

    def _drop_first(self, group: JobGroup) -> None:
        group.remove_first()
        if not group.size:
            self._leave(group)
        elif self._prioritizer is not None:
            self._rank(group)

    def _rank(self, group: JobGroup) -> None:
        if self._prioritizer is not None:
            group.rank = self._prioritizer.rank_first(group)
        self.tiers[group.tier].note(group)

    def _join(self, group: JobGroup) -> None:
        self.groups += 1
        self.tiers[group.tier].count(group, 1)
        self.untried.push(group)
        group.missing = 0

    def _leave(self, group: JobGroup) -> None:
        self.groups -= 1
        self.tiers[group.tier].count(group, -1)
        if group.row != NO_ROW:
            self.filter.remove(group)


def _tiers(prioritizer: Prioritizer | None, shares: ShareUsage | None) -> list[Tier]:
    if shares is None:
        return [CohortTier(prioritizer) if prioritizer is not None and prioritizer.has_cohorts else Tier()]
    members = [[c for c in shares.classes if c.tier == tier] for tier in range(shares.classes[-1].tier + 1)]
    return [SharedTier(shares, classes) if classes[0].preemptible else Tier() for classes in members]


class Shortlist:
    """Some of the waiting groups, given out in the queue's order even as starts change that order."""

    def __init__(self, queue: JobQueue) -> None:
        self._tiers: Final = queue.tiers
        self._edition: i64 = 1

    def add(self, group: JobGroup) -> None:
        if group.is_queued() and group.shortlisted != self._edition:
            group.shortlisted = self._edition
            self._tiers[group.tier].shortlisted += 1
            self._tiers[group.tier].shortlist(group)

    def add_with_rivals(self, group: JobGroup) -> None:
        """Also the groups that its user and its class would serve first: they have the better right."""
        if group.is_queued():
            self.add(group)
            self.add(self._tiers[group.tier].first_beside(group, False))
            self.add(self._tiers[group.tier].first_beside(group, True))

    def clear(self) -> None:
        self._edition += 1
        for tier in self._tiers:
            tier.clear_shortlist()
            tier.shortlisted = 0

    def pop(self) -> JobGroup | None:
        for tier in self._tiers:
            while tier.shortlisted:
                tier.shortlisted -= 1
                group = tier.pop_shortlist()
                group.shortlisted = 0
                if group.is_queued():
                    return group
        return None
