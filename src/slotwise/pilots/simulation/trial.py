"""`Trial`: one campaign under one rule from one date, run by the real factory on a simulated clock.

The factory is given a `SimulatedQueue` for its demand, and a `SimulatedBatchSystem` for each site. A call
takes a second. Between calls the factory is stepped every half minute, unless it has nothing to decide.
"""

import random
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush
from itertools import count
from math import fsum
from statistics import fmean
from typing import Any, Final

from slotwise.common.batch_system import BatchJob, BatchSystem, Ending, JobState, Size, Submission
from slotwise.formats.settings.pilots import PilotSettings, PilotsTable, Site
from slotwise.model.resources import CPUS, FOREVER
from slotwise.model.snapshot import Snapshot
from slotwise.pilots.capacity import Capacity, FreeRoom, holes, holes_in
from slotwise.pilots.controller import Call
from slotwise.pilots.demand import DemandSource, Payload
from slotwise.pilots.factory import Factory
from slotwise.pilots.ledger import VERSION, Ledger, LedgerData
from slotwise.pilots.simulation.site import Baseline, ReplayedSite
from slotwise.pilots.situation import Pilot, Rule
from slotwise.pilots.sizing import START_UP, lifetime
from slotwise.queue.demand import UNKNOWN_RUN_TIME, RunTimeEstimate
from slotwise.queue.requests import DemandQuery, DemandReport, JoinedPilot, TaskDemand

POLL: Final = 30
CALL_TIME: Final = 1
LONGEST_REST: Final = 300
"""Between two steps, while pilots only wait."""
DAY: Final = 86_400
HORIZON: Final = 180 * DAY
STALL: Final = 7200
"""With no pilot for so long, the rule has given up."""
USUAL_CPUS: Final = 16
"""Of a pilot, where the settings do not say. A history does not tell the size of a node."""


@dataclass(frozen=True)
class Campaign:
    """Alike tasks, all submitted at once."""

    tasks: int
    """How many there are."""
    seconds: int
    """Their mean run time."""
    spread: float = 0.0
    """Run times are spread evenly, by up to this fraction either way."""
    limit: int | None = None
    """Their time limit."""
    cpus: int = 1
    """The cpus of each."""

    def run_times(self) -> list[float]:
        dice, longest = random.Random(1), self.limit or float("inf")
        spread = self.seconds * self.spread
        return [min(longest, self.seconds + dice.uniform(-spread, spread)) for _ in range(self.tasks)]


@dataclass(frozen=True)
class SiteSetup:
    """A site at a date on its history's clock."""

    name: str
    settings: Site
    baseline: Baseline
    date: int

    @cached_property
    def largest(self) -> Size:
        cpus = min(self.settings.cpus or max(USUAL_CPUS, self.settings.min_cpus), self.baseline.cpus)
        return Size(cpus, self.settings.walltime or HORIZON)

    @cached_property
    def undisturbed(self) -> ReplayedSite:
        return ReplayedSite(self.baseline, self.date)


@dataclass(frozen=True)
class SiteOutcome:
    """What a campaign did at one site."""

    name: str
    """The site."""
    pilots: int
    """The pilots that were submitted."""
    started: int
    """Those that started."""
    core_hours: float
    """What they held."""
    users_jobs: int
    """The jobs of its own users that waited at the start, or came while it had pilots or within a day."""
    users_wait: float | None
    """Their mean wait."""
    users_wait_without_pilots: float | None
    """The same without the campaign."""


@dataclass(frozen=True)
class Outcome:
    """How a campaign went under one rule."""

    tasks_done: int
    """The tasks that finished."""
    finish: float | None
    """Seconds until the last task ended. None if some never did, for the `reason`."""
    lower_bound: float
    """The work, divided by the most cpus that the limits allow."""
    delay: float | None
    """The finish less the lower bound."""
    idle_core_hours: float
    """What pilots held beyond the work of finished tasks, until the last pilot was gone."""
    idle_core_hours_at_finish: float
    """The same up to the finish."""
    sites: list[SiteOutcome]
    """What it did at each site."""
    reason: str = ""
    """Why some tasks never ended."""


def ceiling(setups: list[SiteSetup], table: PilotsTable) -> int:
    """The most cpus that the limits let run at once."""
    left, cpus = FOREVER if table.max_pilots is None else table.max_pilots, 0
    for setup in sorted(setups, key=lambda each: -each.largest.cpus):
        pilots = min(left, setup.settings.max_pilots)
        left, cpus = left - pilots, cpus + min(pilots * setup.largest.cpus, setup.baseline.cpus)
    return cpus


class Trial:
    """One simulated campaign, as the factory's `Runtime`. Its clock reads 0 at the submission."""

    def __init__(self, setups: list[SiteSetup], table: PilotsTable, campaign: Campaign, rule: Rule) -> None:
        self._table, self._campaign, self._ceiling = table, campaign, ceiling(setups, table)
        self._queue = SimulatedQueue(campaign)
        self._sites = {setup.name: SimulatedBatchSystem(setup, self._queue) for setup in setups}
        self._calls: list[tuple[Callable[[], Any], Future[Any]]] = []
        self._now = self._last_step = self._last_pilot = 0
        settings = PilotSettings(table, {setup.name: setup.settings for setup in setups})
        self.factory = Factory(settings, Ledger("sim", LedgerData(VERSION, since=0)), self._queue, self, rule)
        for site in self.factory.ledger.data.sites.values():  # so that the rule explains even a closed site
            site.largest = self._sites[site.name].setup.largest

    def run(self) -> Outcome:
        is_busy = True
        while not self._is_over():
            if is_busy or not self._may_rest():
                self.factory.step(self._now)
                self._last_step, is_busy = self._now, bool(self._calls or self.factory.plan.retire)
            self._move_to(self._now + (CALL_TIME if is_busy else POLL - self._now % POLL))
        for site in self._sites.values():
            site.close()
        return self._outcome()

    def open(self, name: str, site: Site, prefix: str) -> BatchSystem:
        return self._sites[name]

    def capacity(self, site: Site, system: BatchSystem | None, avoided: Collection[str] = ()) -> Capacity:
        assert isinstance(system, SimulatedBatchSystem), "no snapshot fails here"
        return system.capacity()

    def launch(self, work: Callable[[], Any]) -> Future[Any]:
        self._calls.append((work, Future()))
        return self._calls[-1][1]

    def log_call(self, site: str, call: Call, began: float, ended: float, outcome: str) -> None:
        """No log is kept."""

    def _move_to(self, time: int) -> None:
        self._now = time
        for site in self._sites.values():
            site.advance(time)
        self._queue.advance(time)
        while self._calls:
            work, outcome = self._calls.pop(0)
            outcome.set_result(work())
        if any(site.live for site in self._sites.values()):
            self._last_pilot = time

    def _is_over(self) -> bool:
        if self._queue.done == self._campaign.tasks:
            return (
                not any(site.live for site in self._sites.values()) or self._now > self._queue.last_end + DAY
            )
        return self._now > min(HORIZON, self._last_pilot + STALL)

    def _may_rest(self) -> bool:
        """Steps grow rare while no pilot idles, comes or goes and no hole opens, and stop while all work."""
        joined, sites = self._queue.joined.values(), self._sites.values()
        live = sum(len(site.live) for site in sites)
        if any(pilot.is_idle for pilot in joined):
            return False
        has_room = live != self._table.max_pilots and any(site.has_room() for site in sites)
        if live and len(joined) == live and not has_room:
            return True
        controllers = (each for each in self.factory.controllers.values() if each.capacity)
        if any(each.room(self._last_step).obstacle for each in controllers):  # a rate, which time lifts
            return False
        quiet = self._now - max(site.changed for site in sites)
        is_due = self._now - self._last_step >= min(quiet / 2, LONGEST_REST)
        return not (is_due or any(site.has_new_holes() for site in sites))

    def _outcome(self) -> Outcome:
        queue, sites = self._queue, self._sites.values()
        finish = queue.last_end if queue.done == self._campaign.tasks else None
        bound = queue.all_work / max(1, self._ceiling)
        return Outcome(
            queue.done,
            finish,
            bound,
            None if finish is None else finish - bound,
            (sum(site.core_seconds(self._now) for site in sites) - queue.work) / 3600,
            (sum(site.core_seconds(finish or self._now) for site in sites) - queue.work) / 3600,
            [site.outcome(max(DAY, self._last_pilot)) for site in sites],
            "" if finish else self._why_unfinished(),
        )

    def _why_unfinished(self) -> str:
        if self._now > HORIZON:
            return f"The simulation stops after {HORIZON // DAY} days."
        unfit = [f"No pilot can run them: {why}." for why in self.factory.plan.unfit.values()]
        return " ".join(unfit or [f"{site}: {reason}" for site, reason in self.factory.plan.reasons.items()])


@dataclass(eq=False)
class SimulatedPilot:
    """What is true of a pilot, which the factory learns only by asking its site and the queue."""

    tag: str
    size: Size
    site: "SimulatedBatchSystem"
    state: JobState = "queued"
    start: int | None = None
    end: int = FOREVER
    free: int = 0
    """Its cpus that run no task."""
    idle_since: float = 0
    tasks_run: int = 0

    @property
    def is_idle(self) -> bool:
        return self.free == self.size.cpus

    def as_member(self) -> JoinedPilot:
        idle_since = self.idle_since if self.is_idle else None
        resources, free = {CPUS: self.size.cpus}, {CPUS: self.free}
        return JoinedPilot(self.tag, self.tag, resources, free, self.end, idle_since, True, self.tasks_run)


class SimulatedBatchSystem:
    """The `BatchSystem` of a replayed site. No call fails, and no pilot."""

    def __init__(self, setup: SiteSetup, queue: "SimulatedQueue") -> None:
        self.setup: Final = setup
        self.live: Final[dict[str, SimulatedPilot]] = {}
        self._site, self._queue = ReplayedSite(setup.baseline, setup.date), queue
        self._ended: list[SimulatedPilot] = []
        self._now = self._listed = 0
        self._holes_seen: list[tuple[int, int]] = []
        self.changed = 0
        """When a pilot last came, started or ended."""

    def submit(self, submission: Submission) -> dict[str, str]:
        for tag in submission.tags:
            self.live[tag] = SimulatedPilot(tag, submission.size, self)
            self._site.submit(tag, submission.size, lifetime(submission.size))
        self.changed = self._now
        return {tag: tag for tag in submission.tags}

    def jobs(self) -> list[BatchJob]:
        """Each ending is listed once."""
        ended, self._listed = self._ended[self._listed :], len(self._ended)
        jobs = [BatchJob(each.tag, each.tag, each.state, start=each.start) for each in self.live.values()]
        return jobs + [
            BatchJob(each.tag, each.tag, each.state, start=each.start, end=each.end) for each in ended
        ]

    def absent(self, tags: list[str]) -> set[str]:
        return set(tags) - self.live.keys()

    def cancel(self, tags: list[str], only_queued: bool = False) -> None:
        for pilot in [self.live[tag] for tag in tags if tag in self.live]:
            if pilot.state == "queued" or not only_queued:
                self.end(pilot, "cancelled")

    def output(self, tags: list[str]) -> dict[str, str]:
        return {}

    def snapshot(self) -> Snapshot:
        return self._site.snapshot()

    def close(self, clean: bool = False) -> list[str]:
        self.cancel(list(self.live))
        return []

    def capacity(self) -> Capacity:
        """Under a backfill policy, the engine's timeline gives a snapshot's holes in a 40th of the time.

        Slurm's plans last for one pass, and only a snapshot's next pass brings them back.
        """
        self._holes_seen, most, min_cpus = self._hole_ends(), self.setup.largest, self.setup.settings.min_cpus
        if not self._holes_seen:
            found = []
        elif self.setup.baseline.cluster.policy.slurm:
            found = holes(
                Site("slurm", cpus=most.cpus, walltime=most.seconds, min_cpus=min_cpus), self.snapshot()
            )
        else:
            found = holes_in([FreeRoom(Size(*step)) for step in self._site.free_cpus()], most, min_cpus)
        return Capacity(most, self.setup.baseline.cpus, found)

    def advance(self, now: int) -> None:
        self._now = now
        self._site.advance(now)
        while self._site.starts:
            tag, start = self._site.starts.pop(0)
            pilot = self.live[tag]
            pilot.state, pilot.start, pilot.end = "running", start, start + lifetime(pilot.size)
            self._queue.expect(pilot, start + START_UP)
            self.changed = now
        for pilot in [each for each in self.live.values() if each.end <= now]:
            self.end(pilot, "completed")

    def end(self, pilot: SimulatedPilot, ending: Ending) -> None:
        pilot.state, pilot.end = ending, min(pilot.end, self._now)
        self._site.remove(pilot.tag)
        self._ended.append(self.live.pop(pilot.tag))
        self.changed = self._now

    def has_room(self) -> bool:
        return len(self.live) < self.setup.settings.max_pilots

    def has_new_holes(self) -> bool:
        """Whether there is room for a task that the factory has not seen."""
        if not (self.has_room() or any(pilot.start is None for pilot in self.live.values())):
            return False
        seen, task_end = self._holes_seen, self._now + self._queue.task_seconds()
        lasting = ((cpus, end) for cpus, end in self._hole_ends() if end >= task_end)
        return not all(any(c >= cpus and e >= end for c, e in seen) for cpus, end in lasting)

    def _hole_ends(self) -> list[tuple[int, int]]:
        return [(cpus, self._now + seconds) for cpus, seconds in self._site.free_cpus()]

    def core_seconds(self, until: float) -> float:
        held = ((each.size.cpus, each.start, each.end) for each in self._ended if each.start is not None)
        return sum(cpus * max(0, min(end, until) - start) for cpus, start, end in held)

    def outcome(self, until: int) -> SiteOutcome:
        waits, hours = self._site.waits(until), self.core_seconds(FOREVER) / 3600
        means = (fmean(waits), fmean(self.setup.undisturbed.waits(until))) if waits else (None, None)
        started = sum(pilot.start is not None for pilot in self._ended)
        return SiteOutcome(self.setup.name, len(self._ended), started, hours, len(waits), *means)


class SimulatedQueue(DemandSource):
    """The queue with one campaign in it. A pilot takes tasks while it has the time for them."""

    pilots_join = True

    def __init__(self, campaign: Campaign) -> None:
        self.joined: dict[str, SimulatedPilot] = {}
        self.done, self.work, self.last_end = 0, 0.0, 0.0
        """The finished tasks, their core-seconds, and the latest one's end."""
        self._campaign = campaign
        self._waiting = campaign.run_times()
        self.all_work = fsum(self._waiting) * campaign.cpus
        self._estimate: RunTimeEstimate | None = None
        self._outlasted = 0
        self._events: list[tuple[float, int, SimulatedPilot, float, float]] = []
        """A time, a tie, a pilot, and the whole and the granted time of a task. With none, it joins."""
        self._ties = count()

    def survey(self, news: DemandQuery, pilots: list[Pilot]) -> DemandReport:
        for tag in news.retire:
            if (pilot := self.joined.get(tag)) and pilot.is_idle:
                pilot.site.end(self.joined.pop(tag), "completed")
        usual, campaign = self._estimate.usual if self._estimate else None, self._campaign
        tasks, is_limit = len(self._waiting), campaign.limit is not None
        need = TaskDemand({CPUS: campaign.cpus}, tasks, self.task_seconds(), usual, is_limit=is_limit)
        return DemandReport([need] if tasks else [], [pilot.as_member() for pilot in self.joined.values()])

    def payload(self, name: str, site: Site, size: Size) -> Payload:
        return Payload("")

    def expect(self, pilot: SimulatedPilot, joins: float) -> None:
        pilot.free, pilot.idle_since = pilot.size.cpus, joins
        heappush(self._events, (joins, next(self._ties), pilot, 0, 0))

    def advance(self, now: float) -> None:
        events = self._events
        while events and events[0][0] <= now:
            time, _, pilot, whole, granted = heappop(events)
            if whole:
                self._end_task(pilot, time, whole, granted)
            else:
                self.joined[pilot.tag] = pilot
            self._feed(pilot, time)
        self.joined = {tag: pilot for tag, pilot in self.joined.items() if pilot.end > now}
        if self._campaign.limit is None:  # the estimate may have fallen, or a task have come back
            for pilot in self.joined.values():
                self._feed(pilot, now)

    def task_seconds(self) -> int:
        """The time that a pilot must have left to be given one."""
        if self._campaign.limit:
            return self._campaign.limit
        return max(self._estimate.allowance() if self._estimate else UNKNOWN_RUN_TIME, self._outlasted)

    def _feed(self, pilot: SimulatedPilot, now: float) -> None:
        cpus, left = self._campaign.cpus, pilot.end - now
        while self._waiting and pilot.free >= cpus and self.task_seconds() <= left:
            whole = self._waiting.pop()
            pilot.free, granted = pilot.free - cpus, min(whole, left)
            heappush(self._events, (now + granted, next(self._ties), pilot, whole, granted))

    def _end_task(self, pilot: SimulatedPilot, time: float, whole: float, granted: float) -> None:
        pilot.free += self._campaign.cpus
        pilot.idle_since = time
        pilot.tasks_run += 1
        if granted < whole:
            self._waiting.append(whole)
            self._outlasted = max(self._outlasted, int(1.25 * granted) + 1)
            return
        self.done, self.work, self.last_end = self.done + 1, self.work + whole * self._campaign.cpus, time
        self._estimate = self._estimate or RunTimeEstimate(whole)
        self._estimate.note(whole)
