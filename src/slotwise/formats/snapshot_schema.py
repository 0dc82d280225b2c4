"""The records of a saved snapshot. Each has the fields of its namesake in the model, in the same order.

They are spelt out because compiled classes forget their fields' types, and because files outlive
the model: within a version, a field may only be added, and needs a default.
"""

from datetime import datetime
from typing import Annotated, Final, Literal

from msgspec import Meta, Struct, field

from slotwise.model.classes import ClassPolicy
from slotwise.model.job import Operator, SetAttribute, SetSelection
from slotwise.model.policy import Backfill, BackfillMetric, NodeAccess, NodeChoice, Ordering
from slotwise.model.priority import Bound, Credential, LimitKind, UsageMeasure
from slotwise.model.resources import FOREVER, LARGEST_AMOUNT, LATEST_TIME
from slotwise.model.slurm import PreemptMode, ResetPeriod
from slotwise.model.snapshot import LAST_INSTANT, WaitState

Amount = Annotated[int, Meta(ge=0, le=LARGEST_AMOUNT)]
Count = Annotated[int, Meta(ge=1, le=LARGEST_AMOUNT)]
Time = Annotated[int, Meta(ge=-LATEST_TIME, le=FOREVER)]
Seconds = Annotated[int, Meta(ge=0, le=FOREVER)]
Ceiling = Seconds
"""An amount, or FOREVER for no bound."""
InWeeks = Annotated[int, Meta(ge=0, le=14 * 86_400)]
Place = Annotated[int, Meta(ge=0)]
"""An index into one of the document's tables."""
Resources = dict[str, Amount]
Names = frozenset[str]

NONE: Final[Names] = frozenset()


class Record(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass


class Owner(Record):
    user: str = ""
    group: str = ""
    account: str = ""
    job_class: str = ""
    qos: str = ""
    attributes: Names = NONE
    other_groups: Names = NONE


class Slot(Record):
    name: str
    resources: Resources
    partitionable: bool = False
    ids: dict[str, tuple[str, ...]] = {}


class Node(Record):
    name: str
    resources: Resources
    features: Names = NONE
    os: str = ""
    arch: str = ""
    speed: float = 0.0
    exclusive: bool = False
    available: bool = True
    slots: tuple[Slot, ...] = ()
    cpus_per_core: Count = 1
    state: str = ""
    ids: dict[str, tuple[str, ...]] = {}
    weight: Amount = 1


class Access(Record):
    users: Names = NONE
    groups: Names = NONE
    accounts: Names = NONE
    classes: Names = NONE
    qos: Names = NONE
    attributes: Names = NONE
    max_time: Seconds = 0
    needs_each_list: bool = False


class Admission(Record):
    users: Names = NONE
    groups: Names = NONE
    accounts: Names = NONE
    qos: Names = NONE
    denied_accounts: Names = NONE
    denied_qos: Names = NONE


class Partition(Record):
    name: str
    nodes: Names
    max_time: Seconds | None = None
    default: bool = False
    closed: str = ""
    admission: Admission = field(default_factory=Admission)
    min_nodes: Amount = 0
    max_nodes: Amount | None = None
    max_cpus_per_node: Amount | None = None
    max_memory_per_node: Amount | None = None
    max_memory_per_cpu: Amount | None = None
    default_memory_per_cpu: Ceiling = 0
    default_memory_per_node: Ceiling = 0
    exclusive: bool = False
    tier: Amount = 0


class Weekly(Record):
    days: frozenset[Annotated[int, Meta(ge=0, le=6)]]
    opens: InWeeks
    closes: InWeeks


class Reservation(Record):
    name: str
    nodes: Names
    start: datetime | Time | None
    end: datetime | Time | None
    weekly: Weekly | None
    cpus: Amount | None
    access: Access
    by_name: bool = False
    flags: Names = NONE
    known_from: Time | None = None


class Limit(Record):
    kind: LimitKind
    name: str
    most: dict[str, Ceiling]
    per_user: bool = False


class Target(Record):
    percent: float
    bound: Bound


class Priority(Record):
    age: float
    expansion: float
    expansion_floor: Seconds
    size: dict[str, float]
    points: dict[Credential, dict[str, float]]
    fair_share: dict[Credential, float]
    targets: dict[Credential, dict[str, Target]]
    relative_targets: bool
    half_life: Seconds
    usage: UsageMeasure
    age_cap: float | None = None
    expansion_cap: float | None = None
    fair_share_cap: float | None = None


class Association(Record):
    account: str
    user: str
    parent: str
    shares: Annotated[int, Meta(ge=-1, le=LARGEST_AMOUNT)]
    priority: Amount = 0
    default_qos: str = ""
    together: dict[str, Ceiling] = {}
    per_user: dict[str, Ceiling] = {}
    per_job: dict[str, Ceiling] = {}
    per_node: dict[str, Ceiling] = {}
    partition: str = ""
    qos: tuple[str, ...] = ()
    usage: float = 0.0
    used: dict[str, Ceiling] = {}


class Qos(Record):
    name: str
    priority: Amount = 0
    usage_factor: float = 1.0
    together: dict[str, Ceiling] = {}
    per_user: dict[str, Ceiling] = {}
    per_account: dict[str, Ceiling] = {}
    per_job: dict[str, Ceiling] = {}
    overrides_partition: bool = False
    no_reserve: bool = False
    per_node: dict[str, Ceiling] = {}
    least: dict[str, Ceiling] = {}
    used: dict[str, Ceiling] = {}
    no_decay: bool = False
    lifts: tuple[str, ...] = ()
    preempts: tuple[str, ...] = ()
    preempt_mode: PreemptMode | None = None
    grace_time: Amount = 0
    exempt_time: Amount | None = None
    usage_factor_safe: bool = False


class PartitionPolicy(Record):
    job_factor: Amount = 1
    billing: dict[str, float] = {}
    qos: str = ""
    least_loaded: bool = False
    preempt_mode: PreemptMode | None = None
    grace_time: Amount = 0
    exclusive_user: bool = False


class Preemption(Record):
    by: Literal["none", "partition", "qos"] = "none"
    mode: PreemptMode = "off"
    exempt_time: Amount = 0
    youngest_first: bool = False


class Switch(Record):
    name: str
    nodes: Names
    level: Amount = 0


class PowerSaving(Record):
    nodes: Names
    suspend_time: Amount
    resume_time: Amount


class Multifactor(Record):
    age: Amount
    association: Amount
    fair_share: Amount
    job_size: Amount
    partition: Amount
    qos: Amount
    resources: dict[str, float]
    max_age: Seconds
    favor_small: bool
    half_life: Seconds
    reset_period: ResetPeriod
    calc_period: Count
    dampening: Count
    flags: tuple[str, ...]


class Passes(Record):
    backfill: bool
    sched_interval: Amount
    default_queue_depth: Amount
    partition_job_depth: Amount
    batch_sched_delay: Amount
    bf_interval: Count
    bf_window: Count
    bf_resolution: Count
    bf_max_job_test: Count
    bf_max_job_user: Amount
    bf_max_job_part: Amount
    bf_max_job_start: Amount
    bf_min_age_reserve: Amount
    bf_min_prio_reserve: Amount


class SlurmPolicy(Record):
    priority: Multifactor
    passes: Passes
    partitions: dict[str, PartitionPolicy]
    associations: tuple[Association, ...]
    qos: tuple[Qos, ...]
    enforces_limits: bool
    least_loaded: bool
    preemption: Preemption = field(default_factory=Preemption)
    requeues: bool = True
    requeue_delay: Amount = 121
    switches: tuple[Switch, ...] = ()
    power_saving: tuple[PowerSaving, ...] = ()
    enforces: tuple[str, ...] = ()


class Policy(Record):
    reservation_depth: Amount
    keep_reservations: bool
    backfill: Backfill
    backfill_metric: BackfillMetric
    backfill_depth: Amount
    node_choice: NodeChoice
    node_access: NodeAccess
    order: Ordering
    priority: Priority
    starvation_guard: Seconds = 0
    guard_ratio: float = 0.0
    predict_run_times: bool = False
    express_limit: Seconds = 0
    limits: tuple[Limit, ...] = ()
    cycle: Amount = 0
    slurm: SlurmPolicy | None = None
    slurm_limits: SlurmPolicy | None = None


class NodePool(Record):
    name: str
    nodes: Names
    parent: str
    search_order: Time
    memory_quantum: Amount


class JobClass(Record):
    name: str
    policy: ClassPolicy
    priority: Time
    weight: Amount
    nodepool: str = ""
    default: bool = False
    debug: str = ""
    users: Names = NONE
    max_processes: Amount = 0
    cap: dict[str, Ceiling] = {}
    cap_share: float = 0.0
    exact_size: bool = False


class Sharing(Record):
    classes: tuple[JobClass, ...] = ()
    pools: tuple[NodePool, ...] = ()
    allotments: dict[str, Ceiling] = {}
    memory_quantum: Amount = 0


class Outage(Record):
    nodes: Names
    start: datetime | Time | None = None
    end: datetime | Time | None = None
    kind: Literal["drained", "down", "absent"] = "drained"
    cpus: Amount | None = None


class ClosedHours(Record):
    name: str
    weekly: Weekly
    min_cpus: Amount
    min_time: Seconds
    classes: Names
    partitions: Names
    pace: tuple[Time, Annotated[float, Meta(ge=0.01, le=100)]] = (0, 1.0)


class Cluster(Record):
    nodes: tuple[Node, ...]
    partitions: tuple[Partition, ...]
    reservations: tuple[Reservation, ...]
    policy: Policy
    timezone: str | None
    scale_run_times: bool
    is_pool: bool
    sharing: Sharing
    outages: tuple[Outage, ...] = ()
    licenses: Resources = {}
    prolog_time: Amount = 0
    epilog_time: Amount = 0
    closed_hours: tuple[ClosedHours, ...] = ()


class Comparison(Record):
    resource: str
    operator: Operator
    amount: Amount


class NodeFilter(Record):
    features: Names = NONE
    os: str = ""
    arch: str = ""
    comparisons: tuple[Comparison, ...] = ()
    hosts: Names = NONE


class NodeSetRule(Record):
    selection: SetSelection
    attribute: SetAttribute
    values: tuple[str, ...] = ()


class Scope(Record):
    partition: str = ""
    reservation: str = ""
    node_set: NodeSetRule | None = None
    exclusive: bool = False
    asked_cpus: Amount = 0
    licenses: tuple[tuple[str, Amount], ...] = ()


class TaskGroup(Record):
    tasks: Count
    per_task: Resources
    tasks_per_node: Amount = 0
    nodes: Place = 0


class Shape(Record):
    groups: Annotated[list[TaskGroup], Meta(min_length=1)]
    limit: Seconds
    scope: Place = 0


class RunningJob(Record):
    id: str
    owner: Place
    start: Time
    end: Time | None
    holds: dict[str, Resources]
    partition: str = ""
    submit: Time = 0
    charged: Resources | None = None
    suspended: bool = False


class WaitingJob(Record):
    id: str
    owner: Place
    submit: Time
    shapes: Place
    tasks: Amount = 1
    priority: float = 0.0
    state: WaitState = "idle"
    reason: str = ""
    earliest_start: Time = 0
    planned_start: Time | None = None
    planned_holds: dict[str, Resources] = {}
    after: tuple[str, ...] = ()
    never_eligible: bool = False


class Hidden(Record):
    what: str
    nodes: Names = NONE
    likely_taken: bool = False
    after: Time = 0


class Schedd(Record):
    name: str
    settings: dict[str, str] = {}
    silent: bool = False
    advertised_jobs: Ceiling = 0


class PilotSite(Record):
    name: str
    most: Resources = {}
    seconds: Seconds | None = None
    coming: Amount = 0
    obstacle: str = ""


class Snapshot(Record):
    time: Annotated[int, Meta(ge=0, le=LAST_INSTANT)]
    source: str
    cluster: Cluster
    running: list[RunningJob]
    waiting: list[WaitingJob]
    caller: Owner
    name: str = ""
    version: str = ""
    unexplained: dict[str, Resources] = {}
    hidden: list[Hidden] = []
    plans_known: bool = True
    plan_resolution: Amount = 0
    start_delay: Amount = 0
    node_centric: bool = False
    qos_access: dict[str, Access] = {}
    notices: list[str] = []
    schedds: list[Schedd] = []
    queue_attribute: str = ""
    first_come: bool = True
    preempts: bool = False
    node_ends: dict[str, Time] = {}
    pilot_sites: list[PilotSite] = []
    priorities_until: Time | None = None
    ended: list[tuple[str, str, str, str, Time, Seconds, Seconds, Count, Amount, Amount, Amount]] = []


class Document(Record):
    """Jobs refer to the tables by place, so that what they share is stored once, and is shared again."""

    format: str
    version: int
    snapshot: Snapshot
    owners: list[Owner]
    filters: list[NodeFilter]
    scopes: list[Scope]
    shapes: list[list[Shape]]
