"""The engine under Slurm's policy: what a line is to Slurm, and when each scheduler runs."""

from dataclasses import replace
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.calendar import Clock
from slotwise.engine.engine import Engine
from slotwise.engine.intake import SHARE, Intake, resources_of, restated
from slotwise.engine.jobs import Job, Line, Run
from slotwise.engine.refusal import Refusal
from slotwise.engine.slurm.accounts import Accounts
from slotwise.engine.slurm.allowances import Allowances, Charge
from slotwise.engine.slurm.backfill_pass import BackfillPass
from slotwise.engine.slurm.batches import Batches
from slotwise.engine.slurm.cohorts import Area, Cohort, Cohorts
from slotwise.engine.slurm.factors import Factors
from slotwise.engine.slurm.main_pass import MainPass
from slotwise.engine.slurm.periods import Periods
from slotwise.engine.slurm.plans import Plans
from slotwise.engine.slurm.ripening import Ripenings
from slotwise.engine.slurm.selection import Selection
from slotwise.engine.slurm.starter import Starter
from slotwise.engine.slurm.timers import Timers
from slotwise.model.classes import Sharing
from slotwise.model.cluster import Cluster, Partition
from slotwise.model.job import Owner, Shape
from slotwise.model.policy import Policy
from slotwise.model.resources import FOREVER, MEMORY
from slotwise.model.slurm import PartitionPolicy, Qos, SlurmPolicy

USUAL_QOS: Final = "normal"


class SlurmEngine(Engine):
    def __init__(
        self, cluster: Cluster, now: i64, clock: Clock, resources: list[str], bookable: bool
    ) -> None:
        policy = cluster.policy.slurm or SlurmPolicy()
        cluster = _for_a_history(cluster, MEMORY in resources)
        with_caps = replace(restated(cluster), reservations=cluster.reservations)
        resources = resources + [name for name in resources_of(with_caps) if name.startswith(SHARE)]
        super().__init__(with_caps, now, clock, resources, bookable)
        self._policy: Final = policy
        self._intake: Final = Intake(cluster, self.atlas, self.measures.resources)
        self._qos: Final = {each.name: each for each in policy.qos}
        self._areas: Final = {name: self._area(each) for name, each in self.atlas.partitions.items()}
        self._areas.setdefault(
            "", Area(self.atlas.territory(self.atlas.everywhere).words, 0, policy.least_loaded)
        )
        self.accounts: Final = Accounts(policy)
        self.factors: Final = Factors(policy, self.accounts, self.atlas, self.measures)
        self._allowances: Final = Allowances(self.measures)
        self._periods: Final = Periods(policy.priority, self.accounts, clock, now)
        self._cohorts: Final = Cohorts(policy.priority, self._periods)
        self._ripenings: Final = Ripenings(self._timeline)
        self._arrived: Final[list[Job]] = []
        self._cohort_of: Final[dict[Line, Cohort]] = {}

        passes, areas = policy.passes, list(self._areas.values())
        selection = Selection(self.search, self.atlas)
        self._batches: Final = Batches(clock.epoch)
        self._starter: Final = Starter(self.search, selection, self.limits, self._periods, self._batches)
        self._main: Final = MainPass(passes, self._cohorts, self._starter, areas)
        plans = Plans(passes, self.search, selection, self._batches, clock.epoch)
        self._backfill: Final = BackfillPass(passes, self._cohorts, self._starter, plans, areas)
        self._timers: Final = Timers(passes, now)
        self._depth: Final[i64] = passes.default_queue_depth or FOREVER

    def line(self, shapes: list[Shape], owner: Owner) -> Line:
        settled = [each for shape in shapes for each in self._intake.settle(shape, owner)]
        allowed = [each for each in settled if isinstance(each, Shape)]
        line = super().line(allowed, owner) if allowed else Line(shapes, owner, [])
        found = self._enter(line) if line.options else settled[0] if not allowed else None
        if isinstance(found, Refusal):
            line = Line(shapes, owner, [])
            self._barred[line] = found
        return line

    def start_at_once(self, number: i64, line: Line) -> Run | None:
        if not line.options:
            return None
        option, seats = self._scheduler.find(line)
        if not len(seats):
            return None
        job = Job(number, line, 0, 0, self._timeline.now)
        return self._starter.start(self._cohort(line), job, option, seats, False)

    def finish(self, run: Run) -> None:
        self._starter.stop(self._cohort(run.line), run)
        self._timers.note_job(self._timeline.now)

    def schedule(self) -> vec[Run]:
        now = self._timeline.now
        self._starter.started = vec[Run]()
        if self._has_calendar:
            self._heed_reservations(now)
        if self._cohorts.in_order:
            self._make_passes(now)
        if self._arrived:
            self._let_in(now)
        return self._starter.started

    def wake_time(self) -> i64:
        now, time = self._timeline.now, self._deferred.key()
        if not self._cohorts.in_order:
            return time
        if self._cohorts.drifts and self._batches.runs:
            time = min(time, self._periods.next_after(self._timers.next_review(now)))
        return min(time, self._calendar.next_change(), self._timers.next_time(now))

    def rank(self, job: Job) -> i64:
        return self._cohorts.rank(self._cohort(job.line), job)

    def _enqueue(self, job: Job) -> None:
        self._arrived.append(job)

    def _let_in(self, now: i64) -> None:
        """A pass has mostly been made by the time that a job arrives in its second."""
        for job in self._arrived:
            self._cohorts.add(self._cohort(job.line), job)
        self._arrived.clear()
        self._timers.note_job(now + 1)

    def _make_passes(self, now: i64) -> None:
        timers = self._timers
        if self._cohorts.drifts and self._periods.next_after(now - 1) == now:
            timers.note_change(now)
        is_full = timers.full.take(now)
        if (timers.short.take(now) or is_full) and self._main.run(
            now, i64(FOREVER) if is_full else self._depth
        ):
            timers.full.ask_in_step(now + 1)
        if timers.backfill.take(now):
            self._calendar.cover(self._timeline.latest_end)
            self._backfill.run(now)
        if len(self._starter.started):
            timers.note_change(now + 1)

    def _heed_reservations(self, now: i64) -> None:
        """Refuse the jobs to which they leave no gap."""
        if self._scheduler.stirred:
            self._scheduler.stirred = False
            self._timers.note_change(now)
        for cohort in self._cohorts.in_order:
            while not cohort.is_empty() and not self.catalog.is_possible(cohort.line):
                self.refused.append(self._cohorts.remove_first(cohort))
                self._timers.note_job(now)
        self._cohorts.end_walk()

    def _area(self, partition: Partition) -> Area:
        rules = self._policy.partitions.get(partition.name, PartitionPolicy())
        words = self.atlas.territory(self.atlas.in_partition(partition)).words
        return Area(words, partition.tier, rules.least_loaded or self._policy.least_loaded)

    def _cohort(self, line: Line) -> Cohort:
        """An array with a cap has a line that `line` did not make."""
        if line not in self._cohort_of:
            self._enter(line)
        return self._cohort_of[line]

    def _enter(self, line: Line) -> Refusal | None:
        self.measures.weigh(line)
        shape, member = line.shapes[line.options[0].shape], self.accounts.of(line.owner)
        partition, name = shape.scope.partition, line.owner.qos or member.default_qos or USUAL_QOS
        qos, billing = self._qos.get(name) or Qos(name), self.factors.billing(line, partition)
        charges: list[Charge] | Refusal = []
        if self._policy.enforces_limits:
            charges = self._allowances.charges(line, billing, member, self._binding(qos, partition))
        if isinstance(charges, Refusal):
            return charges
        cohort = self._cohort_of[line] = Cohort(
            line, self._areas[partition], member, charges, self._ripenings
        )
        cohort.points = sum(self.factors.points(line, member, qos, partition).values(), 0.0)
        cohort.cost, cohort.may_plan = billing * qos.usage_factor, not qos.no_reserve
        cohort.may_block = not shape.scope.reservation and not shape.groups[0].nodes.hosts
        return None

    def _binding(self, qos: Qos, partition: str) -> list[Qos]:
        """The job's QOS and its partition's, the stronger first."""
        rules = self._policy.partitions.get(partition)
        other = None if rules is None else self._qos.get(rules.qos)
        if other is None or other is qos:
            return [qos]
        return [qos, other] if qos.overrides_partition else [other, qos]


def _for_a_history(cluster: Cluster, knows_memory: bool) -> Cluster:
    """If a history tells no memory at all, no default stands in."""
    partitions = list(cluster.partitions)
    if not knows_memory:
        partitions = [
            replace(each, default_memory_per_cpu=0, default_memory_per_node=0) for each in partitions
        ]
    policy = Policy(limits=cluster.policy.limits, node_access=cluster.policy.node_access)
    return replace(cluster, partitions=tuple(partitions), policy=policy, sharing=Sharing())
