"""The smallest changes that would start a job now. Each is found with the fit test, so each holds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Final

from slotwise.engine.intake import nodes_of
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.resources import CPUS, FOREVER, GPUS, LATEST_TIME, MEMORY
from slotwise.views.outlook import Outlook
from slotwise.views.windows import largest

MINUTE: Final = 60
_SBATCH: Final = {
    "cpus": "cpus-per-task",
    "memory": "mem",
    "gpus": "gpus-per-node",
    "tasks": "ntasks",
    "tasks_per_node": "ntasks-per-node",
}

Starts = Callable[[Shape], bool]


@dataclass(frozen=True)
class Change:
    values: dict[str, int | str]
    """The new `time`, `nodes`, `tasks` or `partition`; or `cpus`, `memory` or `gpus` on each node."""
    kept: float
    """The share of the request that is left."""
    flags: str
    """For `slotwise when`."""
    sbatch: str
    shape: Shape = field(repr=False, compare=False)
    command: str = ""
    """Makes the change to a job that already waits, where one can."""

    def to_dict(self) -> dict[str, Any]:
        return {"values": self.values, "flags": self.flags, "sbatch": self.sbatch, "command": self.command}


def changes(outlook: Outlook, shape: Shape, owner: Owner) -> list[Change]:
    """Those of one thing, the smallest first; or, if there is none, one of several things."""
    board = outlook.board

    def starts(changed: Shape) -> bool:
        return bool(board.seats_now(board.line([changed], owner), board.snapshot.start_delay, set()))

    moved = [
        Shape(shape.groups, shape.limit, replace(shape.scope, partition=p)) for p in board.atlas.partitions
    ]
    found = [each for each in moved if each.scope.partition != shape.scope.partition and starts(each)]
    found += [each for name in _sizes(shape) if (each := _shrunk(shape, name, shape, starts))]
    if not found:
        found = [each for start in [shape, *moved] for each in _compromises(start, starts)]
        return sorted((_change(shape, each) for each in found), key=lambda each: -each.kept)[:1]
    return sorted((_change(shape, each) for each in found), key=lambda each: -each.kept)


def clock(seconds: int) -> str:
    """As both Slotwise and sbatch read it."""
    days, rest = divmod(seconds, 86_400)
    return f"{f'{days}-' if days else ''}{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def _sizes(shape: Shape) -> dict[str, int]:
    """What can be made smaller, with its present value. Resources are those of one task."""
    sizes = {"time": min(shape.limit, LATEST_TIME)}
    if len(shape.groups) == 1:
        group = shape.groups[0]
        sizes |= {"nodes": nodes_of(shape)} if group.tasks_per_node else {"tasks": group.tasks}
        sizes |= {"tasks_per_node": group.tasks_per_node}
        sizes |= {name: group.per_task.get(name, 0) for name in (CPUS, MEMORY, GPUS)}
    return {name: size for name, size in sizes.items() if size > 1}


def _with(shape: Shape, name: str, size: int) -> Shape:
    if name == "time":
        return Shape(shape.groups, FOREVER if size == LATEST_TIME else size, shape.scope)
    group = shape.groups[0]
    tasks, per_node, per_task = group.tasks, group.tasks_per_node, group.per_task
    if name == "tasks_per_node":
        tasks, per_node = nodes_of(shape) * size, size
    elif name in ("nodes", "tasks"):
        tasks = size * (per_node or 1)
    else:
        per_task = per_task | {name: size}
    return Shape([TaskGroup(tasks, per_task, per_node, group.nodes)], shape.limit, shape.scope)


def _shrunk(shape: Shape, name: str, original: Shape, starts: Starts) -> Shape | None:
    """The shape with as much of one thing as starts now. Times are whole minutes, as Slurm's are."""
    most = _sizes(original)[name]
    if starts(whole := _with(shape, name, most)):
        return whole
    step = MINUTE if name == "time" else 1
    least = _least(original, name)
    if least >= most or not starts(_with(shape, name, least)):
        return None
    size = largest(least // step, most // step, lambda count: starts(_with(shape, name, count * step)))
    return _with(shape, name, size * step)


def _least(shape: Shape, name: str) -> int:
    """A job is of no use with a sliver of its memory."""
    size = _sizes(shape)[name]
    return min(size, MINUTE) if name == "time" else max(1, size // 16) if name == MEMORY else 1


def _compromises(shape: Shape, starts: Starts) -> Iterator[Shape]:
    """From the least of everything, each thing in turn grows back as far as it can; for each first thing."""
    names, least = list(_sizes(shape)), shape
    for name in names:
        least = _with(least, name, _least(shape, name))
    for first in range(len(names) if starts(least) else 0):
        grown = least
        for name in names[first:] + names[:first]:
            grown = _shrunk(grown, name, shape, starts) or grown
        yield grown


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


def _sbatch(name: str, value: int | str, group: TaskGroup) -> str:
    if name == MEMORY and not group.tasks_per_node:
        return f"--mem-per-cpu={max(1, int(value) // group.per_task[CPUS])}M"
    if name == GPUS and not group.tasks_per_node:
        return f"--gpus-per-task={value}"
    return f"--{_SBATCH.get(name, name)}={typed(name, value)}"
