"""Slurm's multifactor priority: the fair-share tree, the fixed factors, and the decay of usage."""

import math
from datetime import date, timedelta
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.jobs import JobGroup
from slotwise.engine.measures import Measures
from slotwise.engine.nodes import NodeIndex
from slotwise.engine.timeline.calendar import Clock
from slotwise.model.cluster import Partition
from slotwise.model.job import Owner
from slotwise.model.priority import NODES, SECONDS
from slotwise.model.resources import CPUS, FOREVER
from slotwise.model.slurm import (
    BILLING,
    PARENT_SHARES,
    ROOT,
    AccountTree,
    Association,
    Multifactor,
    PartitionPolicy,
    Qos,
    SlurmPolicy,
)


class AssociationUsage:
    """An account, or a user in one."""

    def __init__(self, given: Association, parent: "AssociationUsage | None") -> None:
        self.given: Final = given
        self.is_user: Final = bool(given.user)
        self.shares: Final[i64] = given.shares
        self.lineage: Final[list[AssociationUsage]] = [self] + ([] if parent is None else parent.lineage)
        self.priority: Final[int] = given.priority or (0 if parent is None else parent.priority)
        self.children = vec[AssociationUsage]()
        """Those that divide its share, the least served first. Fairshare=parent passes them up."""
        self.level = 0.0
        self.factor = 1.0

        # Kept by the periods
        self.used = given.usage
        """When this period began."""
        self.accrued = 0.0
        """By the jobs that have started or ended since."""
        self.steady = 0.0
        self.joining = 0.0
        """The cost of each second of the running jobs that started before it, and in it."""


class FairShareTree:
    """The associations' usage, and each user's factor by Fair Tree or the classic formula."""

    def __init__(self, policy: SlurmPolicy) -> None:
        self._is_classic: Final = "NO_FAIR_TREE" in policy.priority.flags
        self._dampening: Final = float(policy.priority.dampening)
        self.accounts: Final = AccountTree(policy.associations)
        self._root: Final = AssociationUsage(self.accounts.association(ROOT), None)
        self.assocs: Final = {(ROOT, "", ""): self._root}
        self.everyone = vec[AssociationUsage]([self._root])
        self._users: i64 = 0
        self._passed: i64 = 0
        self._rank: i64 = 0
        for each in policy.associations:
            self._usage_of(each)
        if self._root.used:
            self.weigh()

    def of(self, owner: Owner, partition: str = "") -> AssociationUsage:
        return self._usage_of(self.accounts.of(owner, partition))

    def weigh(self) -> None:
        """Give each user its factor, from the usage as it stands."""
        if self._is_classic:
            self._weigh_classically(self._root, 1.0, 0.0)
        else:
            self._passed, self._rank = 0, self._users
            self._rank_below(self._root, False)

    def _usage_of(self, given: Association) -> AssociationUsage:
        """Made, with the accounts above it, when it is first needed."""
        if (given.account, given.user, given.partition) not in self.assocs:
            parent = self._root
            for each in [*reversed(self.accounts.lineage(given.account)), given]:
                parent = self.assocs.get((each.account, each.user, each.partition)) or self._add(each, parent)
        return self.assocs[given.account, given.user, given.partition]

    def _add(self, given: Association, parent: AssociationUsage) -> AssociationUsage:
        assoc = self.assocs[given.account, given.user, given.partition] = AssociationUsage(given, parent)
        self.everyone = append(self.everyone, assoc)
        self._users += 1 if given.user else 0
        if given.user or given.shares != PARENT_SHARES:
            above = [each for each in parent.lineage if each.shares != PARENT_SHARES] or [self._root]
            above[0].children = append(above[0].children, assoc)
        return assoc

    def _rank_below(self, account: AssociationUsage, is_tied: bool) -> None:
        """Depth first, by shares over usage. Users that tie have the same rank."""
        children = account.children
        for place in range(len(children)):
            assoc = children[place]
            assoc.level = self._level(assoc)
            while place and _goes_before(assoc, children[place - 1]):
                children[place], children[place - 1] = children[place - 1], assoc
                place -= 1
        for place in range(len(children)):
            assoc = children[place]
            if place:
                is_tied = assoc.level == children[place - 1].level
            if assoc.is_user:
                self._rank = self._rank if is_tied else self._users - self._passed
                assoc.factor = float(self._rank) / float(self._users)
                self._passed += 1
            else:
                self._rank_below(assoc, is_tied)

    def _level(self, assoc: AssociationUsage) -> float:
        if not assoc.shares:
            return 0.0
        is_served = assoc.used > 0 and assoc.shares != PARENT_SHARES
        return float(assoc.shares) / assoc.used if is_served else math.inf

    def _weigh_classically(self, account: AssociationUsage, share: float, effective: float) -> None:
        total = float(sum([max(each.shares, 0) for each in account.children]))
        for assoc in account.children:
            chunk = 1.0 if assoc.shares == PARENT_SHARES else float(assoc.shares) / max(total, 1.0)
            used = assoc.used / self._root.used if self._root.used > 0 else 0.0
            if account is not self._root:
                used += (effective - used) * chunk
            assoc.factor = math.pow(2, -used / (share * chunk) / self._dampening) if share * chunk else 0.0
            self._weigh_classically(assoc, share * chunk, used)


def _goes_before(assoc: AssociationUsage, other: AssociationUsage) -> bool:
    return assoc.level > other.level or (assoc.level == other.level and assoc.is_user and not other.is_user)


class PriorityFactors:
    """The parts of a job's priority that never change while it waits."""

    def __init__(
        self, policy: SlurmPolicy, weights: Multifactor, node_index: NodeIndex, measures: Measures
    ) -> None:
        self._weights: Final = weights
        self._measures: Final = measures
        self._nodes: Final = len(node_index.nodes)
        self._rules: Final = {
            name: policy.partitions.get(name, PartitionPolicy()) for name in node_index.partitions
        }
        self._totals: Final = {
            name: _totals(node_index, each) for name, each in node_index.partitions.items()
        }
        self._highest: Final = {
            "ASSOC": max([each.priority for each in policy.associations], default=0),
            "PART": max([each.job_factor for each in self._rules.values()], default=1),
            "QOS": max([each.priority for each in policy.qos], default=0),
        }

    def points(self, group: JobGroup, assoc: AssociationUsage, qos: Qos) -> dict[str, float]:
        """Each weight times its factor."""
        partition = group.partition()
        weights, rules = self._weights, self._rules.get(partition, _USUAL)
        return {
            "association": weights.association * self._normal("ASSOC", assoc.priority),
            "job size": weights.job_size * self._size(group) if weights.job_size else 0.0,
            "partition": weights.partition * self._normal("PART", rules.job_factor),
            "qos": weights.qos * self._normal("QOS", qos.priority),
            "resources": sum(
                [
                    weight * self._fraction(group, name, partition)
                    for name, weight in weights.resources.items()
                ],
                0.0,
            ),
        }

    def _is_raw(self, kind: str) -> bool:
        return "NO_NORMAL_ALL" in self._weights.flags or f"NO_NORMAL_{kind}" in self._weights.flags

    def _normal(self, kind: str, priority: int) -> float:
        return priority / (1 if self._is_raw(kind) else max(1, self._highest[kind]))

    def _fraction(self, group: JobGroup, resource: str, partition: str) -> float:
        """Of the partition's total. It goes by the request, though the job may get whole nodes."""
        totals, measures = self._totals.get(partition, {}), self._measures
        amounts = measures.billable(group) | {resource: measures.of(group, resource)}
        amounts[CPUS] = group.shapes[0].scope.asked_cpus or amounts[CPUS]
        asked, total = float(amounts[resource]), float(totals.get(resource, 0))
        if resource == BILLING:
            asked, total = measures.billed(amounts, partition), measures.billed(totals, partition)
        return asked if self._is_raw("TRES") else asked / total if total else 0.0

    def _size(self, group: JobGroup) -> float:
        measures = self._measures
        cpus, nodes = measures.of(group, CPUS) / measures.capacity[0], measures.of(group, NODES) / self._nodes
        size = (cpus + nodes) / 2
        if "SMALL_RELATIVE_TO_TIME" in self._weights.flags:
            size = max(cpus, nodes) / max(1, -(-measures.of(group, SECONDS) // 60))
        return 1 - size if self._weights.favor_small else size


_USUAL: Final = PartitionPolicy()


def _totals(node_index: NodeIndex, partition: Partition) -> dict[str, int]:
    totals: dict[str, int] = {}
    for resources, count in node_index.builds(node_index.in_partition(partition)):
        for name, amount in (resources | {NODES: 1}).items():
            totals[name] = totals.get(name, 0) + amount * count
    return totals


MONTHS: Final = {"monthly": 1, "quarterly": 3, "yearly": 12}


class DecayPeriods:
    """Usage as Slurm counts it: once in each PriorityCalcPeriod, and from nothing after each reset.

    What a job used in a period fades by as long as it ran then. If it ended in that period, it fades by
    the whole period too, like all earlier usage.
    """

    def __init__(self, priority: Multifactor, tree: FairShareTree, clock: Clock, now: i64) -> None:
        self.length: Final[i64] = priority.calc_period
        self.began = now
        self._weighed = now
        self._tree: Final = tree
        self._counts_usage: Final = priority.fair_share > 0
        self._decay: Final = math.log(2) / priority.half_life if priority.half_life else 0.0
        self._reset_period: Final = priority.reset_period
        self._clock: Final = clock
        self._next_reset = self._reset_after(now)

    def next_after(self, time: i64) -> i64:
        return time + self.length - (time - self.began) % self.length

    def catch_up(self, now: i64) -> bool:
        """Say whether priorities have been worked out anew."""
        self._advance(now)
        if self._weighed == self.began:
            return False
        self._weighed = self.began
        if self._counts_usage:
            self._tree.weigh()
        return True

    def note_start(self, assoc: AssociationUsage, cost: float, now: i64) -> None:
        if self._counts_usage:
            self._advance(now)
            self._join(assoc, cost, now)

    def note_end(self, assoc: AssociationUsage, cost: float, start: i64, now: i64) -> None:
        if not self._counts_usage:
            return
        self._advance(now)
        if start >= self.began:
            self._join(assoc, -cost, start)
        used = cost * self._faded(now - max(start, self.began)) * self._fade(self.length)
        for each in assoc.lineage:
            each.accrued += used
            each.steady -= cost if start < self.began else 0.0

    def _join(self, assoc: AssociationUsage, cost: float, start: i64) -> None:
        """As if the job will run to the end of the period."""
        used = cost * self._faded(self.began + self.length - start)
        for each in assoc.lineage:
            each.accrued += used
            each.joining += cost

    def _advance(self, now: i64) -> None:
        while self._next_reset <= now - (now - self.began) % self.length:
            self._close(max(0, self._next_reset - 1 - self.began) // self.length)
            for assoc in self._tree.everyone:
                assoc.used = 0.0
            self._next_reset = self._reset_after(self._next_reset)
        self._close((now - self.began) // self.length)

    def _close(self, periods: i64) -> None:
        self.began += periods * self.length
        if not periods or not self._counts_usage:
            return
        once, others = self._fade(self.length), self._fade((periods - 1) * self.length)
        each = self._faded(self.length)
        all_others = each * ((1 - others) / (1 - once) if once < 1 else float(periods - 1))
        for assoc in self._tree.everyone:
            used = assoc.used * once + assoc.steady * each + assoc.accrued
            assoc.steady += assoc.joining
            assoc.used = used * others + assoc.steady * all_others
            assoc.accrued = assoc.joining = 0.0

    def _fade(self, seconds: i64) -> float:
        return math.exp(-self._decay * float(seconds))

    def _faded(self, seconds: i64) -> float:
        return float(seconds) * self._fade(seconds)

    def _reset_after(self, time: i64) -> i64:
        if self._reset_period == "none" or not self._counts_usage:
            return FOREVER
        return self._clock.at(first_day_after(self._clock.day_of(time), self._reset_period), 0)


def first_day_after(day: date, period: str) -> date:
    """That of the next period. Weeks begin on Sunday."""
    if period not in MONTHS:
        return day + timedelta(1 if period == "daily" else 7 - day.isoweekday() % 7)
    month = ((day.month - 1) // MONTHS[period] + 1) * MONTHS[period]
    return date(day.year + month // 12, month % 12 + 1, 1)
