"""Administrative and standing reservations, and who may enter them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Final

from slotwise.model.classes import ANYONE
from slotwise.model.job import Owner

MAINT: Final = "MAINT"
OVERLAP: Final = "OVERLAP"
FLEX: Final = "FLEX"
"""Its jobs are bound neither to its nodes nor to its time."""
ANY_NODES: Final = "ANY_NODES"
MAGNETIC: Final = "MAGNETIC"
"""Those whom it admits need not name it."""
FLAGS: Final = frozenset([MAINT, OVERLAP, FLEX, ANY_NODES, MAGNETIC])


@dataclass(frozen=True)
class Access:
    """A job may enter if any one entry admits it. With no entries, none may."""

    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    accounts: frozenset[str] = frozenset()
    classes: frozenset[str] = frozenset()
    qos: frozenset[str] = frozenset()
    attributes: frozenset[str] = frozenset()
    max_time: int = 0
    """Admits every job whose limit is no longer than this."""
    needs_each_list: bool = False
    """As in Slurm, a job must pass each list that has names. A name with a minus in front keeps jobs out."""

    def admits(self, owner: Owner, limit: int) -> bool:
        if self.needs_each_list and owner.user != ANYONE:
            return (
                _passes(self.users, {owner.user})
                and _passes(self.groups, {owner.group, *owner.other_groups})
                and _passes(self.accounts, {owner.account})
                and _passes(self.qos, {owner.qos})
            )
        return (
            limit <= self.max_time
            or owner.user in self.users
            or (owner.user == ANYONE and bool(self.users or self.groups or self.accounts))
            or owner.group in self.groups
            or not owner.other_groups.isdisjoint(self.groups)
            or owner.account in self.accounts
            or owner.job_class in self.classes
            or owner.qos in self.qos
            or not owner.attributes.isdisjoint(self.attributes)
        )


def _passes(listed: frozenset[str], own: set[str]) -> bool:
    admitted = [name for name in listed if not name.startswith("-")]
    return not any("-" + name in listed for name in own) and not (admitted and own.isdisjoint(admitted))


@dataclass(frozen=True)
class Weekly:
    """When a standing reservation is in force, by the cluster's wall clock."""

    days: frozenset[int]
    """The days on which it opens. Monday is 0."""
    opens: int
    """Seconds after midnight."""
    closes: int
    """Seconds after the same midnight: later than `opens`, by a week at most."""


@dataclass(frozen=True)
class Reservation:
    name: str
    nodes: frozenset[str]
    start: datetime | int | None = None
    """A date (naive ones are in the cluster's time zone), or seconds on the history's own clock."""
    end: datetime | int | None = None
    weekly: Weekly | None = None
    """Makes it a standing reservation, which recurs between `start` and `end`."""
    cpus: int | None = None
    """How many of each node's cpus are set aside. None is the whole node."""
    access: Access = field(default_factory=Access)
    by_name: bool = False
    """As in Slurm, those whom it admits enter only with a job that names it, which need only start in it."""
    flags: frozenset[str] = frozenset()
    """Those of Slurm's FLAGS that it has."""
    known_from: int | None = None
    """On the history's clock, when the scheduler learns of it, if it does not know from the start."""

    def overrides(self, other: "Reservation") -> bool:
        """Whether its jobs may use the nodes that it shares with another."""
        may_overlap = MAINT in self.flags or (OVERLAP in self.flags and MAINT not in other.flags)
        return may_overlap and not self.nodes.isdisjoint(other.nodes)


def reservation_flags(text: str) -> frozenset[str]:
    return FLAGS.intersection(text.upper().replace(" ", "").split(","))
