"""Jobs as the engine keeps them: waiting in groups, then running on nodes."""

from bisect import bisect
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from slotwise.common.heap import less
from slotwise.engine.placement.request import CPU_STAGE, ENTRY, Request
from slotwise.engine.timeline.timeline import NO_NODE
from slotwise.model.job import Owner, Shape
from slotwise.model.priority import IDLE_JOBS, JOBS
from slotwise.model.refusal import LimitHolder
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import ACCRUING, RUN_SECONDS, SUBMITTED

NO_ROW: Final = -1


@mypyc_attr(acyclic=True, free_list_len=1)
class Job:
    """A rigid job, or an array of `tasks` equal ones that start one by one."""

    def __init__(self, number: i64, group: "JobGroup", rank: i64, tasks: i64, eligible: i64) -> None:
        self.number: Final = number
        """Unique, and higher for jobs submitted later."""
        self.group: Final = group
        self.rank: Final = rank
        """Within a group, lower ranks go first; equal ones go by number."""
        self.eligible = eligible
        """When it began to age."""
        self.waiting: i64 = tasks
        """Tasks that are neither running, finished nor planned."""
        self._begun: i64 = 0
        self._again = vec[i64]()
        """The tasks that were preempted, of which the first `_resumed` have started again."""
        self._resumed: i64 = 0
        self.withdrawn = False
        """It has left its group, whose list still has it."""

    def precedes(self, other: "Job") -> bool:
        return less(self.rank, self.number, other.rank, other.number)

    def has_repeats(self) -> bool:
        return self._resumed < len(self._again)

    def next_task(self) -> i64:
        if self.has_repeats():
            self._resumed += 1
            return self._again[self._resumed - 1]
        self._begun += 1
        return self._begun - 1

    def repeat(self, task: i64) -> None:
        if not self.has_repeats():
            self._again, self._resumed = vec[i64](), 0
        self._again = append(self._again, task)


_NO_JOBS: Final[list[Job]] = []


@mypyc_attr(acyclic=True)
class LimitCounter:
    """What is left of one limit."""

    def __init__(self, holder: LimitHolder, measure: str, most: int, counts_distinct_nodes: bool) -> None:
        self.holder: Final = holder
        self.measure: Final = measure
        self.most: Final = most
        self.left: i64 = min(most, FOREVER)
        self.is_per_job: Final = holder.per in ("job", "node")
        """Each job has all of it, so nothing is ever charged."""
        self.is_tested_early: Final = measure == JOBS or not holder.is_slurms()
        """Slurm tests counts of jobs before it looks for nodes, and its other limits after."""
        self.counts_distinct_nodes: Final = counts_distinct_nodes
        self.jobs_on: Final[dict[int, int]] = {}
        self.is_of_queue: Final = measure in (SUBMITTED, ACCRUING, IDLE_JOBS)
        """It counts waiting jobs, so a `QueueLimit` keeps it."""
        self.counts_time_left: Final = measure.startswith(RUN_SECONDS)
        self.slack: i64 = 0
        """In a snapshot, how much more may be left, since Slurm counts time off only now and then."""


@mypyc_attr(acyclic=True)
class Charge:
    """What one task takes of a limit. One that does not bind is only counted."""

    def __init__(self, counter: LimitCounter, amount: i64, binds: bool) -> None:
        self.counter: Final = counter
        self.amount: Final = amount
        self.needed = amount
        """What must be left for it to start."""
        self.binds: Final = binds
        self.each_second: i64 = 0
        """What the task gives back as it runs."""

    def is_short(self) -> bool:
        return self.binds and self.needed > self.counter.left


@mypyc_attr(acyclic=True)
class JobGroup:
    """The waiting jobs that ask for the same thing, in order. If the first does not fit, none does."""

    def __init__(self, shapes: list[Shape], owner: Owner, requests: list[Request]) -> None:
        self.shapes: Final = shapes
        self.owner: Final = owner
        self.requests: Final = requests
        self.plain: Final = len(requests) == 1 and len(requests[0].chunks) == 1
        shortest, fewest_cpus = _least_of(requests)
        self.shortest: Final = shortest
        self.fewest_cpus: Final = fewest_cpus
        """The least limit, and the fewest cpus of one node, with which it could start."""
        self.size: i64 = 0
        self.rank: i64 = FOREVER
        self.number: i64 = FOREVER
        """Those of its first job, or FOREVER."""
        self.own_rank: i64 = 0
        self.eligible: i64 = 0
        """Also the first job's, kept here so that ranking a long queue reads one object for each group."""
        self._first: Job | None = None
        self._others = _NO_JOBS
        self._gone: i64 = 0
        """How many of the others, from the front, have moved on."""
        self._withdrawn: i64 = 0

        # Kept by the filter and the request builder
        self.missing: i64 = 0
        """Room for at least this many units must be freed before it is worth trying again."""
        self.credited: i64 = -1
        """The timeline's version up to which that has been counted."""
        self.row: i64 = NO_ROW
        self.least = vec[i64]()
        self.size_class: i64 = 0
        self.possible_until: i64 = -FOREVER
        """Until then it is known that reservations leave it a gap."""

        # Kept by its ranking and the prioritizer
        self.listed_rank: i64 = FOREVER
        self.listed_number: i64 = FOREVER
        self.rebuilt: i64 = 0
        self.shortlisted: i64 = 0
        self.points = 0.0
        self.targets: i64 = 0
        self.seconds: i64 = 0
        """How long its jobs count as: their limit, or a prediction."""
        self.points_a_second = 0.0
        self.cohort: i64 = 0
        self.cohort_number: i64 = FOREVER
        """The job by which its cohort lists it."""
        self.is_follower = False
        """Another group of its cohort precedes it, so its rank is not kept up to date."""

        # Kept by the predictor and the express lane
        self.user_history: i64 = 0
        self.own_history: i64 = 0
        self.limit_root = 0.0
        self.express_failed: i64 = -1

        # Kept by the limits
        self.charges = vec[Charge]()
        self.rules = vec[Charge]()
        """The limits on its jobs while they wait."""
        self.parked = False
        """A limit keeps it out of the queue."""

        # Kept by the shares and the preemptor
        self.tier: i64 = 0
        self.job_share: i64 = 0
        self.share: i64 = 0
        """The dominant share of the cluster that one task takes."""
        self.totals = vec[i64]()
        self.held: i64 = 0
        """For an array that shares with its user's other jobs: what its running tasks take."""
        self.turn: i64 = 0
        """For such an array: when it last started a task, if none of its others ran then."""
        self.retry_at: i64 = -FOREVER
        self.retry_after: i64 = 0
        self.failed_at: i64 = -1

    def is_queued(self) -> bool:
        return self.size > 0 and not self.parked

    def partition(self) -> str:
        """The one whose QOS, billing and priority count for it."""
        return self.requests[0].partition

    def licenses(self) -> tuple[tuple[str, int], ...]:
        return self.shapes[0].scope.licenses if self.shapes else ()

    def short_counter(self) -> LimitCounter | None:
        """A limit that has too little left for one of its tasks."""
        for charge in self.charges:
            if charge.is_short():
                return charge.counter
        return None

    def has_alternatives(self) -> bool:
        """Several shapes in one partition."""
        return len(self.shapes) > 1 and self.shapes[0].scope.partition == self.shapes[1].scope.partition

    def is_within_limits(self) -> bool:
        return self.short_counter() is None

    def work(self) -> i64:
        """Cpus times `seconds`."""
        cpus = self.totals[0]
        return cpus * self.seconds if self.seconds < FOREVER // cpus else i64(FOREVER)

    def first(self) -> Job:
        job = self._first
        assert job is not None
        return job

    def insert(self, job: Job) -> None:
        self.size += 1
        if self.size == 1:
            self._lead(job)
        elif job.withdrawn:
            job.withdrawn = False
            self._withdrawn -= 1
        elif self.size == 2:
            first = self.first()
            self._others, self._gone = [job if first.precedes(job) else first], 0
            if job.precedes(first):
                self._lead(job)
        elif job.precedes(self.first()):
            self._others.insert(self._gone, self.first())
            self._lead(job)
        elif self._others[-1].precedes(job):
            self._others.append(job)
        else:
            self._others.insert(bisect(self._others, _place(job), self._gone, key=_place), job)

    def remove_first(self) -> None:
        self.size -= 1
        if not self.size:
            self._first, self.rank, self.number = None, FOREVER, FOREVER
            return
        if self._withdrawn:
            self._skip_withdrawn()
        self._lead(self._others[self._gone])
        self._gone += 1
        if self.size == 1:
            self._others = _NO_JOBS
        elif self._gone > self.size + 64:
            del self._others[: self._gone]
            self._gone = 0

    def withdraw(self, job: Job) -> None:
        """Remove a job other than the first. It is only marked, until half of the list is."""
        job.withdrawn = True
        self.size -= 1
        self._withdrawn += 1
        if self._withdrawn >= self.size:
            self._sweep()

    def clear(self) -> None:
        """A group and its jobs refer to each other, and the garbage collector does not see them."""
        self.size, self._first, self._others = 0, None, _NO_JOBS

    def _skip_withdrawn(self) -> None:
        if self._withdrawn >= self.size:
            self._sweep()
        while self._others[self._gone].withdrawn:
            self._others[self._gone].withdrawn = False
            self._gone += 1
            self._withdrawn -= 1

    def _sweep(self) -> None:
        kept = []
        for job in self._others[self._gone :]:
            if not job.withdrawn:
                kept.append(job)
            job.withdrawn = False
        self._others, self._gone, self._withdrawn = kept, 0, 0

    def _lead(self, job: Job) -> None:
        self._first, self.rank, self.number = job, job.rank, job.number
        self.own_rank, self.eligible = job.rank, job.eligible


class GroupList:
    """A list of groups that keeps its memory when it shrinks, which a `list` does not."""

    def __init__(self) -> None:
        self.size: i64 = 0
        self.items = vec[JobGroup]()

    def push(self, group: JobGroup) -> None:
        if self.size == len(self.items):
            self.items = append(self.items, group)
        else:
            self.items[self.size] = group
        self.size += 1

    def pop(self) -> JobGroup:
        self.size -= 1
        return self.items[self.size]


def _least_of(requests: list[Request]) -> tuple[i64, i64]:
    limit: i64 = FOREVER
    cpus: i64 = FOREVER
    for request in requests:
        limit = min(limit, request.limit)
        for chunk in request.chunks:
            cpus = min(cpus, chunk.floor[0])
    return limit, cpus


def _place(job: Job) -> tuple[int, int]:
    return job.rank, job.number


@mypyc_attr(acyclic=True, free_list_len=1)
class Run:
    """One attempt at a job, or at one task of an array."""

    def __init__(
        self, job: Job, request: Request, allocation: vec[i64], start: i64, backfilled: bool
    ) -> None:
        self.job: Final = job
        self.group: Final = job.group
        self.is_repeat: Final = job.has_repeats()
        self.task: Final = job.next_task()
        self.request: Final = request
        self.allocation: Final = allocation
        self.only_node: Final[i64] = allocation[0] if len(allocation) == ENTRY else i64(NO_NODE)
        self.start: Final = start
        self.end: i64 = request.end(start)
        """Until then it holds its nodes."""
        self.backfilled: Final = backfilled
        """Whether it started ahead of a job that precedes it."""
        self.over = False
        """It has finished or been preempted."""
        self.events: i64 = 0
        """How many jobs had arrived or ended when it began."""
        self.delay: i64 = 0
        """From its start until its nodes have come up."""
        self.counted_off: i64 = 0
        """The seconds of its limit that limits on the time left have given back."""
        self.suspended_at: i64 = FOREVER
        self.suspended: i64 = 0
        """For how long it has been, up to when it last resumed."""
        self.released = False
        """It is off the timeline while the preemptor tries what that would free."""


class RunList:
    """Runs in the order in which they started. Those that are over are cleared out now and then."""

    def __init__(self) -> None:
        self.items: list[Run] = []
        self._over: i64 = 0

    def note_one_over(self) -> None:
        self._over += 1
        while self.items and self.items[-1].over and self._over:
            self.items.pop()
            self._over -= 1
        if 2 * self._over > len(self.items):
            self.items = [run for run in self.items if not run.over]
            self._over = 0


@mypyc_attr(acyclic=True)
class BackfillReservation:
    """The start and the nodes that a blocked job is given, and that backfill may not delay: its *plan*."""

    def __init__(self, job: Job) -> None:
        self.job: Final = job
        self.plain: Final = job.group.plain
        self.request = job.group.requests[0]
        self.start: i64 = FOREVER
        """FOREVER for a claim."""
        self.stage: i64 = CPU_STAGE
        self.partial: Request | None = None
        """What a claim holds in place of its request, before the last stage."""
        self.allocation = vec[i64]()
        self.equals: i64 = 0
        """How many plans just after it are known to equal it. While it cannot move, nor can they."""
        self.seen: i64 = 0
        """The timeline's version when it last could not start earlier."""
        self.useful = vec[i64]()
        """Until it is improved: all the nodes that had room by its start when it was made."""
        self.candidates = vec[i64]()
        """For a plain job: all the nodes that may have room before its start."""
        self.rooms = vec[i64]()
        """The most room that each of them has."""
        self.candidate_room: i64 = 0
        """The sum of those. An earlier start needs it to reach the job's units."""

    def held(self) -> Request:
        return self.request if self.start < FOREVER or self.partial is None else self.partial
