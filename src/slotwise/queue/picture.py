"""The queue at one instant, as the snapshot that `showbf`, `when`, `why` and `glue` read."""

from collections import Counter
from collections.abc import Collection

from slotwise.engine import running_job, take_snapshot
from slotwise.model.cluster import Node
from slotwise.model.job import Owner
from slotwise.model.resources import GPUS, MEMORY
from slotwise.model.snapshot import Hidden, RunningJob, Snapshot, WaitingJob, WaitState
from slotwise.queue.allocator import Allocator, Grant, Tenure
from slotwise.queue.demand import Ask, Demand
from slotwise.queue.devices import without_gpus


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
    engine = allocator.engine
    running = [
        running_job(engine, each.run, _running(labels.get(grant, str(grant.job)), grant, each))
        for grant, each in allocator.tenures.items()
    ]
    waiting = {each.job: _idle(each) for each in allocator.demands.values() if each.wanted}
    snapshot = take_snapshot(engine, "queue", allocator.cluster, now, running, waiting, allocator.held_back)
    snapshot.caller = caller
    for job, ask, tasks, state, reason in apart:
        shapes = allocator.lines.group(ask).shapes
        snapshot.waiting.append(
            WaitingJob(str(job), ask.owner, ask.submit, shapes, tasks, 0.0, state, reason)
        )
    return snapshot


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


def _idle(demand: Demand) -> WaitingJob:
    ask = demand.ask
    return WaitingJob(str(demand.job.number), ask.owner, ask.submit, demand.group.shapes, demand.wanted)
