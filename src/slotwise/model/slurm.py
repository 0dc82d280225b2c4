"""Slurm's own policy, as slurm.conf and its accounting database state it. The defaults are Slurm's.

Times are in seconds. Limits have the keys of `Limit.most`: a resource, JOBS, NODES, SECONDS (a wall
time), BILLING, SUBMITTED or ACCRUING. A licence is LICENSE and its name. RUN_SECONDS or USED_SECONDS before a
resource, NODES, JOBS or BILLING multiplies it by a time.
Weights are by resource, NODES or BILLING, and those of memory are per MB.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, Literal

from slotwise.model.job import Owner
from slotwise.model.resources import CPUS, LICENSE

ROOT: Final = "root"
"""The account at the top of the tree."""
NOBODY: Final = "(nobody)"
"""The user of jobs that name none."""
USUAL_QOS: Final = "normal"
PARENT_SHARES: Final = -1
"""Fairshare=parent."""
BILLING: Final = "billing"
"""What a job is charged for each second, by its partition's TRESBillingWeights."""

SUBMITTED: Final = "submitted jobs"
"""Those that wait or run: MaxSubmitJobs and its kin."""
ACCRUING: Final = "accruing jobs"
"""Waiting jobs that gain priority with age: MaxJobsAccrue and its kin."""
RUN_SECONDS: Final = "run seconds of "
"""GrpTRESRunMins and its kin, which count what running jobs have left of their limits."""
USED_SECONDS: Final = "used seconds of "
"""GrpTRESMins, which is a budget, and MaxTRESMins for one job. That of JOBS is GrpWall."""

PreemptMode = Literal["off", "cancel", "requeue", "suspend"]
ResetPeriod = Literal["none", "daily", "weekly", "monthly", "quarterly", "yearly"]


@dataclass(frozen=True)
class Association:
    """A row of `sacctmgr show assoc`: an account, or a user in one.

    A job whose association is not listed gets one, with one share and no limit of its own.
    """

    account: str
    user: str = ""
    parent: str = ROOT
    """ParentName, of an account."""
    shares: int = 1
    priority: int = 0
    """0 takes the parent's."""
    default_qos: str = ""
    """Empty takes the parent's."""
    together: dict[str, int] = field(default_factory=dict)
    """GrpJobs and GrpTRES: of all the running jobs at or below it."""
    per_user: dict[str, int] = field(default_factory=dict)
    """MaxJobs. Like `per_job`, it holds for each user below that does not state its own."""
    per_job: dict[str, int] = field(default_factory=dict)
    """MaxTRES and MaxWall."""
    per_node: dict[str, int] = field(default_factory=dict)
    """MaxTRESPerNode, of one job."""
    partition: str = ""
    """A user's association for one partition. There it takes the place of the one that names none."""
    qos: tuple[str, ...] = ()
    """Those that its jobs may have. None takes the parent's, and if no account lists any, all are allowed."""
    usage: float = 0.0
    """RawUsage at the start, in billed seconds. An account's includes that of all below it."""
    used: dict[str, int] = field(default_factory=dict)
    """What was spent at the start of each budget in `together`."""


class AccountTree:
    """The accounts of some associations, each below its parent. One that is not listed is below the root."""

    def __init__(self, associations: Sequence[Association]) -> None:
        self._listed: Final = {(each.account, each.user, each.partition): each for each in associations}
        self._defaults: Final = {each.user: each.account for each in reversed(associations) if each.user}

    def association(self, account: str, user: str = "", partition: str = "") -> Association:
        return self.listed(account, user, partition) or Association(account, user)

    def listed(self, account: str, user: str, partition: str) -> Association | None:
        return self._listed.get((account, user, partition)) or self._listed.get((account, user, ""))

    def of(self, owner: Owner, partition: str = "") -> Association:
        """A job that names no account runs in its user's first."""
        account = owner.account or self._defaults.get(owner.user, ROOT)
        return self.association(account, owner.user or NOBODY, partition)

    def lineage_of(self, owner: Owner, partition: str = "") -> list[Association]:
        own = self.of(owner, partition)
        return [own, *self.lineage(own.account)]

    def qos_of(self, owner: Owner, partition: str = "") -> str:
        """The one that a job names, or else the nearest default, or else the only one that is allowed."""
        if owner.qos:
            return owner.qos
        defaults = [each.default_qos for each in self.lineage_of(owner, partition) if each.default_qos]
        allowed = self.allowed_qos(owner, partition)
        return defaults[0] if defaults else allowed[0] if len(allowed) == 1 else USUAL_QOS

    def allowed_qos(self, owner: Owner, partition: str = "") -> tuple[str, ...]:
        """Empty allows all."""
        return next((each.qos for each in self.lineage_of(owner, partition) if each.qos), ())

    def with_subaccounts(self, accounts: frozenset[str]) -> frozenset[str]:
        known = [account for account, user, _ in self._listed if not user] if accounts else []
        return accounts.union(
            [name for name in known if any(up.account in accounts for up in self.lineage(name))]
        )

    def lineage(self, account: str) -> list[Association]:
        """An account and those above it, up to the root. Accounts that are each other's parents end there."""
        found: dict[str, Association] = {}
        while account != ROOT and account not in found:
            found[account] = self.association(account)
            account = found[account].parent or ROOT
        return [*found.values(), self.association(ROOT)]


@dataclass(frozen=True)
class Qos:
    """A row of `sacctmgr show qos`."""

    name: str
    priority: int = 0
    usage_factor: float = 1.0
    together: dict[str, int] = field(default_factory=dict)
    """GrpJobs and GrpTRES."""
    per_user: dict[str, int] = field(default_factory=dict)
    """MaxJobsPerUser and MaxTRESPerUser."""
    per_account: dict[str, int] = field(default_factory=dict)
    """MaxJobsPerAccount and MaxTRESPerAccount."""
    per_job: dict[str, int] = field(default_factory=dict)
    """MaxTRES and MaxWall."""
    overrides_partition: bool = False
    """Flags=OverPartQOS."""
    no_reserve: bool = False
    """Flags=NoReserve: backfill makes no plan for its jobs."""
    per_node: dict[str, int] = field(default_factory=dict)
    """MaxTRESPerNode, of one job."""
    least: dict[str, int] = field(default_factory=dict)
    """MinTRES."""
    used: dict[str, int] = field(default_factory=dict)
    """What was spent at the start of each budget in `together`."""
    no_decay: bool = False
    """Flags=NoDecay: what is spent of its budgets does not fade."""
    lifts: tuple[str, ...] = ()
    """Of the flags PartitionTimeLimit, PartitionMaxNodes and PartitionMinNodes, those that it has."""
    preempts: tuple[str, ...] = ()
    """Preempt: the QOS whose jobs it may preempt."""
    preempt_mode: PreemptMode | None = None
    """What becomes of its own jobs when they are preempted. None takes the cluster's."""
    grace_time: int = 0
    exempt_time: int | None = None
    """PreemptExemptTime. None takes the cluster's."""
    usage_factor_safe: bool = False
    """Flags=UsageFactorSafe: the factor also applies to the minutes that a job needs in order to start."""


@dataclass(frozen=True)
class PartitionPolicy:
    """What a PartitionName line says beyond `Partition`, which has its PriorityTier."""

    job_factor: int = 1
    """PriorityJobFactor."""
    billing: dict[str, float] = field(default_factory=dict)
    """TRESBillingWeights. With none, a job is charged its cpus."""
    qos: str = ""
    """QOS: its limits hold for the partition's jobs."""
    least_loaded: bool = False
    """LLN."""
    preempt_mode: PreemptMode | None = None
    """What becomes of its jobs when they are preempted. None takes the cluster's."""
    grace_time: int = 0
    exclusive_user: bool = False
    """ExclusiveUser: a node runs the jobs of one user at a time."""

    def billed(self, amounts: dict[str, int], takes_largest: bool) -> float:
        """What a job is charged for each second. With MAX_TRES, only the dearest part of a node counts."""
        if not self.billing:
            return float(amounts.get(CPUS, 0))
        on_nodes, others = [0.0], 0.0
        for name, weight in self.billing.items():
            if name.startswith(LICENSE):
                others += float(weight) * amounts.get(name, 0)
            else:
                on_nodes.append(float(weight) * amounts.get(name, 0))
        return (max(on_nodes) if takes_largest else sum(on_nodes, 0.0)) + others


@dataclass(frozen=True)
class Preemption:
    """Which jobs make room for which."""

    by: Literal["none", "partition", "qos"] = "none"
    """PreemptType. By partition, a higher PriorityTier preempts a lower."""
    mode: PreemptMode = "off"
    """PreemptMode."""
    exempt_time: int = 0
    """PreemptExemptTime: how long a job runs before it can be cancelled or requeued."""
    youngest_first: bool = False
    """The parameter youngest_first, or preempt_youngest_first."""


@dataclass(frozen=True)
class Switch:
    """One of topology/tree, with all the nodes below it."""

    name: str
    nodes: frozenset[str]
    level: int = 0
    """0 for a leaf, and otherwise one more than its highest child's."""


@dataclass(frozen=True)
class PowerSaving:
    """Nodes that have been idle for long are powered down, and a job that gets one waits for it."""

    nodes: frozenset[str]
    suspend_time: int
    """SuspendTime."""
    resume_time: int
    """How long a node really takes to come up, which slurm.conf bounds by ResumeTimeout."""


@dataclass(frozen=True)
class Multifactor:
    """PriorityType=priority/multifactor. With no weight, it is the order of priority/basic."""

    age: int = 0
    """PriorityWeightAge."""
    association: int = 0
    """PriorityWeightAssoc."""
    fair_share: int = 0
    """PriorityWeightFairshare."""
    job_size: int = 0
    """PriorityWeightJobSize."""
    partition: int = 0
    """PriorityWeightPartition."""
    qos: int = 0
    """PriorityWeightQOS."""
    resources: dict[str, float] = field(default_factory=dict)
    """PriorityWeightTRES. Each is times the job's part of its partition's total, whatever the unit."""
    max_age: int = 7 * 86_400
    """PriorityMaxAge."""
    favor_small: bool = False
    """PriorityFavorSmall."""
    half_life: int = 7 * 86_400
    """PriorityDecayHalfLife. 0 never forgets."""
    reset_period: ResetPeriod = "none"
    """PriorityUsageResetPeriod."""
    calc_period: int = 300
    """PriorityCalcPeriod."""
    dampening: int = 1
    """FairShareDampeningFactor, of the classic formula."""
    flags: tuple[str, ...] = ()
    """PriorityFlags: those of PRIORITY_FLAGS."""

    def is_by_age_alone(self) -> bool:
        others = (self.association, self.fair_share, self.job_size, self.partition, self.qos)
        return not (any(others) or any(self.resources.values()))


PRIORITY_FLAGS: Final = frozenset(
    [
        "SMALL_RELATIVE_TO_TIME",
        "NO_FAIR_TREE",
        "MAX_TRES",
        "NO_NORMAL_ALL",
        "NO_NORMAL_ASSOC",
        "NO_NORMAL_PART",
        "NO_NORMAL_QOS",
        "NO_NORMAL_TRES",
    ]
)


@dataclass(frozen=True)
class Passes:
    """SchedulerType and SchedulerParameters. Each field but the first has its parameter's name."""

    backfill: bool = True
    """False for sched/builtin."""
    sched_interval: int = 60
    """0 for Slurm's -1, which turns the main scheduler off."""
    default_queue_depth: int = 100
    partition_job_depth: int = 0
    batch_sched_delay: int = 3
    bf_interval: int = 30
    bf_window: int = 86_400
    """In seconds, where slurm.conf has minutes."""
    bf_resolution: int = 60
    bf_max_job_test: int = 500
    bf_max_job_user: int = 0
    bf_max_job_part: int = 0
    bf_max_job_start: int = 0
    bf_min_age_reserve: int = 0
    bf_min_prio_reserve: int = 0
    """In these five, 0 is no bound."""


@dataclass(frozen=True)
class SlurmPolicy:
    """All that Slurm schedules by: priorities, timers, associations, QOS and partitions' settings."""

    priority: Multifactor = field(default_factory=Multifactor)
    passes: Passes = field(default_factory=Passes)
    partitions: dict[str, PartitionPolicy] = field(default_factory=dict)
    associations: tuple[Association, ...] = ()
    qos: tuple[Qos, ...] = ()
    enforces_limits: bool = True
    """AccountingStorageEnforce has `limits`, `safe` or `all`."""
    least_loaded: bool = False
    """SelectTypeParameters=CR_LLN."""
    preemption: Preemption = field(default_factory=Preemption)
    requeues: bool = True
    """JobRequeue. Without it, a job whose node fails or that is to be requeued just ends."""
    requeue_delay: int = 121
    """Until a requeued job is eligible again: a second more than AuthInfo's cred_expire."""
    switches: tuple[Switch, ...] = ()
    power_saving: tuple[PowerSaving, ...] = ()
    """For each set of nodes that has a SuspendTime of its own."""
    enforces: tuple[str, ...] = ()
    """Further words of AccountingStorageEnforce: `associations`, `qos` and `safe`.

    The first two refuse a job whose association is not listed, or whose QOS it does not allow. A reader
    states them only where its associations are all that there are.
    """

    def preempts(self) -> bool:
        return self.preemption.by != "none" and self.preemption.mode != "off"

    def qos_named(self, name: str) -> Qos:
        """One that is not listed has no priority and no limits."""
        return next((each for each in self.qos if each.name == name), None) or Qos(name)

    def limiting_qos(self, name: str, partition: str) -> list[Qos]:
        """A job's QOS and its partition's, the stronger first."""
        own, rules = self.qos_named(name), self.partitions.get(partition)
        if rules is None or rules.qos in ("", name):
            return [own]
        return (
            [own, self.qos_named(rules.qos)] if own.overrides_partition else [self.qos_named(rules.qos), own]
        )
