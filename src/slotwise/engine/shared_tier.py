"""A tier of fair-share classes: the next task is that of whoever is furthest below their due."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import Line
from slotwise.engine.ledger import Ledger
from slotwise.engine.ranker import Ranker
from slotwise.engine.ranking import Tier
from slotwise.engine.shares import ClassShare, UserShare
from slotwise.engine.sieve import Sieve
from slotwise.model.resources import LARGEST_AMOUNT


class SharedTier(Tier):
    def __init__(self, ledger: Ledger, classes: list[ClassShare]) -> None:
        super().__init__()
        self.is_shared = True
        self._ledger: Final = ledger
        self._classes: Final = vec[ClassShare](classes)
        self._assessed: i64 = -1

    def count(self, line: Line, change: i64) -> None:
        user = self._user(line)
        self.lines += change
        user.ranking.count(line, change)
        if change > 0:
            user.job_class.grain = line.share
            self._assessed = -1
        if not user.ranking.lines:
            user.job_class.waiting.remove(user)
        elif user.ranking.lines == change:
            user.job_class.waiting.append(user)
            self._ledger.give_turn(user)

    def note(self, line: Line) -> None:
        self._user(line).ranking.note(line)

    def rerank(self, ranker: Ranker) -> None:
        for each in self._classes:
            for user in each.waiting:
                user.ranking.rebuild(ranker)

    def first(self) -> Line:
        return _poorest(self._neediest(False).waiting).ranking.first()

    def first_woken(self, sieve: Sieve) -> Line | None:
        self._assess()
        for each in self._classes:
            line = _first_woken_among(each.waiting, sieve)
            if line is not None:
                return line
        return None

    def first_beside(self, line: Line, in_class: bool) -> Line:
        user = self._user(line)
        return (_poorest(user.job_class.waiting) if in_class else user).ranking.first()

    def precedes(self, line: Line, other: Line) -> bool:
        user, rival = self._user(line), self._user(other)
        if user is rival:
            return super().precedes(line, other)
        if user.job_class is rival.job_class:
            return user.precedes(rival)
        self._assess()
        return user.job_class.place < rival.job_class.place

    def rough_place(self, line: Line) -> i64:
        self._assess()
        user = self._user(line)
        return user.job_class.place * LARGEST_AMOUNT + user.used

    def shortlist(self, line: Line) -> None:
        user = self._user(line)
        if not user.ranking.shortlist.size:
            user.job_class.shortlisted.append(user)
        user.ranking.shortlist.push(line.rank, line.number, line)

    def pop_shortlist(self) -> Line:
        user = _poorest(self._neediest(True).shortlisted)
        if user.ranking.shortlist.size == 1:
            user.job_class.shortlisted.remove(user)
        return user.ranking.pop_shortlist()

    def clear_shortlist(self) -> None:
        for each in self._classes:
            while each.shortlisted:
                each.shortlisted.pop().ranking.shortlist.size = 0

    def _user(self, line: Line) -> UserShare:
        return self._ledger.holdings[line.holding].user

    def _assess(self) -> None:
        """Put the classes in order, if anything has changed. They nearly are already."""
        if self._assessed == self._ledger.version:
            return
        self._assessed = self._ledger.version
        self._ledger.dues.refresh()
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


def _first_woken_among(users: list[UserShare], sieve: Sieve) -> Line | None:
    """Looking through a user's lines is what costs, so the poorest that may have one is asked first."""
    poorest: UserShare | None = None
    for user in users:
        if (poorest is None or user.precedes(poorest)) and user.ranking.may_be_woken(sieve):
            poorest = user
    if poorest is None:
        return None
    best = poorest.ranking.first_woken(sieve)
    if best is not None:
        return best
    owner: UserShare | None = None
    for user in users:
        if (
            user is not poorest
            and (owner is None or user.precedes(owner))
            and user.ranking.may_be_woken(sieve)
        ):
            line = user.ranking.first_woken(sieve)
            if line is not None:
                best, owner = line, user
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
