"""The size of pilots: how many waiting tasks one would take, and how wide and long it may be at a site.

Growing and shrinking both use the one measure of `Backlog`, so they cannot work against each other.
"""

import math
from collections.abc import Iterable
from typing import Final

from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.model.resources import CPUS, GPUS, LARGEST_AMOUNT, MEMORY, SIZES
from slotwise.pilots.agent_args import margin
from slotwise.pilots.situation import SiteView, Situation
from slotwise.queue.requests import TaskDemand

MINUTE: Final = 60
"""Slurm rounds a time limit up to these."""
ORDINARY_WALLTIME: Final = 4 * 3600
START_UP: Final = 15
"""Seconds from a pilot's start until it takes tasks."""
WHOLE_PILOT: Final = "whole pilot"
"""A resource of which each pilot has one, for demand that is counted in pilots."""
Resources = dict[str, int]


def resources_of(size: Size) -> Resources:
    stated = {MEMORY: size.memory} if size.memory else {}
    return {CPUS: size.cpus, GPUS: size.gpus, WHOLE_PILOT: 1} | stated


def amount(resources: Resources, name: str) -> int:
    """What states none of a size is not short of it."""
    return resources.get(name, LARGEST_AMOUNT if name in SIZES else 0)


def at_once(need: TaskDemand, resources: Resources) -> int:
    """How many such tasks fit side by side."""
    fitting = [amount(resources, name) // each for name, each in need.resources.items() if each]
    return max(0, min(fitting, default=need.tasks))


class Backlog:
    """The tasks that wait, by kind. Supply is taken off it pilot by pilot."""

    def __init__(self, waiting: Iterable[tuple[TaskDemand, int]]) -> None:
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

    def at(self, site: str) -> "Backlog":
        """Without the tasks that are kept to other sites."""
        return Backlog((need, tasks) for need, tasks in self.waiting if need.site in ("", site))

    def load(self, resources: Resources, seconds: float, site: str) -> "Backlog":
        """The tasks that would start at once on so much, with so much time left, at this site."""
        free, taken = dict(resources), []
        for need, tasks in self.waiting:
            may_run = need.site in ("", site) and need.seconds <= seconds
            if may_run and (count := min(tasks, at_once(need, free))):
                taken.append((need, count))
                for name, each in need.resources.items():
                    free[name] = amount(free, name) - each * count
                if free.get(CPUS) == 0:
                    break
        return Backlog(taken)

    def serve(self, resources: Resources, seconds: float, site: str) -> int:
        """Takes that load off, and gives its number of tasks."""
        taken = {id(need): tasks for need, tasks in self.load(resources, seconds, site).waiting}
        if taken:
            left = [(need, tasks - taken.get(id(need), 0)) for need, tasks in self.waiting]
            self.waiting = [each for each in left if each[1]]
        return sum(taken.values())


def usable(walltime: float) -> float:
    """The seconds of it in which tasks can run."""
    return walltime - START_UP - margin(walltime)


def walltime_for(seconds: float) -> int:
    """The shortest of which so much is usable."""
    longest = math.ceil((seconds + START_UP + margin(math.inf)) / MINUTE) * MINUTE
    return longest - MINUTE if usable(longest - MINUTE) >= seconds else longest


def lifetime(size: Size) -> int:
    """The seconds from a pilot's start to when its work must be over."""
    return max(1, int(usable(size.seconds)) + START_UP)


def whole_minutes(seconds: float) -> int:
    return int(seconds // MINUTE) * MINUTE


def ample(needs: Iterable[TaskDemand]) -> int:
    """A walltime with a quarter to spare, so that a pilot that is slow to start up still gets its task."""
    return walltime_for(1.25 * max((need.seconds for need in needs), default=0))


def greatest(site: SiteView) -> Size:
    seconds = min(site.largest.seconds, site.settings.walltime or site.largest.seconds)
    return replace(site.largest, seconds=whole_minutes(seconds) or seconds)


def ordinary(site: SiteView, backlog: Backlog) -> Size:
    """The widest pilot, for the stated time, or else for 4 hours or as long as the tasks need."""
    most = greatest(site)
    if site.settings.walltime:
        return most
    seconds = max(
        ORDINARY_WALLTIME, ample(need for need, _ in backlog.at(site.name).waiting if fits(need, most))
    )
    return replace(most, seconds=min(most.seconds, seconds))


def fits(need: TaskDemand, size: Size) -> bool:
    return need.seconds <= usable(size.seconds) and at_once(need, resources_of(size)) > 0


def trimmed(site: SiteView, bounds: Size, backlog: Backlog, least_cpus: int) -> Size | None:
    """Within bounds, a pilot with what its tasks need and its cpus' share of memory, if it has any task."""
    load = backlog.load(resources_of(bounds), usable(bounds.seconds), site.name)
    if not load or bounds.cpus < min(site.settings.min_cpus, site.largest.cpus):
        return None
    if load.total(WHOLE_PILOT):
        return bounds if bounds.cpus == site.largest.cpus else None
    cpus = min(bounds.cpus, max(load.total(CPUS), least_cpus, site.settings.min_cpus))
    memory = max(load.total(MEMORY), site.largest.memory * cpus // site.largest.cpus)
    return Size(cpus, bounds.seconds, min(memory, bounds.memory or memory), load.total(GPUS))


def split_needs(situation: Situation) -> tuple[Backlog, dict[int, str]]:
    """The tasks that some site's pilot could run, and by index why the other needs are left out."""
    sizes = {site.name: greatest(site) for site in situation.sites}
    unfit = {}
    for index, need in enumerate(situation.needs):
        allowed = {name: size for name, size in sizes.items() if need.site in ("", name)}
        if not any(fits(need, size) for size in allowed.values()):
            obstacles = "; ".join(_obstacle(need, name, size) for name, size in allowed.items())
            unfit[index] = obstacles or f"there is no site {need.site}".rstrip()
    fitting = (need for index, need in enumerate(situation.needs) if index not in unfit)
    kept_first = sorted(fitting, key=lambda need: not need.site)  # the others may still go elsewhere
    return Backlog((replace(need), need.tasks) for need in kept_first), unfit


def _obstacle(need: TaskDemand, site: str, size: Size) -> str:
    for name, asked in need.resources.items():
        if asked > (there := amount(resources_of(size), name)):
            what = f"{asked:,} MB of {name}" if name in SIZES else f"{asked:,} {name}"
            return (
                f"a task needs {what}, and a pilot at {site} has {f'at most {there:,}' if there else 'none'}"
            )
    time = span(max(0, usable(size.seconds)))
    return f"a task needs {span(need.seconds)}, and a pilot at {site} has at most {time} for tasks"


def span(seconds: float) -> str:
    """As a cluster file would state it: 45s, 4h, 1h30m."""
    hours, rest = divmod(round(seconds), 3600)
    parts = zip((hours, *divmod(rest, 60)), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"
