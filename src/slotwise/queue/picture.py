"""The queue at one instant, as the snapshot that `showbf`, `when`, `why` and `glue` read."""

from collections import Counter
from collections.abc import Collection

from slotwise.model.cluster import Node
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.resources import CPUS, FOREVER, GPUS, MEMORY, round_up
from slotwise.model.snapshot import AT_ITS_CAP, Hidden, RunningJob, Snapshot, WaitingJob, WaitState
from slotwise.queue.allocator import Allocator, Grant, Tenure
from slotwise.queue.demand import Ask, Demand
from slotwise.queue.devices import without_gpus
from slotwise.simulator.portrait import waiting_jobs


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


def add_unbooked(snapshot: Snapshot, machine: Node, memory: int, idle_gpus: Collection[str]) -> None:
    """Notes the memory in use beyond what jobs stated, and the idle cards that get no task, slot by slot."""
    usable = without_gpus(machine, idle_gpus)
    slots = {f"{a.name}@{machine.name}": (a, b) for a, b in zip(machine.slots, usable.slots, strict=True)}
    left, spare = memory, 0
    for name, (whole, rest) in slots.items() if slots else [(machine.name, (machine, usable))]:
        held = sum((Counter(job.holds.get(name, {})) for job in snapshot.running), Counter[str]())
        free = Counter(whole.resources) - held
        gpus = whole.resources.get(GPUS, 0) - rest.resources.get(GPUS, 0)
        if taken := +Counter({MEMORY: min(left, free[MEMORY]), GPUS: gpus}):
            snapshot.unexplained[name] = dict(taken)
        left, spare = left - taken[MEMORY], spare + free[MEMORY]
    if memory and spare - memory < machine.resources.get(MEMORY, 0) // 10:
        text = "Running jobs leave little memory, so even a job that states none may have to wait."
        snapshot.hidden.append(Hidden(text, frozenset([machine.name])))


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
        return allocator.lines.group(ask).shapes
    return [Shape([TaskGroup(1, {CPUS: 1} | ask.resources, 1)], ask.limit or FOREVER)]
