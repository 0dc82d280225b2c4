"""One instant of any cluster. Every source makes one, and every view reads one.

Times are Unix seconds. Node names are those of `Cluster.nodes`, or `slot@node` for a slot.
"""

from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple

from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner, Shape
from slotwise.model.reservation import Access
from slotwise.model.resources import CPUS, GPUS, MEMORY

WaitState = Literal["idle", "held", "dependent", "deferred"]

SUSPENDED: Final = "Suspended"
"""The reason of a running job that has made way for another."""
AT_ITS_CAP: Final = "at its cap"
"""As a waiting array's reason: it runs as many tasks as it may, and so stands in no other job's way."""

MOST_ENDED: Final = 30_000

LAST_INSTANT: Final = 220_000_000_000
"""Near the year 9000, so that dates can still be counted from it."""


class SourceTraits(NamedTuple):
    """What a kind of source is like. Views ask these, and never a source's name."""

    is_live: bool = False
    """It is a real cluster, so its times are shown by the reader's clock."""
    is_local: bool = False
    """It is always asked on a host of its own."""
    runs_slotwise: bool = False
    """Slotwise's engine schedules it. So a plan counts against limits, and holds whoever comes later."""
    has_schedds: bool = False
    """Its jobs are in several queues, and an id may begin with `schedd#`."""
    has_slot_jobs: bool = False
    """An ordinary job stays within one slot."""
    has_job_defaults: bool = False
    """It gives a time limit and memory to a job that states none, and refuses a class that it lacks."""
    classes_are_partitions: bool = False
    counts_minutes: bool = False
    """Its users write a bare time in minutes."""
    submit_command: Literal["sbatch", "slotwise submit", "condor_submit"] = "sbatch"
    release_command: str = ""
    update_command: str = ""
    """Each of the two is followed at once by a job's id. Empty if there is none."""


TRAITS: Final = {
    "slurm": SourceTraits(
        is_live=True,
        classes_are_partitions=True,
        counts_minutes=True,
        release_command="scontrol release ",
        update_command="scontrol update JobId=",
    ),
    "htcondor": SourceTraits(
        is_live=True,
        is_local=True,
        has_schedds=True,
        has_slot_jobs=True,
        submit_command="condor_submit",
        release_command="condor_release ",
    ),
    "queue": SourceTraits(
        is_live=True,
        is_local=True,
        runs_slotwise=True,
        has_slot_jobs=True,
        has_job_defaults=True,
        submit_command="slotwise submit",
        release_command="slotwise release ",
    ),
    "replay": SourceTraits(runs_slotwise=True),
}


@dataclass
class RunningJob:
    id: str
    owner: Owner
    start: int
    end: int | None
    """Its start plus its limit, which may have passed. None is no limit."""
    holds: dict[str, dict[str, int]]
    """By node, the resources that it holds. Empty where only `Snapshot.unexplained` can tell."""
    partition: str = ""
    submit: int = 0
    charged: dict[str, int] | None = None
    """What limits count of each resource, licence and NODES, where that is not what it holds."""
    suspended: bool = False
    """Its end moves on until it resumes."""


@dataclass
class WaitingJob:
    id: str
    owner: Owner
    submit: int
    shapes: list[Shape]
    """Equal jobs should share one list. The scope has its partition, with a shape for each if several."""
    tasks: int = 1
    """An array's tasks that have still to start."""
    priority: float = 0.0
    """The highest goes first."""
    state: WaitState = "idle"
    reason: str = ""
    """The source's own word for why it waits, with particulars such as a dependency."""
    earliest_start: int = 0
    planned_start: int | None = None
    planned_holds: dict[str, dict[str, int]] = field(default_factory=dict)
    """Where its scheduler protects that start, with what is kept for it on each node."""
    after: tuple[str, ...] = ()
    """The ids of all the jobs that a dependent one still waits for. An array's has no task."""
    never_eligible: bool = False
    """It depends on what can no longer happen."""


class EndedJob(NamedTuple):
    """A job that has run. Its amounts are totals, and 0 where they are not known."""

    user: str
    account: str
    qos: str
    partition: str
    submit: int
    run: int
    limit: int
    cpus: int
    nodes: int
    memory: int
    gpus: int


@dataclass(frozen=True)
class Hidden:
    """Something that the source does not show, and that may keep a job from starting."""

    what: str
    """A whole sentence."""
    nodes: frozenset[str] = frozenset()
    """Where it matters. Empty is everywhere."""
    likely_taken: bool = False
    """There is a sign that these nodes are kept for another job, so cautious answers leave them out."""
    after: int = 0
    """They are not taken before this time."""


@dataclass(frozen=True)
class Schedd:
    """One of an HTCondor pool's job queues."""

    name: str
    settings: dict[str, str] = field(default_factory=dict)
    """The limits and state that its site advertises for it, such as MaxCPUTime."""
    silent: bool = False
    """It did not list its jobs, so the snapshot lacks them."""
    advertised_jobs: int = 0
    """How many were idle or running when it last told the collector."""


@dataclass(frozen=True)
class PilotSite:
    """A site from which pilots can bring the queue more nodes."""

    name: str
    most: dict[str, int] = field(default_factory=dict)
    """A pilot's cpus, memory and GPUs, as far as they are known."""
    seconds: int | None = None
    """A task's limit must be shorter."""
    coming: int = 0
    """Its pilots that are queued or starting."""
    obstacle: str = ""
    """Why no more are sent now."""

    def misfit(self, resources: dict[str, int], limit: int | None) -> str:
        """Why no pilot here could run such a task, as words to follow "a pilot". Empty if one may."""
        for name, amount in resources.items():
            has = self.most.get(name, amount if name in (CPUS, MEMORY, GPUS) else 0)
            if amount > has:
                return f"has at most {has:,} {'MB of memory' if name == MEMORY else name}, not {amount:,}"
        if limit and self.seconds and limit >= self.seconds:
            return f"lasts {self.seconds:,} s, which is too short for a limit of {limit:,} s"
        return ""


@dataclass
class Snapshot:
    """A cluster with its running and waiting jobs at one time, and what its source cannot see."""

    time: int
    source: str
    """slurm, htcondor, queue, replay or maui."""
    cluster: Cluster
    running: list[RunningJob] = field(default_factory=list)
    waiting: list[WaitingJob] = field(default_factory=list)
    caller: Owner = field(default_factory=Owner)
    """Who took it. Views ask on this identity's behalf unless told otherwise."""
    name: str = ""
    version: str = ""
    """The cluster's name and its scheduler's version."""
    unexplained: dict[str, dict[str, int]] = field(default_factory=dict)
    """By node, what is in use beyond the holds of `running`, until an unknown time."""
    hidden: list[Hidden] = field(default_factory=list)
    plans_known: bool = True
    """Whether waiting jobs carry all their plans. If not, advice runs the policy's next pass for the rest."""
    plan_resolution: int = 0
    """A planned start protects its nodes from the multiple of this many seconds before it."""
    start_delay: int = 0
    """How long the scheduler may take to start a job that fits. Advice leaves this much to spare."""
    node_centric: bool = False
    """The site wants `showbf` to count nodes, not cpus."""
    qos_access: dict[str, Access] = field(default_factory=dict)
    """Who may use each QOS that is not open to all."""
    notices: list[str] = field(default_factory=list)
    """Whole sentences on what was assumed in taking it."""
    schedds: list[Schedd] = field(default_factory=list)
    queue_attribute: str = ""
    """The attribute that gave each HTCondor job its class. With none, that is the name of its schedd."""
    first_come: bool = True
    """The source's priorities rank a new job below all that wait."""
    preempts: bool = False
    """The source may stop running jobs to start a new one."""
    node_ends: dict[str, int] = field(default_factory=dict)
    """By the node of a pilot, when its tasks must have ended."""
    pilot_sites: list[PilotSite] = field(default_factory=list)
    priorities_until: int | None = None
    """When the priorities of waiting jobs are next worked out, if that happens at set times."""
    ended: list[EndedJob] = field(default_factory=list)
    """The last jobs to have ended, if the source was asked for them."""

    @property
    def traits(self) -> SourceTraits:
        return TRAITS.get(self.source) or SourceTraits()
