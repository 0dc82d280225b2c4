"""Where and when backfill plans a job, by the steps that Slurm takes.

It tries now, and then each time at which an earlier plan ends, with the nodes that are open for the
job's whole limit from then. As it looks ahead in batches, a plan is often later than it need be, and
leaves more to backfill.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.nodeset import BITS, members, words_for
from slotwise.engine.request import SEAT, Option
from slotwise.engine.search import Search
from slotwise.engine.slurm.batches import Batches
from slotwise.engine.slurm.cohorts import Cohort
from slotwise.engine.slurm.selection import Selection
from slotwise.engine.slurm.slate import Slate
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import Passes


class Plans:
    def __init__(
        self, passes: Passes, search: Search, selection: Selection, batches: Batches, epoch: i64
    ) -> None:
        words = words_for(len(search.fit.timeline.profiles))
        self._batches: Final = batches
        self.slate: Final = Slate(words)
        self._search: Final = search
        self._timeline: Final = search.fit.timeline
        self._selection: Final = selection
        self._window: Final[i64] = passes.bf_window
        self._resolution: Final[i64] = passes.bf_resolution
        self._epoch: Final = epoch
        self._ripe: Final = vec[i64]([0] * words)
        self._open: Final = self._ripe[:]

    def make(self, cohort: Cohort) -> None:
        """For a job that has no room now. One that cannot start within the window gets no plan."""
        option, ripening = cohort.planned, cohort.ripening
        territory, horizon = option.parts[0].territory.words, self._timeline.now + self._window
        ripening.refresh()
        ripened: i64 = 0
        for word in range(len(self._ripe)):
            self._ripe[word] = 0
        while cohort.not_before <= horizon:
            since = cohort.not_before
            later = self.slate.next_opening(territory, since, option.end(since))
            ripened = ripening.add_ripe(self._ripe, ripened, min(later, horizon))
            following = self._try(cohort, since, later, min(later, horizon))
            if following == since:
                return
            cohort.not_before = following

    def _try(self, cohort: Cohort, since: i64, later: i64, latest: i64) -> i64:
        """Plan it if it can start by the latest time. If not, say from when to try again."""
        option, nodes = cohort.planned, self._open
        part = option.parts[0]
        for word in range(len(nodes)):
            nodes[word] = part.territory.words[word] & self._ripe[word]
        if not self.slate.narrow(nodes, since, option.end(since)):
            return later
        among = members(nodes)
        if len(among) * part.most < part.units:
            return later
        ready = self._search.earliest(option, among, False)
        if self._timeline.now < ready <= latest:
            ready = self._batches.end_of(ready, self._open_nodes(option, since))
        if ready > latest:
            return later
        seats = self._selection.find(option, ready, among, cohort.area.least_loaded)
        start = max(since, ready)
        if self._book(seats, start, option.end(start)):
            return since
        return start if start > since else start + self._resolution

    def _open_nodes(self, option: Option, since: i64) -> vec[i64]:
        nodes = self._open
        for word in range(len(nodes)):
            nodes[word] = option.parts[0].territory.words[word]
        self.slate.narrow(nodes, since, option.end(since))
        return nodes

    def _book(self, seats: vec[i64], start: i64, end: i64) -> bool:
        """Unless another plan is in the way."""
        start, end, nodes = (
            self._rounded(start, self._resolution),
            self._rounded(end, self._resolution),
            self._open,
        )
        for word in range(len(nodes)):
            nodes[word] = 0
        for seat in range(0, len(seats), SEAT):
            nodes[seats[seat] // BITS] |= 1 << (seats[seat] % BITS)
        self.slate.narrow(nodes, start, end - 1)
        is_clear = 0 < len(seats) == len(members(nodes)) * SEAT
        if is_clear:
            self.slate.close(seats, start, max(end, start + self._resolution))
        return is_clear

    def _rounded(self, time: i64, step: i64) -> i64:
        return time - (time + self._epoch) % step if time < FOREVER else time
