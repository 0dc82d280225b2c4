"""What a rule is shown, what it answers, and the hard limits that hold whatever it answers.

The limits are on pilots, queued pilots and core-hours. A pilot counts against them until it is known to have
ended, even if it has been cancelled or its state is unknown. Times are seconds.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.formats.settings.pilots import PilotsTable, Site
from slotwise.pilots.states import ENDED, QUEUED, RUNNING, UNKNOWN, PilotState
from slotwise.queue.requests import JoinedPilot, TaskDemand


class Pilot(Struct):
    """A pilot as rules and demand sources see it."""

    tag: str
    site: str
    size: Size
    submitted: float
    for_hole: bool = False
    """It was shaped to start at once."""
    state: PilotState = QUEUED
    started: float | None = None
    ended: float | None = None
    is_cancelled: bool = False
    """It has been told to go, so it is no supply. It counts against the limits until it has ended."""
    member: JoinedPilot | None = None
    """Once it has joined. Pilots with a payload of another kind never do."""

    @property
    def is_waiting(self) -> bool:
        return self.started is None and self.member is None and self.state in (QUEUED, UNKNOWN)

    @property
    def is_idle(self) -> bool:
        return self.member is not None and self.member.idle_since is not None


class Hole(Struct, frozen=True):
    """Room for so many pilots of a size to start now, with no margin taken off. Holes may overlap."""

    size: Size
    count: int


class SiteView(Struct, frozen=True):
    """A site as rules see it."""

    name: str
    settings: Site
    largest: Size
    """What a pilot may be, by the settings and the site's own nodes and limits."""
    cpus: int
    """The site's in all."""
    holes: list[Hole] | None
    """None if it cannot be seen. Pilots that are queued there have been taken off."""
    pilots: list[Pilot]
    """Those that have not ended."""
    past: list[Pilot]
    """The latest that have, oldest first."""
    room: int
    """How many more pilots the limits and its health allow now."""
    core_seconds: float | None = None
    """What is left of its budget."""


class Situation(Struct, frozen=True):
    """All that a rule is shown."""

    now: float
    settings: PilotsTable
    needs: list[TaskDemand]
    sites: list[SiteView]
    local: dict[str, int] = {}
    core_seconds: float | None = None
    """What is left of the budget of all sites together."""
    pilots_join: bool = True
    """If not, the payload is of another kind, and `needs` are what the running pilots have left unserved."""


class Order(Struct, frozen=True):
    site: str
    size: Size
    count: int
    for_hole: bool = False


class Plan(Struct, frozen=True):
    """What a rule answers."""

    submit: list[Order] = []
    cancel: list[str] = []
    """The tags of queued pilots."""
    retire: list[str] = []
    """The tags of idle ones. One that has got a task meanwhile stays."""
    reasons: dict[str, str] = {}
    """By site, a sentence on what is done there and why."""
    unfit: dict[int, str] = {}
    """By a need's index, why no site's pilot could run it."""


Rule = Callable[[Situation], Plan]


def places_left(
    site: Site, pilots: Iterable[Pilot], table: PilotsTable | None = None, in_all: int = 0
) -> int:
    """How many may be added to a site's pilots, while `in_all` have not ended at all sites together."""
    states = [pilot.state for pilot in pilots if pilot.state != ENDED]
    left = [site.max_pilots - len(states)]
    if site.max_queued is not None:
        left.append(site.max_queued - len(states) + states.count(RUNNING))
    if table is not None and table.max_pilots is not None:
        left.append(table.max_pilots - in_all)
    return max(0, min(left))


def core_seconds(pilot: Pilot) -> float:
    """What it has spent, or its whole walltime until it has ended. One that never started spent nothing."""
    if pilot.state != ENDED:
        return pilot.size.cpus * pilot.size.seconds
    if pilot.started is None:
        return 0
    seconds = pilot.size.seconds if pilot.ended is None else pilot.ended - pilot.started
    return pilot.size.cpus * max(0, seconds)


def budget_left(max_core_hours: float | None, pilots: Iterable[Pilot], spent: float = 0) -> float | None:
    """The core-seconds that are left after these pilots, and after what earlier ones have `spent`."""
    if max_core_hours is None:
        return None
    return max(0, max_core_hours * 3600 - spent - sum(map(core_seconds, pilots)))


class Headroom:
    """What the limits leave, as a plan's orders are taken off one by one."""

    def __init__(self, situation: Situation) -> None:
        table, sites = situation.settings, situation.sites
        pilots = [pilot for site in sites for pilot in site.pilots if pilot.state != ENDED]
        self.pilots_in_all = math.inf if table.max_pilots is None else table.max_pilots - len(pilots)
        self._seconds_in_all = _least(situation.core_seconds, budget_left(table.max_core_hours, pilots))
        self._pilots = {site.name: min(site.room, places_left(site.settings, site.pilots)) for site in sites}
        self._seconds = {
            site.name: _least(site.core_seconds, budget_left(site.settings.max_core_hours, site.pilots))
            for site in sites
        }

    def pilots(self, site: str) -> int:
        return int(max(0, min(self._pilots.get(site, 0), self.pilots_in_all)))

    def core_seconds(self, site: str) -> float:
        return min(self._seconds.get(site, 0), self._seconds_in_all)

    def pilots_of(self, site: str, size: Size) -> int:
        cost = size.cpus * size.seconds
        return int(min(self.pilots(site), self.core_seconds(site) / cost)) if cost > 0 else 0

    def take(self, site: str, size: Size, count: int) -> None:
        cost = count * size.cpus * size.seconds
        self._pilots[site] -= count
        self.pilots_in_all -= count
        self._seconds[site] -= cost
        self._seconds_in_all -= cost


def enforce_limits(situation: Situation, plan: Plan) -> Plan:
    """Earlier orders go first. Only queued pilots are cancelled, and only idle ones retired."""
    if not (plan.submit or plan.cancel or plan.retire):
        return plan
    headroom, reasons = Headroom(situation), dict(plan.reasons)
    orders: list[Order] = []
    refused: Counter[str] = Counter()
    for order in plan.submit:
        count = min(order.count, headroom.pilots_of(order.site, order.size))
        if count > 0:
            headroom.take(order.site, order.size, count)
            orders.append(replace(order, count=count))
        if count < order.count:
            refused[order.site] += order.count - count
    for site, count in refused.items():
        reasons[site] = f"{reasons.get(site, '')} The limits hold back {count:,}.".lstrip()
    pilots = [pilot for site in situation.sites for pilot in site.pilots]
    queued = {pilot.tag for pilot in pilots if pilot.state == QUEUED and pilot.member is None}
    idle = {pilot.tag for pilot in pilots if pilot.is_idle}
    cancel = [tag for tag in plan.cancel if tag in queued]
    retire = [tag for tag in plan.retire if tag in idle]
    return replace(plan, submit=orders, cancel=cancel, retire=retire, reasons=reasons)


def _least(*amounts: float | None) -> float:
    return min((amount for amount in amounts if amount is not None), default=math.inf)
