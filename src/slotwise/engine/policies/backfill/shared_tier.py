"""A tier of fair-share classes: the next task is that of whoever is furthest below their due."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import JobGroup
from slotwise.engine.policies.backfill.candidate_filter import CandidateFilter
from slotwise.engine.policies.backfill.priority import Prioritizer
from slotwise.engine.policies.backfill.shares import ClassShare, ShareUsage, UserShare
from slotwise.engine.policies.backfill.tiers import Tier
from slotwise.model.resources import LARGEST_AMOUNT


class SharedTier(Tier):
    """A tier whose groups are served by the shares of their classes and users."""

    def __init__(self, shares: ShareUsage, classes: list[ClassShare]) -> None:
        super().__init__()
        self.is_shared = True
        self._shares: Final = shares
        self._classes: Final = vec[ClassShare](classes)
        self._assessed: i64 = -1

    def count(self, group: JobGroup, change: i64) -> None:
        user = self._user(group)
        self.groups += change
        user.ranking.count(group, change)
        if change > 0:
            user.job_class.grain = group.share
            self._assessed = -1
        if not user.ranking.groups:
            user.job_class.waiting.remove(user)
        elif user.ranking.groups == change:
            user.job_class.waiting.append(user)
            self._shares.give_turn(user)

    def note(self, group: JobGroup) -> None:
        self._user(group).ranking.note(group)

    def rerank(self, prioritizer: Prioritizer) -> None:
        for each in self._classes:
            for user in each.waiting:
                user.ranking.rebuild(prioritizer)

    def first(self) -> JobGroup:
        return _poorest(self._neediest(False).waiting).ranking.first()

    def first_woken(self, filter: CandidateFilter) -> JobGroup | None:
        self._assess()
        for each in self._classes:
            group = _first_woken_among(each.waiting, filter)
            if group is not None:
                return group
        return None

    def first_beside(self, group: JobGroup, in_class: bool) -> JobGroup:
        user = self._user(group)
        return (_poorest(user.job_class.waiting) if in_class else user).ranking.first()

    def precedes(self, group: JobGroup, other: JobGroup) -> bool:
        user, rival = self._user(group), self._user(other)
        if user is rival:
            return super().precedes(group, other)
        if user.job_class is rival.job_class:
            return user.precedes(rival)
        self._assess()
        return user.job_class.place < rival.job_class.place

    def rough_place(self, group: JobGroup) -> i64:
        self._assess()
        user = self._user(group)
        return user.job_class.place * LARGEST_AMOUNT + user.used

    def shortlist(self, group: JobGroup) -> None:
        user = self._user(group)
        if not user.ranking.shortlist.size:
            user.job_class.shortlisted.append(user)
        user.ranking.shortlist.push(group.rank, group.number, group)

    def pop_shortlist(self) -> JobGroup:
        user = _poorest(self._neediest(True).shortlisted)
        if user.ranking.shortlist.size == 1:
            user.job_class.shortlisted.remove(user)
        return user.ranking.pop_shortlist()

    def clear_shortlist(self) -> None:
        for each in self._classes:
            while each.shortlisted:
                each.shortlisted.pop().ranking.shortlist.size = 0

    def _user(self, group: JobGroup) -> UserShare:
        return self._shares.user_of(group)

    def _assess(self) -> None:
        """Put the classes in order, if anything has changed. They nearly are already."""
        if self._assessed == self._shares.version:
            return
        self._assessed = self._shares.version
        self._shares.entitlements.refresh()
        classes = self._classes
        for last in range(len(classes)):
            each, place = classes[last], last
            each.band, each.need = _standing(each)
            while place and _is_needier(each, classes[place - 1]):
                classes[place] = classes[place - 1]
                classes[place].place = place
                place -= 1
            classes[place], each.place = each, place

    def _neediest(self, shortlisted: bool) -> ClassShare:
        self._assess()
        for each in self._classes:
            if len(each.shortlisted if shortlisted else each.waiting):
                return each
        raise IndexError("no class has a line")


def _first_woken_among(users: list[UserShare], filter: CandidateFilter) -> JobGroup | None:
    """Looking through a user's groups is what costs, so the poorest that may have one is asked first."""
    poorest: UserShare | None = None
    for user in users:
        if (poorest is None or user.precedes(poorest)) and user.ranking.may_be_woken(filter):
            poorest = user
    if poorest is None:
        return None
    best = poorest.ranking.first_woken(filter)
    if best is not None:
        return best
    owner: UserShare | None = None
    for user in users:
        if (
            user is not poorest
            and (owner is None or user.precedes(owner))
            and user.ranking.may_be_woken(filter)
        ):
            group = user.ranking.first_woken(filter)
            if group is not None:
                best, owner = group, user
    return best


def _poorest(users: list[UserShare]) -> UserShare:
    best = users[0]
    used, turn = best.used, best.turn
    for user in users:
        if user.used <= used and (user.used < used or user.turn < turn):
            best, used, turn = user, user.used, user.turn
    return best


def _is_needier(one: ClassShare, other: ClassShare) -> bool:
    if one.band != other.band:
        return one.band < other.band
    if one.need != other.need:
        return one.need < other.need
    return one.weight > other.weight or (one.weight == other.weight and one.name < other.name)


def _standing(each: ClassShare) -> tuple[i64, float]:
    """First come the classes that are a whole task short, and last those that have their due.

    Between them, the tasks that rounding leaves over go by credit, so even a class that is due a
    fraction of a task has it for that fraction of the time.
    """
    if each.deserves(each.grain):
        return 0, each.level(each.used)
    if each.is_short(each.used):
        return 1, -each.credit
    return 2, each.level(each.used)
