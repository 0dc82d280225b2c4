"""The pilots that one round of the default rule submits: their sizes, within the holes and the limits."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Final

from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.model.resources import CPUS, FOREVER
from slotwise.pilots import limits
from slotwise.pilots.facts import Order, Pilot, SiteView, Situation
from slotwise.pilots.rules import holes, record, shapes
from slotwise.pilots.rules.backlog import Backlog, resources_of

SHORTEST_ORDINARY: Final = 1800


class Orders:
    def __init__(self, situation: Situation, demand: Backlog) -> None:
        self.allowance = limits.Allowance(situation)
        self._situation, self._demand = situation, demand
        self._ceiling = sum(site.settings.max_pilots * site.largest.cpus for site in situation.sites) or 1
        self._counts: Counter[tuple[str, Size, bool]] = Counter()

    def all(self) -> list[Order]:
        return [Order(site, size, count, for_hole) for (site, size, for_hole), count in self._counts.items()]

    def at(self, site: SiteView) -> list[Order]:
        return [order for order in self.all() if order.site == site.name]

    def add(self, site: SiteView, size: Size, for_hole: bool = False) -> bool:
        """One pilot, if the limits allow it."""
        if is_allowed := self.allowance.take(site.name, size, 1) > 0:
            self._counts[site.name, size, for_hole] += 1
        return is_allowed

    def for_holes(self, site: SiteView, backlog: Backlog) -> Iterator[Size]:
        """Sizes that start now, the best first, for a backlog that the caller serves meanwhile."""
        taken = record.cpus_entering_holes(site, self._situation.now)
        for bounds, hole in holes.usable(site, self._demand):
            # Holes may overlap, so the cpus that have been taken from one are taken from all.
            while taken + bounds.cpus <= hole.size.cpus * hole.count:
                size = self._sized(site, holes.for_a_while(site, bounds, backlog), backlog)
                if size is None or not self._deserves_a_place(site, size, backlog):
                    break
                taken += hole.size.cpus
                yield size

    def for_queue(self, site: SiteView, backlog: Backlog) -> Size | None:
        full = shapes.ordinary(site, self._demand)
        seconds = full.seconds if site.holes is None else min(full.seconds, self._time_to_finish())
        return self._sized(site, replace(full, seconds=seconds), backlog)

    def is_worth(self, site: SiteView, size: Size, backlog: Backlog, waited: float = 0) -> bool:
        """Whether a pilot in a hole makes better use of a place than one that has queued for so long."""
        rounds = backlog.cpus(site.largest.cpus) / self._ceiling
        duty = holes.ordinary_duty(record.expected_wait(site, self._situation.now), rounds)
        return holes.is_worth(site, size, backlog, duty, waited)

    def rivals(self, site: SiteView) -> list[Pilot]:
        """The pilots whose going would make room at a site, oldest first. None would if it is unwell."""
        in_all = [pilot for each in self._situation.sites for pilot in each.pilots]
        if site.room < limits.room(site.settings, site.pilots, self._situation.settings, len(in_all)):
            return []
        own_room = limits.room(site.settings, site.pilots) - sum(order.count for order in self.at(site))
        pilots = in_all if own_room > self.allowance.pilots_in_all else site.pilots
        return sorted(pilots, key=lambda pilot: pilot.submitted)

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

    def _deserves_a_place(self, site: SiteView, size: Size, backlog: Backlog) -> bool:
        """Any hole does while the limits leave enough places, or while nothing else would run at the site."""
        widest, places = site.largest.cpus, self.allowance.pilots(site.name)
        is_first = not (
            self.at(site) or any(each.state == "running" or each.for_hole for each in site.pilots)
        )
        return is_first or backlog.cpus(widest) <= places * widest or self.is_worth(site, size, backlog)

    def _sized(self, site: SiteView, bounds: Size, backlog: Backlog) -> Size | None:
        size = shapes.trimmed(site, bounds, backlog, self._least_cpus(site))
        if size is None or self.allowance.core_seconds(site.name) == math.inf:
            return size
        return shapes.trimmed(site, self._affordable(site, size, backlog), backlog, self._least_cpus(site))

    def _affordable(self, site: SiteView, size: Size, backlog: Backlog) -> Size:
        """The budget is shared among the pilots still to come, by making them shorter, and then narrower."""
        budget = self.allowance.core_seconds(site.name)
        pilots = max(1, min(self.allowance.pilots(site.name), math.ceil(backlog.cpus(size.cpus) / size.cpus)))
        load = backlog.load(resources_of(size), shapes.usable(size.seconds))
        times = [shapes.walltime_for(need.seconds) for need, _ in load.waiting] or [size.seconds]
        least = max((seconds for seconds in times if seconds <= budget), default=min(times))
        seconds = min(size.seconds, max(shapes.whole_minutes(budget / pilots / size.cpus), least))
        return replace(size, cpus=min(size.cpus, int(budget // seconds)), seconds=seconds)

    def _least_cpus(self, site: SiteView) -> int:
        """Tasks that come one by one must not fill `max_pilots` with narrow pilots, so each is wider."""
        widest, others = site.largest.cpus, site.settings.max_pilots - 1
        narrow = sum(pilot.size.cpus < widest for pilot in site.pilots if not pilot.is_cancelled)
        return widest * narrow // others if others > 0 else widest

    def _time_to_finish(self) -> int:
        """A walltime in which the waiting work should be done, since shorter jobs start sooner."""
        waiting = self._demand.waiting
        if not all(need.is_limit for need, _ in waiting):
            return FOREVER
        work = sum(need.resources.get(CPUS, 1) * (need.usual or need.seconds) * n for need, n in waiting)
        # Twice the time at full strength, as some of the pilots will still be waiting.
        seconds = shapes.whole_minutes(2 * work / self._ceiling) + shapes.ample(need for need, _ in waiting)
        return max(SHORTEST_ORDINARY, seconds)
