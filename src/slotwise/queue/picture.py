"""The queue at one instant, as the snapshot that `showbf`, `when`, `why` and `glue` read."""

from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.resources import CPUS, FOREVER, round_up
from slotwise.model.snapshot import AT_ITS_CAP, RunningJob, Snapshot, WaitingJob, WaitState
from slotwise.queue.allocator import Allocator, Grant, Tenure
from slotwise.queue.demand import Ask, Demand
from slotwise.rehearsal.portrait import waiting_jobs


def picture(
    allocator: Allocator,
    now: int,
    caller: Owner,
    labels: dict[Grant, str],
    apart: list[tuple[int, Ask, int, WaitState, str]],
) -> Snapshot:
    """`labels` are ids such as "12" or "12_3".

    `apart` has the held or dependent jobs: id, ask, tasks, state, and a reason such as "afterok:12".
    """
    cluster = allocator.cluster
    running = [
        _running(labels.get(grant, str(grant.job)), grant, each) for grant, each in allocator.tenures.items()
    ]
    queue = [(each.job, _idle(allocator, each)) for each in allocator.demands.values() if each.wanted]
    waiting = waiting_jobs(allocator.engine, queue, allocator.held_back, 0)
    for job, ask, tasks, state, reason in apart:
        shapes = _shapes(allocator, ask)
        waiting.append(WaitingJob(str(job), ask.owner, ask.submit, shapes, tasks, 0.0, state, reason))
    return Snapshot(
        now,
        "queue",
        cluster,
        running,
        waiting,
        caller,
        start_delay=round_up(now, cluster.policy.cycle) - now,
        first_come=not cluster.sharing.classes,
        preempts=any(each.policy == "FAIR_SHARE" for each in cluster.sharing.classes),
    )


def _running(label: str, grant: Grant, tenure: Tenure) -> RunningJob:
    ask = tenure.demand.ask
    end = None if ask.limit is None else grant.start + ask.limit
    return RunningJob(label, ask.owner, grant.start, end, tenure.holds, submit=ask.submit)


def _idle(allocator: Allocator, demand: Demand) -> WaitingJob:
    ask, job = demand.ask, demand.job
    reason = AT_ITS_CAP if ask.is_array and allocator.engine.is_at_its_cap(job) else ""
    shapes = _shapes(allocator, ask)
    return WaitingJob(str(job.number), ask.owner, ask.submit, shapes, demand.wanted, reason=reason)


def _shapes(allocator: Allocator, ask: Ask) -> list[Shape]:
    """The engine's leave out the sizes that no node states, which a pilot that is yet to come needs."""
    if allocator.cluster.nodes:
        return allocator.lines.line(ask).shapes
    return [Shape([TaskGroup(1, {CPUS: 1} | ask.resources, 1)], ask.limit or FOREVER)]
