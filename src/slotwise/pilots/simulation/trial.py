"""One campaign under one rule, from one date: the factory's loop on a simulated clock.

The rule looks every half minute, and sooner after it has acted. Its orders reach a site a little later,
when the holes that it saw may have closed.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Final

from slotwise.common.batch_system import Size
from slotwise.formats.settings.pilots import PilotsTable, Site
from slotwise.model.resources import FOREVER
from slotwise.pilots import limits
from slotwise.pilots.facts import Hole, Pilot, Plan, Rule, SiteView, Situation
from slotwise.pilots.rules import shapes
from slotwise.pilots.rules.record import RECENT
from slotwise.pilots.simulation.site import Past, ReplayedSite
from slotwise.pilots.simulation.workforce import Campaign, Worker, Workforce

POLL: Final = 30
LATENCY: Final = 15
REST: Final = 120
"""The longest time between two looks at pilots that only wait."""
DAY: Final = 86_400
HORIZON: Final = 180 * DAY
STALL: Final = 7200
"""With no pilot for so long, the rule has given up."""
USUAL_CPUS: Final = 16
"""Of a pilot, where the settings do not say. A history does not tell the size of a node."""


@dataclass(frozen=True)
class Venue:
    """A site at a date on its history's clock."""

    name: str
    settings: Site
    past: Past
    date: int

    @cached_property
    def largest(self) -> Size:
        cpus = min(self.settings.cpus or max(USUAL_CPUS, self.settings.min_cpus), self.past.cpus)
        return Size(cpus, self.settings.walltime or HORIZON)

    @cached_property
    def undisturbed(self) -> ReplayedSite:
        return ReplayedSite(self.past, self.date)


@dataclass(frozen=True)
class SiteOutcome:
    name: str
    pilots: int
    started: int
    core_hours: float
    users_jobs: int
    """Those of its own users that waited at the start, or came while it had pilots or within a day."""
    users_wait: float | None
    users_wait_without_pilots: float | None
    """Means, in seconds."""


@dataclass(frozen=True)
class Outcome:
    tasks_done: int
    finish: float | None
    """Seconds until the last task ended. None if some never did, for the `reason`."""
    lower_bound: float
    delay: float | None
    idle_core_hours: float
    """That pilots held beyond the work of finished tasks, until the last pilot was gone."""
    idle_core_hours_at_finish: float
    sites: list[SiteOutcome]
    reason: str = ""


def ceiling(venues: list[Venue], table: PilotsTable) -> int:
    """The most cpus that the limits let run at once."""
    left, cpus = FOREVER if table.max_pilots is None else table.max_pilots, 0
    for venue in sorted(venues, key=lambda each: -each.largest.cpus):
        pilots = min(left, venue.settings.max_pilots)
        left, cpus = left - pilots, cpus + min(pilots * venue.largest.cpus, venue.past.cpus)
    return cpus


class _Post:
    """A site with its pilots."""

    def __init__(self, venue: Venue) -> None:
        self.venue, self.site = venue, ReplayedSite(venue.past, venue.date)
        self.live: dict[str, Pilot] = {}
        self.ended: list[Pilot] = []
        self.spent = 0.0
        self._passes_seen = 0

    def view(self, table: PilotsTable, in_all: int) -> SiteView:
        venue, pilots = self.venue, [*self.live.values()]
        room = limits.room(venue.settings, pilots, table, in_all)
        budget = limits.budget(venue.settings.max_core_hours, pilots, self.spent)
        past, self._passes_seen = self.ended[-RECENT:], self.site.passes
        return SiteView(
            venue.name,
            venue.settings,
            venue.largest,
            venue.past.cpus,
            self._holes(),
            pilots,
            past,
            room,
            budget,
        )

    def has_news(self) -> bool:
        return self.site.passes > self._passes_seen and bool(self.site.holes())

    def end(self, pilot: Pilot, time: float) -> None:
        self.site.remove(pilot.tag)
        pilot.state, pilot.ended, pilot.member = "ended", time, None
        self.ended.append(self.live.pop(pilot.tag))
        self.spent += limits.core_seconds(pilot)

    def outcome(self, until: int) -> SiteOutcome:
        waits = self.site.waits(until)
        means = (fmean(waits), fmean(self.venue.undisturbed.waits(until))) if waits else (None, None)
        started = sum(pilot.started is not None for pilot in self.ended)
        return SiteOutcome(self.venue.name, len(self.ended), started, self.spent / 3600, len(waits), *means)

    def _holes(self) -> list[Hole]:
        widest, holes = self.venue.largest.cpus, []
        for cpus, seconds in self.site.holes():
            whole, rest = divmod(cpus, widest)
            holes += [Hole(Size(n, seconds), count) for n, count in ((widest, whole), (rest, 1)) if n * count]
        return holes


class Trial:
    def __init__(self, venues: list[Venue], table: PilotsTable, campaign: Campaign, rule: Rule) -> None:
        self._table, self._campaign, self._rule = table, campaign, rule
        self._posts = {venue.name: _Post(venue) for venue in venues}
        self._ceiling = ceiling(venues, table)
        self._workforce = Workforce(campaign)
        self._live: dict[str, Pilot] = {}
        self._plan = Plan()
        self._now = self._last_look = self._last_pilot = self._submitted = 0

    def run(self) -> Outcome:
        while not self._is_over():
            self._plan = Plan() if self._may_rest() else self._decide()
            for tag in self._plan.retire:
                self._end(self._live[tag], self._now)
            is_acting = self._plan.submit or self._plan.cancel or self._plan.retire
            self._move_to(self._now + (LATENCY if is_acting else POLL - self._now % POLL))
        for pilot in [*self._live.values()]:
            self._end(pilot, self._now)
        return self._outcome()

    def _is_over(self) -> bool:
        if self._workforce.done == self._campaign.tasks:
            return not self._live or self._now > self._workforce.last_end + DAY
        return self._now > min(HORIZON, self._last_pilot + STALL)

    def _may_rest(self) -> bool:
        """With no room and no idle pilot, a rule could only cancel: for a new hole, or as demand runs out."""
        workers, posts = self._workforce.workers, self._posts.values()
        has_room = len(self._live) != self._table.max_pilots and any(
            len(post.live) < post.venue.settings.max_pilots for post in posts
        )
        if has_room or not self._live or any(worker.free == worker.cpus for worker in workers.values()):
            return False
        if len(workers) == len(self._live):
            return True
        is_early = self._campaign.tasks - self._workforce.done > 3 * self._ceiling
        return is_early and self._now < self._last_look + REST and not any(p.has_news() for p in posts)

    def _decide(self) -> Plan:
        self._last_look = self._now
        for tag, worker in self._workforce.workers.items():
            self._live[tag].member = worker.member()
        views = [post.view(self._table, len(self._live)) for post in self._posts.values()]
        spent = sum(post.spent for post in self._posts.values())
        budget = limits.budget(self._table.max_core_hours, self._live.values(), spent)
        situation = Situation(self._now, self._table, self._workforce.needs(), views, core_seconds=budget)
        plan = self._rule(situation)
        return limits.enforce(situation, plan) if plan.submit or plan.cancel or plan.retire else plan

    def _move_to(self, time: int) -> None:
        asked, self._now = self._now, time
        self._advance_sites()
        if self._plan.submit or self._plan.cancel:
            self._carry_out(asked)
            self._advance_sites()
        self._workforce.advance(time)
        for worker in [each for each in self._workforce.workers.values() if each.end <= time]:
            self._end(self._live[worker.tag], worker.end)
        if self._live:
            self._last_pilot = time

    def _advance_sites(self) -> None:
        for post in self._posts.values():
            post.site.advance(self._now)
            while post.site.starts:
                tag, time = post.site.starts.pop(0)
                pilot = post.live[tag]
                pilot.state, pilot.started = "running", time
                end = time + _life(pilot.size)
                self._workforce.expect(Worker(tag, pilot.size.cpus, time + shapes.START_UP, end))

    def _carry_out(self, asked: int) -> None:
        for tag in self._plan.cancel:
            if self._live[tag].state == "queued":
                self._end(self._live[tag], self._now)
        for order in self._plan.submit:
            post = self._posts[order.site]
            for _ in range(order.count):
                self._submitted += 1
                tag = str(self._submitted)
                post.live[tag] = self._live[tag] = Pilot(tag, order.site, order.size, asked, order.for_hole)
                post.site.submit(tag, order.size, _life(order.size))

    def _end(self, pilot: Pilot, time: float) -> None:
        self._workforce.workers.pop(pilot.tag, None)
        self._posts[pilot.site].end(self._live.pop(pilot.tag), time)

    def _outcome(self) -> Outcome:
        workforce, posts = self._workforce, self._posts.values()
        finish = workforce.last_end if workforce.done == self._campaign.tasks else None
        bound = workforce.all_work / max(1, self._ceiling)
        held = sum(_held(pilot, finish or self._now) for post in posts for pilot in post.ended)
        return Outcome(
            workforce.done,
            finish,
            bound,
            None if finish is None else finish - bound,
            (sum(post.spent for post in posts) - workforce.work) / 3600,
            (held - workforce.work) / 3600,
            [post.outcome(max(DAY, self._last_pilot)) for post in posts],
            "" if finish else self._why_unfinished(),
        )

    def _why_unfinished(self) -> str:
        if self._now > HORIZON:
            return f"The simulation stops after {HORIZON // DAY} days."
        reasons = [f"{site}: {reason}" for site, reason in self._plan.reasons.items()]
        return " ".join([f"No pilot can run them: {why}." for why in self._plan.unfit.values()] or reasons)


def _life(size: Size) -> int:
    """A pilot exits a little before its walltime."""
    return max(1, int(shapes.START_UP + shapes.usable(size.seconds)))


def _held(pilot: Pilot, until: float) -> float:
    if pilot.started is None or pilot.ended is None:
        return 0
    return pilot.size.cpus * max(0, min(pilot.ended, until) - pilot.started)
