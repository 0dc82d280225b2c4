"""The default rule: fill the sites' holes first, and queue ordinary pilots for the work that is left.

Supply is taken off the backlog from the surest to the least sure: running pilots, pilots submitted a moment
ago, holes, and pilots that wait. One that has waited long is supply only at its own site, so that the others
get their chance. Whichever start first make the rest surplus.
"""

from typing import Final

from slotwise.pilots import limits
from slotwise.pilots.facts import Pilot, Plan, SiteView, Situation
from slotwise.pilots.rules import record, removals, shapes
from slotwise.pilots.rules.backlog import Backlog, resources_of
from slotwise.pilots.rules.orders import Orders
from slotwise.pilots.rules.record import PATIENCE
from slotwise.pilots.rules.wording import counted, removing, sentence, submitting

JOIN_TIME: Final = 300
"""For so long after its start, a pilot that has not joined is expected to."""
OVERDUE: Final = 300
"""After so long in a site's queue, a pilot no longer keeps other sites from being tried."""
GRACE: Final = 30
"""A younger pilot is not cancelled as surplus, unless `idle_timeout` is shorter."""
SLACK: Final = 1.25
"""A queued pilot is surplus only if it would have no task even with so many times the demand."""


def adaptive(situation: Situation) -> Plan:
    return _Round(situation).plan()


class _Round:
    def __init__(self, situation: Situation) -> None:
        self._situation, self._now = situation, situation.now
        self._sites = sorted(situation.sites, key=lambda site: record.expected_wait(site, situation.now))
        self._demand, self._unfit = shapes.sort_out(situation)
        self._orders = Orders(situation, self._demand)
        self._cancel: dict[str, str] = {}
        self._retire: dict[str, str] = {}

    def plan(self) -> Plan:
        for site in self._sites:
            self._shrink(site)
        backlog = self._beyond_running(self._demand.copy())
        for site in self._sites:
            _serve(backlog, self._waiting(site, 0, PATIENCE))
        for site in self._sites:
            self._fill_holes(site, backlog)
        self._queue_ordinary(backlog)
        reasons = {site.name: self._reason(site, backlog) for site in self._situation.sites}
        return Plan(self._orders.all(), [*self._cancel], [*self._retire], reasons, self._unfit)

    def _shrink(self, site: SiteView) -> None:
        if self._situation.pilots_wanted is None:
            self._retire |= removals.of_no_use(site, self._demand, self._now)
            self._retire |= removals.idle_too_long(site, self._situation)
        self._cancel |= removals.expired(site, self._now)
        if queued := removals.queued_at(site):
            self._cancel_missed(site, queued)
            self._cancel_surplus(queued)

    def _cancel_missed(self, site: SiteView, queued: list[Pilot]) -> None:
        """One of the ordinary size may as well keep its place in the queue."""
        full = shapes.ordinary(site, self._demand)
        for pilot in queued:
            is_cut = pilot.size.cpus * pilot.size.seconds < full.cpus * full.seconds
            if pilot.for_hole and is_cut and self._now - pilot.submitted >= PATIENCE:
                self._cancel[pilot.tag] = "that did not start in the hole"

    def _cancel_surplus(self, queued: list[Pilot]) -> None:
        slack = SLACK if self._situation.pilots_wanted is None else 1
        backlog = self._beyond_running(self._demand.copy(slack))
        grace = min(GRACE, self._situation.settings.idle_timeout)
        for pilot in queued:
            is_spare = pilot.tag not in self._cancel and not _serve(backlog, [pilot])
            if is_spare and self._now - pilot.submitted >= grace:
                self._cancel[pilot.tag] = "that no waiting task needs"

    def _beyond_running(self, backlog: Backlog) -> Backlog:
        is_counted = self._situation.pilots_wanted is not None
        for pilot in (pilot for site in self._sites for pilot in site.pilots if backlog):
            if pilot.is_cancelled or pilot.tag in self._retire or record.is_waiting(pilot):
                continue
            age = self._now - (pilot.submitted if pilot.started is None else pilot.started)
            if is_counted:
                backlog.serve(resources_of(pilot.size), float("inf"))
            elif pilot.member is None and age < JOIN_TIME:
                left = shapes.usable(pilot.size.seconds) - max(0, age - shapes.START_UP)
                backlog.serve(resources_of(pilot.size), left)
            elif pilot.member is not None and pilot.member.takes_tasks:
                backlog.serve(pilot.member.free, pilot.member.end - self._now)
        return backlog

    def _waiting(self, site: SiteView, least: float, most: float = float("inf")) -> list[Pilot]:
        """Those that stay in its queue, of an age between two bounds."""
        return [
            pilot
            for pilot in site.pilots
            if record.is_waiting(pilot) and not pilot.is_cancelled and pilot.tag not in self._cancel
            if least <= max(0, self._now - pilot.submitted) < most
        ]

    def _fill_holes(self, site: SiteView, backlog: Backlog) -> None:
        if not (backlog and site.holes and record.has_true_holes(site, self._now)):
            return
        rivals = self._rivals(site)
        leaving = sum(
            record.is_waiting(pilot) and (pilot.is_cancelled or pilot.tag in self._cancel) for pilot in rivals
        )
        stuck = [pilot for pilot in rivals if self._is_stuck(pilot)]
        for size in self._orders.for_holes(site, backlog):
            if not self._orders.add(site, size, for_hole=True):
                if leaving:
                    leaving -= 1
                elif stuck and 2 * size.cpus >= stuck[-1].size.cpus:
                    self._cancel[stuck.pop().tag] = "to make room for one that can start now"
                else:
                    return
            backlog.serve(resources_of(size), shapes.usable(size.seconds))

    def _rivals(self, site: SiteView) -> list[Pilot]:
        """The pilots whose going would make room at a site, oldest first. None would if it is unwell."""
        in_all = [pilot for each in self._sites for pilot in each.pilots]
        if site.room < limits.room(site.settings, site.pilots, self._situation.settings, len(in_all)):
            return []
        own_room = limits.room(site.settings, site.pilots)
        rivals = (
            in_all if own_room > self._orders.allowance.pilots_in_all + self._orders.count(site) else None
        )
        return sorted(rivals or site.pilots, key=lambda pilot: pilot.submitted)

    def _is_stuck(self, pilot: Pilot) -> bool:
        stays = not pilot.is_cancelled and pilot.tag not in self._cancel
        return stays and pilot.state == "queued" and self._now - pilot.submitted >= PATIENCE

    def _queue_ordinary(self, backlog: Backlog) -> None:
        """Each goes where it should start soonest, which shares them out by the sites' rates of starting."""
        for site in self._sites:
            _serve(backlog, self._waiting(site, PATIENCE, OVERDUE))
        waits = {site.name: record.expected_wait(site, self._now) for site in self._sites if backlog}
        queued = {site.name: len(self._waiting(site, 0)) for site in self._sites if backlog}
        open_sites = [site for site in self._sites if self._orders.allowance.pilots(site.name)]
        while backlog and open_sites:
            site = min(open_sites, key=lambda site: waits[site.name] * (queued[site.name] + 1))
            own = backlog.copy()
            _serve(own, self._waiting(site, OVERDUE))
            size = self._orders.for_queue(site, own)
            if size is not None and self._orders.add(site, size):
                queued[site.name] += 1
                backlog.serve(resources_of(size), shapes.usable(size.seconds))
            else:
                open_sites.remove(site)

    def _reason(self, site: SiteView, unserved: Backlog) -> str:
        wanted, tags = self._situation.pilots_wanted, [pilot.tag for pilot in site.pilots]
        demand = counted(self._demand.tasks, "waiting task" if wanted is None else "wanted pilot")
        queued = sum(map(record.is_waiting, site.pilots))
        deeds = submitting(self._orders.at(site))
        deeds += removing("cancelling", [self._cancel[tag] for tag in tags if tag in self._cancel])
        deeds += removing("retiring", [self._retire[tag] for tag in tags if tag in self._retire])
        state = f"{demand}, with {counted(len(tags) - queued, 'pilot')} running and {queued:,} queued here"
        return sentence(state, deeds or [self._why_none(site, unserved)])

    def _why_none(self, site: SiteView, unserved: Backlog) -> str:
        if not self._demand:
            return "no pilot is needed"
        if not any(shapes.fits(need, shapes.greatest(site)) for need, _ in self._demand.waiting):
            return "none of the tasks fits a pilot here"
        own = unserved.copy()
        _serve(own, self._waiting(site, OVERDUE))
        if not any(shapes.fits(need, shapes.greatest(site)) for need, _ in own.waiting):
            return "the pilots that run or are on their way are enough"
        return self._orders.obstacle(site)


def _serve(backlog: Backlog, queued: list[Pilot]) -> int:
    """Take off what these pilots will start with, and count those that have a task."""
    return sum(backlog.serve(resources_of(each.size), shapes.usable(each.size.seconds)) for each in queued)
