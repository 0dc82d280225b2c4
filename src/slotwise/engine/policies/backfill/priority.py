"""Gives each group's first job its rank under the policy's order. The lowest rank goes first.

Every order but `fifo` and `share` is a weighted priority. All of a group's jobs ask for the same on
behalf of the same owner, so its oldest has the highest priority and only that one is ranked.
"""

import math
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.jobs import Job, JobGroup, Run
from slotwise.engine.measures import Measures
from slotwise.engine.policies.backfill.usage import FairShareFactor
from slotwise.model.classes import ANYONE
from slotwise.model.policy import Policy
from slotwise.model.priority import CPU_SECONDS, EQUIVALENTS, SECONDS, Priority, credential
from slotwise.model.resources import CPUS

SHORTEST_RUN: Final = 10
"""A job that fails at once counts as this many seconds."""
UNKNOWN: Final = 1e9


class Predictor:
    """Guesses how long a job will run, from its user's runs that have ended.

    The guess is the geometric mean of three times: the job's limit, its user's recent runs, and that user's
    recent runs of about this size and limit. It only orders jobs, so a wrong one kills nothing and delays
    no reservation.
    """

    def __init__(self) -> None:
        self._histories: Final[dict[tuple[str, int, int], int]] = {}
        self._roots = vec[float]()
        """For each history, the cube root of its usual run time. The latest run counts as all before it."""

    def register(self, group: JobGroup) -> None:
        """For a group whose `seconds` is still its limit. Powers of two keep a user's histories few."""
        user, cpus, limit = group.owner.user, int(group.totals[0]), int(group.seconds)
        group.user_history = self._history(user, -1, -1)
        group.own_history = self._history(user, cpus.bit_length(), limit.bit_length())
        group.limit_root = _cube_root(group.seconds)

    def learn(self, group: JobGroup, seconds: i64) -> None:
        root = _cube_root(max(seconds, SHORTEST_RUN))
        self._blend(group.user_history, root)
        self._blend(group.own_history, root)

    def seconds(self, group: JobGroup) -> i64:
        """Never more than the limit, which also stands in for a history that is not known yet."""
        limit, roots = group.limit_root, self._roots
        return i64(limit * min(limit, roots[group.user_history]) * min(limit, roots[group.own_history]) + 0.5)

    def _history(self, user: str, cpus: int, limit: int) -> i64:
        number = self._histories.setdefault((user, cpus, limit), len(self._roots))
        if number == len(self._roots):
            self._roots = append(self._roots, UNKNOWN)
        return number

    def _blend(self, history: i64, root: float) -> None:
        usual = self._roots[history]
        self._roots[history] = root if usual == UNKNOWN else math.sqrt(usual * root)


def _cube_root(seconds: i64) -> float:
    return math.pow(float(seconds), 1 / 3)


RANKS_PER_POINT: Final = 6000.0
FARTHEST_RANK: Final = 1 << 59
"""Beyond it lie the jobs that the guard puts first, and on the other side the arrays that have a share."""

ORDERS: Final = {
    "fifo": Priority(age=0.0),
    "share": Priority(age=0.0),
    "shortest": Priority(age=0.0, size={SECONDS: -1.0}),
    "smallest": Priority(age=0.0, size={CPUS: -1.0}),
    "least-work": Priority(age=0.0, size={CPU_SECONDS: -1.0}),
    "expansion": Priority(age=0.0, expansion=1000.0),
}


class Prioritizer:
    """Ranks groups by their priority, and keeps the usage and run times that it depends on."""

    def __init__(self, policy: Policy, measures: Measures, now: i64) -> None:
        priority = policy.priority if policy.order == "priority" else ORDERS[policy.order]
        self._priority: Final = priority
        self._measures: Final = measures
        self._longest_guard: Final[i64] = policy.starvation_guard
        self._guard_ratio: Final = float(policy.guard_ratio)
        self._guard: i64 = (self._longest_guard + 15) // 16 if self._guard_ratio else self._longest_guard
        self._longest_wait: i64 = 0
        self._age: Final = float(priority.age) / 60
        self._age_cap: Final = _or_no_cap(priority.age_cap) * 60
        self._expansion: Final = float(priority.expansion)
        self._expansion_floor: Final[i64] = priority.expansion_floor
        self._expansion_cap: Final = _or_no_cap(priority.expansion_cap)
        self._fair_share_cap: Final = _or_no_cap(priority.fair_share_cap)
        self._shares: Final = any(priority.fair_share.values())
        self._by_equivalents: Final = priority.usage == "equivalents"
        self._predictor: Final = Predictor() if policy.predict_run_times else None
        self.predicts: Final = policy.predict_run_times
        """Whether the end of a run can change the order."""
        self.drifts: Final = self.predicts or bool(
            self._guard or self._shares or priority.expansion or priority.age_cap is not None
        )
        """Whether the order of two waiting jobs can change with time."""
        self._ranks_a_second: Final = priority.age * RANKS_PER_POINT / 60
        has_other_drift = self.predicts or self._guard or priority.expansion or priority.age_cap is not None
        self.has_cohorts: Final = (
            self._shares and not (has_other_drift or priority.size) and self._ranks_a_second.is_integer()
        )
        """Whether the groups with the same targets and points keep their order, even as ranks are rounded."""
        self._cohorts: Final[dict[tuple[int, float], int]] = {}
        self._now = now
        self._origin: Final = now
        self._fair_share: Final = FairShareFactor(priority, now)

    def register(self, group: JobGroup) -> None:
        priority = self._priority
        group.seconds = self._measures.of(group, SECONDS)
        for measure, weight in priority.size.items():
            if self.predicts and measure in (SECONDS, CPU_SECONDS):
                group.points_a_second += weight * (1.0 if measure == SECONDS else float(group.totals[0]))
            else:
                group.points += weight * self._measures.of(group, measure)
        if self._predictor is not None:
            self._predictor.register(group)
        for kind, points in priority.points.items():
            group.points += points.get(credential(group.owner, kind), points.get(ANYONE, 0.0))
        if self._shares:
            group.targets = self._fair_share.targets(group.owner)
        if self.has_cohorts:
            group.cohort = self._cohorts.setdefault((group.targets, group.points), len(self._cohorts))

    def advance(self, now: i64) -> None:
        if self.drifts:  # otherwise ranks are all as of the first instant, and stay comparable
            self._now = now
        if self._guard < self._longest_guard:
            grown = i64(self._guard_ratio * float(self._longest_wait))
            self._guard = min(max(self._guard, grown), self._longest_guard)
        if self._shares:
            self._fair_share.advance(now)

    def count(self, group: JobGroup, runs: i64) -> None:
        """A run has started (1) or ended (-1)."""
        if self._shares:
            size = i64(self._measures.of(group, EQUIVALENTS)) if self._by_equivalents else group.totals[0]
            self._fair_share.charge(group.targets, float(runs * size))

    def note_start(self, run: Run) -> None:
        self._longest_wait = max(self._longest_wait, run.start - run.job.eligible)

    def note_finish(self, run: Run) -> None:
        if self._predictor is not None:
            self._predictor.learn(run.group, self._now - run.start)

    def fair_share(self) -> FairShareFactor | None:
        """None if past usage does not count."""
        return self._fair_share if self._shares else None

    def rank(self, job: Job) -> i64:
        return self._rank(job.group, job.rank, job.eligible)

    def rank_first(self, group: JobGroup) -> i64:
        return self._rank(group, group.own_rank, group.eligible)

    def rank_in_cohort(self, group: JobGroup) -> i64:
        """Of its first job. It does not change with time."""
        return group.own_rank + _bounded(self._ranks_a_second * float(group.eligible - self._origin))

    def _rank(self, group: JobGroup, own_rank: i64, eligible: i64) -> i64:
        if self._predictor is not None:
            group.seconds = self._predictor.seconds(group)
        waited = self._now - eligible
        if self._guard and waited >= self._guard:
            return eligible - 2 * FARTHEST_RANK
        if group.held:
            return FARTHEST_RANK + group.held
        if group.turn:  # or, where one task fits at a time, it would never let a later job pass
            return FARTHEST_RANK // 2 + group.turn
        points = group.points + self._age * min(float(waited), self._age_cap)
        points += group.points_a_second * float(group.seconds)
        if self._expansion:
            factor = float(waited + group.seconds) / float(max(group.seconds, self._expansion_floor))
            points += self._expansion * min(factor, self._expansion_cap)
        if self._shares:
            points += min(self._fair_share.points(group.targets), self._fair_share_cap)
        return own_rank + _bounded(0.5 - points * RANKS_PER_POINT)


def _bounded(rank: float) -> i64:
    bound = float(FARTHEST_RANK // 2)
    return math.floor(min(max(rank, -bound), bound))


def _or_no_cap(cap: float | None) -> float:
    return 1e30 if cap is None else float(cap)
