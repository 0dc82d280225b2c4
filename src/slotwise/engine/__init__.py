"""The engine, which decides what runs where. Other packages use only the names below.

`Engine` takes events and gives decisions, under the backfill policy or Slurm's. `take_snapshot` makes a
snapshot of one. `promised`, `Forecast` and `ClusterState` go the other way, for advice. `LockStep` holds
an engine against a real schedule.
"""

from slotwise.engine.admission import barring_rule
from slotwise.engine.cluster_state import ClusterState, NodeHold, Uncertainty, totals_of
from slotwise.engine.engine import Engine
from slotwise.engine.forecast import Forecast, estimated_starts
from slotwise.engine.holes import Hole, Holes, Shortage, Step
from slotwise.engine.jobs import Job, JobGroup, LimitCounter, Run
from slotwise.engine.lock_step import LockStep, RealJobs
from slotwise.engine.next_pass import in_order, nodes_in_next_pass, promised, tiers_of
from slotwise.engine.placement.request import Request, nodes_in
from slotwise.engine.policies.backfill.shares import ShareUsage
from slotwise.engine.policies.slurm.priority import first_day_after
from slotwise.engine.snapshot import running_job, take_snapshot
from slotwise.engine.timeline.calendar import Clock

__all__ = [
    "Clock",
    "ClusterState",
    "Engine",
    "Forecast",
    "Hole",
    "Holes",
    "Job",
    "JobGroup",
    "LimitCounter",
    "LockStep",
    "NodeHold",
    "RealJobs",
    "Request",
    "Run",
    "ShareUsage",
    "Shortage",
    "Step",
    "Uncertainty",
    "barring_rule",
    "estimated_starts",
    "first_day_after",
    "in_order",
    "nodes_in",
    "nodes_in_next_pass",
    "promised",
    "running_job",
    "take_snapshot",
    "tiers_of",
    "totals_of",
]
