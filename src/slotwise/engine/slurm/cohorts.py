"""The waiting jobs in Slurm's order: by partition tier, then priority, then number.

The oldest job of a line has its highest priority, so only lines are kept sorted. A walk merges in
the jobs behind the first as it comes to them.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.heap import Heap, less
from slotwise.engine.jobs import Job, Line
from slotwise.engine.request import Option, Part
from slotwise.engine.slurm.accounts import Member
from slotwise.engine.slurm.allowances import Charge
from slotwise.engine.slurm.periods import Periods
from slotwise.engine.slurm.ripening import Ripenings
from slotwise.model.slurm import Multifactor

HIGHEST_PRIORITY: Final = (1 << 32) - 1


class Area:
    """A partition, with what the passes keep for it."""

    def __init__(self, words: vec[i64], tier: i64, least_loaded: bool) -> None:
        self.words: Final = words
        self.tier: Final = tier
        self.least_loaded: Final = least_loaded
        self.cohorts: i64 = 0
        self.is_blocked = False
        self.tried: i64 = 0


class Cohort:
    """A line, with what Slurm's rules make of it."""

    def __init__(
        self, line: Line, area: Area, member: Member, charges: list[Charge], ripenings: Ripenings
    ) -> None:
        self.line: Final = line
        self.planned: Final = _in_one_part(line.options[0])
        self.ripening: Final = ripenings.of(self.planned.parts[0])
        self.area: Final = area
        self.member: Final = member
        self.charges: Final = charges
        self.points = 0.0
        self.cost = 0.0
        """The usage of one job in each second."""
        self.may_plan = True
        self.may_block = True
        self.jobs: Final[list[Job]] = []
        self.head: i64 = 0
        """The jobs before this place have started."""
        self.rank: i64 = 0
        self.number: i64 = 0
        """Those of its first job."""

        # Kept by a walk
        self.place: i64 = 0
        self.task: i64 = 0
        self.is_moved = False

        # Kept by backfill
        self.may_start = False
        self.not_before: i64 = 0

    def first(self) -> Job:
        return self.jobs[self.head]

    def is_empty(self) -> bool:
        return self.head == len(self.jobs)


class Cohorts:
    def __init__(self, weights: Multifactor, periods: Periods) -> None:
        self.drifts: Final = bool(weights.age or weights.fair_share)
        self.in_order: Final[list[Cohort]] = []
        self._periods: Final = periods
        self._max_age: Final[i64] = max(1, weights.max_age)
        self._age: Final = float(weights.age)
        self._fair_share: Final = float(weights.fair_share)
        self._next: i64 = 0
        self._behind: Final[Heap[Cohort]] = Heap()
        self._moved: Final[list[Cohort]] = []

    def priority(self, cohort: Cohort, job: Job) -> i64:
        age = min(max(0, self._periods.began - job.eligible), self._max_age)
        points = cohort.points + self._age * float(age) / float(self._max_age)
        points += self._fair_share * cohort.member.factor
        return i64(min(max(points, 1.0), float(HIGHEST_PRIORITY)))

    def rank(self, cohort: Cohort, job: Job) -> i64:
        """The lowest goes first."""
        return job.rank - self.priority(cohort, job) - cohort.area.tier * (HIGHEST_PRIORITY + 1)

    def add(self, cohort: Cohort, job: Job) -> None:
        jobs, place = cohort.jobs, len(cohort.jobs)
        while place > cohort.head and job.rank < jobs[place - 1].rank:
            place -= 1
        if cohort.is_empty():
            cohort.area.cohorts += 1
        elif place == cohort.head:
            self.in_order.pop(self._place_of(cohort))
        jobs.insert(place, job)
        if place == cohort.head:
            self._enter(cohort)

    def begin_walk(self, now: i64) -> None:
        if self._periods.catch_up(now) and self.drifts:
            self._rerank()
        self._next = self._behind.size = 0

    def step(self) -> Cohort | None:
        """The cohort of the next job, which is at its `place`. It comes up again only after `go_on`."""
        behind = self._behind
        if self._next < len(self.in_order):
            cohort = self.in_order[self._next]
            if not behind.size or less(cohort.rank, cohort.number, behind.key(), behind.tie()):
                self._next += 1
                cohort.place, cohort.task = cohort.head, 0
                return cohort
        if not behind.size:
            return None
        cohort = behind.top()
        behind.pop()
        return cohort

    def go_on(self, cohort: Cohort, most_tasks: i64) -> None:
        """To the job behind the one that came up. Of an array, only so many tasks come up."""
        cohort.task += 1
        if cohort.task >= min(most_tasks, cohort.jobs[cohort.place].waiting):
            cohort.place, cohort.task = cohort.place + 1, 0
        self.again(cohort)

    def again(self, cohort: Cohort) -> None:
        cohort.place = max(cohort.place, cohort.head)
        if cohort.place < len(cohort.jobs):
            job = cohort.jobs[cohort.place]
            self._behind.push(self.rank(cohort, job), job.number, cohort)

    def take(self, cohort: Cohort) -> Job:
        """One task of the first job. Call `end_walk` before the next walk."""
        job = cohort.first()
        job.waiting -= 1
        return job if job.waiting else self.remove_first(cohort)

    def remove_first(self, cohort: Cohort) -> Job:
        if not cohort.is_moved:
            cohort.is_moved = True
            self._moved.append(cohort)
        cohort.head += 1
        return cohort.jobs[cohort.head - 1]

    def end_walk(self) -> None:
        for cohort in self._moved:
            self.in_order.pop(self._place_of(cohort))
            cohort.is_moved = False
            if 2 * cohort.head >= len(cohort.jobs):
                del cohort.jobs[: cohort.head]
                cohort.head = 0
            if cohort.is_empty():
                cohort.area.cohorts -= 1
            else:
                self._enter(cohort)
        self._moved.clear()

    def _enter(self, cohort: Cohort) -> None:
        cohort.rank, cohort.number = self.rank(cohort, cohort.first()), cohort.first().number
        self.in_order.insert(self._place_of(cohort), cohort)

    def _place_of(self, cohort: Cohort) -> i64:
        low: i64 = 0
        high: i64 = len(self.in_order)
        while low < high:
            middle = (low + high) >> 1
            if _precedes(self.in_order[middle], cohort):
                low = middle + 1
            else:
                high = middle
        return low

    def _rerank(self) -> None:
        is_sorted, previous = True, None
        for cohort in self.in_order:
            cohort.rank = self.rank(cohort, cohort.first())
            is_sorted = is_sorted and (previous is None or _precedes(previous, cohort))
            previous = cohort
        if not is_sorted:
            self.in_order.sort(key=_sort_key)


def _in_one_part(option: Option) -> Option:
    """Slurm spreads a job unevenly where that helps, so each node is planned for the smallest share."""
    if len(option.parts) == 1:
        return option
    least = min(option.parts, key=lambda part: part.need[0])
    units = sum([int(part.units) for part in option.parts])
    part = Part(units, least.need, least.floor, least.most > 1, least.whole, least.territory, least.lookups)
    return Option([part], option.time_limit, option.limit, option.shape, False)


def _precedes(cohort: Cohort, other: Cohort) -> bool:
    return less(cohort.rank, cohort.number, other.rank, other.number)


def _sort_key(cohort: Cohort) -> tuple[int, int]:
    return cohort.rank, cohort.number
