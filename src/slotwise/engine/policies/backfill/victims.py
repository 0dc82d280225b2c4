"""Whose work a waiting task may take the place of, and in what order it is taken.

A task may displace any fair-share work of a later tier. Within its tier it displaces only work of
a class, user or job that stays better off than it now is, and only work that began before the last
arrival or end. So preemptions cannot answer each other for ever.

If that finds nothing, a task that is within its due may *insist*, and take a large run although its
owner is then worse off. That happens to a task only once, so a wide job cannot starve.
"""

from collections.abc import Iterator
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import JobGroup, Run
from slotwise.engine.policies.backfill.shares import ClassShare, JobShare, ShareUsage, UserShare


class VictimRules:
    """Says which runs a group may preempt, and lists them in order."""

    def __init__(self, shares: ShareUsage) -> None:
        self.events: i64 = 0
        """How many jobs have arrived or ended."""
        self.insists = False
        self.could_insist = False
        """Whether a run was passed over that insisting would take."""
        self._shares: Final = shares
        self._preemptible: Final = vec[ClassShare]([each for each in shares.classes if each.preemptible])

    def may_find_any(self, group: JobGroup) -> bool:
        """A quick test that is false for most groups once the shares have settled."""
        self._shares.entitlements.refresh()
        job_share = self._shares.job_shares[group.job_share]
        user = job_share.user
        for each in self._preemptible:
            if each is not user.job_class and self._may_ask(each, user.job_class, group):
                return True
        own = user.job_class
        if not own.preemptible:
            return False
        if _is_rich(own.richest, user, group):
            own.richest = _richest_below(own.users, None).used
            if _is_rich(own.richest, user, group):
                return True
        for other in user.job_shares:
            if other.array is not None and _stays_ahead(
                other.held() - other.array.share, job_share.held(), group
            ):
                return True
        return False

    def may_take(self, run: Run, group: JobGroup) -> bool:
        if run.events == self.events and run.group.tier == group.tier:
            return False
        if self._is_richer(run, group):
            return True
        if run.is_repeat or not self._is_over_due(run, group):
            return False
        self.could_insist = True
        return self.insists

    def speaks_for_its_group(self, run: Run) -> bool:
        """Whether, if it may not be taken, no other run of its group may."""
        return run.events != self.events and not run.is_repeat

    def _is_over_due(self, run: Run, group: JobGroup) -> bool:
        theirs, ours = (
            self._shares.user_of(run.group),
            self._shares.user_of(group),
        )
        own = ours.job_class
        if theirs.job_class is not own:
            return _is_owed(theirs.job_class, own, group)
        if theirs is ours or 2 * (ours.used + group.share) > theirs.used + ours.used:
            return False
        return (ours.used + group.share) * own.active_users() <= own.used + own.released

    def _may_ask(self, theirs: ClassShare, ours: ClassShare, group: JobGroup) -> bool:
        return self._may_take_from(theirs, theirs.smallest, ours, group) or _is_owed(theirs, ours, group)

    def _is_richer(self, run: Run, group: JobGroup) -> bool:
        share = run.group.share
        theirs, ours = self._shares.job_shares[run.group.job_share], self._shares.job_shares[group.job_share]
        if theirs.user.job_class is not ours.user.job_class:
            return self._may_take_from(theirs.user.job_class, share, ours.user.job_class, group)
        if theirs.user is not ours.user:
            return _stays_ahead(theirs.user.used - share, ours.user.used, group)
        return theirs is not ours and _stays_ahead(theirs.held() - share, ours.held(), group)

    def victims(self, group: JobGroup, own_class: bool) -> Iterator[Run]:
        """The runs that a group may take: from the richest first, and of theirs the least invested."""
        ours = self._shares.user_of(group)
        donors = [each for each in self._preemptible if each.used and each.tier >= group.tier]
        if own_class:
            donors = [each for each in donors if each is ours.job_class]
        donors.sort(key=lambda each: (each is ours.job_class, -each.tier, -each.level(each.used)))
        for each in donors:
            if each is not ours.job_class and not self._may_ask(each, ours.job_class, group):
                continue
            user = _richest_below(each.users, None)
            while user.used and (each is not ours.job_class or _is_rich(user.used, ours, group)):
                yield from self._runs_of(user, group)
                user, richer = _richest_below(each.users, user), user
                if user is richer:
                    break
        if ours.job_class.preemptible:
            yield from self._runs_of(ours, group)

    def _runs_of(self, user: UserShare, group: JobGroup) -> Iterator[Run]:
        for job_share in (
            sorted(user.job_shares, key=_most_held) if len(user.job_shares) > 1 else user.job_shares
        ):
            runs = job_share.runs.items
            for place in range(len(runs) - 1, -1, -1):
                run = runs[place]
                if not run.over and not run.released:
                    if self.may_take(run, group):
                        yield run
                    elif job_share.array is not None and self.speaks_for_its_group(run):
                        break  # its other tasks are no different

    def _may_take_from(self, theirs: ClassShare, share: i64, ours: ClassShare, group: JobGroup) -> bool:
        if not theirs.used or theirs.tier != ours.tier:
            return theirs.used > 0 and theirs.tier > ours.tier
        left = theirs.level(theirs.used - share)
        if left >= ours.level(ours.used + group.share):
            return True
        if share >= group.share and not theirs.is_short(theirs.used - share) and ours.is_short(ours.used):
            return True  # they keep their due, and the task that is left over evens things out
        stays_ahead = left > ours.level(ours.used)
        if ours.deserves(group.share) and theirs.is_over_due(theirs.used + theirs.released):
            return stays_ahead or (share <= group.share and theirs.is_over_due(theirs.used))
        # Defragmentation: a class with nothing running may clear smaller tasks out of its way.
        return stays_ahead and not ours.used and share < group.share and float(group.share) <= 2 * ours.due


def _is_owed(theirs: ClassShare, ours: ClassShare, group: JobGroup) -> bool:
    """A class with nothing running is owed even a task that is a little more than its due."""
    if theirs.tier != ours.tier or not theirs.is_over_due(theirs.used):
        return False
    is_about_due = not ours.used and ours.level(group.share) < min(1.25, theirs.level(theirs.used))
    return is_about_due or ours.deserves(group.share)


def _is_rich(used: i64, ours: UserShare, group: JobGroup) -> bool:
    """Whether a user who holds this much might have to give something."""
    left = used - ours.job_class.smallest
    return _stays_ahead(left, ours.used, group) or 2 * (ours.used + group.share) <= used + ours.used


def _stays_ahead(left: i64, ours: i64, group: JobGroup) -> bool:
    """A task far larger than anyone's share waits for a plan, rather than stripping all the others."""
    return left > ours and 2 * left >= ours + group.share


def _most_held(job_share: JobShare) -> tuple[int, int]:
    return -job_share.held(), job_share.serial


def _richest_below(users: list[UserShare], richer: UserShare | None) -> UserShare:
    """The next user down from a given one, or that one itself if it is the last."""
    best: UserShare | None = None
    for user in users:
        if (richer is None or user.precedes(richer)) and (best is None or best.precedes(user)):
            best = user
    return best or richer or users[0]
