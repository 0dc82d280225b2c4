"""The rules that decide which pilots to submit, cancel and retire. Each is a pure function of a situation.

`adaptive`, the default, fills the sites' holes first, and queues ordinary pilots for the work that is left.
`keep_queued` is Swift's rule. `RULES`, at the end, gives each its name.

## The rule `adaptive`

Demand is the ready tasks that fit some site's pilot. A pilot loses 15 s at its start and up to 30 s at its
end, so a task with a limit of an hour needs a `walltime` of 61 minutes. Supply counts as far as those tasks
could use it: first the pilots that have joined or are starting, then new ones in holes, then queued ones, and
last new ordinary ones, which go where pilots have lately started soonest. A pilot that has been queued for
5 minutes counts only at its own site, so that the others are tried too.

An ordinary pilot has the site's `cpus` and `walltime`. It is narrower for few tasks, and as short as 30
minutes where the site backfills and the tasks' limits allow it. One in a hole has the hole's size, less a
minute. It has the GPUs that its tasks need, and their memory or its cpus' share, whichever is more. While
`max_pilots` is the bottleneck, a hole must offer 70% of an ordinary pilot's work, or less where pilots queue
for hours or little work is left. What remains of `max_core_hours` is shared by making pilots shorter.

A queued pilot is cancelled when no task would be left for it, after `max_queue_time`, or if it has not
started in its hole after 2 minutes. That site's holes are then ignored for 5 to 80 minutes. An idle pilot is
retired after `idle_timeout`, or at once if no waiting task fits it and it is in the way. No rule removes a
pilot that is busy or whose state is unknown.

## The rule `keep-queued`

Demand is the busy pilots and those that the waiting tasks would fill. A site's share is 1.2 times its part of
that, by `size`, and at least 2. While demand exceeds the running pilots, each site is topped up once a
minute: with none queued it gets its share, or 1.2 times its running pilots if that is more, and otherwise
enough for three to be queued. The rule uses no holes and cancels no surplus.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Final

from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.common.text import counted
from slotwise.model.resources import CPUS, FOREVER, GPUS
from slotwise.pilots.situation import (
    Headroom,
    Hole,
    Order,
    Pilot,
    Plan,
    Rule,
    SiteView,
    Situation,
    places_left,
)
from slotwise.pilots.sizing import (
    ORDINARY_WALLTIME,
    START_UP,
    WHOLE_PILOT,
    Backlog,
    ample,
    at_once,
    fits,
    greatest,
    ordinary,
    resources_of,
    span,
    split_needs,
    trimmed,
    usable,
    walltime_for,
    whole_minutes,
)
from slotwise.pilots.states import QUEUED, RUNNING

JOIN_TIME: Final = 300
"""For so long after its start, a pilot that has not joined is expected to."""
START_TIME: Final = 120
"""Seconds in which a batch system starts a job that has room: a few of its scheduling cycles."""
FRESH: Final = 60
"""An ordinary pilot that has waited for so long is unlikely to start in the next moment."""
OVERDUE: Final = 300
"""After so long in a site's queue, a pilot no longer keeps other sites from being tried."""
GRACE: Final = 30
"""A younger pilot is not cancelled as surplus, unless `idle_timeout` is shorter."""
SETTLING: Final = 10
SLACK: Final = 1.25
"""A queued pilot is surplus only if it would have no task even with so many times the demand."""


def adaptive(situation: Situation) -> Plan:
    """Supply is taken off the backlog from the surest to the least sure.

    That is running pilots, pilots submitted a moment ago, holes, and pilots that wait. One that has waited
    long is supply only at its own site, so that the others get their chance. Whichever start first make the
    rest surplus.
    """
    return _Round(situation).plan()


class _Round:
    """One decision of the adaptive rule."""

    def __init__(self, situation: Situation) -> None:
        self._situation, self._now = situation, situation.now
        self._waits = {site.name: _expected_wait(site, situation.now) for site in situation.sites}
        self._sites = sorted(situation.sites, key=lambda site: self._waits[site.name])
        self._demand, self._unfit = split_needs(situation)
        self._orders = _Submissions(situation, self._demand)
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
        self._retire |= _of_no_use(site, self._demand.at(site.name), self._now)
        self._retire |= _idle_too_long(site, self._situation)
        self._cancel |= _expired(site, self._now)
        self._cancel |= _with_needless_gpus(site, self._demand.at(site.name))
        if queued := _cancellable(site):
            self._cancel_missed(site, queued)
            self._cancel_surplus(queued)

    def _cancel_missed(self, site: SiteView, queued: list[Pilot]) -> None:
        """One of the ordinary size may as well keep its place in the queue."""
        for pilot in (each for each in queued if each.for_hole and not self._is_expected(each)):
            full = ordinary(site, self._demand)
            if pilot.size.cpus * pilot.size.seconds < full.cpus * full.seconds:
                self._cancel[pilot.tag] = "that did not start in the hole"

    def _cancel_surplus(self, queued: list[Pilot]) -> None:
        slack = 1 if self._demand.total(WHOLE_PILOT) else SLACK
        backlog = self._beyond_running(self._demand.copy(slack))
        grace = min(GRACE, self._situation.settings.idle_timeout)
        for pilot in [each for each in queued if each.tag not in self._cancel]:
            tasks = _serve_with(backlog, pilot.size, pilot.site)
            if not tasks and self._now - pilot.submitted >= grace:
                self._cancel[pilot.tag] = "that no waiting task needs"

    def _beyond_running(self, backlog: Backlog) -> Backlog:
        pilots = [pilot for site in self._sites for pilot in site.pilots if not pilot.is_waiting]
        for pilot in pilots if backlog and self._situation.pilots_join else []:
            age, member = self._now - (pilot.started or pilot.submitted), pilot.member
            if self._is_going(pilot):
                continue
            if member is None and age < JOIN_TIME:
                left = usable(pilot.size.seconds) - max(0, age - START_UP)
                backlog.serve(resources_of(pilot.size), left, pilot.site)
            elif member is not None and member.takes_tasks and member.free.get(CPUS):
                backlog.serve(member.free, member.end - self._now, pilot.site)
        return backlog

    def _is_going(self, pilot: Pilot) -> bool:
        return pilot.is_cancelled or pilot.tag in self._cancel or pilot.tag in self._retire

    def _waiting(self, site: SiteView) -> list[Pilot]:
        """Those that stay in its queue."""
        return [pilot for pilot in site.pilots if pilot.is_waiting and not self._is_going(pilot)]

    def _overdue(self, site: SiteView) -> list[Pilot]:
        return [pilot for pilot in self._waiting(site) if self._now - pilot.submitted >= OVERDUE]

    def _is_expected(self, pilot: Pilot) -> bool:
        """Whether a waiting pilot may start at any moment."""
        return self._now - pilot.submitted < (START_TIME if pilot.for_hole else FRESH)

    def _is_settling(self, site: SiteView) -> bool:
        """Just after holes have been taken, the next look at the site tells whether more are left."""
        ages = (self._now - pilot.submitted for pilot in self._waiting(site) if pilot.for_hole)
        return any(age < SETTLING for age in ages) or any(order.for_hole for order in self._orders.at(site))

    def _fill_holes(self, site: SiteView, backlog: Backlog) -> None:
        if not (backlog and site.holes and _has_true_holes(site, self._now)) or self._is_settling(site):
            return
        competitors = [pilot for pilot in self._orders.competitors(site) if pilot.state == QUEUED]
        leaving = sum(map(self._is_going, competitors))
        stuck = [pilot for pilot in competitors if not (self._is_going(pilot) or self._is_expected(pilot))]
        for size in self._orders.for_holes(site, backlog):
            if self._orders.headroom.pilots_of(site.name, size):
                self._orders.add(site, size, for_hole=True)
            elif leaving:
                leaving -= 1
            elif stuck and self._orders.is_worth(site, size, backlog, self._now - stuck[-1].submitted):
                self._cancel[stuck.pop().tag] = "to make room for one that can start now"
            else:
                return
            _serve_with(backlog, size, site.name)

    def _queue_ordinary(self, backlog: Backlog) -> None:
        """Each goes where it should start soonest, which shares them out by the sites' rates of starting."""
        for site in self._sites:
            young = [pilot for pilot in self._waiting(site) if self._now - pilot.submitted < OVERDUE]
            _serve(backlog, [pilot for pilot in young if not self._is_expected(pilot)])
        allowed = self._orders.headroom.pilots
        open_sites = [site for site in self._sites if allowed(site.name) and not self._is_settling(site)]
        queued = {site.name: len(self._waiting(site)) for site in open_sites}
        while backlog and open_sites:
            site = min(open_sites, key=lambda site: self._waits[site.name] * (queued[site.name] + 1))
            own = backlog.copy()
            _serve(own, self._overdue(site))
            size = self._orders.for_queue(site, own)
            if size is not None and self._orders.headroom.pilots_of(site.name, size):
                self._orders.add(site, size)
                queued[site.name] += 1
                _serve_with(backlog, size, site.name)
            else:
                open_sites.remove(site)

    def _reason(self, site: SiteView, unserved: Backlog) -> str:
        tags = [pilot.tag for pilot in site.pilots]
        noun = "lacking pilot" if self._demand.total(WHOLE_PILOT) else "waiting task"
        queued = sum(pilot.is_waiting for pilot in site.pilots)
        actions = [_submitting(order) for order in self._orders.at(site)]
        actions += _removing("cancelling", [self._cancel[tag] for tag in tags if tag in self._cancel])
        actions += _removing("retiring", [self._retire[tag] for tag in tags if tag in self._retire])
        running = counted(len(tags) - queued, "pilot")
        state = f"{counted(self._demand.tasks, noun)}, with {running} running and {queued:,} queued here"
        return _sentence(state, actions or [self._why_none(site, unserved)])

    def _why_none(self, site: SiteView, unserved: Backlog) -> str:
        if not self._demand:
            return "no pilot is needed"
        if not (allowed := self._demand.at(site.name)):
            return "the tasks are kept to other sites"
        if not any(fits(need, greatest(site)) for need, _ in allowed.waiting):
            return "none of the tasks fits a pilot here"
        own = unserved.at(site.name)
        _serve(own, self._overdue(site))
        if not any(fits(need, greatest(site)) for need, _ in own.waiting):
            return "the pilots that run or are on their way are enough"
        return "pilots are starting in holes" if self._is_settling(site) else self._orders.obstacle(site)


def _serve(backlog: Backlog, queued: Iterable[Pilot]) -> None:
    """Takes off what these pilots will start with."""
    for pilot in queued:
        _serve_with(backlog, pilot.size, pilot.site)


def _serve_with(backlog: Backlog, size: Size, site: str) -> int:
    return backlog.serve(resources_of(size), usable(size.seconds), site)


# The sizes of the adaptive rule's pilots

SHORTEST_ORDINARY: Final = 1800
MARGIN: Final = 60
"""Taken off a hole, which shrinks while the site's answer ages and until its scheduler's next cycle."""
LONGEST_NARROW: Final = 3600
DRAINING: Final = 0.35
"""The part of a task's time for which a cpu stands idle at a pilot's end."""
DUTY: Final = 0.7
"""At best, the part of the time for which a place works if it is given to ordinary pilots, which queue."""
LAST_DUTY: Final = 0.25
LAST_ROUNDS: Final = 6
"""With no more tasks than this for each cpu of the ceiling, a queued pilot may well come too late."""
SENIORITY: Final = 0.03
"""The seconds of work that a second already spent in the queue is worth."""


class _Submissions:
    """The pilots that one round submits, with their sizes, within the holes and the limits."""

    def __init__(self, situation: Situation, demand: Backlog) -> None:
        self.headroom = Headroom(situation)
        self._situation, self._demand = situation, demand
        self._ceiling = sum(site.settings.max_pilots * site.largest.cpus for site in situation.sites) or 1
        self._counts: Counter[tuple[str, Size, bool]] = Counter()

    def all(self) -> list[Order]:
        return [Order(site, size, count, for_hole) for (site, size, for_hole), count in self._counts.items()]

    def at(self, site: SiteView) -> list[Order]:
        return [order for order in self.all() if order.site == site.name]

    def add(self, site: SiteView, size: Size, for_hole: bool = False) -> None:
        self.headroom.take(site.name, size, count=1)
        self._counts[site.name, size, for_hole] += 1

    def for_holes(self, site: SiteView, backlog: Backlog) -> Iterator[Size]:
        """Sizes that start now, the best first, for a backlog that the caller serves meanwhile."""
        taken = _cpus_entering_holes(site, self._situation.now)
        for bounds, hole in _usable_holes(site, self._demand):
            # Holes may overlap, so the cpus that have been taken from one are taken from all.
            while taken + bounds.cpus <= hole.size.cpus * hole.count:
                size = self._sized(site, _for_a_while(site, bounds, backlog), backlog)
                if size is None or not self._deserves_a_place(site, size, backlog):
                    break
                taken += hole.size.cpus
                yield size

    def for_queue(self, site: SiteView, backlog: Backlog) -> Size | None:
        full = ordinary(site, self._demand)
        seconds = full.seconds if site.holes is None else min(full.seconds, self._time_to_finish())
        return self._sized(site, replace(full, seconds=seconds), backlog)

    def is_worth(self, site: SiteView, size: Size, backlog: Backlog, waited: float = 0) -> bool:
        """Whether a pilot in a hole makes better use of a place than one that has queued for so long."""
        rounds = backlog.cpus(site.largest.cpus) / self._ceiling
        cycle = ORDINARY_WALLTIME + _expected_wait(site, self._situation.now)
        duty = min(DUTY if rounds > LAST_ROUNDS else LAST_DUTY, ORDINARY_WALLTIME / cycle)
        working = usable(size.seconds) - DRAINING * min(need.seconds for need, _ in backlog.waiting)
        return working * size.cpus / _useful_cpus(site, backlog) >= duty * size.seconds + SENIORITY * waited

    def competitors(self, site: SiteView) -> list[Pilot]:
        """The pilots whose going would make room at a site, oldest first. None would if it is unwell."""
        in_all = [pilot for each in self._situation.sites for pilot in each.pilots]
        if site.room < places_left(site.settings, site.pilots, self._situation.settings, len(in_all)):
            return []
        own_room = places_left(site.settings, site.pilots) - sum(order.count for order in self.at(site))
        pilots = in_all if own_room > self.headroom.pilots_in_all else site.pilots
        return sorted(pilots, key=lambda pilot: pilot.submitted)

    def obstacle(self, site: SiteView) -> str:
        """Why a site gets no pilot that it could use."""
        settings = site.settings
        if len(site.pilots) >= settings.max_pilots:
            return f"max_pilots = {settings.max_pilots} allows no more"
        if not places_left(settings, site.pilots):
            return f"max_queued = {settings.max_queued} allows no more"
        if self.headroom.pilots_in_all <= 0:
            return f"max_pilots = {self._situation.settings.max_pilots} for all sites allows no more"
        if not site.room:
            return "the site takes no pilots for now"
        hours = self.headroom.core_seconds(site.name) / 3600
        return f"max_core_hours leaves {hours:,.2f}, too few for a pilot"

    def _deserves_a_place(self, site: SiteView, size: Size, backlog: Backlog) -> bool:
        """Any hole does while the limits leave enough places, or while nothing else would run at the site."""
        widest, places = site.largest.cpus, self.headroom.pilots(site.name)
        is_first = not (self.at(site) or any(each.state == RUNNING or each.for_hole for each in site.pilots))
        return is_first or backlog.cpus(widest) <= places * widest or self.is_worth(site, size, backlog)

    def _sized(self, site: SiteView, bounds: Size, backlog: Backlog) -> Size | None:
        size = trimmed(site, bounds, backlog, self._least_cpus(site))
        if size is None or self.headroom.core_seconds(site.name) == math.inf:
            return size
        return trimmed(site, self._affordable(site, size, backlog), backlog, self._least_cpus(site))

    def _affordable(self, site: SiteView, size: Size, backlog: Backlog) -> Size:
        """The budget is shared among the pilots still to come, by making them shorter, and then narrower."""
        budget = self.headroom.core_seconds(site.name)
        pilots = max(1, min(self.headroom.pilots(site.name), math.ceil(backlog.cpus(size.cpus) / size.cpus)))
        load = backlog.load(resources_of(size), usable(size.seconds), site.name)
        times = [walltime_for(need.seconds) for need, _ in load.waiting] or [size.seconds]
        least = max((seconds for seconds in times if seconds <= budget), default=min(times))
        seconds = min(size.seconds, max(whole_minutes(budget / pilots / size.cpus), least))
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
        seconds = whole_minutes(2 * work / self._ceiling) + ample(need for need, _ in waiting)
        return max(SHORTEST_ORDINARY, seconds)


def _usable_holes(site: SiteView, backlog: Backlog) -> list[tuple[Size, Hole]]:
    """Each hole after the largest pilot that it takes: the widest first, and of those the longest."""
    full = ordinary(site, backlog)
    holes = [hole for hole in site.holes or [] if hole.size.memory or not full.memory]
    bounded = [(_within(hole.size, full, site.largest.seconds), hole) for hole in holes]
    return sorted(bounded, key=lambda each: (-each[0].cpus, -each[0].seconds))


def _for_a_while(site: SiteView, bounds: Size, backlog: Backlog) -> Size:
    """A pilot that is much narrower than the work could use gives up its place early, for a wider one."""
    if bounds.cpus >= DUTY * _useful_cpus(site, backlog):
        return bounds
    enough = max(LONGEST_NARROW, ample(need for need, _ in backlog.waiting))
    return replace(bounds, seconds=min(bounds.seconds, enough))


def _useful_cpus(site: SiteView, backlog: Backlog) -> int:
    return min(site.largest.cpus, backlog.cpus(site.largest.cpus))


def _within(room: Size, full: Size, longest: int) -> Size:
    """A site reports no hole as longer than a pilot may be, so one of that length needs no margin."""
    seconds = room.seconds if room.seconds >= longest else whole_minutes(room.seconds - MARGIN)
    memory = min(room.memory, full.memory or room.memory)
    return Size(min(room.cpus, full.cpus), min(seconds, full.seconds), memory, min(room.gpus, full.gpus))


# What a site's pilots, present and past, say of how it starts them

DISTRUST: Final = 300
"""For so long after a pilot has missed its hole, and twice as long after each further miss."""
RECENT: Final = 20
STALE: Final = 15
"""For so long after a pilot has started, the site's holes may date from before it did."""


def _expected_wait(site: SiteView, now: float) -> float:
    """The time that its recent pilots have queued, for each that started. An untried site seems quick."""
    pilots = site.past[-RECENT:] + site.pilots
    waited = sum(_wait(pilot, now) for pilot in pilots)
    return (waited + START_TIME) / (sum(pilot.started is not None for pilot in pilots) + 1)


def _has_true_holes(site: SiteView, now: float) -> bool:
    """A site can show holes that it does not grant, under limits or priorities that cannot be seen."""
    shaped = [pilot for pilot in site.past[-RECENT:] + site.pilots if pilot.for_hole]
    granted = max((pilot.submitted for pilot in shaped if _was_prompt(pilot)), default=-1.0)
    since = (pilot for pilot in shaped if pilot.submitted > granted)
    missed = {pilot.submitted for pilot in since if _wait(pilot, now) >= START_TIME}
    # Pilots that were submitted close together are one mistake.
    repeats = sum(later - earlier >= START_TIME for earlier, later in pairwise(sorted(missed)))
    return not missed or now >= max(missed) + START_TIME + DISTRUST * 2 ** min(repeats, 4)


def _cpus_entering_holes(site: SiteView, now: float) -> int:
    """A hole stays on show until the site's scheduler has seen the pilot that was sent into it."""
    sent = (pilot for pilot in site.pilots if pilot.for_hole and now - pilot.submitted < START_TIME)
    return sum(pilot.size.cpus for pilot in sent if pilot.started is None or now - pilot.started < STALE)


def _was_prompt(pilot: Pilot) -> bool:
    return pilot.started is not None and pilot.started - pilot.submitted < START_TIME


def _wait(pilot: Pilot, now: float) -> float:
    until = (pilot.ended or now) if pilot.started is None else pilot.started
    return max(0, until - pilot.submitted)


# Swift's rule

PADDING: Final = 1.2
LEAST_SHARE: Final = 2
KEPT_QUEUED: Final = 3
ROUND: Final = 60
"""Seconds between two submissions to a site."""


def keep_queued(situation: Situation) -> Plan:
    """That of Swift's `multi-service-workers`: while demand exceeds the running pilots, keep some queued.

    It cancels nothing as surplus, and knows no ceiling but the limits. Demand is counted in pilots.
    """
    backlog, unfit = split_needs(situation)
    running = sum(pilot.state == RUNNING for site in situation.sites for pilot in site.pilots)
    demand = _pilots_wanted(situation, backlog, running)
    all_cpus = sum(map(_site_cpus, situation.sites)) or 1
    plan = Plan(unfit=unfit)
    for site in situation.sites:
        share = max(int(int(demand * PADDING) * _site_cpus(site) / all_cpus), LEAST_SHARE)
        full = ordinary(site, backlog)
        size = trimmed(site, full, backlog, least_cpus=full.cpus)
        is_due = all(situation.now - pilot.submitted >= ROUND for pilot in site.pilots + site.past)
        is_lacking = demand > running or any(need.site == site.name for need, _ in backlog.waiting)
        count = _pilots_to_add(site, share) if is_lacking and is_due else 0
        stale, idle = _expired(site, situation.now), _idle_too_long(site, situation)
        actions = _removing("cancelling", stale.values()) + _removing("retiring", idle.values())
        if size and count:
            plan.submit.append(Order(site.name, size, count))
            actions.insert(0, _submitting(plan.submit[-1]))
        plan.cancel.extend(stale)
        plan.retire.extend(idle)
        state = f"Demand is {counted(demand, 'pilot')}, with {running:,} running in all"
        state += f" and a share of {share:,}"
        plan.reasons[site.name] = _sentence(state, actions or ["none is added now"])
    return plan


def _pilots_wanted(situation: Situation, backlog: Backlog, running: int) -> int:
    members = [pilot for site in situation.sites for pilot in site.pilots if pilot.member]
    busy = sum(not pilot.is_idle for pilot in members) if situation.pilots_join else running
    offers = [resources_of(site.largest) for site in situation.sites]
    filled = sum(tasks / max(at_once(need, offer) for offer in offers) for need, tasks in backlog.waiting)
    return busy + math.ceil(filled)


def _site_cpus(site: SiteView) -> int:
    return site.settings.size or site.cpus or site.largest.cpus


def _pilots_to_add(site: SiteView, share: int) -> int:
    running = sum(pilot.state == RUNNING for pilot in site.pilots)
    queued = len(site.pilots) - running
    return max(0, KEPT_QUEUED - queued) if queued else int(max(running * PADDING, share))


# The pilots that go whatever else is decided, each with its cause. A busy one is never among them.


def _cancellable(site: SiteView) -> list[Pilot]:
    """Those that can be cancelled, oldest first."""
    queued = [each for each in site.pilots if each.state == QUEUED and not (each.is_cancelled or each.member)]
    return sorted(queued, key=lambda pilot: pilot.submitted)


def _expired(site: SiteView, now: float) -> dict[str, str]:
    limit = site.settings.max_queue_time
    if limit is None:
        return {}
    cause = f"queued for over {span(limit)} (max_queue_time)"
    return {pilot.tag: cause for pilot in _cancellable(site) if now - pilot.submitted >= limit}


def _with_needless_gpus(site: SiteView, backlog: Backlog) -> dict[str, str]:
    """Other tasks would fit such a queued pilot, but it would wait for GPUs only to leave them idle."""
    users = [need for need, _ in backlog.waiting if need.resources.get(GPUS) or WHOLE_PILOT in need.resources]
    return {
        pilot.tag: "with GPUs that no waiting task could use"
        for pilot in (_cancellable(site) if backlog else [])
        if pilot.size.gpus and not any(fits(need, pilot.size) for need in users)
    }


def _idle_too_long(site: SiteView, situation: Situation) -> dict[str, str]:
    timeout = situation.settings.idle_timeout
    return {
        pilot.tag: f"idle for {span(timeout)}"
        for pilot in site.pilots
        if pilot.member and not pilot.is_cancelled and pilot.member.idle_since is not None
        if situation.now - pilot.member.idle_since >= timeout
    }


def _of_no_use(site: SiteView, backlog: Backlog, now: float) -> dict[str, str]:
    """Idle pilots that can run no waiting task: for lack of time, or while they keep a better one out."""
    causes = {}
    for pilot in site.pilots if backlog else []:
        member = pilot.member
        if member is None or member.idle_since is None or pilot.is_cancelled:
            continue
        times = [need.seconds for need, _ in backlog.waiting if at_once(need, member.resources)]
        if times and min(times) > member.end - now:
            causes[pilot.tag] = "with too little time left for any waiting task"
        elif (
            not times
            and not site.room
            and backlog.load(resources_of(site.largest), site.largest.seconds, site.name)
        ):
            causes[pilot.tag] = "too small for any waiting task"
    return causes


def _submitting(order: Order) -> str:
    size, place = order.size, " into a hole" if order.for_hole else ""
    width = counted(size.cpus, "cpu") + (f" and {counted(size.gpus, 'gpu')}" if size.gpus else "")
    return f"submitting {counted(order.count, 'pilot')} of {width} for {span(size.seconds)}{place}"


def _removing(verb: str, causes: Iterable[str]) -> list[str]:
    return [f"{verb} {counted(count, 'pilot')} {cause}" for cause, count in Counter(causes).items()]


def _sentence(state: str, actions: list[str]) -> str:
    return f"{state}: {', '.join(actions)}."


RULES: Final[dict[str, Rule]] = {"adaptive": adaptive, "keep-queued": keep_queued}
