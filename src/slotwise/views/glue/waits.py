"""How long a new job may expect to wait."""

from typing import Final, NamedTuple

from slotwise.model.snapshot import Snapshot
from slotwise.views.glue.native.counting import Load

MOST_PLANNED: Final = 2_000
"""A BDII asks every few minutes, so a longer queue than this is judged by its jobs' ages."""


class Waits(NamedTuple):
    average: int
    worst: int


def starts_of(snapshot: Snapshot) -> dict[str, int]:
    """The engine's estimates, by job, where time limits tell when the running jobs will have ended."""
    waiting = sum(job.tasks for job in snapshot.waiting if job.state != "held")
    if not 0 < waiting <= MOST_PLANNED or any(job.end is None for job in snapshot.running):
        return {}
    from slotwise.views.outlook import estimated_starts

    return estimated_starts(snapshot)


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
