"""When all the waiting jobs start if each runs as long as its like usually does, by one forecast.

`likely_start` runs the policy many times for one job, which is too much for a screen that lists many.
"""

from collections import Counter
from dataclasses import replace
from functools import cache

from slotwise.advice.run_times import NO_LIMIT, RunTimes
from slotwise.engine import estimated_starts, in_order, totals_of
from slotwise.model.job import Shape
from slotwise.model.resources import CPUS, FOREVER
from slotwise.model.snapshot import RunningJob, Snapshot, WaitingJob


def usual_starts(snapshot: Snapshot) -> dict[str, int]:
    """By id. A job that is held or dependent, or waits behind one of unknown length, is left out."""
    run_times = RunTimes(snapshot.ended)

    def usual(user: str, limit: int, cpus: int, elapsed: int = 0) -> int:
        seconds = run_times.of(user, limit, cpus).quantile(0.5, min(elapsed, NO_LIMIT))
        return limit if seconds >= NO_LIMIT else seconds

    def shortened(job: RunningJob) -> RunningJob:
        limit, cpus = FOREVER if job.end is None else job.end - job.start, totals_of(job.holds).get(CPUS, 1)
        seconds = usual(job.owner.user, limit, cpus, max(snapshot.time - job.start, 0))
        return job if seconds == FOREVER else replace(job, end=job.start + seconds)

    @cache
    def as_usual(shapes: tuple[Shape, ...], user: str) -> list[Shape]:
        return [Shape(each.groups, usual(user, each.limit, each.cpus()), each.scope) for each in shapes]

    jobs = in_order(snapshot)
    jobs = _taking_turns(jobs) if snapshot.cluster.policy.order == "share" else jobs
    waiting = [
        replace(
            job,
            shapes=as_usual(tuple(job.shapes), job.owner.user),
            priority=-place,
            planned_start=None,
            planned_holds={},
        )
        for place, job in enumerate(jobs)
    ]
    return estimated_starts(
        replace(snapshot, running=list(map(shortened, snapshot.running)), waiting=waiting)
    )


def _taking_turns(jobs: list[WaitingJob]) -> list[WaitingJob]:
    """Where users share, an array does not go all at once: a task at a time, beside other users' jobs."""
    rounds = max(Counter(job.owner.user for job in jobs).values(), default=0)
    turns: Counter[str] = Counter()
    placed = []
    for job in jobs:
        placed.append((turns[job.owner.user], replace(job, tasks=1)))
        turns[job.owner.user] += 1
    for job in jobs:
        later = range(turns[job.owner.user], rounds)[: job.tasks - 1]
        placed += [(turn, replace(job, tasks=1)) for turn in later]
        turns[job.owner.user] += len(later)
    return [job for _, job in sorted(placed, key=lambda each: each[0])]
