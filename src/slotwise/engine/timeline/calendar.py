"""Puts administrative and standing reservations on the timeline, as resources of their own.

A *column* is a resource that stands for the cpus that some jobs may use. A job that an access list
does not admit needs that list's column as it needs cpus, and a reservation holds the column while it
is in force. A job that must run inside a reservation needs a column that is held at all other times.
So reservations need no fit test of their own.
"""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import combinations
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.nodes import NodeIndex
from slotwise.engine.timeline.outages import NodeOutage, Outages
from slotwise.engine.timeline.timeline import Timeline
from slotwise.errors import InputError
from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner
from slotwise.model.reservation import Access, Reservation, Weekly
from slotwise.model.resources import CPUS, FOREVER, round_up

DAY: Final = 86_400
WEEK: Final = 7 * DAY
LOOKAHEAD: Final = 16 * DAY
"""Recurrences are laid this far beyond any start. Further on, a column counts as at its week's lowest."""
FARTHEST: Final = 400 * DAY
LAST_DATE: Final = 250_000_000_000
"""Nearly the year 9999, where Python's dates end."""
MOST_SHARING: Final = 6
"""Access lists with parts of one node. Each set of them needs a column."""


class Clock:
    """Relates the engine's seconds to dates."""

    def __init__(self, epoch: int = 0, zone: tzinfo | None = None) -> None:
        self.epoch: Final = epoch
        self._zone: Final = zone or UTC

    def seconds(self, moment: datetime | int) -> int:
        if isinstance(moment, int):
            return moment
        return int(moment.replace(tzinfo=moment.tzinfo or self._zone).timestamp()) - self.epoch

    def start_of(self, moment: datetime | int | None, cycle: i64) -> i64:
        """The last pass at or before it."""
        return i64(-FOREVER) if moment is None else -round_up(-self.seconds(moment), cycle)

    def end_of(self, moment: datetime | int | None, cycle: i64) -> i64:
        return i64(FOREVER) if moment is None else round_up(self.seconds(moment), cycle)

    def windows(self, weekly: Weekly, start: int, end: int) -> list[tuple[int, int]]:
        """The recurrences between two times, cut to them, in order and apart."""
        found: list[tuple[int, int]] = []
        day, last = self.day_of(start) - timedelta(days=8), self.day_of(end)
        while day <= last:
            if day.weekday() in weekly.days:
                opens = max(self.at(day, weekly.opens), found[-1][1] if found else start)
                closes = min(self.at(day, weekly.closes), end)
                if opens < closes:
                    found.append((opens, closes))
            day += timedelta(days=1)
        return found

    def day_of(self, seconds: int) -> date:
        if seconds + self.epoch > LAST_DATE:
            raise InputError("standing reservations need dates, and these times lie beyond the year 9999")
        return datetime.fromtimestamp(seconds + self.epoch, self._zone).date()

    def at(self, day: date, offset: int) -> int:
        return self.seconds(datetime.combine(day, time()) + timedelta(seconds=offset))


class AdvanceReservation:
    """A reservation in the engine's terms."""

    def __init__(self, reservation: Reservation, node_index: NodeIndex, clock: Clock, cycle: i64) -> None:
        self.given: Final = reservation
        self.members: Final = node_index.named(reservation.nodes)
        self.nodes: Final = node_index.node_set(self.members).nodes
        self.start: Final = clock.start_of(reservation.start, cycle)
        self.end: Final = clock.end_of(reservation.end, cycle)
        self.laid_until: i64 = self.start
        self.outside_need = vec[i64]()
        """A need with 1 for each column that is held while it is in force."""
        self.inside_need = vec[i64]()
        """The same for the column that is free only then, if jobs may ask for it."""
        self.inside: i64 = 0
        self.bounds_only_starts: Final = reservation.by_name and reservation.weekly is None
        """Its jobs may ask for more time than it has left, so their column is held only once it has ended."""
        self.is_open = False


class Calendar:
    """A cluster's advance reservations, which it lays on the timeline as time goes on."""

    def __init__(
        self, cluster: Cluster, node_index: NodeIndex, clock: Clock, first: i64, bookable: bool
    ) -> None:
        """Columns are numbered from `first`. Without `bookable`, no job will name a reservation."""
        reservations = cluster.reservations
        self._cycle: Final[i64] = cluster.policy.cycle
        self._first_slot: Final = node_index.first_slot
        self.reservations: Final = [
            AdvanceReservation(each, node_index, clock, self._cycle) for each in reservations
        ]
        outages = [
            NodeOutage(
                node_index.node_set(node_index.named(each.nodes)).nodes,
                clock.start_of(each.start, self._cycle),
                clock.end_of(each.end, self._cycle),
                each.kind == "down",
                each.cpus or 0,
            )
            for each in cluster.outages
        ]
        self.outages: Final = Outages(outages, len(node_index.nodes))
        self.has_any: Final = bool(reservations or outages)
        self.may_leave_no_gap: Final = self.outages.has_endless or any(
            each.end == FOREVER for each in self.reservations
        )
        """For a job that needs no reservation."""
        self._cpus: Final = [node.resources.get(CPUS, 0) for node in node_index.nodes]
        self._clock: Final = clock
        self._first: Final = first
        self._barriers: Final = _barriers(self.reservations)
        """For each column of the first kind, the access lists of which none admits the jobs that need it."""
        named = [each for each in self.reservations if bookable and each.given.access != Access()]
        self.resv_columns: Final[i64] = len(self._barriers) + len(named)
        self._changes: Final[Heap[AdvanceReservation]] = Heap()
        self._unknown: Final[Heap[AdvanceReservation]] = Heap()
        """By when the scheduler learns of each."""
        self._timelines: list[Timeline] = []
        self._covered: i64 = -FOREVER
        for number, resv in enumerate(named):
            resv.inside = first + len(self._barriers) + number
        for resv in self.reservations:
            access = resv.given.access
            resv.outside_need = self._need(
                [first + n for n, lists in enumerate(self._barriers) if access in lists]
            )
            resv.inside_need = self._need([resv.inside] if resv.inside else [])
        self._endless: Final = [
            each
            for each in self.reservations
            if each.given.weekly is not None and each.given.cpus is not None and each.end == FOREVER
        ]
        self._never_together: Final = self._find_never_together()
        self._unlaid_from: i64 = FOREVER

    def barred(self, owner: Owner, limit: i64) -> vec[i64]:
        """The columns that a job needs because access lists do not admit it."""
        resv_columns = vec[i64]()
        for number, lists in enumerate(self._barriers):
            if not any(access.admits(owner, limit) for access in lists):
                resv_columns = append(resv_columns, self._first + number)
        return resv_columns

    def install(self, timelines: list[Timeline], now: i64) -> None:
        self._timelines = timelines
        horizon = now
        for resv in self.reservations:
            resv.laid_until = max(resv.start, now)
            for node in resv.nodes:
                self._add(node, resv.inside_need, -self._cpus[node], now, FOREVER)
            if resv.given.known_from is not None and resv.given.known_from > now:
                self._unknown.push(round_up(resv.given.known_from, self._cycle), 0, resv)
            else:
                self._hold(resv, now)
            self._changes.push(resv.laid_until, 0, resv)
            horizon = max(horizon, resv.end if resv.end < FOREVER else resv.start)
        self.cover(horizon)
        self.outages.advance(now, timelines)

    def _hold(self, resv: AdvanceReservation, now: i64) -> None:
        for node in resv.nodes:
            self._add(node, resv.outside_need, -self._cpus_of(resv, node), max(resv.start, now), resv.end)

    def add_timeline(self, timeline: Timeline) -> None:
        """A copy of one that it was installed on."""
        self._timelines.append(timeline)

    def next_change(self) -> i64:
        return min(min(self._changes.key(), self._unknown.key()), self.outages.next_change())

    def advance(self, now: i64) -> None:
        self.outages.advance(now, self._timelines)
        while self._unknown.key() <= now:
            if now < self._unknown.top().end:
                self._hold(self._unknown.top(), now)
                self.outages.have_begun = True  # which has plans made anew
            self._unknown.pop()
        while self._changes.key() <= now:
            resv = self._changes.top()
            closes = resv.is_open and resv.end <= now
            resv.is_open = resv.is_open and not closes
            for node in resv.nodes:
                for timeline in self._timelines:
                    timeline.catch_up(node)
                    timeline.mark_freed(node)
                if closes:
                    self._add(node, resv.inside_need, -self._cpus_of(resv, node), now, FOREVER)
            self._changes.pop()

    def cover(self, latest_start: i64) -> None:
        """Lay the recurrences that can matter to a job that starts by this time."""
        if not self.reservations:
            return
        now = self._timelines[0].now
        latest_start = min(latest_start, now + FARTHEST)
        if latest_start > self._covered:
            self._covered = latest_start + DAY
            self._add_never_together(-1)
            for resv in self.reservations:
                self._lay(resv, max(resv.laid_until, now), max(self._covered, resv.start) + LOOKAHEAD)
            self._unlaid_from = max([resv.laid_until for resv in self._endless], default=FOREVER)
            self._add_never_together(1)

    def _find_never_together(self) -> dict[int, vec[i64]]:
        """By node, how far the sum of its standing parts is above the most that they take at one time."""
        parts: dict[int, list[AdvanceReservation]] = {}
        for resv in self._endless:
            for node in resv.nodes:
                parts.setdefault(node, []).append(resv)
        found: dict[int, vec[i64]] = {}
        for shared, sharing in parts.items():
            spare = self._need([])
            for column in range(self._first, len(spare)):
                taken = [
                    (each.given.weekly, int(self._cpus_of(each, shared)))
                    for each in sharing
                    if each.given.weekly is not None and each.outside_need[column]
                ]
                spare[column] = sum([cpus for _, cpus in taken]) - _weekly_peak(taken, 2 * self._cycle)
            if any(spare):
                found[shared] = spare
        return found

    def _add_never_together(self, sign: i64) -> None:
        """Where recurrences are not laid, each reservation is held all the time."""
        if self._unlaid_from < FOREVER:
            for node, spare in self._never_together.items():
                self._add(node, spare, sign, self._unlaid_from, FOREVER)

    def _lay(self, resv: AdvanceReservation, start: i64, until: i64) -> None:
        weekly = resv.given.weekly
        until = resv.end if weekly is None else min(round_up(until, self._cycle), resv.end)
        if start >= until:
            return
        resv.laid_until = until
        windows = self._clock.windows(weekly, start, until) if weekly else [(int(start), int(until))]
        for window in windows:
            opens, closes = max(start, -round_up(-window[0], self._cycle)), round_up(window[1], self._cycle)
            self._free(resv, resv.outside_need, start, opens)
            resv.is_open = resv.bounds_only_starts
            self._free(resv, resv.inside_need, opens, i64(FOREVER) if resv.is_open else closes)
            start = closes
            self._changes.push(opens, 0, resv)
            self._changes.push(closes, 0, resv)
        self._free(resv, resv.outside_need, start, until)

    def _free(self, resv: AdvanceReservation, resv_columns: vec[i64], start: i64, end: i64) -> None:
        if start < end and 1 in resv_columns:
            for node in resv.nodes:
                self._add(node, resv_columns, self._cpus_of(resv, node), start, end)
                for timeline in self._timelines:
                    timeline.profiles[node].expect_drop(end)
                    timeline.mark_freed(node)

    def _add(self, node: i64, resv_columns: vec[i64], cpus: i64, start: i64, end: i64) -> None:
        for timeline in self._timelines:
            timeline.add(node, resv_columns, cpus, start, end)

    def _cpus_of(self, resv: AdvanceReservation, node: i64) -> i64:
        """A part of a machine is taken from its slots in their order."""
        if resv.given.cpus is None:
            return self._cpus[node]
        earlier = sum(self._cpus[self._first_slot[node] : node])
        return min(self._cpus[node], max(0, resv.given.cpus - earlier))

    def _need(self, resv_columns: list[int]) -> vec[i64]:
        return vec[i64](
            [1 if resource in resv_columns else 0 for resource in range(self._first + self.resv_columns)]
        )


def _weekly_peak(taken: list[tuple[Weekly, int]], slack: int) -> int:
    """The most that is taken at once, if each recurrence lasts `slack` seconds longer."""
    peak = 0
    for moment in [day * DAY + weekly.opens for weekly, _ in taken for day in weekly.days]:
        total = 0
        for weekly, cpus in taken:
            since_opening = min(
                [(moment - day * DAY - weekly.opens) % WEEK for day in weekly.days], default=FOREVER
            )
            total += cpus if since_opening < weekly.closes - weekly.opens + slack else 0
        peak = max(peak, total)
    return peak


def _barriers(reservations: list[AdvanceReservation]) -> list[frozenset[Access]]:
    """Each access list alone, and every set of those that have parts of the same node, as these add up."""
    found = {frozenset([resv.given.access]): None for resv in reservations}
    sharing: dict[int, dict[Access, None]] = {}
    for resv in reservations:
        if resv.given.cpus is not None:
            for node in resv.nodes:
                sharing.setdefault(node, {})[resv.given.access] = None
    for lists in sharing.values():
        if len(lists) > MOST_SHARING:
            raise InputError(f"more than {MOST_SHARING} different access lists have parts of one node")
        for size in range(2, len(lists) + 1):
            found.update({frozenset(chosen): None for chosen in combinations(lists, size)})
    return list(found)
