"""How long a new job may expect to wait."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final, NamedTuple

from slotwise.infoprovider.counting import Cohort, Load, loads
from slotwise.model.snapshot import Snapshot, WaitingJob

MOST_PLANNED: Final = 2_000
"""A BDII asks every few minutes, so a longer queue than this is judged by its jobs' ages."""


class Waits(NamedTuple):
    average: int
    worst: int


def estimated_loads(snapshot: Snapshot) -> dict[Cohort, Load]:
    """With the engine's estimates, where time limits tell when the running jobs will have ended."""
    waiting = [job for job in snapshot.waiting if job.state != "held"]
    too_many = sum(job.tasks for job in waiting) > MOST_PLANNED
    if not waiting or too_many or any(job.end is None for job in snapshot.running):
        return loads(snapshot, {})
    from slotwise.advice.outlook import estimated_starts

    apart = replace(snapshot, waiting=[task for job in waiting for task in _tasks(job)])
    # A job that could start, and has not, waits for something that the engine does not see.
    soon = snapshot.time + snapshot.start_delay
    return loads(apart, {job: start for job, start in estimated_starts(apart).items() if start > soon})


def _tasks(job: WaitingJob) -> Iterator[WaitingJob]:
    """An array's plan is that of its next task."""
    yield replace(job, tasks=1)
    for task in range(1, job.tasks):
        yield replace(job, id=f"{job.id}/{task}", tasks=1, planned_start=None, planned_holds={})


def waits(own: Load, everyone: Load, free_slots: int) -> Waits:
    """From the waiting jobs like it; with none, from those that fill the slots that it needs."""
    if free_slots and not own.waiting:
        return Waits(0, 0)
    for load in (own, everyone):
        if load.waiting:
            return Waits(load.total_wait // load.waiting, load.worst_wait)
    # A job that is seen running has, on average, as long to go as it has run. Any one's end frees a slot.
    usual_run = everyone.total_run // max(everyone.running, 1)
    return Waits(usual_run // max(everyone.running, 1), usual_run)
