"""The default rule: fill the sites' holes first, and queue ordinary pilots for the work that is left.

Supply is taken off the backlog from the surest to the least sure: running pilots, pilots submitted a moment
ago, holes, and pilots that wait. One that has waited long is supply only at its own site, so that the others
get their chance. Whichever start first make the rest surplus.
"""

from typing import Final

from slotwise.common.batch_system import Size
from slotwise.model.resources import CPUS
from slotwise.pilots.facts import Pilot, Plan, SiteView, Situation
from slotwise.pilots.rules import record, removals, shapes
from slotwise.pilots.rules.backlog import WHOLE_PILOT, Backlog, resources_of
from slotwise.pilots.rules.orders import Orders
from slotwise.pilots.rules.record import FRESH, PATIENCE
from slotwise.pilots.rules.wording import counted, removing, sentence, submitting

JOIN_TIME: Final = 300
"""For so long after its start, a pilot that has not joined is expected to."""
OVERDUE: Final = 300
"""After so long in a site's queue, a pilot no longer keeps other sites from being tried."""
GRACE: Final = 30
"""A younger pilot is not cancelled as surplus, unless `idle_timeout` is shorter."""
SETTLING: Final = 10
SLACK: Final = 1.25
"""A queued pilot is surplus only if it would have no task even with so many times the demand."""


def adaptive(situation: Situation) -> Plan:
    return _Round(situation).plan()


class _Round:
    def __init__(self, situation: Situation) -> None:
        self._situation, self._now = situation, situation.now
        self._waits = {site.name: record.expected_wait(site, situation.now) for site in situation.sites}
        self._sites = sorted(situation.sites, key=lambda site: self._waits[site.name])
        self._demand, self._unfit = shapes.sort_out(situation)
        self._orders = Orders(situation, self._demand)
        self._cancel: dict[str, str] = {}
        self._retire: dict[str, str] = {}

    def plan(self) -> Plan:
        for site in self._sites:
            self._shrink(site)
        backlog = self._beyond_running(self._demand.copy())
        for site in self._sites:
            _serve(backlog, [pilot for pilot in self._waiting(site) if self._is_expected(pilot)])
        for site in self._sites:
            self._fill_holes(site, backlog)
        self._queue_ordinary(backlog)
        reasons = {site.name: self._reason(site, backlog) for site in self._situation.sites}
        return Plan(self._orders.all(), [*self._cancel], [*self._retire], reasons, self._unfit)

    def _shrink(self, site: SiteView) -> None:
        self._retire |= removals.of_no_use(site, self._demand, self._now)
        self._retire |= removals.idle_too_long(site, self._situation)
        self._cancel |= removals.expired(site, self._now)
        self._cancel |= removals.with_needless_gpus(site, self._demand)
        if queued := removals.queued_at(site):
            self._cancel_missed(site, queued)
            self._cancel_surplus(queued)

    def _cancel_missed(self, site: SiteView, queued: list[Pilot]) -> None:
        """One of the ordinary size may as well keep its place in the queue."""
        for pilot in (each for each in queued if each.for_hole and not self._is_expected(each)):
            full = shapes.ordinary(site, self._demand)
            if pilot.size.cpus * pilot.size.seconds < full.cpus * full.seconds:
                self._cancel[pilot.tag] = "that did not start in the hole"

    def _cancel_surplus(self, queued: list[Pilot]) -> None:
        slack = 1 if self._demand.total(WHOLE_PILOT) else SLACK
        backlog = self._beyond_running(self._demand.copy(slack))
        grace = min(GRACE, self._situation.settings.idle_timeout)
        for pilot in queued:
            is_spare = pilot.tag not in self._cancel and not _serve(backlog, [pilot])
            if is_spare and self._now - pilot.submitted >= grace:
                self._cancel[pilot.tag] = "that no waiting task needs"

    def _beyond_running(self, backlog: Backlog) -> Backlog:
        pilots = [pilot for site in self._sites for pilot in site.pilots if not record.is_waiting(pilot)]
        for pilot in pilots if backlog and self._situation.pilots_join else []:
            age, member = self._now - (pilot.started or pilot.submitted), pilot.member
            if self._is_going(pilot):
                continue
            if member is None and age < JOIN_TIME:
                left = shapes.usable(pilot.size.seconds) - max(0, age - shapes.START_UP)
                backlog.serve(resources_of(pilot.size), left)
            elif member is not None and member.takes_tasks and member.free.get(CPUS):
                backlog.serve(member.free, member.end - self._now)
        return backlog

    def _is_going(self, pilot: Pilot) -> bool:
        return pilot.is_cancelled or pilot.tag in self._cancel or pilot.tag in self._retire

    def _waiting(self, site: SiteView) -> list[Pilot]:
        """Those that stay in its queue."""
        return [pilot for pilot in site.pilots if record.is_waiting(pilot) and not self._is_going(pilot)]

    def _overdue(self, site: SiteView) -> list[Pilot]:
        return [pilot for pilot in self._waiting(site) if self._now - pilot.submitted >= OVERDUE]

    def _is_expected(self, pilot: Pilot) -> bool:
        """Whether a waiting pilot may start at any moment."""
        return self._now - pilot.submitted < (PATIENCE if pilot.for_hole else FRESH)

    def _is_settling(self, site: SiteView) -> bool:
        """Just after holes have been taken, the next look at the site tells whether more are left."""
        ages = (self._now - pilot.submitted for pilot in self._waiting(site) if pilot.for_hole)
        return any(age < SETTLING for age in ages) or any(order.for_hole for order in self._orders.at(site))

    def _fill_holes(self, site: SiteView, backlog: Backlog) -> None:
        if not (backlog and site.holes and record.has_true_holes(site, self._now)) or self._is_settling(site):
            return
        rivals = [pilot for pilot in self._orders.rivals(site) if pilot.state == "queued"]
        leaving = sum(map(self._is_going, rivals))
        stuck = [pilot for pilot in rivals if not (self._is_going(pilot) or self._is_expected(pilot))]
        for size in self._orders.for_holes(site, backlog):
            if self._orders.add(site, size, for_hole=True):
                pass
            elif leaving:
                leaving -= 1
            elif stuck and self._orders.is_worth(site, size, backlog, self._now - stuck[-1].submitted):
                self._cancel[stuck.pop().tag] = "to make room for one that can start now"
            else:
                return
            _serve_with(backlog, size)

    def _queue_ordinary(self, backlog: Backlog) -> None:
        """Each goes where it should start soonest, which shares them out by the sites' rates of starting."""
        for site in self._sites:
            young = [pilot for pilot in self._waiting(site) if self._now - pilot.submitted < OVERDUE]
            _serve(backlog, [pilot for pilot in young if not self._is_expected(pilot)])
        allowed = self._orders.allowance.pilots
        open_sites = [site for site in self._sites if allowed(site.name) and not self._is_settling(site)]
        queued = {site.name: len(self._waiting(site)) for site in open_sites}
        while backlog and open_sites:
            site = min(open_sites, key=lambda site: self._waits[site.name] * (queued[site.name] + 1))
            own = backlog.copy()
            _serve(own, self._overdue(site))
            size = self._orders.for_queue(site, own)
            if size is not None and self._orders.add(site, size):
                queued[site.name] += 1
                _serve_with(backlog, size)
            else:
                open_sites.remove(site)

    def _reason(self, site: SiteView, unserved: Backlog) -> str:
        tags = [pilot.tag for pilot in site.pilots]
        demand = counted(
            self._demand.tasks, "lacking pilot" if self._demand.total(WHOLE_PILOT) else "waiting task"
        )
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
        _serve(own, self._overdue(site))
        if not any(shapes.fits(need, shapes.greatest(site)) for need, _ in own.waiting):
            return "the pilots that run or are on their way are enough"
        return "pilots are starting in holes" if self._is_settling(site) else self._orders.obstacle(site)


def _serve(backlog: Backlog, queued: list[Pilot]) -> int:
    """Take off what these pilots will start with, and count those that have a task."""
    return sum(_serve_with(backlog, pilot.size) for pilot in queued)


def _serve_with(backlog: Backlog, size: Size) -> bool:
    return backlog.serve(resources_of(size), shapes.usable(size.seconds))
