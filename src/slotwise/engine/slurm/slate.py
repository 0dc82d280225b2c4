"""The plans of one backfill pass. Each closes its nodes on the timeline, in steps of bf_resolution."""

from bisect import bisect_right
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.request import SEAT, Option
from slotwise.engine.search import Search
from slotwise.engine.slurm.cohorts import Cohort
from slotwise.engine.slurm.selection import Selection
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import Passes

FIRST_GLANCE: Final = 30


class Slate:
    def __init__(self, passes: Passes, search: Search, selection: Selection, epoch: i64) -> None:
        self._search: Final = search
        self._timeline: Final = search.fit.timeline
        self._selection: Final = selection
        self._window: Final[i64] = passes.bf_window
        self._resolution: Final[i64] = passes.bf_resolution
        self._epoch: Final = epoch
        self._cpu: Final = vec[i64]([1])
        self._closures = vec[i64]()
        """Triples: a node, and from when until when."""

    def has_room(self, cohort: Cohort) -> bool:
        """Whether a job could start now."""
        for option in cohort.line.options:
            if len(self._search.seating.find(option, self._timeline.now, None, vec[i64]())):
                return True
        return False

    def plan(self, cohort: Cohort) -> None:
        """For a job that has no room now. One that cannot start within the window gets no plan."""
        horizon, option = self._timeline.now + self._window, cohort.line.options[0]
        if cohort.not_before > horizon:
            return
        start = cohort.not_before = self._search.earliest_from(option, cohort.not_before, vec[i64](), True)
        if start > horizon:
            return
        seen = self._as_seen(start, cohort.area.ends)
        if seen > horizon:
            return
        if not self._book(cohort, option, seen):
            self._book(cohort, option, start)

    def wipe(self) -> None:
        closures = self._closures
        for cell in range(0, len(closures), 3):
            self._add(closures[cell], 1, closures[cell + 1], closures[cell + 2])
        self._closures = vec[i64]()

    def _as_seen(self, start: i64, ends: list[int]) -> i64:
        """Slurm looks ahead in steps that double, and takes the last end in the first step that has room."""
        place = bisect_right(ends, start)
        if not place or ends[place - 1] != start:
            return start
        origin = self._rounded(ends[0], FIRST_GLANCE) + FIRST_GLANCE
        glance: i64 = FIRST_GLANCE
        while origin + glance < start:
            glance *= 2
        return ends[bisect_right(ends, origin + glance) - 1]

    def _book(self, cohort: Cohort, option: Option, start: i64) -> bool:
        seats = self._selection.find(option, start, option.parts[0].territory.nodes, cohort.area.least_loaded)
        # A job may not even end at the second at which a plan begins.
        opens = self._rounded(start, self._resolution) - 1
        closes = self._rounded(option.end(start), self._resolution)
        for seat in range(0, len(seats), SEAT):
            if closes > opens + 1:
                self._closures = append(append(append(self._closures, seats[seat]), opens), closes)
                self._add(seats[seat], -1, opens, closes)
        return len(seats) > 0

    def _add(self, node: i64, sign: i64, start: i64, end: i64) -> None:
        self._timeline.add(node, self._cpu, sign * self._timeline.profiles[node].capacity[0], start, end)

    def _rounded(self, time: i64, step: i64) -> i64:
        return time - (time + self._epoch) % step if time < FOREVER else time
