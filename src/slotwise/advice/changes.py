"""The smallest changes that would start a job now. Each is found with the fit test, so each holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Final

from slotwise.advice.outlook import Outlook
from slotwise.advice.windows import largest
from slotwise.common.card_resources import off_cards, on_cards
from slotwise.common.quantities import MINUTE, clock
from slotwise.engine import ClusterState
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.resources import CPUS, FOREVER, GPUS, LATEST_TIME, MEMORY

_SBATCH: Final = {
    "cpus": "cpus-per-task",
    "memory": "mem",
    "gpus": "gpus-per-node",
    "tasks": "ntasks",
    "tasks_per_node": "ntasks-per-node",
}


@dataclass(frozen=True)
class Change:
    """A smaller request that would start now."""

    values: dict[str, int | str]
    """The new `time`, `nodes`, `tasks` or `partition`; or `cpus`, `memory` or `gpus` on each node."""
    kept: float
    """The share of the request that is left."""
    flags: str
    """The change as flags of `slotwise when`, and `--tasks` for a waiting job's number of tasks."""
    sbatch: str
    """The same for `sbatch`. Empty if that depends on how a waiting job divides its nodes among tasks."""
    shape: Shape = field(repr=False, compare=False)
    command: str = ""
    """A command that makes the change to a job that already waits, where one can."""
    submit: str = ""
    """The same as flags of `slotwise submit`, where the source is the queue."""
    remark: str = ""
    """What the flags come to, where `sbatch` cannot say."""

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("values", "flags", "sbatch", "submit", "command")}


def changes(outlook: Outlook, shape: Shape, owner: Owner) -> list[Change]:
    """Those of one thing, the smallest first; or, if there is none, one of several things."""
    shape, gpu_memory = off_cards(shape)
    trials = _Trials(outlook.state, owner, gpu_memory)
    is_queue = (
        outlook.snapshot.traits.submit_command == "slotwise submit"
    )  # whose jobs cannot choose a partition
    others = [
        name for name in outlook.state.node_index.partitions if name != shape.scope.partition and not is_queue
    ]
    moved = [moved_to(shape, name) for name in others]
    single = [each for each in moved if trials.starts(each)]
    single += [each for name in _sizes(shape) if (each := trials.grown(shape, name, shape))]
    found = single or [each for start in [shape, *moved] for each in trials.compromises(start)]
    ranked = sorted((_change(shape, each) for each in found), key=lambda each: -each.kept)
    if is_queue:
        ranked = [replace(each, sbatch="", submit=_submit(each.values)) for each in ranked]
    return ranked if single else ranked[:1]


def moved_to(shape: Shape, partition: str) -> Shape:
    return Shape(shape.groups, shape.limit, replace(shape.scope, partition=partition))


class _Trials:
    """Tries changed shapes of one job against the fit test."""

    def __init__(self, state: ClusterState, owner: Owner, gpu_memory: int) -> None:
        self._state, self._owner, self._gpu_memory = state, owner, gpu_memory

    def starts(self, shape: Shape) -> bool:
        state = self._state
        shapes = on_cards(shape, state.snapshot.cluster, self._gpu_memory)
        return bool(shapes and state.nodes_now(state.group(shapes, self._owner), state.margin, set()))

    def grown(self, shape: Shape, name: str, wanted: Shape) -> Shape | None:
        """With as much of one thing as starts now. Times are whole minutes, as Slurm's are."""
        least, most = self._least(wanted, name), _sizes(wanted)[name]
        if self.starts(whole := _with(shape, name, most)):
            return whole
        if least >= most or not self.starts(_with(shape, name, least)):
            return None
        step = MINUTE if name == "time" else 1
        steps = largest(least // step, most // step, lambda n: self.starts(_with(shape, name, n * step)))
        return _with(shape, name, steps * step)

    def compromises(self, wanted: Shape) -> Iterator[Shape]:
        """From the least of everything, each thing in turn grows back. Each gets to go first."""
        names, least = list(_sizes(wanted)), wanted
        for name in names:
            least = _with(least, name, self._least(wanted, name))
        for first in range(len(names) if self.starts(least) else 0):
            shape = least
            for name in names[first:] + names[:first]:
                shape = self.grown(shape, name, wanted) or shape
            yield shape

    def _least(self, shape: Shape, name: str) -> int:
        """A job is of no use with a sliver of its memory."""
        size, partitions = _sizes(shape)[name], self._state.node_index.partitions_for(shape.scope.partition)
        nodes = min([each.min_nodes for each in partitions], default=0)
        return min(size, {"time": MINUTE, "nodes": nodes, MEMORY: size // 16}.get(name) or 1)


def _sizes(shape: Shape) -> dict[str, int]:
    """What can be made smaller, with its present value. Resources are those of one task."""
    sizes = {"time": min(shape.limit, LATEST_TIME)}
    if len(shape.groups) == 1:
        group = shape.groups[0]
        sizes |= {"nodes": shape.nodes()} if group.tasks_per_node else {"tasks": group.tasks}
        sizes |= {"tasks_per_node": group.tasks_per_node}
        sizes |= {name: group.per_task.get(name, 0) for name in (CPUS, MEMORY, GPUS)}
    return {name: size for name, size in sizes.items() if size > 1}


def _with(shape: Shape, name: str, size: int) -> Shape:
    if name == "time":
        return Shape(shape.groups, FOREVER if size == LATEST_TIME else size, shape.scope)
    group = shape.groups[0]
    tasks, per_node, per_task = group.tasks, group.tasks_per_node, group.per_task
    if name == "tasks_per_node":
        tasks, per_node = shape.nodes() * size, size
    elif name in ("nodes", "tasks"):
        tasks = size * (per_node or 1)
    else:
        per_task = per_task | {name: size}
    return Shape([TaskGroup(tasks, per_task, per_node, group.nodes)], shape.limit, shape.scope)


def _change(old: Shape, new: Shape) -> Change:
    before, kept = _sizes(old), 1.0
    values: dict[str, int | str] = {}
    if new.scope.partition != old.scope.partition:
        values["partition"] = new.scope.partition
    for name, was in before.items():
        size = _sizes(new).get(name, 1)
        if size < was:
            values[name], kept = size, kept * size / was
    group = new.groups[0]
    for name in (MEMORY, GPUS):
        if name in values and group.tasks_per_node:
            values[name] = group.per_task[name] * group.tasks_per_node
    flags = " ".join(f"--{name.replace('_', '-')} {typed(name, value)}" for name, value in values.items())
    return Change(values, kept, flags, " ".join(_sbatch(name, values[name], group) for name in values), new)


def typed(name: str, value: int | str) -> str:
    return clock(int(value)) if name == "time" else f"{value}M" if name == MEMORY else str(value)


def _submit(values: dict[str, int | str]) -> str:
    """The queue's jobs always take one node, so `submit` has no flag for their number."""
    return " ".join(f"--{name} {typed(name, value)}" for name, value in values.items() if name != "nodes")


def _sbatch(name: str, value: int | str, group: TaskGroup) -> str:
    if name == MEMORY and not group.tasks_per_node:
        return f"--mem-per-cpu={max(1, int(value) // group.per_task[CPUS])}M"
    if name == GPUS and not group.tasks_per_node:
        return f"--gpus-per-task={value}"
    return f"--{_SBATCH.get(name, name)}={typed(name, value)}"
