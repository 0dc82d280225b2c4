"""The place in a live Slurm's queue that a new job would get by its priority."""

from dataclasses import replace
from statistics import median
from typing import Final

from slotwise.engine import Engine, Job, in_order
from slotwise.model.job import Owner, Shape
from slotwise.model.snapshot import Snapshot, WaitingJob

_MOST_COMPARED: Final = 50
_TOLERANCE: Final = 0.02
"""Of the new job's priority."""


def outranked(snapshot: Snapshot, shapes: list[Shape], owner: Owner) -> list[WaitingJob]:
    """The waiting jobs that it would go ahead of. There are none if its priority cannot be told."""
    if snapshot.first_come or snapshot.traits.runs_slotwise or snapshot.cluster.policy.slurm is None:
        return []
    new = WaitingJob("", owner, snapshot.time, shapes)
    if (priority := _priority(snapshot, new)) is None:
        return []
    new.priority = priority
    order = in_order(replace(snapshot, waiting=[*snapshot.waiting, new]))
    return order[[each is new for each in order].index(True) + 1 :]


def _priority(snapshot: Snapshot, new: WaitingJob) -> float | None:
    """By the site's weights and usage, if those also give the priorities that Slurm shows for other jobs.

    They do not where usage is hidden, or a plugin has its say. An owner's latest job is compared, since
    Slurm does not count all of a wait as age.
    """
    idle = (job for job in snapshot.waiting if job.state == "idle" and len(job.shapes) == 1)
    latest = {job.owner: job for job in sorted(idle, key=lambda job: job.submit)}
    known = [new, *list(latest.values())[-_MOST_COMPARED:]]
    engine = Engine(snapshot.cluster, snapshot.time, bookable=True)
    jobs = [Job(n, engine.group(job.shapes, job.owner), 0, 1, job.submit) for n, job in enumerate(known)]
    ranked = engine.policy.prioritize([job for job in jobs if job.group.requests])
    modelled = {job.number: priority for job, priority in ranked}
    own = modelled.pop(0, None)
    errors = [abs(priority - known[number].priority) for number, priority in modelled.items()]
    if own is None or not errors or (error := median(errors)) > _TOLERANCE * own:
        return None
    return own - error - 1  # Slurm rounds down, and a tie goes to the older job
