"""The pilots that one round of the default rule submits: their sizes, within the holes and the limits."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Final

from msgspec.structs import replace

from slotwise.clusters.batch import Size
from slotwise.model.resources import CPUS, FOREVER
from slotwise.pilots import limits
from slotwise.pilots.facts import Hole, Order, SiteView, Situation
from slotwise.pilots.rules import shapes
from slotwise.pilots.rules.backlog import Backlog, resources_of

MARGIN: Final = 60
"""Taken off a hole, which shrinks while the site's answer ages and until its scheduler's next cycle."""
SHORTEST_ORDINARY: Final = 1800


class Orders:
    def __init__(self, situation: Situation, demand: Backlog) -> None:
        self.allowance = limits.Allowance(situation)
        self._situation, self._demand = situation, demand
        self._counts: Counter[tuple[str, Size, bool]] = Counter()

    def all(self) -> list[Order]:
        return [Order(site, size, count, for_hole) for (site, size, for_hole), count in self._counts.items()]

    def at(self, site: SiteView) -> list[Order]:
        return [order for order in self.all() if order.site == site.name]

    def count(self, site: SiteView) -> int:
        return sum(order.count for order in self.at(site))

    def add(self, site: SiteView, size: Size, for_hole: bool = False) -> bool:
        """One pilot, if the limits allow it."""
        if is_allowed := self.allowance.take(site.name, size, 1) > 0:
            self._counts[site.name, size, for_hole] += 1
        return is_allowed

    def for_holes(self, site: SiteView, backlog: Backlog) -> Iterator[Size]:
        """Sizes that start now, the best first, for a backlog that the caller serves meanwhile."""
        full, taken = shapes.ordinary(site, self._demand), 0
        holes = [(_within(hole, full), hole) for hole in site.holes or []]
        for bounds, hole in sorted(holes, key=lambda each: (-each[0].cpus, -each[0].seconds)):
            # Holes may overlap, so the cpus that have been taken from one are taken from all.
            while taken + bounds.cpus <= hole.size.cpus * hole.count:
                size = self._sized(site, bounds, backlog)
                if size is None:
                    break
                taken += hole.size.cpus
                yield size

    def for_queue(self, site: SiteView, backlog: Backlog) -> Size | None:
        full = shapes.ordinary(site, self._demand)
        return self._sized(site, replace(full, seconds=min(full.seconds, self._time_to_finish())), backlog)

    def obstacle(self, site: SiteView) -> str:
        """Why a site gets no pilot that it could use."""
        settings = site.settings
        if len(site.pilots) >= settings.max_pilots:
            return f"max_pilots = {settings.max_pilots} allows no more"
        if not limits.room(settings, site.pilots):
            return f"max_queued = {settings.max_queued} allows no more"
        if self.allowance.pilots_in_all <= 0:
            return f"max_pilots = {self._situation.settings.max_pilots} for all sites allows no more"
        if not site.room:
            return "the site takes no pilots for now"
        return (
            f"max_core_hours leaves {self.allowance.core_seconds(site.name) / 3600:,.2f}, too few for a pilot"
        )

    def _sized(self, site: SiteView, bounds: Size, backlog: Backlog) -> Size | None:
        size = shapes.trimmed(site, bounds, backlog, self._least_cpus(site))
        budget = self.allowance.core_seconds(site.name)
        if size is None or budget == math.inf:
            return size
        pilots = max(1, min(self.allowance.pilots(site.name), math.ceil(backlog.total(CPUS) / size.cpus)))
        load = backlog.load(resources_of(size), shapes.usable(size.seconds))
        least = shapes.walltime_for(min(need.seconds for need, _ in load.waiting))
        enough = shapes.walltime_for(max(need.seconds for need, _ in load.waiting))
        shared = max(shapes.whole_minutes(budget / pilots / size.cpus), enough if enough <= budget else least)
        seconds = min(size.seconds, shared)
        affordable = replace(size, cpus=min(size.cpus, int(budget // seconds)), seconds=seconds)
        return shapes.trimmed(site, affordable, backlog, self._least_cpus(site))

    def _least_cpus(self, site: SiteView) -> int:
        """Tasks that come one by one must not fill `max_pilots` with narrow pilots, so each is wider."""
        widest, others = site.largest.cpus, site.settings.max_pilots - 1
        narrow = sum(pilot.size.cpus < widest for pilot in site.pilots if not pilot.is_cancelled)
        return widest * narrow // others if others > 0 else widest

    def _time_to_finish(self) -> int:
        """A walltime in which the waiting work should be done, since shorter jobs start sooner."""
        waiting = self._demand.waiting
        if not waiting or any(need.usual is None for need, _ in waiting):
            return FOREVER
        work = sum(need.resources.get(CPUS, 1) * (need.usual or 0) * tasks for need, tasks in waiting)
        ceiling = max(site.settings.max_pilots * site.largest.cpus for site in self._situation.sites)
        seconds = work / max(1, ceiling) + 1.25 * max(need.seconds for need, _ in waiting)
        return max(SHORTEST_ORDINARY, shapes.walltime_for(seconds))


def _within(hole: Hole, full: Size) -> Size:
    room = hole.size
    memory = min(room.memory or full.memory, full.memory or room.memory)
    seconds = min(full.seconds, shapes.whole_minutes(room.seconds - MARGIN))
    return Size(min(room.cpus, full.cpus), seconds, memory, min(room.gpus, full.gpus))
