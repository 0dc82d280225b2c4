"""A policy says who goes first, who is promised a start, and who may jump the queue."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Final, Literal

from slotwise.model.priority import Limit, Priority

if TYPE_CHECKING:
    from slotwise.model.slurm import SlurmPolicy

EVERY_JOB: Final = 1 << 40
"""The reservation depth at which every waiting job has a reservation."""

Backfill = Literal["none", "first-fit", "best-fit", "smallest-first"]
BackfillMetric = Literal["cpus", "seconds", "cpu-seconds"]
Ordering = Literal["fifo", "priority", "shortest", "smallest", "least-work", "expansion", "share"]
NodeAccess = Literal["shared", "single-job", "single-task"]
NodeChoice = Literal["first-fit", "best-fit"]


@dataclass(frozen=True)
class Policy:
    """The settings of the backfill policy, or Slurm's policy if `slurm` is set."""

    reservation_depth: int = 1
    """How many blocked jobs are given a start that backfill may not delay."""
    keep_reservations: bool = False
    """Whether such a start is a promise, or is given anew to whoever leads the queue."""
    backfill: Backfill = "first-fit"
    backfill_metric: BackfillMetric = "cpus"
    """What best-fit backfill takes the most of, and smallest-first the least."""
    backfill_depth: int = 0
    """The most jobs that one pass may backfill. 0 is any number."""
    node_choice: NodeChoice = "first-fit"
    node_access: NodeAccess = "shared"
    order: Ordering = "fifo"
    """`least-work` is by cpus times limit; `share` takes the user who now holds the least."""
    priority: Priority = field(default_factory=Priority)
    """For the order `priority`."""
    starvation_guard: int = 0
    """Jobs that have waited this long go first, oldest first. 0 is no guard."""
    guard_ratio: float = 0.0
    """If not 0, the guard is this part of the longest wait so far: from a 16th of its value to all."""
    predict_run_times: bool = False
    """Orders go by a guess from each user's past runs, in place of the limit. Plans still use limits."""
    express_limit: int = 0
    """Jobs with no longer a limit go first if they fit, and may put a reservation off by this much."""
    limits: tuple[Limit, ...] = ()
    cycle: int = 0
    """Passes happen only at multiples of this many seconds. 0 is at every event."""
    slurm: "SlurmPolicy | None" = None
    """Slurm's rules. They take the place of all else here but `limits` and `node_access`."""
    slurm_limits: "SlurmPolicy | None" = None
    """Slurm's rules, where another policy takes their place. The limits of its accounting still hold."""

    def has_express_lane(self) -> bool:
        """It lets jobs pass a plan, so there must be plans, and they must not be promises."""
        has_plans = self.backfill != "none" and self.reservation_depth > 0
        return self.express_limit > 0 and has_plans and not self.keep_reservations

    def accounting(self) -> "SlurmPolicy | None":
        """Whose associations and QOS limit jobs."""
        rules = self.slurm or self.slurm_limits
        return rules if rules is not None and rules.enforces_limits else None


PRESETS: Final = {
    "fcfs": Policy(reservation_depth=0, backfill="none"),
    "easy": Policy(),
    "conservative": Policy(reservation_depth=EVERY_JOB, keep_reservations=True),
    "fair-share": Policy(order="priority", priority=Priority(fair_share={"user": 300.0})),
    "share": Policy(order="share"),
    "sjf": Policy(order="shortest", starvation_guard=2 * 86_400),
    "smallest": Policy(order="smallest", starvation_guard=2 * 86_400),
}
