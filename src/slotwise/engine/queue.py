"""The waiting jobs, tier by tier, and the accounts of those that have left the queue to run."""

from typing import Final

from mypy_extensions import i64

from slotwise.common.heap import less
from slotwise.engine.jobs import NO_ROW, Job, Line, Lines, Run
from slotwise.engine.ledger import Ledger
from slotwise.engine.limits import NO_COUNTER, Limits
from slotwise.engine.ranker import Ranker
from slotwise.engine.ranking import Tier
from slotwise.engine.shared_tier import SharedTier
from slotwise.engine.sieve import Sieve


class Queue:
    def __init__(self, sieve: Sieve, limits: Limits, ranker: Ranker | None, ledger: Ledger | None) -> None:
        """A plain queue, first come first served, needs neither a ranker nor a ledger."""
        self.sieve: Final = sieve
        self.lines: i64 = 0
        self.untried: Final = Lines()
        """The lines that may fit although nothing was freed for them."""
        self.tiers: Final = [Tier()] if ledger is None else _tiers(ledger)
        self.has_shares: Final = any(tier.is_shared for tier in self.tiers)
        self._limits: Final = limits
        self._ranker: Final = ranker
        self._ledger: Final = ledger

    def advance(self, now: i64) -> None:
        if self._ledger is not None:
            self._ledger.advance(now)
        if self._ranker is not None:
            self._ranker.advance(now)
            if self._ranker.drifts and not self._ranker.predicts:
                self._rerank(self._ranker)

    def begin_pass(self) -> None:
        """Predictions wait until now, to learn from the runs that have ended at this instant."""
        if self._ranker is not None and self._ranker.predicts:
            self._rerank(self._ranker)

    def first(self) -> Line:
        """The line of the job that precedes all others. There must be one."""
        for tier in self.tiers:
            if tier.lines:
                return tier.first()
        raise IndexError("the queue is empty")

    def precedes(self, line: Line, other: Line) -> bool:
        return (
            self.tiers[line.tier].precedes(line, other) if line.tier == other.tier else line.tier < other.tier
        )

    def may_hold_back(self, blocked: Line, passer: Line) -> bool:
        """Within a shared tier, a user with nothing running may also hold back those who precede it."""
        if self._ledger is not None and blocked.tier == passer.tier:
            return not self._ledger.holdings[blocked.holding].user.used or self.precedes(blocked, passer)
        return self.precedes(blocked, passer)

    def outranks(self, job: Job) -> bool:
        """Whether a waiting job should have the plan that this one has. Shares alone take none away."""
        for number in range(job.line.tier + 1):
            tier = self.tiers[number]
            if number == job.line.tier and tier.is_shared:
                break
            while tier.lines:
                line = tier.first()
                rank = job.rank if self._ranker is None else self._ranker.rank(job)
                if number == job.line.tier and not less(line.rank, line.number, rank, job.number):
                    return False
                if self.admits(line):
                    return True
        return False

    def add(self, job: Job) -> None:
        self._want(job.line, job.waiting)
        self._insert(job)

    def is_within_limits(self, line: Line) -> bool:
        return not len(line.charges) or self._limits.short_counter(line) == NO_COUNTER

    def admits(self, line: Line) -> bool:
        """Whether its limits leave room for a task. If not, the line is parked."""
        if self.is_within_limits(line):
            return True
        self._limits.park(line)
        self._leave(line)
        line.parked = True
        return False

    def take(self, line: Line) -> Job:
        """Take one task of the line's first job, to start it or plan it."""
        job = line.first()
        job.waiting -= 1
        if len(line.charges):
            self._limits.charge(line)
        if not job.waiting:
            self._drop_first(line)
        return job

    def put_back(self, job: Job) -> None:
        """Undo a `take`."""
        self._refund(job.line)
        job.waiting += 1
        if job.waiting == 1:
            self._insert(job)

    def refuse(self, line: Line) -> Job:
        """Remove the line's first job, with all its waiting tasks."""
        job = line.first()
        self._want(line, -job.waiting)
        self._drop_first(line)
        return job

    def resize(self, job: Job, tasks: i64) -> None:
        """Change how many of a job's tasks wait without a plan."""
        line, before = job.line, job.waiting
        self._want(line, tasks - before)
        job.waiting = tasks
        if tasks and not before:
            self._insert(job)
        elif before and not tasks:
            if job is not line.first():
                line.withdraw(job)
            elif line.parked:
                line.remove_first()
            else:
                self._drop_first(line)

    def take_unqueued(self, line: Line) -> None:
        """Account for a task that runs without having waited here."""
        self._want(line, 1)
        self._limits.charge(line)

    def note_start(self, run: Run) -> None:
        if self._ledger is not None:
            self._ledger.start(run)
        if self._ranker is not None:
            self._ranker.note_start(run)
        self._count(run.line, 1)

    def note_end(self, run: Run, finished: bool) -> None:
        """A run that has not finished goes back to the queue."""
        run.over = True
        if self._ledger is not None:
            self._ledger.stop(run, finished)
        self._count(run.line, -1)
        if finished:
            if self._ranker is not None:
                self._ranker.note_finish(run)
            self._want(run.line, -1)
            self._refund(run.line)
        else:
            run.job.repeat(run.task)
            self.put_back(run.job)

    def end_pass(self) -> None:
        self.sieve.end_pass()
        self.sieve_untried()
        self.untried.size = 0

    def sieve_untried(self) -> None:
        for place in range(self.untried.size):
            line = self.untried.items[place]
            if line.row == NO_ROW and line.is_queued():
                self.sieve.add(line)

    def _rerank(self, ranker: Ranker) -> None:
        if self.lines:
            for tier in self.tiers:
                tier.rerank(ranker)

    def _insert(self, job: Job) -> None:
        line = job.line
        line.insert(job)
        if not line.parked:
            if line.size == 1:
                self._join(line)
            self._rank(line)

    def _refund(self, line: Line) -> None:
        if len(line.charges):
            for parked in self._limits.refund(line):
                parked.parked = False
                if parked.size:
                    self._join(parked)
                    self._rank(parked)

    def _count(self, line: Line, runs: i64) -> None:
        if self._ranker is not None:
            self._ranker.count(line, runs)
            if self.has_shares and line.is_queued():
                self._rank(line)

    def _want(self, line: Line, tasks: i64) -> None:
        if self._ledger is not None:
            self._ledger.want(line, tasks)

    def _drop_first(self, line: Line) -> None:
        line.remove_first()
        if not line.size:
            self._leave(line)
        elif self._ranker is not None:
            self._rank(line)

    def _rank(self, line: Line) -> None:
        if self._ranker is not None:
            line.rank = self._ranker.rank_first(line)
        self.tiers[line.tier].note(line)

    def _join(self, line: Line) -> None:
        self.lines += 1
        self.tiers[line.tier].count(line, 1)
        self.untried.push(line)
        line.missing = 0

    def _leave(self, line: Line) -> None:
        self.lines -= 1
        self.tiers[line.tier].count(line, -1)
        if line.row != NO_ROW:
            self.sieve.remove(line)


def _tiers(ledger: Ledger) -> list[Tier]:
    members = [[c for c in ledger.classes if c.tier == tier] for tier in range(ledger.classes[-1].tier + 1)]
    return [SharedTier(ledger, classes) if classes[0].preemptible else Tier() for classes in members]
