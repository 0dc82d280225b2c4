"""How wide and how long a pilot may be at a site, and which tasks no pilot could run."""

import math
from collections.abc import Iterable
from typing import Final

from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.model.resources import CPUS, GPUS, MEMORY, SIZES
from slotwise.pilots.agent.brief import margin
from slotwise.pilots.facts import SiteView, Situation
from slotwise.pilots.rules.backlog import WHOLE_PILOT, Backlog, amount, at_once, resources_of
from slotwise.pilots.rules.wording import span
from slotwise.queue.supply import Need

MINUTE: Final = 60
ORDINARY_WALLTIME: Final = 4 * 3600
START_UP: Final = 15


def usable(walltime: float) -> float:
    """The seconds of it in which tasks can run."""
    return walltime - START_UP - margin(walltime)


def walltime_for(seconds: float) -> int:
    """The shortest of which so much is usable."""
    longest = math.ceil((seconds + START_UP + margin(math.inf)) / MINUTE) * MINUTE
    return longest - MINUTE if usable(longest - MINUTE) >= seconds else longest


def whole_minutes(seconds: float) -> int:
    return int(seconds // MINUTE) * MINUTE


def ample(needs: Iterable[Need]) -> int:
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
    seconds = max(ORDINARY_WALLTIME, ample(need for need, _ in backlog.waiting if fits(need, most)))
    return replace(most, seconds=min(most.seconds, seconds))


def fits(need: Need, size: Size) -> bool:
    return need.seconds <= usable(size.seconds) and at_once(need, resources_of(size)) > 0


def trimmed(site: SiteView, bounds: Size, backlog: Backlog, least_cpus: int) -> Size | None:
    """Within bounds, a pilot with what its tasks need and its cpus' share of memory, if it has any task."""
    load = backlog.load(resources_of(bounds), usable(bounds.seconds))
    if not load or bounds.cpus < min(site.settings.min_cpus, site.largest.cpus):
        return None
    if load.total(WHOLE_PILOT):
        return bounds if bounds.cpus == site.largest.cpus else None
    cpus = min(bounds.cpus, max(load.total(CPUS), least_cpus, site.settings.min_cpus))
    memory = max(load.total(MEMORY), site.largest.memory * cpus // site.largest.cpus)
    return Size(cpus, bounds.seconds, min(memory, bounds.memory or memory), load.total(GPUS))


def sort_out(situation: Situation) -> tuple[Backlog, dict[int, str]]:
    """The tasks that some site's pilot could run, and by index why the other needs are left out."""
    sizes = {site.name: greatest(site) for site in situation.sites}
    unfit = {
        index: "; ".join(_obstacle(need, name, size) for name, size in sizes.items()) or "there is no site"
        for index, need in enumerate(situation.needs)
        if not any(fits(need, size) for size in sizes.values())
    }
    fitting = (need for index, need in enumerate(situation.needs) if index not in unfit)
    return Backlog((replace(need), need.tasks) for need in fitting), unfit


def _obstacle(need: Need, site: str, size: Size) -> str:
    for name, asked in need.resources.items():
        if asked > (there := amount(resources_of(size), name)):
            what = f"{asked:,} MB of {name}" if name in SIZES else f"{asked:,} {name}"
            return (
                f"a task needs {what}, and a pilot at {site} has {f'at most {there:,}' if there else 'none'}"
            )
    time = span(max(0, usable(size.seconds)))
    return f"a task needs {span(need.seconds)}, and a pilot at {site} has at most {time} for tasks"
