"""An engine as a snapshot: its runs, and its waiting jobs in its order and with their plans."""

from collections.abc import Iterable
from dataclasses import replace

from slotwise.engine.cluster_state import totals_of
from slotwise.engine.engine import Engine
from slotwise.engine.jobs import Job, Run
from slotwise.engine.state import Holds
from slotwise.model.cluster import Cluster
from slotwise.model.priority import NODES
from slotwise.model.resources import FOREVER, LICENSE
from slotwise.model.snapshot import AT_ITS_CAP, RunningJob, Snapshot, WaitingJob

Plan = tuple[int | None, int, Holds]
"""A start, which a claim lacks; the index of the shape; the holds."""


def take_snapshot(
    engine: Engine,
    source: str,
    cluster: Cluster,
    now: int,
    running: list[RunningJob],
    waiting: dict[Job, WaitingJob],
    imminent: Iterable[Run] = (),
) -> Snapshot:
    """`now` is on the engine's clock. `imminent` runs have yet to begin, and count as plans."""
    policy, epoch, rules = engine.policy, engine.state.clock.epoch, engine.state.cluster
    delay, until = policy.start_delay(now), policy.priorities_until()
    if cluster.policy.slurm is not None and (associations := policy.associations()):
        slurm = replace(cluster.policy.slurm, associations=associations)
        cluster = replace(cluster, policy=replace(cluster.policy, slurm=slurm))
    return Snapshot(
        now + epoch,
        source,
        cluster,
        running,
        _waiting_jobs(engine, waiting, _plans(engine, imminent)),
        plans_known=not delay and policy.is_settled(),
        start_delay=delay,
        first_come=policy.is_first_come(),
        preempts=any(each.policy == "FAIR_SHARE" for each in rules.sharing.classes)
        or (rules.policy.slurm is not None and rules.policy.slurm.preempts()),
        priorities_until=until + epoch if until < FOREVER else None,
    )


def running_job(engine: Engine, run: Run, job: RunningJob) -> RunningJob:
    """Adds what the engine knows of a run: its holds, its partition, and what its limits count."""
    state, group = engine.state, run.group
    job.holds, job.partition = state.holds(run.request, run.allocation), run.request.partition
    if len(group.charges):
        state.measures.measure_once(group)
        group = state.measures.as_allocated(group) if state.cluster.policy.accounting() else group
        charged = {
            name: int(total) for name, total in zip(state.resources, group.totals, strict=True) if total
        }
        charged[NODES] = state.measures.of(group, NODES)
        charged |= {LICENSE + name: count for name, count in group.licenses()}
        job.charged = None if charged == totals_of(job.holds) else charged
    return job


def _plans(engine: Engine, imminent: Iterable[Run]) -> dict[int, list[Plan]]:
    state, epoch = engine.state, engine.state.clock.epoch
    plans: dict[int, list[Plan]] = {}
    for run in imminent:
        holds = state.holds(run.request, run.allocation)
        plans.setdefault(run.job.number, []).append((run.start + epoch, run.request.shape, holds))
    for plan in engine.policy.plans():
        start, holds = plan.start + epoch, state.holds(plan.held(), plan.allocation)
        plans.setdefault(plan.job.number, []).append(
            (start if plan.start < FOREVER else None, plan.request.shape, holds)
        )
    return plans


def _waiting_jobs(
    engine: Engine, jobs: dict[Job, WaitingJob], plans: dict[int, list[Plan]]
) -> list[WaitingJob]:
    """Each planned task of an array stands apart from the rest of it. Jobs that cannot run come last."""
    waiting: list[WaitingJob] = []
    for job, priority in engine.policy.prioritize([job for job in jobs if job.group.requests]):
        whole = jobs[job]
        whole.priority = priority
        if any(charge.is_short() and charge.counter.holder.kind == "array" for charge in job.group.charges):
            whole.reason = AT_ITS_CAP
        planned = [_planned(whole, *each) for each in plans.get(job.number, [])[: whole.tasks]]
        whole.tasks -= len(planned)
        waiting += [*planned, whole] if whole.tasks else planned
    return waiting + [whole for job, whole in jobs.items() if not job.group.requests]


def _planned(job: WaitingJob, start: int | None, shape: int, holds: Holds) -> WaitingJob:
    shapes = sorted(job.shapes, key=lambda each: each is not job.shapes[shape]) if shape else job.shapes
    return replace(job, shapes=shapes, tasks=1, reason="", planned_start=start, planned_holds=holds)
