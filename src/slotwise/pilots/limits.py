"""The hard limits on pilots, queued pilots and core-hours, which hold whatever a rule asks for.

A pilot counts until it is known to have ended, even if it has been cancelled or its state is unknown.
"""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.formats.settings.pilots import PilotsTable, Site
from slotwise.pilots.facts import Order, Pilot, Plan, SiteView, Situation


def room(site: Site, pilots: Iterable[Pilot], table: PilotsTable | None = None, in_all: int = 0) -> int:
    """How many may be added to a site's pilots, while `in_all` have not ended at all sites together."""
    states = [pilot.state for pilot in pilots if pilot.state != "ended"]
    left = [site.max_pilots - len(states)]
    if site.max_queued is not None:
        left.append(site.max_queued - len(states) + states.count("running"))
    if table is not None and table.max_pilots is not None:
        left.append(table.max_pilots - in_all)
    return max(0, min(left))


def core_seconds(pilot: Pilot) -> float:
    """What it has spent, or its whole walltime until it has ended. One that never started spent nothing."""
    if pilot.state != "ended":
        return pilot.size.cpus * pilot.size.seconds
    if pilot.started is None:
        return 0
    seconds = pilot.size.seconds if pilot.ended is None else pilot.ended - pilot.started
    return pilot.size.cpus * max(0, seconds)


def budget(max_core_hours: float | None, pilots: Iterable[Pilot], spent: float = 0) -> float | None:
    """The core-seconds that are left after these pilots, and after what earlier ones have `spent`."""
    if max_core_hours is None:
        return None
    return max(0, max_core_hours * 3600 - spent - sum(map(core_seconds, pilots)))


class Allowance:
    """What the limits leave, as a plan's orders are added one by one."""

    def __init__(self, situation: Situation) -> None:
        table, sites = situation.settings, situation.sites
        pilots = [pilot for site in sites for pilot in site.pilots if pilot.state != "ended"]
        self.pilots_in_all = math.inf if table.max_pilots is None else table.max_pilots - len(pilots)
        self._seconds_in_all = _least(situation.core_seconds, budget(table.max_core_hours, pilots))
        self._pilots = {site.name: min(site.room, room(site.settings, site.pilots)) for site in sites}
        self._seconds = {site.name: _budget_of(site) for site in sites}

    def pilots(self, site: str) -> int:
        return int(max(0, min(self._pilots.get(site, 0), self.pilots_in_all)))

    def core_seconds(self, site: str) -> float:
        return min(self._seconds.get(site, 0), self._seconds_in_all)

    def take(self, site: str, size: Size, count: int) -> int:
        """As many of so many pilots as are allowed."""
        cost = size.cpus * size.seconds
        count = int(min(count, self.pilots(site), self.core_seconds(site) / cost)) if cost > 0 else 0
        if count <= 0:
            return 0
        self._pilots[site] -= count
        self.pilots_in_all -= count
        self._seconds[site] -= count * cost
        self._seconds_in_all -= count * cost
        return count


def enforce(situation: Situation, plan: Plan) -> Plan:
    """Earlier orders go first. Only queued pilots are cancelled, and only idle ones retired."""
    allowance, reasons = Allowance(situation), dict(plan.reasons)
    orders: list[Order] = []
    refused: dict[str, int] = {}
    for order in plan.submit:
        count = allowance.take(order.site, order.size, order.count)
        if count:
            orders.append(replace(order, count=count))
        if count < order.count:
            refused[order.site] = refused.get(order.site, 0) + order.count - count
    for site, count in refused.items():
        reasons[site] = f"{reasons.get(site, '')} The limits hold back {count:,}.".lstrip()
    pilots = [pilot for site in situation.sites for pilot in site.pilots]
    queued = {pilot.tag for pilot in pilots if pilot.state == "queued" and pilot.member is None}
    idle = {pilot.tag for pilot in pilots if pilot.member and pilot.member.idle_since is not None}
    cancel, retire = (
        [tag for tag in plan.cancel if tag in queued],
        [tag for tag in plan.retire if tag in idle],
    )
    return replace(plan, submit=orders, cancel=cancel, retire=retire, reasons=reasons)


def _budget_of(site: SiteView) -> float:
    return _least(site.core_seconds, budget(site.settings.max_core_hours, site.pilots))


def _least(*amounts: float | None) -> float:
    return min((amount for amount in amounts if amount is not None), default=math.inf)
