"""Weighted priorities, and limits on what may run at once."""

from dataclasses import dataclass, field
from typing import Final, Literal

from slotwise.model.job import Owner

Credential = Literal["user", "group", "account", "class", "qos"]
LimitKind = Literal["user", "group", "account", "class", "qos", "partition"]
Bound = Literal["both", "floor", "ceiling"]
UsageMeasure = Literal["cpus", "equivalents"]

JOBS: Final = "jobs"
IDLE_JOBS: Final = "idle_jobs"
"""Waiting jobs that the scheduler considers, as in Maui's MAXIJOB. The others wait for a place among them."""
NODES: Final = "nodes"
SECONDS: Final = "seconds"
"""The time limit."""
CPU_SECONDS: Final = "cpu_seconds"
EQUIVALENTS: Final = "equivalents"
"""A job's largest share of any of the cluster's resources, times the cluster's cpus."""


def credential(owner: Owner, kind: str) -> str:
    """The name that an owner has of one kind."""
    if kind == "user":
        return owner.user
    if kind == "group":
        return owner.group
    if kind == "account":
        return owner.account
    return owner.job_class if kind == "class" else owner.qos


@dataclass(frozen=True)
class Limit:
    """The most that the running jobs of one user, account or the like may hold together."""

    kind: LimitKind
    name: str
    """A name, or ANYONE for each name, one by one. A name's own limit wins, key by key."""
    most: dict[str, int]
    """By resource, or JOBS, IDLE_JOBS, NODES, SECONDS, CPU_SECONDS or EQUIVALENTS."""
    per_user: bool = False
    """It applies to each user within it, one by one."""


@dataclass(frozen=True)
class Target:
    """The percentage of recent usage that a user, account or the like should have."""

    percent: float
    bound: Bound = "both"
    """A floor only raises priority, and a ceiling only lowers it."""


@dataclass(frozen=True)
class Priority:
    """A job's priority is the sum of these weights times their factors. The highest goes first."""

    age: float = 1.0
    """Per minute waited."""
    expansion: float = 0.0
    """Times (wait + limit) / max(limit, expansion_floor)."""
    expansion_floor: int = 0
    size: dict[str, float] = field(default_factory=dict)
    """Per unit of what the job asks for, with the keys of `Limit.most`."""
    points: dict[Credential, dict[str, float]] = field(default_factory=dict)
    """Added as they are, by name or ANYONE."""
    fair_share: dict[Credential, float] = field(default_factory=dict)
    """Times the target less the percentage of recent usage. With no target, that is 0."""
    targets: dict[Credential, dict[str, Target]] = field(default_factory=dict)
    relative_targets: bool = False
    """The fair-share factor is 1 - usage / target instead."""
    half_life: int = 7 * 86_400
    """Of usage. 0 never forgets."""
    usage: UsageMeasure = "cpus"
    # The most that the factor, before its weight, may be
    age_cap: float | None = None
    expansion_cap: float | None = None
    fair_share_cap: float | None = None
    """Bounds the weighted sum over the credentials."""
