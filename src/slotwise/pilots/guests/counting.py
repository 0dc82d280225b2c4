"""Supply where nothing tells what pilots do: those that run are taken to serve the demand, oldest first."""

from collections.abc import Callable

from msgspec.structs import replace

from slotwise.pilots.facts import Pilot
from slotwise.pilots.guests.scripts import lifetime
from slotwise.pilots.rules.backlog import Backlog, resources_of
from slotwise.queue.supply import Member, Need, Supply


class Spells:
    """Since when each of some things has been so without a break."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}

    def note(self, names: list[str], now: float) -> dict[str, float]:
        self._since = {name: self._since.get(name, now) for name in names}
        return self._since


class Headcount:
    def __init__(self, shrinks: bool, offer: Callable[[Pilot], dict[str, int]] | None = None) -> None:
        """Unless it `shrinks`, none is idle while there is any demand, since any may be the one at work."""
        self._shrinks = shrinks
        self._offer = offer or (lambda pilot: resources_of(pilot.size))
        self._idleness = Spells()

    def supply(self, demand: list[Need], pilots: list[Pilot], now: float) -> Supply:
        """`demand` includes the work that runs."""
        backlog = Backlog((need, need.tasks) for need in demand)
        may_leave = self._shrinks or not backlog
        running = [pilot for pilot in pilots if pilot.state == "running" and not pilot.is_cancelled]
        running.sort(key=lambda pilot: pilot.submitted)
        spare = [pilot.tag for pilot in running if not backlog.serve(self._offer(pilot), float("inf"))]
        idle = self._idleness.note(spare if may_leave else [], now)
        # Only the idle are members, for the rule to retire. Of the others the site alone can tell.
        members = [
            replace(member_of(each, now, idle[each.tag]), takes_tasks=False)
            for each in running
            if each.tag in idle
        ]
        return Supply([replace(need, tasks=tasks) for need, tasks in backlog.waiting], members)


def member_of(pilot: Pilot, now: float, idle_since: float | None, host: str = "") -> Member:
    """It has nothing free, since what it can serve has been taken off the demand."""
    end = (now if pilot.started is None else pilot.started) + lifetime(pilot.size)
    resources = resources_of(pilot.size)
    return Member(pilot.tag, host, resources, dict.fromkeys(resources, 0), end, idle_since, takes_tasks=True)
