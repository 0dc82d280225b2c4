"""The waiting tasks, and how many of them a pilot would take. Growing and shrinking use this one measure."""

import math
from collections.abc import Iterable
from typing import Final

from slotwise.common.batch_system import Size
from slotwise.model.resources import CPUS, GPUS, LARGEST_AMOUNT, MEMORY, SIZES
from slotwise.queue.supply import Need

WHOLE_PILOT: Final = "whole pilot"
"""A resource of which each pilot has one, for demand that is counted in pilots."""

Resources = dict[str, int]


def resources_of(size: Size) -> Resources:
    stated = {MEMORY: size.memory} if size.memory else {}
    return {CPUS: size.cpus, GPUS: size.gpus, WHOLE_PILOT: 1} | stated


def amount(resources: Resources, name: str) -> int:
    """What states none of a size is not short of it."""
    return resources.get(name, LARGEST_AMOUNT if name in SIZES else 0)


def at_once(need: Need, resources: Resources) -> int:
    """How many such tasks fit side by side."""
    fitting = [amount(resources, name) // each for name, each in need.resources.items() if each]
    return max(0, min(fitting, default=need.tasks))


class Backlog:
    def __init__(self, waiting: Iterable[tuple[Need, int]]) -> None:
        self.waiting = [(need, tasks) for need, tasks in waiting if tasks > 0]

    def __bool__(self) -> bool:
        return bool(self.waiting)

    def copy(self, times: float = 1) -> "Backlog":
        return Backlog((need, math.ceil(tasks * times)) for need, tasks in self.waiting)

    @property
    def tasks(self) -> int:
        return sum(tasks for _, tasks in self.waiting)

    def total(self, resource: str) -> int:
        return sum(need.resources.get(resource, 0) * tasks for need, tasks in self.waiting)

    def cpus(self, widest: int) -> int:
        """That the tasks would take all at once, where a whole pilot has so many."""
        return max(self.total(CPUS), self.total(WHOLE_PILOT) * widest, 1)

    def load(self, resources: Resources, seconds: float) -> "Backlog":
        """The tasks that would start at once on so much, with so much time left."""
        free, taken = dict(resources), []
        for need, tasks in self.waiting:
            if need.seconds <= seconds and (count := min(tasks, at_once(need, free))):
                taken.append((need, count))
                for name, each in need.resources.items():
                    free[name] = amount(free, name) - each * count
                if free.get(CPUS) == 0:
                    break
        return Backlog(taken)

    def serve(self, resources: Resources, seconds: float) -> bool:
        """Take that load off, and say whether there was any."""
        taken = {id(need): tasks for need, tasks in self.load(resources, seconds).waiting}
        if taken:
            left = [(need, tasks - taken.get(id(need), 0)) for need, tasks in self.waiting]
            self.waiting = [each for each in left if each[1]]
        return bool(taken)
