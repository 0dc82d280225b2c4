"""Puts administrative and standing reservations on the timeline, as resources of their own.

A *gate* is a resource that stands for the cpus that some jobs may use. A job that an access list
does not admit needs that list's gate as it needs cpus, and a reservation holds the gate while it
is in force. A job that must run inside a reservation needs a gate that is held at all other times.
So reservations need no fit test of their own.
"""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import combinations
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.territory import Atlas
from slotwise.engine.timeline import Timeline
from slotwise.errors import InputError
from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner
from slotwise.model.reservation import Access, Reservation, Weekly
from slotwise.model.resources import CPUS, FOREVER, round_up

DAY: Final = 86_400
LOOKAHEAD: Final = 16 * DAY
"""Recurrences are laid this far beyond any start. Further on, each gate counts as shut."""
FARTHEST: Final = 400 * DAY
LAST_DATE: Final = 250_000_000_000
"""Nearly the year 9999, where Python's dates end."""
MOST_SHARING: Final = 6
"""Access lists with parts of one node. Each set of them needs a gate."""


class Clock:
    """Relates the engine's seconds to dates."""

    def __init__(self, epoch: int = 0, zone: tzinfo | None = None) -> None:
        self.epoch: Final = epoch
        self._zone: Final = zone or UTC

    def seconds(self, moment: datetime | int) -> int:
        if isinstance(moment, int):
            return moment
        return int(moment.replace(tzinfo=moment.tzinfo or self._zone).timestamp()) - self.epoch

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


class Entry:
    """A reservation in the engine's terms."""

    def __init__(self, reservation: Reservation, atlas: Atlas, clock: Clock, cycle: i64) -> None:
        self.reservation: Final = reservation
        self.members: Final = atlas.named(reservation.nodes)
        self.nodes: Final = atlas.territory(self.members).nodes
        self.start: Final[i64] = (
            -FOREVER if reservation.start is None else -round_up(-clock.seconds(reservation.start), cycle)
        )
        self.end: Final[i64] = (
            FOREVER if reservation.end is None else round_up(clock.seconds(reservation.end), cycle)
        )
        self.laid_until: i64 = self.start
        self.shuts = vec[i64]()
        """A need with 1 for each gate that is held while it is in force."""
        self.opens = vec[i64]()
        """The same for the gate that is free only then, if jobs may ask for it."""
        self.inside: i64 = 0


class Calendar:
    def __init__(self, cluster: Cluster, atlas: Atlas, clock: Clock, first: i64, bookable: bool) -> None:
        """Gates are numbered from `first`. Without `bookable`, no job will name a reservation."""
        reservations = cluster.reservations
        self._cycle: Final[i64] = cluster.policy.cycle
        self._first_slot: Final = atlas.first_slot
        self.entries: Final = [Entry(each, atlas, clock, self._cycle) for each in reservations]
        self._cpus: Final = [node.resources.get(CPUS, 0) for node in atlas.nodes]
        self._clock: Final = clock
        self._first: Final = first
        self._barriers: Final = _barriers(self.entries)
        """For each gate of the first kind, the access lists of which none admits the jobs that need it."""
        self.gates: Final[i64] = len(self._barriers) + (len(reservations) if bookable else 0)
        self._changes: Final[Heap[Entry]] = Heap()
        self._timelines: list[Timeline] = []
        self._covered: i64 = -FOREVER
        for number, entry in enumerate(self.entries):
            access = entry.reservation.access
            entry.inside = first + len(self._barriers) + number
            entry.shuts = self._need([first + n for n, lists in enumerate(self._barriers) if access in lists])
            entry.opens = self._need([entry.inside] if bookable else [])

    def barred(self, owner: Owner, limit: i64) -> vec[i64]:
        """The gates that a job needs because access lists do not admit it."""
        gates = vec[i64]()
        for number, lists in enumerate(self._barriers):
            if not any(access.admits(owner, limit) for access in lists):
                gates = append(gates, self._first + number)
        return gates

    def install(self, timelines: list[Timeline], now: i64) -> None:
        self._timelines = timelines
        horizon = now
        for entry in self.entries:
            entry.laid_until = max(entry.start, now)
            for node in entry.nodes:
                self._add(node, entry.opens, -self._cpus[node], now, FOREVER)
                self._add(node, entry.shuts, -self._cpus_of(entry, node), entry.laid_until, entry.end)
            self._changes.push(entry.laid_until, 0, entry)
            horizon = max(horizon, entry.end if entry.end < FOREVER else entry.start)
        self.cover(horizon)

    def next_change(self) -> i64:
        return self._changes.key()

    def advance(self, now: i64) -> bool:
        """Say whether a reservation has begun or ended since the last call."""
        self.cover(now)
        changed = self._changes.key() <= now
        while self._changes.key() <= now:
            for node in self._changes.top().nodes:
                for timeline in self._timelines:
                    timeline.catch_up(node)
                    timeline.mark_freed(node)
            self._changes.pop()
        return changed

    def cover(self, latest_start: i64) -> None:
        """Lay the recurrences that can matter to a job that starts by this time."""
        if not self.entries:
            return
        now = self._timelines[0].now
        latest_start = min(latest_start, now + FARTHEST)
        if latest_start > self._covered:
            self._covered = latest_start + DAY
            for entry in self.entries:
                self._lay(entry, max(entry.laid_until, now), max(self._covered, entry.start) + LOOKAHEAD)

    def _lay(self, entry: Entry, start: i64, until: i64) -> None:
        weekly = entry.reservation.weekly
        until = entry.end if weekly is None else min(round_up(until, self._cycle), entry.end)
        if start >= until:
            return
        entry.laid_until = until
        windows = self._clock.windows(weekly, start, until) if weekly else [(int(start), int(until))]
        for window in windows:
            opens, closes = max(start, -round_up(-window[0], self._cycle)), round_up(window[1], self._cycle)
            self._free(entry, entry.shuts, start, opens)
            self._free(entry, entry.opens, opens, closes)
            start = closes
            self._changes.push(opens, 0, entry)
            self._changes.push(closes, 0, entry)
        self._free(entry, entry.shuts, start, until)

    def _free(self, entry: Entry, gates: vec[i64], start: i64, end: i64) -> None:
        if start < end and 1 in gates:
            for node in entry.nodes:
                self._add(node, gates, self._cpus_of(entry, node), start, end)
                for timeline in self._timelines:
                    timeline.profiles[node].expect_drop(end)
                    timeline.mark_freed(node)

    def _add(self, node: i64, gates: vec[i64], cpus: i64, start: i64, end: i64) -> None:
        for timeline in self._timelines:
            timeline.add(node, gates, cpus, start, end)

    def _cpus_of(self, entry: Entry, node: i64) -> i64:
        """A part of a machine is taken from its slots in their order."""
        if entry.reservation.cpus is None:
            return self._cpus[node]
        earlier = sum(self._cpus[self._first_slot[node] : node])
        return min(self._cpus[node], max(0, entry.reservation.cpus - earlier))

    def _need(self, gates: list[int]) -> vec[i64]:
        return vec[i64]([1 if resource in gates else 0 for resource in range(self._first + self.gates)])


def _barriers(entries: list[Entry]) -> list[frozenset[Access]]:
    """Each access list alone, and every set of those that have parts of the same node, as these add up."""
    found = {frozenset([entry.reservation.access]): None for entry in entries}
    sharing: dict[int, dict[Access, None]] = {}
    for entry in entries:
        if entry.reservation.cpus is not None:
            for node in entry.nodes:
                sharing.setdefault(node, {})[entry.reservation.access] = None
    for lists in sharing.values():
        if len(lists) > MOST_SHARING:
            raise InputError(f"more than {MOST_SHARING} different access lists have parts of one node")
        for size in range(2, len(lists) + 1):
            found.update({frozenset(chosen): None for chosen in combinations(lists, size)})
    return list(found)
