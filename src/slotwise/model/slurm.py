"""Slurm's own policy, as slurm.conf and its accounting database state it. The defaults are Slurm's.

Times are in seconds. Limits have the keys of `Limit.most`: a resource, JOBS, NODES, SECONDS (a wall
time) or BILLING. Weights are by resource, NODES or BILLING, and those of memory are per MB.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, Literal

from slotwise.model.job import Owner

ROOT: Final = "root"
"""The account at the top of the tree."""
NOBODY: Final = "(nobody)"
"""The user of jobs that name none."""
USUAL_QOS: Final = "normal"
PARENT_SHARES: Final = -1
"""Fairshare=parent."""
BILLING: Final = "billing"
"""What a job is charged for each second, by its partition's TRESBillingWeights."""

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


class AccountTree:
    """The accounts of some associations, each below its parent. One that is not listed is below the root."""

    def __init__(self, associations: Sequence[Association]) -> None:
        self._listed: Final = {(each.account, each.user): each for each in associations}
        self._defaults: Final = {each.user: each.account for each in reversed(associations) if each.user}

    def association(self, account: str, user: str = "") -> Association:
        return self._listed.get((account, user)) or Association(account, user)

    def of(self, owner: Owner) -> Association:
        """A job that names no account runs in its user's first."""
        return self.association(owner.account or self._defaults.get(owner.user, ROOT), owner.user or NOBODY)

    def lineage_of(self, owner: Owner) -> list[Association]:
        own = self.of(owner)
        return [own, *self.lineage(own.account)]

    def qos_of(self, owner: Owner) -> str:
        """The one that a job names, or else the nearest default."""
        defaults = (each.default_qos for each in self.lineage_of(owner) if each.default_qos)
        return owner.qos or next(defaults, USUAL_QOS)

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
    priority: Multifactor = field(default_factory=Multifactor)
    passes: Passes = field(default_factory=Passes)
    partitions: dict[str, PartitionPolicy] = field(default_factory=dict)
    associations: tuple[Association, ...] = ()
    qos: tuple[Qos, ...] = ()
    enforces_limits: bool = True
    """AccountingStorageEnforce has `limits`, `safe` or `all`."""
    least_loaded: bool = False
    """SelectTypeParameters=CR_LLN."""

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
