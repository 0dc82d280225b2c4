"""The tree of associations, and each user's fair-share factor by Fair Tree or the classic formula."""

import math
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.model.job import Owner
from slotwise.model.slurm import PARENT_SHARES, ROOT, Association, SlurmPolicy


class Member:
    """An account, or a user in one."""

    def __init__(self, given: Association, parent: "Member | None") -> None:
        self.given: Final = given
        self.is_user: Final = bool(given.user)
        self.shares: Final[i64] = given.shares
        self.lineage: Final[list[Member]] = [self] + ([] if parent is None else parent.lineage)
        self.priority: Final[int] = given.priority or (0 if parent is None else parent.priority)
        self.default_qos: Final[str] = given.default_qos or ("" if parent is None else parent.default_qos)
        self.rivals = vec[Member]()
        """Those that divide its share, the least served first. Fairshare=parent passes them up."""
        self.level = 0.0
        self.factor = 1.0

        # Kept by the periods
        self.used = 0.0
        """When this period began."""
        self.accrued = 0.0
        """By the jobs that have started or ended since."""
        self.steady = 0.0
        self.joining = 0.0
        """The cost of each second of the running jobs that started before it, and in it."""


class Accounts:
    def __init__(self, policy: SlurmPolicy) -> None:
        self._is_classic: Final = "NO_FAIR_TREE" in policy.priority.flags
        self._dampening: Final = float(policy.priority.dampening)
        self._given: Final = {(each.account, each.user): each for each in policy.associations}
        self._homes: Final = {each.user: each.account for each in reversed(policy.associations) if each.user}
        root = self._given.pop((ROOT, ""), Association(ROOT))
        self._root: Final = Member(root, None)
        self.members: Final = {(ROOT, ""): self._root}
        self.everyone = vec[Member]([self._root])
        self._users: i64 = 0
        self._passed: i64 = 0
        self._rank: i64 = 0
        for each in policy.associations:
            self._member(each.account, each.user)

    def of(self, owner: Owner) -> Member:
        """A job that names no account runs in its user's first."""
        return self._member(owner.account or self._homes.get(owner.user, ROOT), owner.user or "(nobody)")

    def weigh(self) -> None:
        """Give each user its factor, from the usage as it stands."""
        if self._is_classic:
            self._weigh_classically(self._root, 1.0, 0.0)
        else:
            self._passed, self._rank = 0, self._users
            self._rank_below(self._root, False)

    def _member(self, account: str, user: str) -> Member:
        member = self.members.get((account, user))
        if member is None:
            # Taken out, so that accounts that are each other's parents end at the root.
            given = self._given.pop((account, user), Association(account, user))
            parent = self._member(account if user else given.parent or ROOT, "")
            member = self.members[account, user] = Member(given, parent)
            self.everyone = append(self.everyone, member)
            self._users += 1 if user else 0
            if user or given.shares != PARENT_SHARES:
                above = [each for each in parent.lineage if each.shares != PARENT_SHARES] or [self._root]
                above[0].rivals = append(above[0].rivals, member)
        return member

    def _rank_below(self, account: Member, is_tied: bool) -> None:
        """Depth first, by shares over usage. Users that tie have the same rank."""
        rivals = account.rivals
        for place in range(len(rivals)):
            member = rivals[place]
            member.level = self._level(member)
            while place and _goes_before(member, rivals[place - 1]):
                rivals[place], rivals[place - 1] = rivals[place - 1], member
                place -= 1
        for place in range(len(rivals)):
            member = rivals[place]
            if place:
                is_tied = member.level == rivals[place - 1].level
            if member.is_user:
                self._rank = self._rank if is_tied else self._users - self._passed
                member.factor = float(self._rank) / float(self._users)
                self._passed += 1
            else:
                self._rank_below(member, is_tied)

    def _level(self, member: Member) -> float:
        if not member.shares:
            return 0.0
        is_served = member.used > 0 and member.shares != PARENT_SHARES
        return float(member.shares) / member.used if is_served else math.inf

    def _weigh_classically(self, account: Member, share: float, effective: float) -> None:
        total = float(sum([max(each.shares, 0) for each in account.rivals]))
        for member in account.rivals:
            part = 1.0 if member.shares == PARENT_SHARES else float(member.shares) / max(total, 1.0)
            used = member.used / self._root.used if self._root.used > 0 else 0.0
            if account is not self._root:
                used += (effective - used) * part
            member.factor = math.pow(2, -used / (share * part) / self._dampening) if share * part else 0.0
            self._weigh_classically(member, share * part, used)


def _goes_before(member: Member, other: Member) -> bool:
    return member.level > other.level or (
        member.level == other.level and member.is_user and not other.is_user
    )
