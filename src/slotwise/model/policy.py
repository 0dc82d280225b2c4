"""A policy says who goes first, who is promised a start, and who may jump the queue."""

from dataclasses import dataclass
from typing import Final, Literal

EVERY_JOB: Final = 1 << 40
"""The reservation depth at which every waiting job has a reservation."""

Backfill = Literal["none", "first-fit", "best-fit"]
BackfillMetric = Literal["cpus", "seconds", "cpu-seconds"]
NodeChoice = Literal["first-fit", "best-fit"]


@dataclass(frozen=True)
class Policy:
    reservation_depth: int = 1
    """How many blocked jobs are given a start that backfill may not delay."""
    keep_reservations: bool = False
    """Whether such a start is a promise, or is given anew to whoever leads the queue."""
    backfill: Backfill = "first-fit"
    backfill_metric: BackfillMetric = "cpus"
    """What best-fit backfill takes the most of."""
    node_choice: NodeChoice = "first-fit"


PRESETS: Final = {
    "fcfs": Policy(reservation_depth=0, backfill="none"),
    "easy": Policy(),
    "conservative": Policy(reservation_depth=EVERY_JOB, keep_reservations=True),
}
